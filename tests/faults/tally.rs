//! Counts of what happened, so that a run cannot pass without having done anything.

use std::fmt;

use crate::history::{Command, Reply, Turn, micros};

/// A grant that took this long was queued, and not merely slow.
const QUEUED_MILLIS: u32 = 20;

#[derive(Clone, Default)]
pub struct Tally {
    pub faults: u64,
    pub grants: u64,
    grants_after_waiting: u64,
    kept_alive: u64,
    extends: u64,
    increments: u64,
    stale: u64,
    busy: u64,
    no_quorum: u64,
    unknown: u64,
}

impl Tally {
    pub fn count(&mut self, turn: &Turn) {
        let lock = &turn.calls[0];
        let Command::Lock {
            ttl,
            wait,
            keepalive,
        } = lock.command
        else {
            panic!("a turn begins with a LOCK");
        };
        for call in &turn.calls {
            match call.reply {
                Reply::Granted { waited, .. } => {
                    self.grants += 1;
                    self.grants_after_waiting += u64::from(wait > 0 && waited >= QUEUED_MILLIS);
                }
                Reply::Extended { .. } => {
                    self.extends += 1;
                    let outlived_ttl = call.sent > lock.received + micros(ttl);
                    self.kept_alive += u64::from(keepalive && outlived_ttl);
                }
                Reply::Written => self.increments += 1,
                Reply::Stale => self.stale += 1,
                Reply::Busy => self.busy += 1,
                Reply::NoQuorum => self.no_quorum += 1,
                Reply::Unknown => self.unknown += 1,
                _ => {}
            }
        }
    }

    /// What every run must see at least once.
    pub fn outcomes(&self) -> [(&'static str, u64); 8] {
        [
            ("grants after waiting", self.grants_after_waiting),
            ("leases kept alive past their ttl", self.kept_alive),
            ("extends", self.extends),
            ("fenced increments", self.increments),
            ("STALE refusals", self.stale),
            ("busy replies", self.busy),
            ("NOQUORUM replies", self.no_quorum),
            ("calls of unknown outcome", self.unknown),
        ]
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let totals = [("grants", self.grants), ("faults", self.faults)];
        let mut rows = totals.into_iter().chain(self.outcomes());
        rows.try_for_each(|(name, count)| writeln!(f, "{count:>10} {name}"))
    }
}
