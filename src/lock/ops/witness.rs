//! Tells whoever keeps the records what a connection's locks do. It decides nothing.

use std::time::Duration;

use crate::history::{Event, Kind};
use crate::lock::wire::{Id, Token, millis};

/// One for each connection.
pub trait Witness {
    /// A LOCK was refused, or has begun to wait.
    fn contended(&self, name: &[u8]);

    fn is_recording(&self) -> bool;

    /// It adds the time, and who the client is.
    fn record(&self, event: Event<'_>);
}

pub fn event(kind: Kind, name: &[u8], token: Token, id: Option<Id>, lease: Duration) -> Event<'_> {
    Event {
        kind,
        name,
        hold: hold_number(token),
        id_tag: id.map_or(0, |id| u64::from(crc32fast::hash(&id.tag.text())) + 1),
        fence: token.fence(),
        lease_ms: millis(lease),
        ..Event::default()
    }
}

/// Its fence, which is below 2^53, and 11 bits of a checksum for shared holds that have the same.
pub fn hold_number(token: Token) -> u64 {
    token.fence() | u64::from(crc32fast::hash(&token.text())) << 53
}
