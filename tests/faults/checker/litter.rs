//! Holds the keys that are left on the masters against what the clients were told.

use std::collections::HashMap;

use super::{Kind, Violation};
use crate::history::{Command, Reply, Turn};

/// A lock's key on one master.
#[derive(Debug)]
pub struct Key {
    pub lock: usize,
    /// It starts with the token.
    pub value: String,
}

pub fn check_litter<'a>(turns: &'a [Turn], keys: &[Key]) -> Vec<Violation<'a>> {
    let mut by_lock: HashMap<usize, Vec<&Turn>> = HashMap::new();
    for turn in turns {
        by_lock.entry(turn.lock).or_default().push(turn);
    }
    let judge = |key: &Key| {
        let turns = by_lock.get(&key.lock).cloned().unwrap_or_default();
        Some(Violation {
            kind: kind_of_litter(key, &turns)?,
            lock: key.lock,
            turns,
        })
    };
    keys.iter().filter_map(judge).collect()
}

fn kind_of_litter(key: &Key, turns: &[&Turn]) -> Option<Kind> {
    let owns =
        |turn: &&&Turn| (turn.token.as_deref()).is_some_and(|own| key.value.starts_with(own));
    let Some(holder) = turns.iter().find(owns) else {
        let may_be_granted = |turn: &&Turn| turn.calls[0].reply == Reply::Unknown;
        return (!turns.iter().any(may_be_granted)).then_some(Kind::KeyAfterRefusedLock);
    };
    let mut calls = holder.calls.iter();
    calls.find_map(|call| match (call.command, &call.reply) {
        (Command::Unlock, Reply::Released) => Some(Kind::KeyAfterUnlock),
        (Command::Extend { .. }, Reply::NotHeld) => Some(Kind::KeyAfterRefusedExtend),
        _ => None,
    })
}
