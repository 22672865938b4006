//! Puts an extended lock back on the masters that lack it, so that restarts do not wear it away.
//!
//! The master is reserved first. A quorum then vouches that the lock is still held, and only that
//! very reservation is confirmed. So nobody can have had the master in between.

mod again;
mod bare;

use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::lock::group::Group;
use crate::lock::master::Call;
use crate::lock::names::OpenName;
use crate::lock::quorum::tally::{self, Extend, complete};
use crate::lock::quorum::{MasterId, by_master};
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{
    Answer, Key, NewHold, Operation, Place, Purpose, Revision, Token, quick_hash,
};

pub use again::ask_again;
pub use bare::heal_bare_grants;

/// A rival's failed attempt may be in the way for a moment.
const TRIES: usize = 8;

/// Follows the answers to an extension that has won.
pub async fn heal(
    group: Rc<Group>,
    key: Key,
    token: Token,
    extension: Rc<Call>,
    deadline: Instant,
) {
    // Under load it is left to a later extension.
    let slot = || group.throttle.try_slot();
    heal_lacking(&group, &key, token, &extension, deadline, slot).await;
}

async fn heal_lacking<T>(
    group: &Group,
    key: &Key,
    token: Token,
    extension: &Call,
    deadline: Instant,
    slot: impl Fn() -> Option<T>,
) {
    let mut tended = Vec::new();
    loop {
        let untended = |answers: &[Answer]| {
            let is_due =
                |(id, answer): &(_, &Answer)| **answer == Answer::Lacks && !tended.contains(id);
            let lacking = by_master(answers).find(is_due).map(|(id, _)| Some(id));
            lacking.or(complete(answers).map(|()| None))
        };
        let Some(master) = group.verdict(extension, deadline, untended).await else {
            return;
        };
        tended.push(master);
        let Some(_slot) = slot() else { return };
        let name = group.names.open(key);
        // Two heals of one hold would only be in each other's way.
        if name.being_healed.borrow().contains(&token) {
            return;
        }
        name.being_healed.borrow_mut().push(token);
        Box::pin(heal_one(group, &name, token, master)).await;
        name.being_healed.borrow_mut().retain(|it| *it != token);
    }
}

async fn heal_one(group: &Group, name: &OpenName, token: Token, master: MasterId) {
    let (context, key) = (&group.context, &name.key);
    let revision = Revision::new(context.host.random_bytes());
    // A reservation needs the hold's terms, which only the masters have.
    let known = match token.terms_length() {
        0 => Some(Rc::default()),
        _ => vouch(group, key, token).await.map(|(body, _)| body),
    };
    let Some(known) = known else { return };
    if !reserve(
        group,
        name,
        NewHold::with_body(token, &known),
        revision,
        master,
    )
    .await
    {
        return;
    }
    let Some((body, ttl)) = vouch(group, key, token).await else {
        Branch::HealWithdrawn.reach();
        group.ask_one(master, Operation::withdraw(key, token, revision));
        return;
    };
    let confirm = Operation::confirm(
        key,
        NewHold::with_body(token, &body),
        ttl,
        revision,
        Purpose::Heal,
    );
    if group.answer_of_one(master, confirm).await == Answer::Done {
        Branch::Healed.reach();
        context.metrics.locks.heals.increment();
    }
}

async fn reserve(
    group: &Group,
    name: &OpenName,
    hold: NewHold<'_>,
    revision: Revision,
    master: MasterId,
) -> bool {
    let (context, rules) = (&group.context, group.context.rules.get());
    let life = rules.reservation_life(rules.timeout);
    let (token, mut turn) = (hold.token, None);
    for _ in 0..TRIES {
        let reserve = Operation::reserve(&name.key, hold, revision, life, Place::Any);
        match group.answer_of_one(master, reserve).await {
            Answer::Reserved { .. } => return true,
            Answer::Held { holder, .. } if holder != quick_hash(&token.value_head()[..]) => {}
            Answer::SeatTaken(_) => {}
            answer if answer.is_unknown() => {
                group.ask_one(master, Operation::withdraw(&name.key, token, revision));
                return false;
            }
            _ => return false,
        }
        Branch::HealBlocked.reach();
        // This worker's own rivals can wait for a moment.
        if turn.is_none() && name.waiters.count() == 0 {
            turn = context.host.within(rules.timeout, name.turn.lock()).await;
        }
    }
    false
}

/// The hold's body and the time that it has left, if a quorum still has it.
async fn vouch(group: &Group, key: &Key, token: Token) -> Option<(Rc<[u8]>, Duration)> {
    let (host, rules) = (&group.context.host, group.context.rules.get());
    if !Rule::CheckBeforeConfirm.applies() && token.terms_length() == 0 {
        return Some((Rc::default(), rules.timeout));
    }
    let (asked, call) = (host.now(), group.ask(Operation::vouch(key, token)));
    let Extend::Won(ttl) = group
        .verdict(&call, asked + rules.timeout, tally::extend)
        .await
    else {
        return None;
    };
    let left = ttl
        .min(rules.longest_life(token.is_adopted()))
        .checked_sub(host.now() - asked)?;
    // Only a tenure that a quorum of masters do not exceed is true everywhere.
    let body = |answer: &Answer| match answer {
        Answer::Vouched { body, .. } if left.as_millis() > 0 => Some(Rc::clone(body)),
        _ => None,
    };
    let body = call.answers().iter().filter_map(body).max()?;
    Some((body, left))
}
