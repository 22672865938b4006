//! For how long a group has had no voting quorum, in all. Pure.

use std::cell::Cell;
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Outages {
    ended: Cell<Duration>,
    since: Cell<Option<Instant>>,
}

impl Outages {
    pub fn observe(&self, has_quorum: bool, now: Instant) {
        self.ended.set(self.total(now));
        self.since.set((!has_quorum).then_some(now));
    }

    pub fn total(&self, now: Instant) -> Duration {
        self.ended.get() + self.since.get().map_or(Duration::ZERO, |since| now - since)
    }
}
