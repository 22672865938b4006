//! What a turn's replies entitled its client to.

use std::ops::Range;

use crate::history::{Command, Micros, Reply, Turn, micros};

pub struct Lease<'a> {
    pub turn: &'a Turn,
    pub fence: u64,
    /// From the receipt of the grant to the last deadline that the client was given, or to the
    /// sending of its UNLOCK. Empty if the grant came too late to use.
    ///
    /// It has no gaps: a successful EXTEND vouches for all the time since the LOCK. A KEEPALIVE
    /// renewal reports nothing, so it counts only through a later EXTEND.
    pub held: Range<Micros>,
    /// The client was the holder at this moment or at a later one.
    pub holder_at: Micros,
    /// When the last successful EXTEND was sent.
    pub extended_at: Option<Micros>,
}

impl<'a> Lease<'a> {
    pub fn of(turn: &'a Turn) -> Option<Self> {
        let lock = turn.calls.first()?;
        let Reply::Granted {
            fence,
            validity,
            waited,
        } = lock.reply
        else {
            return None;
        };
        let mut end = lock.sent + micros(waited) + micros(validity);
        let mut extended_at = None;
        for call in &turn.calls {
            if call.command == Command::Unlock {
                // Whatever its reply, it may have freed the lock from this moment on.
                end = end.min(call.sent);
                break;
            }
            if let Reply::Extended { validity } = call.reply {
                end = end.max(call.sent + micros(validity));
                extended_at = Some(call.sent);
            }
        }
        let held = lock.received..end;
        let holder_at = match held.is_empty() {
            // `waited` may have been rounded up.
            true => lock.sent + micros(waited.saturating_sub(1)),
            false => held.start,
        };
        Some(Self {
            turn,
            fence,
            held,
            holder_at,
            extended_at,
        })
    }
}
