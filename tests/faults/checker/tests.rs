//! The checker on written histories, each rule from both sides. Times are milliseconds.

use super::Kind::{self, *};
use super::{Key, check_litter, check_recovery, check_safety};
use crate::history::{Call, Command, Millis, Reply, Turn, micros};

type Span = (Millis, Millis);

fn waited_grant(span: Span, fence: u64, validity: Millis, waited: Millis) -> Turn {
    let turn = Turn {
        client: 0,
        lock: 0,
        token: None,
        calls: Vec::new(),
    };
    let reply = Reply::Granted {
        fence,
        validity,
        waited,
    };
    turn.then(span, Command::lock(1_000, waited), reply)
}

fn grant(span: Span, fence: u64, validity: Millis) -> Turn {
    waited_grant(span, fence, validity, 0)
}

impl Turn {
    fn then(mut self, (sent, received): Span, command: Command, reply: Reply) -> Self {
        self.calls.push(Call {
            proxy: 0,
            sent: micros(sent),
            received: micros(received),
            command,
            reply,
        });
        self
    }

    fn extend(self, span: Span, reply: Reply) -> Self {
        let command = Command::Extend { by: 1, reset: true };
        self.then(span, command, reply)
    }

    fn extended(self, span: Span, validity: Millis) -> Self {
        self.extend(span, Reply::Extended { validity })
    }
}

fn verdict(turns: &[Turn]) -> Vec<Kind> {
    let violations = check_safety(turns, &[0, 0]);
    violations.iter().map(|found| found.kind).collect()
}

#[test]
fn a_validity_runs_from_the_sending_and_not_from_the_reply() {
    let first = || grant((0, 50), 1, 100);
    assert_eq!(verdict(&[first(), grant((60, 100), 2, 100)]), []);
    assert_eq!(verdict(&[first(), grant((60, 99), 2, 100)]), [TwoHolders]);
}

#[test]
fn the_wait_moves_the_deadline() {
    let first = || waited_grant((0, 500), 1, 100, 490);
    assert_eq!(verdict(&[first(), grant((580, 590), 2, 100)]), []);
    assert_eq!(verdict(&[first(), grant((580, 589), 2, 100)]), [TwoHolders]);
}

#[test]
fn an_unlock_ends_the_lease_when_it_is_sent_whatever_its_reply() {
    let first = || grant((0, 1), 1, 100).then((10, 90), Command::Unlock, Reply::NoQuorum);
    assert_eq!(verdict(&[first(), grant((5, 11), 2, 100)]), []);
    assert_eq!(verdict(&[first(), grant((5, 9), 2, 100)]), [TwoHolders]);
}

#[test]
fn a_grant_that_arrives_after_its_deadline_claims_nothing() {
    let late = grant((0, 250), 1, 100);
    assert_eq!(verdict(&[late, grant((200, 201), 2, 100)]), []);
}

#[test]
fn a_long_lease_is_held_against_every_later_one() {
    let short = |at, fence| grant((at, at + 1), fence, 10);
    let turns = [short(50, 3), grant((0, 1), 1, 100), short(20, 2)];
    assert_eq!(verdict(&turns), [TwoHolders, TwoHolders]);
}

#[test]
fn different_locks_have_nothing_to_do_with_each_other() {
    let mut other = grant((0, 1), 1, 100);
    other.lock = 1;
    assert_eq!(verdict(&[grant((0, 1), 1, 100), other]), []);
}

#[test]
fn only_a_successful_extend_lengthens_the_lease_and_none_shortens_it() {
    let first = || grant((0, 1), 1, 100);
    let rival = |at| grant((at, at + 1), 2, 100);
    let failed = || first().extend((50, 51), Reply::NoQuorum);
    assert_eq!(verdict(&[failed(), rival(120)]), []);
    assert_eq!(verdict(&[failed(), rival(80)]), [TwoHolders]);
    let extended = |validity| first().extended((50, 51), validity);
    assert_eq!(verdict(&[extended(100), rival(120)]), [TwoHolders]);
    assert_eq!(verdict(&[extended(10), rival(80)]), [TwoHolders]);
}

#[test]
fn an_extend_may_not_span_a_grant_even_one_that_came_too_late_to_use() {
    let rival = || grant((110, 190), 2, 20);
    let extend_at = |sent| grant((0, 1), 1, 100).extended((sent, 300), 5);
    assert_eq!(verdict(&[extend_at(200), rival()]), [ExtendSpansGrant]);
    assert_eq!(verdict(&[extend_at(90), rival()]), []);
}

#[test]
fn fences_are_unique_and_rise() {
    let then = |fence| verdict(&[grant((0, 1), 5, 10), grant((20, 21), fence, 10)]);
    assert_eq!(then(6), []);
    assert_eq!(then(5), [RepeatedFence]);
    assert_eq!(then(4), [FallingFence]);
}

#[test]
fn a_waiter_is_ordered_by_its_grant_and_not_by_its_request() {
    let first = || grant((10, 11), 5, 10);
    let waiter = |received, waited| waited_grant((0, received), 4, 10, waited);
    assert_eq!(verdict(&[first(), waiter(51, 50)]), [FallingFence]);
    assert_eq!(verdict(&[first(), waiter(900, 50)]), [FallingFence]);
    assert_eq!(verdict(&[first(), waiter(900, 0)]), []);
}

#[test]
fn a_counter_has_each_acknowledged_update_and_perhaps_the_unknown_ones() {
    use Reply::{Stale, Unknown, Written};
    let verdict = |writes: &[(u64, Reply)], last_value| {
        let turn = (writes.iter().cloned()).fold(grant((0, 1), 1, 10), |turn, (value, reply)| {
            turn.then((2, 3), Command::WriteCounter(value), reply)
        });
        let turns = [turn];
        let violations = check_safety(&turns, &[last_value]);
        violations.iter().map(|v| v.kind).collect::<Vec<_>>()
    };
    let writes = [(1, Written), (1, Stale), (2, Unknown)];
    assert_eq!(verdict(&writes, 0), [LostUpdate]);
    assert_eq!(verdict(&writes, 1), []);
    assert_eq!(verdict(&writes, 2), []);
    assert_eq!(verdict(&writes, 3), [PhantomUpdate]);
    let hidden_by_the_total = [(1, Written), (1, Written), (2, Unknown)];
    assert_eq!(verdict(&hidden_by_the_total, 2), [LostUpdate]);
    let overwritten_late = [(1, Unknown), (2, Written)];
    assert_eq!(verdict(&overwritten_late, 1), [LostUpdate]);
}

#[test]
fn an_illegal_reply_is_a_violation() {
    let turn = grant((0, 1), 1, 10).extend((2, 3), Reply::Illegal("ERR".into()));
    assert_eq!(verdict(&[turn]), [IllegalReply]);
}

#[test]
fn every_proxy_must_grant_every_lock_again_in_time() {
    let turns = [grant((0, 10), 1, 100)];
    let stuck = |locks, proxies, deadline| {
        let violations = check_recovery(&turns, locks, proxies, micros(deadline));
        let kinds_and_locks = violations.iter().map(|v| (v.kind, v.lock));
        kinds_and_locks.collect::<Vec<_>>()
    };
    assert_eq!(stuck(1, 1, 10), []);
    assert_eq!(stuck(1, 1, 9), [(NoRecovery, 0)]);
    assert_eq!(stuck(1, 2, 10), [(NoRecovery, 0)]);
    assert_eq!(stuck(2, 1, 10), [(NoRecovery, 1)]);
}

fn litter(mut turn: Turn, token_on_a_master: &str) -> Vec<Kind> {
    turn.token = matches!(turn.calls[0].reply, Reply::Granted { .. }).then(|| "ours".into());
    let key = Key {
        lock: 0,
        value: format!("{token_on_a_master}|owner"),
    };
    let turns = [turn];
    let violations = check_litter(&turns, &[key]);
    violations.iter().map(|found| found.kind).collect()
}

#[test]
fn a_key_is_litter_once_its_holder_was_told_that_the_lock_is_gone() {
    let held = || grant((0, 1), 1, 900);
    let unlocked = |reply| held().then((2, 3), Command::Unlock, reply);
    assert_eq!(litter(held(), "ours"), []);
    assert_eq!(litter(unlocked(Reply::Released), "ours"), [KeyAfterUnlock]);
    assert_eq!(litter(unlocked(Reply::NoQuorum), "ours"), []);
    let extended = |reply| held().extend((2, 3), reply);
    assert_eq!(
        litter(extended(Reply::NotHeld), "ours"),
        [KeyAfterRefusedExtend]
    );
    assert_eq!(litter(extended(Reply::NoQuorum), "ours"), []);
}

#[test]
fn a_key_of_nobodys_is_litter_unless_a_grant_may_have_been_lost() {
    let answered = |reply| {
        let mut turn = grant((0, 1), 1, 900);
        turn.calls[0].reply = reply;
        turn
    };
    assert_eq!(
        litter(grant((0, 1), 1, 900), "other"),
        [KeyAfterRefusedLock]
    );
    assert_eq!(
        litter(answered(Reply::Busy), "other"),
        [KeyAfterRefusedLock]
    );
    assert_eq!(
        litter(answered(Reply::NoQuorum), "other"),
        [KeyAfterRefusedLock]
    );
    assert_eq!(litter(answered(Reply::Unknown), "other"), []);
}
