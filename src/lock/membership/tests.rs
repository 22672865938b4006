//! The guard's decisions on made-up reports, with time handed in.

use std::rc::Rc;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::RestartGuard;
use crate::lock::quorum::MasterId;
use crate::lock::rules::Rules;
use crate::lock::rules::tests::RULES;
use crate::lock::wire::{Contact, History, Probe, RecordClaim, Report, Role};

const LIFE: Duration = Duration::from_secs(10);

fn report(marker: &str, history: History, at: Instant) -> Report {
    Report {
        probe: Probe {
            placement: "ours".into(),
            record_life: LIFE,
            ..Probe::default()
        },
        sent: at,
        run_id: format!("run of {marker}"),
        role: Role::Master,
        eviction: None,
        hides_eviction: false,
        top_mark: 0,
        time: None,
        marker: marker.to_owned(),
        history,
        waits_until: at + LIFE,
        founders: String::new(),
        longest_wait: (Duration::ZERO, at),
        placement: None,
        voter: format!("voter:{marker}"),
        is_listed: false,
        list_until: at,
        other_lists: Vec::new(),
        has_kept_marker: false,
        claimed_until: at,
        has_just_rejoined: false,
    }
}

fn heard(report: Report) -> Contact {
    Contact::Heard(Rc::new(report))
}

fn new_masters(markers: [&str; 3], round: u64) -> Vec<Contact> {
    let new = |marker| {
        let mut report = report(marker, History::New, Instant::now());
        report.probe.round = round;
        heard(report)
    };
    markers.map(new).to_vec()
}

fn standings(guard: &Guard, rules: &Rules, contacts: &[Contact]) -> Vec<&'static str> {
    let names: Vec<Rc<str>> = (0..contacts.len())
        .map(|index| index.to_string().into())
        .collect();
    let standing = |index| {
        guard
            .standing(rules, MasterId(index), &names, contacts)
            .name()
    };
    (0..contacts.len()).map(standing).collect()
}

#[test]
fn first_use_needs_the_same_new_markers_twice() {
    let mut guard = Guard::default();
    guard.observe(RestartGuard::Auto, &new_masters(["a", "b", "c"], 0));
    guard.observe(RestartGuard::Auto, &new_masters(["a", "b", "c"], 0));
    assert_eq!(guard.founders, "");
    guard.observe(RestartGuard::Auto, &new_masters(["a", "b", "restarted"], 1));
    assert_eq!(guard.founders, "");
    guard.observe(RestartGuard::Auto, &new_masters(["a", "b", "restarted"], 2));
    assert_eq!(guard.founders, "a b restarted");
}

#[test]
fn another_proxys_first_use_admits_only_the_markers_that_it_read() {
    let now = Instant::now();
    let founded = Report {
        founders: "a b c".into(),
        ..report("a", History::Voter, now)
    };
    let contacts = [
        founded,
        report("b", History::Used, now),
        report("restarted", History::New, now),
    ]
    .map(heard);
    let mut guard = Guard::default();
    guard.observe(RestartGuard::Auto, &contacts);
    assert_eq!(
        standings(&guard, &RULES, &contacts),
        ["votes", "starting", "waiting"]
    );
    assert!(guard.has_voted);
}

#[test]
fn a_placement_is_open_only_while_its_record_is_fresh_and_alone() {
    let start = Instant::now();
    let after = |seconds| start + Duration::from_secs(seconds);
    let group = |recorded: Option<&str>, claims, at| {
        let mut report = report("a", History::Voter, at);
        report.probe.record_claim = match claims {
            true => RecordClaim::Create,
            false => RecordClaim::None,
        };
        report.placement = recorded.map(|text| (text.to_owned(), at + LIFE));
        vec![heard(report)]
    };
    let lost = || vec![Contact::Lost("down".into())];
    let mut record = Record::default();
    let mut gate = |groups: &[Vec<Contact>], now| match record.observe(groups, now) {
        Gate::Open { .. } => "open",
        Gate::Shut(standing) => standing.name(),
    };
    assert_eq!(
        gate(&[group(None, false, start), vec![Contact::Expected]], start),
        "starting"
    );
    assert_eq!(
        gate(&[group(None, false, start), lost()], start),
        "needs every group"
    );
    assert_eq!(
        gate(&[group(Some("theirs"), false, start), lost()], start),
        "other placement"
    );
    // The master restarts empty, and the other record is still remembered.
    assert_eq!(
        gate(&[group(None, false, after(9)), lost()], after(9)),
        "other placement"
    );
    assert_eq!(
        gate(&[group(Some("ours"), false, after(10)), lost()], after(10)),
        "starting"
    );
    assert_eq!(
        gate(&[group(Some("ours"), true, after(10)), lost()], after(10)),
        "open"
    );
    assert_eq!(gate(&[lost(), lost()], after(19)), "open");
    assert_eq!(gate(&[lost(), lost()], after(20)), "needs every group");
}

#[test]
fn the_longest_wait_is_honoured_until_its_record_lapses() {
    let now = Instant::now();
    let long = Duration::from_secs(500);
    let longest_wait = (long, now + LIFE);
    let mut record = Record::default();
    record.observe(
        &[vec![heard(Report {
            longest_wait,
            ..report("a", History::Voter, now)
        })]],
        now,
    );
    record.observe(&[vec![Contact::Lost("down".into())]], now + LIFE / 2);
    assert_eq!(record.longest_wait(&RULES, now + LIFE / 2), long);
    assert_eq!(record.longest_wait(&RULES, now + LIFE), RULES.guard_wait());
}

#[derive(Debug, Clone, Copy)]
enum Event {
    Probe,
    LoseContact,
    Wipe,
    /// Another proxy admits every master as it is, and grants a lock.
    OtherFirstUse,
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(22121),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Master 0 always keeps its data, which rules out the one gap that `auto` is known to have.
    #[test]
    fn first_use_never_admits_a_master_that_has_lost_a_lock(
        size in 1..=7_usize,
        events in proptest::collection::vec((0..7_usize, prop_oneof![
            12 => Just(Event::Probe),
            1 => Just(Event::LoseContact),
            2 => Just(Event::Wipe),
            1 => Just(Event::OtherFirstUse),
        ]), 0..60),
    ) {
        let now = Instant::now();
        let mut masters: Vec<_> = (0..size).map(|index| report(&format!("m{index}"), History::New, now)).collect();
        let mut contacts = vec![Contact::Expected; size];
        let (mut guard, mut is_in_use) = (Guard::default(), false);
        for (step, (index, event)) in events.into_iter().enumerate() {
            let index = index % size;
            match event {
                Event::Probe => {
                    masters[index].probe.round = guard.round;
                    contacts[index] = heard(masters[index].clone());
                }
                Event::LoseContact => contacts[index] = Contact::Lost("down".into()),
                Event::Wipe if index > 0 => {
                    let marker = format!("{}{step}", if is_in_use { "forgetful" } else { "early" });
                    masters[index] = report(&marker, History::New, now);
                }
                Event::OtherFirstUse if !is_in_use => {
                    masters.iter_mut().for_each(|master| master.history = History::Voter);
                    is_in_use = true;
                }
                Event::Wipe | Event::OtherFirstUse => {}
            }
            guard.observe(RestartGuard::Auto, &contacts);
            prop_assert!(!guard.founders.contains("forgetful"));
        }
    }

    /// A lease ends before its key does, on a master whose clock runs as fast as is allowed; and
    /// the guard outlasts it.
    #[test]
    fn a_lease_ends_before_its_keys(ttl_ms in 1..=60_000_u64, elapsed_us in 0..2_000_000_u64) {
        let (ttl, asked) = (Duration::from_millis(ttl_ms), Instant::now());
        let fast = 1.0 + RULES.drift_factor;
        if let Some(lease) = RULES.lease(ttl, asked, asked + Duration::from_micros(elapsed_us)) {
            prop_assert!(lease.validity >= Duration::from_millis(1));
            prop_assert!(lease.end() + Duration::from_millis(1) < asked + ttl.div_f64(fast));
            prop_assert!(lease.end() < asked + RULES.guard_wait().div_f64(fast));
        }
    }
}
