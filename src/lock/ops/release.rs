//! Gives a lock up.

use std::rc::Rc;
use std::time::Duration;

use super::caller::CallerState;
use super::witness::event;
use crate::history;
use crate::lock::group::Group;
use crate::lock::load::Class;
use crate::lock::master::Call;
use crate::lock::names::NoQuorum;
use crate::lock::quorum::Quorum;
use crate::lock::quorum::backlog::Kind;
use crate::lock::quorum::tally::{self, Release};
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{Answer, Ending, Id, Key, Operation, Token};

/// What a release ends.
#[derive(Clone, Copy)]
pub enum Reach {
    Token,
    /// All of the id's holds.
    Id(Id),
    /// An adopted hold, on the masters where its version is no higher.
    UpToVersion(u64),
}

impl Reach {
    fn id(self) -> Option<Id> {
        match self {
            Self::Id(id) => Some(id),
            _ => None,
        }
    }
}

impl From<Option<Id>> for Reach {
    fn from(id: Option<Id>) -> Self {
        id.map_or(Self::Token, Self::Id)
    }
}

pub async fn unlock(
    group: &Group,
    key: &Key,
    token: Token,
    id: Option<Id>,
    caller: &CallerState,
) -> Result<bool, NoQuorum> {
    let mut is_sent = false;
    let release = async || {
        is_sent = true;
        release(group, key, token, id, Ending::Released, caller).await
    };
    let was_held = group
        .in_turn(caller.claim(Class::Holder, key), release)
        .await;
    if !is_sent {
        // Masters that are away get it when they return, and a renewal must end in any case.
        let may_raise_marks = group.context.has_reached(token.fence());
        send_release(
            group,
            key,
            token,
            id.into(),
            Ending::Released,
            may_raise_marks,
        );
    }
    was_held
}

/// Tells whether the lock was held with this token, or with this id.
///
/// The token is input, so nothing that lasts is written for it until a master has shown it to be
/// genuine. What had to be held back for that follows the verdict.
pub async fn release(
    group: &Group,
    key: &Key,
    token: Token,
    id: Option<Id>,
    ending: Ending,
    caller: &CallerState,
) -> Result<bool, NoQuorum> {
    release_in_detail(group, key, token, id.into(), ending, caller)
        .await
        .0
}

/// As [`release`], and also gives the call, with the masters' answers.
pub async fn release_in_detail(
    group: &Group,
    key: &Key,
    token: Token,
    reach: Reach,
    ending: Ending,
    caller: &CallerState,
) -> (Result<bool, NoQuorum>, Rc<Call>) {
    let may_raise_marks = group.context.has_reached(token.fence());
    let call = send_release(group, key, token, reach, ending, may_raise_marks);
    let was_held = await_release(group, &call).await;
    group.cancel(token, &call);
    let is_genuine = call.answers().iter().any(Answer::is_done);
    let was_healed = (call.answers().iter()).any(|answer| matches!(answer, Answer::Healed { .. }));
    // A tombstone stops the heals of proxies that reserve nothing. With one or two masters nothing
    // is ever healed.
    if is_genuine && needs_tombstone(token, ending) && !Quorum::of(&group.masters).is_every_master()
    {
        let life = group.context.rules.get().max_ttl;
        group.ask(Operation::write_tombstone(key, token, ending, life));
    }
    if was_healed && Rule::ReleaseAgainIfHealed.applies() {
        Branch::ReleasedWhileHealed.reach();
        group.ask(operation(group, key, token, reach, token.fence()));
    } else if is_genuine && !may_raise_marks && Rule::ReleaseAgainIfAhead.applies() {
        Branch::ReleasedAheadOfClock.reach();
        group.ask(operation(group, key, token, reach, token.fence()));
    }
    if was_held == Ok(true) && ending == Ending::Released {
        group.context.leases.record_release(key, token);
    }
    if was_held == Ok(true) {
        let kind = match ending {
            Ending::Broken => history::Kind::Broken,
            _ => history::Kind::Released,
        };
        caller.record(|| {
            event(
                kind,
                group.context.name_of(key),
                token,
                reach.id(),
                Duration::ZERO,
            )
        });
    }
    (was_held, call)
}

pub fn send_release(
    group: &Group,
    key: &Key,
    token: Token,
    reach: Reach,
    ending: Ending,
    may_raise_marks: bool,
) -> Rc<Call> {
    // Woken first, a local waiter queues its acquire in time to travel with this release.
    group.names.with(key, |name| {
        name.wake_up.notify_one();
        token.seat().inspect(|seat| name.seats.note_freed(*seat));
        reach.id().inspect(|id| name.waiters.call_id(id.tag));
    });
    stop_renewal(group, key, token, ending);
    let fence = if may_raise_marks { token.fence() } else { 0 };
    let release = operation(group, key, token, reach, fence);
    if needs_tombstone(token, ending) {
        return group.ask(release);
    }
    let (now, timeout) = (group.context.host.now(), group.context.rules.get().timeout);
    group.ask_quorum(release, Kind::Release(token), now, timeout)
}

/// Tells the lease's renewal how it has ended, whichever proxy runs that.
pub fn stop_renewal(group: &Group, key: &Key, token: Token, ending: Ending) {
    // EXTEND can start a renewal for any token.
    if ending == Ending::Released && group.context.metrics.locks.keepalives.get() > 0 {
        group.names.with(key, |name| name.stop_renewal(token));
    }
    if !needs_tombstone(token, ending) {
        return;
    }
    group.ask(Operation::write_tombstone(
        key,
        token,
        ending,
        Duration::ZERO,
    ));
}

pub async fn await_release(group: &Group, call: &Call) -> Result<bool, NoQuorum> {
    let deadline = group.context.host.now() + group.context.rules.get().timeout;
    match group.verdict(call, deadline, tally::release).await {
        Release::Released => Ok(true),
        Release::NotHeld => Ok(false),
        Release::NoQuorum => Err(group.no_quorum(&call.answers())),
    }
}

fn operation(group: &Group, key: &Key, token: Token, reach: Reach, fence: u64) -> Operation {
    match reach {
        Reach::Id(id) => {
            Operation::release_id(key, token, fence, id, group.context.rules.get().id_life())
        }
        Reach::UpToVersion(version) => Operation::release_up_to(key, token, fence, version),
        Reach::Token => Operation::release(key, token, fence),
    }
}

fn needs_tombstone(token: Token, ending: Ending) -> bool {
    token.is_keepalive() || ending == Ending::Broken
}
