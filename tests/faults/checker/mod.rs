//! Holds a history against the promises. Pure, and O(n log n).
//!
//! It reports only what is wrong however the calls were ordered inside their spans, so a slow
//! machine cannot cause a false alarm.

mod lease;
mod litter;
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use crate::history::{Command, Micros, Reply, Turn};
use lease::Lease;
pub use litter::{Key, check_litter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Two clients were entitled to one lock at one moment.
    TwoHolders,
    RepeatedFence,
    /// A later grant had a lower fence.
    FallingFence,
    /// An EXTEND succeeded though somebody else had been granted the lock since its LOCK.
    ExtendSpansGrant,
    /// An acknowledged increment is missing from a counter.
    LostUpdate,
    /// A counter holds more increments than can have run.
    PhantomUpdate,
    /// A proxy did not grant a lock in time after the faults had ended.
    NoRecovery,
    IllegalReply,
    /// A master keeps the key of a lock whose UNLOCK was answered with 1.
    KeyAfterUnlock,
    /// A master keeps the key of a lock whose EXTEND was answered with 0.
    KeyAfterRefusedExtend,
    /// A master keeps a key with a token that nobody was granted.
    KeyAfterRefusedLock,
}

#[derive(Debug)]
pub struct Violation<'a> {
    pub kind: Kind,
    pub lock: usize,
    pub turns: Vec<&'a Turn>,
}

impl<'a> Violation<'a> {
    fn between(kind: Kind, first: &'a Turn, second: &'a Turn) -> Self {
        Self {
            kind,
            lock: first.lock,
            turns: vec![first, second],
        }
    }
}

/// Checks all but progress. `counters` has the final value of each lock's counter.
pub fn check_safety<'a>(turns: &'a [Turn], counters: &[u64]) -> Vec<Violation<'a>> {
    let mut by_lock = vec![Vec::new(); counters.len()];
    for turn in turns {
        by_lock[turn.lock].push(turn);
    }
    let mut violations = illegal_replies(turns);
    for (lock, turns) in by_lock.iter().enumerate() {
        let mut leases: Vec<Lease> = turns.iter().filter_map(|turn| Lease::of(turn)).collect();
        violations.extend(overlaps(&mut leases));
        violations.extend(disorder(&mut leases));
        violations.extend(counter_faults(lock, turns, counters[lock]));
    }
    violations
}

/// Checks that, among `turns`, each proxy granted each lock by `deadline`.
pub fn check_recovery(
    turns: &[Turn],
    locks: usize,
    proxies: usize,
    deadline: Micros,
) -> Vec<Violation<'_>> {
    let granted: HashSet<(usize, usize)> = (turns.iter().filter_map(Lease::of))
        .filter(|lease| lease.held.start <= deadline)
        .map(|lease| (lease.turn.lock, lease.turn.calls[0].proxy))
        .collect();
    let last_turn = |lock| turns.iter().rfind(|turn| turn.lock == lock);
    (0..locks)
        .filter(|&lock| (0..proxies).any(|proxy| !granted.contains(&(lock, proxy))))
        .map(|lock| Violation {
            kind: Kind::NoRecovery,
            lock,
            turns: last_turn(lock).into_iter().collect(),
        })
        .collect()
}

fn illegal_replies(turns: &[Turn]) -> Vec<Violation<'_>> {
    let has_one = |turn: &&Turn| (turn.calls.iter()).any(|c| matches!(c.reply, Reply::Illegal(_)));
    (turns.iter().filter(has_one))
        .map(|turn| Violation {
            kind: Kind::IllegalReply,
            lock: turn.lock,
            turns: vec![turn],
        })
        .collect()
}

fn overlaps<'a>(leases: &mut [Lease<'a>]) -> Vec<Violation<'a>> {
    leases.sort_by_key(|lease| lease.held.start);
    let mut violations = Vec::new();
    let mut last_to_end: Option<&Lease> = None;
    for lease in leases.iter().filter(|lease| !lease.held.is_empty()) {
        if let Some(other) = last_to_end.filter(|other| other.held.end > lease.held.start) {
            violations.push(Violation::between(Kind::TwoHolders, other.turn, lease.turn));
        }
        if last_to_end.is_none_or(|other| other.held.end < lease.held.end) {
            last_to_end = Some(lease);
        }
    }
    violations
}

/// Once a grant has been seen, no lower fence may be granted or extended.
fn disorder<'a>(leases: &mut [Lease<'a>]) -> Vec<Violation<'a>> {
    leases.sort_by_key(|lease| Reverse(lease.fence));
    let mut violations = Vec::new();
    let Some(mut first_higher) = leases.first() else {
        return violations;
    };
    for (previous, lease) in leases.iter().zip(&leases[1..]) {
        let superseded = first_higher.held.start;
        let mut report = |kind, other| violations.push(Violation::between(kind, other, lease.turn));
        if previous.fence == lease.fence {
            report(Kind::RepeatedFence, previous.turn);
        } else if superseded < lease.holder_at {
            report(Kind::FallingFence, first_higher.turn);
        } else if lease.extended_at.is_some_and(|sent| superseded < sent) {
            report(Kind::ExtendSpansGrant, first_higher.turn);
        }
        if lease.held.start < superseded {
            first_higher = lease;
        }
    }
    violations
}

/// Each write is of the value read plus one, so two acknowledged writes of one value lost one.
fn counter_faults<'a>(lock: usize, turns: &[&'a Turn], last_value: u64) -> Vec<Violation<'a>> {
    let mut violations = Vec::new();
    let mut writers = BTreeMap::new();
    let (mut acknowledged, mut unknown) = (0, 0);
    for &turn in turns {
        for call in &turn.calls {
            match (call.command, &call.reply) {
                (Command::WriteCounter(value), Reply::Written) => {
                    acknowledged += 1;
                    let rival = writers.insert(value, turn);
                    violations.extend(rival.map(|r| Violation::between(Kind::LostUpdate, r, turn)));
                }
                (Command::WriteCounter(_), Reply::Unknown) => unknown += 1,
                _ => {}
            }
        }
    }
    let highest = writers.last_key_value();
    let kind = if last_value < acknowledged || highest.is_some_and(|(&v, _)| last_value < v) {
        Some(Kind::LostUpdate)
    } else {
        (last_value > acknowledged + unknown).then_some(Kind::PhantomUpdate)
    };
    if let Some(kind) = kind.filter(|_| violations.is_empty()) {
        let turns = highest.map(|(_, &turn)| turn).into_iter().collect();
        violations.push(Violation { kind, lock, turns });
    }
    violations
}
