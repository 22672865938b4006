//! CLIENT TRACKING, CACHING, GETREDIR and TRACKINGINFO.

use std::rc::Rc;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::repeats::Repeats;
use super::tracking_options::{TrackingOptions, error};
use super::{Session, Step};
use crate::command::Tracking as Verb;
use crate::resp::{self, Protocol, Request, encode};
use crate::shard::{Refusal, Stop, Tracker, TrackingMode};

pub struct Tracking {
    pub tracker: Rc<Tracker>,
    pub redirect: Option<u64>,
    pub repeats: Repeats,
    caching: Caching,
}

/// CLIENT CACHING applies to the next command other than CLIENT, or to the next transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Caching {
    Unset,
    Set,
    /// The command has come. It may be put off and routed later, so this lasts until the next.
    InUse,
}

impl Session {
    pub(super) fn track(&mut self, verb: Verb, request: &Request) -> Result<Step, Refusal> {
        let word = resp::word(request.arg(2).unwrap_or_default()).to_ascii_lowercase();
        Ok(Step::Reply(match verb {
            Verb::Switch => {
                let options = TrackingOptions::parse(request, |id| self.inbox_of(id).is_some())?;
                match &*word {
                    b"on" => return self.start_tracking(&options),
                    b"off" => self.set_tracking(None),
                    _ => return Err(error("syntax error")),
                }
                encode::OK
            }
            Verb::Caching => self.set_caching(&word)?,
            Verb::GetRedirect => encode::integer_reply(self.redirect_id()),
            Verb::Info => self.tracking_info(),
        }))
    }

    /// Call before each request of a client that tracks.
    pub(super) fn advance_caching(&mut self, request: &Request) {
        let Some(tracking) = &mut self.tracking else {
            return;
        };
        match tracking.caching {
            Caching::Set if !request.name().eq_ignore_ascii_case(b"client") => {
                tracking.caching = Caching::InUse;
            }
            Caching::InUse if !self.transaction.is_open() => {
                tracking.caching = Caching::Unset;
                self.forwarder = self.forwarder.with_caching(false);
            }
            _ => {}
        }
    }

    pub(super) fn is_caching_set(&self) -> bool {
        self.tracking
            .as_ref()
            .is_some_and(|it| it.caching != Caching::Unset)
    }

    pub(super) fn set_tracking(&mut self, tracking: Option<Box<Tracking>>) {
        let is_replaced = tracking.is_some();
        let old = std::mem::replace(&mut self.tracking, tracking);
        if let Some(old) = &old {
            // The servers forget its keys with its connections.
            if is_replaced {
                old.tracker.invalidate_all();
            }
            old.tracker.stop();
        }
        if is_replaced || old.is_some() {
            self.replace_forwarder(self.forwarder.dialect());
        }
    }

    fn start_tracking(&mut self, options: &TrackingOptions<'_>) -> Result<Step, Refusal> {
        let current = self.tracking.as_ref();
        let mode = options.mode(current.map(|it| &it.tracker.mode))?;
        let (no_loop, redirect) = (options.no_loop, options.redirect);
        if current.is_some_and(|it| {
            (&it.tracker.mode, it.tracker.no_loop, it.redirect) == (&mode, no_loop, redirect)
        }) {
            return Ok(Step::Reply(encode::OK));
        }
        let own = Arc::clone(&self.listing.inbox);
        let target = self
            .inbox_of(redirect.unwrap_or(self.id()))
            .unwrap_or_default();
        let (shards, dialect) = (Rc::clone(self.forwarder.shards()), self.forwarder.dialect());
        let connect = async move {
            shards.ready().await;
            let tracker = Tracker::new(mode, no_loop, &shards, own, target);
            tracker.connect(dialect).await.map(|()| tracker)
        };
        let start = move |session: &mut Self, connected: Result<Rc<Tracker>, Stop>| match connected
        {
            Ok(tracker) => {
                // Its earlier replies have all been sent, so the old repeats are of no more use.
                let repeats = Repeats::default();
                let old = session.tracking.as_ref();
                let old = old.filter(|old| old.tracker.mode == tracker.mode);
                let caching = old.map_or(Caching::Unset, |old| old.caching);
                session.set_tracking(Some(Box::new(Tracking {
                    tracker,
                    redirect,
                    repeats,
                    caching,
                })));
                Step::Reply(encode::OK)
            }
            Err(stop) => Step::from(stop),
        };
        Ok(Step::later(connect, start))
    }

    fn set_caching(&mut self, word: &[u8]) -> Result<Bytes, Refusal> {
        let tracking = self.tracking.as_mut().ok_or_else(|| {
            error(
                "CLIENT CACHING can be called only when the client is in tracking mode with OPTIN \
                 or OPTOUT mode enabled",
            )
        })?;
        let wrong_mode = |word, mode| {
            error(&format!(
                "CLIENT CACHING {word} is only valid when tracking is enabled in {mode} mode."
            ))
        };
        match (word, &tracking.tracker.mode) {
            (b"yes", TrackingMode::OptIn) | (b"no", TrackingMode::OptOut) => {}
            (b"yes", _) => return Err(wrong_mode("YES", "OPTIN")),
            (b"no", _) => return Err(wrong_mode("NO", "OPTOUT")),
            _ => return Err(error("syntax error")),
        }
        tracking.caching = Caching::Set;
        self.forwarder = self.forwarder.with_caching(true);
        Ok(encode::OK)
    }

    pub(super) fn redirect_id(&self) -> i64 {
        let tracking = self.tracking.as_ref();
        tracking.map_or(-1, |it| it.redirect.unwrap_or(0) as i64)
    }

    fn tracking_info(&self) -> Bytes {
        let (mut flags, mut prefixes) = (vec!["off"], &[][..]);
        if let Some(Tracking { tracker, .. }) = self.tracking.as_deref() {
            flags = vec!["on"];
            let is_caching_set = self.is_caching_set();
            flags.extend_from_slice(match &tracker.mode {
                TrackingMode::Reads => &[],
                TrackingMode::OptIn if is_caching_set => &["optin", "caching-yes"],
                TrackingMode::OptIn => &["optin"],
                TrackingMode::OptOut if is_caching_set => &["optout", "caching-no"],
                TrackingMode::OptOut => &["optout"],
                TrackingMode::Broadcast(known) => {
                    prefixes = known;
                    &["bcast"]
                }
            });
            flags.extend(tracker.no_loop.then_some("noloop"));
            flags.extend(tracker.has_broken_redirect().then_some("broken_redirect"));
        }
        let mut out = BytesMut::new();
        encode::map_header(&mut out, 3, self.protocol());
        encode::bulk(&mut out, b"flags");
        let set = if self.protocol() == Protocol::Resp3 {
            b'~'
        } else {
            b'*'
        };
        encode::line(&mut out, set, flags.len());
        flags
            .iter()
            .for_each(|flag| encode::bulk(&mut out, flag.as_bytes()));
        encode::bulk(&mut out, b"redirect");
        encode::integer(&mut out, self.redirect_id());
        encode::bulk(&mut out, b"prefixes");
        out.extend_from_slice(&encode::command(prefixes));
        out.freeze()
    }
}
