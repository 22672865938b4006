//! The harness can fail: with a defence taken away, the checker sees real harm on real servers.

use testbed::wait_until;

use crate::caller::Caller;
use crate::checker::{Kind, check_litter, check_safety};
use crate::history::{Command, Millis, Reply};
use crate::rig::{Guard, Rig};
use crate::schedule::{Fault, Harm};

/// Outlasts the test.
const LONG_TTL: Millis = 600_000;

#[test]
fn without_the_restart_guard_one_restart_yields_two_holders() {
    let mut rig = Rig::start(1, Guard::Off, LONG_TTL);
    let (mut first, mut second) = (Caller::new(0, &rig), Caller::new(1, &rig));
    let fault = |harm, master| Fault {
        harm,
        master,
        proxy: 0,
    };
    rig.begin(fault(Harm::Cut, 3));
    rig.begin(fault(Harm::Cut, 4));
    take(&mut first, LONG_TTL);
    rig.begin(fault(Harm::Restart, 2));
    take(&mut second, LONG_TTL);

    assert_eq!(verdict(&rig, [first, second]), [Kind::TwoHolders]);
}

#[test]
fn without_fences_a_paused_holder_loses_an_update() {
    let (late_write, verdict) = pause_a_holder(false);
    assert_eq!(late_write, Reply::Written);
    assert_eq!(verdict, [Kind::LostUpdate]);
}

#[test]
fn with_fences_the_same_pause_loses_nothing() {
    let (late_write, verdict) = pause_a_holder(true);
    assert_eq!(late_write, Reply::Stale);
    assert_eq!(verdict, []);
}

#[test]
fn a_release_that_never_reaches_a_master_is_seen_as_litter() {
    let mut rig = Rig::start(1, Guard::Auto, LONG_TTL);
    let mut holder = Caller::new(0, &rig);
    take(&mut holder, LONG_TTL);
    wait_until("a key on every master", || {
        holder.call(0, Command::Extend { by: 1, reset: true });
        rig.lock_keys().len() == 5
    });
    assert!(check_litter(&holder.turns, &rig.lock_keys()).is_empty());
    rig.begin(Fault {
        harm: Harm::Cut,
        master: 4,
        proxy: 0,
    });
    wait_until("a release", || {
        holder.call(0, Command::Unlock) == Reply::Released
    });
    wait_until("the other keys to go", || rig.lock_keys().len() == 1);

    let litter = check_litter(&holder.turns, &rig.lock_keys());
    assert!(matches!(&litter[..], [only] if only.kind == Kind::KeyAfterUnlock));
}

/// A holder reads the counter, and writes it only after the next holder has.
fn pause_a_holder(fenced: bool) -> (Reply, Vec<Kind>) {
    let rig = Rig::start(1, Guard::Auto, LONG_TTL);
    let (mut paused, mut next) = (Caller::new(0, &rig), Caller::new(1, &rig));
    (paused.fenced, next.fenced) = (fenced, fenced);
    take(&mut paused, 500);
    let late_write = paused.increment(0, || {
        take(&mut next, LONG_TTL);
        assert_eq!(next.increment(1, || {}), Reply::Written);
    });
    (late_write, verdict(&rig, [paused, next]))
}

/// Each caller goes through a proxy of its own.
fn take(caller: &mut Caller, ttl: Millis) {
    let command = Command::lock(ttl, 0);
    wait_until("a grant", || caller.lock(caller.id, 0, command));
}

fn verdict(rig: &Rig, callers: [Caller; 2]) -> Vec<Kind> {
    let turns: Vec<_> = callers.into_iter().flat_map(|c| c.turns).collect();
    let violations = check_safety(&turns, &rig.counters(1));
    violations.iter().map(|found| found.kind).collect()
}
