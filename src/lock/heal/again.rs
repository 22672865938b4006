//! Sends a waiter's acquire again, to the masters that refused it.
//!
//! A waiter is granted while the last holder's release and other workers' tickets may still be on their
//! way to some masters. A heal mends that, but needs a quorum to vouch, and one of those may just have
//! died. This needs none: to a master it is a late acquire, which its mark refuses after any rival.

use std::time::Instant;

use crate::lock::group::Group;
use crate::lock::quorum::by_master;
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{Answer, Key, NewHold, Operation, Place, Token};

/// Call it before an extension. It acts until one has won, after which heals take over.
pub fn ask_again(group: &Group, key: &Key, token: Token, now: Instant) {
    let Some(grant) = group.waiters_grants.get(key, token) else {
        return;
    };
    let ttl = grant.until.saturating_duration_since(now);
    let is_live = ttl.as_millis() > 0 && group.context.leases.is_live(key, token, now);
    if !is_live || !Rule::AskAgain.applies() {
        return;
    }
    let hold = NewHold {
        token,
        terms: &grant.terms.stored(),
        owner: &grant.owner,
        permits: grant.terms.permits,
    };
    let may_be_refused = |answer: &Answer| {
        matches!(
            answer,
            Answer::Pending
                | Answer::Queued
                | Answer::NotHeld
                | Answer::Held { .. }
                | Answer::SeatTaken(_)
        )
    };
    let answers = grant.call.answers().to_vec();
    for (master, _) in by_master(&answers).filter(|(_, answer)| may_be_refused(answer)) {
        Branch::AskedAgain.reach();
        group.ask_one(master, Operation::acquire(key, hold, ttl, Place::Any));
    }
}
