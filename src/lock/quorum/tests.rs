//! The tallies against plain counting, for every group size, over seeded orders, losses and times.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use std::time::Duration;

use super::tally::*;
use crate::lock::wire::Answer;

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(22121),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn held(holder: u64) -> Answer {
    Answer::Held {
        holder,
        ttl: None,
        is_foreign: false,
    }
}

fn extended(ms: u64) -> Answer {
    Answer::Extended {
        ttl: Duration::from_millis(ms),
    }
}

/// Each master's answer, and the order in which they arrive.
fn arrivals(votes: impl Strategy<Value = Answer>) -> impl Strategy<Value = Vec<(usize, Answer)>> {
    let lost = Answer::Unknown("lost".into());
    let answer = prop_oneof![5 => votes, 1 => Just(Answer::NoVote), 1 => Just(lost)];
    vec(answer, 1..=7)
        .prop_map(|all| all.into_iter().enumerate().collect::<Vec<_>>())
        .prop_shuffle()
}

/// The first verdict, the answers that it was reached on, and all of the answers.
fn play<T>(
    arrivals: &[(usize, Answer)],
    tally: fn(&[Answer]) -> Option<T>,
) -> (T, Vec<Answer>, Vec<Answer>) {
    let mut answers = vec![Answer::Pending; arrivals.len()];
    let mut first = None;
    assert!(tally(&answers).is_none());
    for (heard, (master, answer)) in (1..).zip(arrivals) {
        answers[*master] = answer.clone();
        if first.is_none() {
            first = tally(&answers).map(|verdict| (verdict, answers.clone()));
            assert!(
                first.is_none() || heard * 2 >= arrivals.len(),
                "a call would sleep through this"
            );
        }
    }
    let (verdict, then) = first.expect("every master has answered");
    (verdict, then, answers)
}

fn is_majority(answers: &[Answer], test: impl Fn(&Answer) -> bool) -> bool {
    answers.iter().filter(|answer| test(answer)).count() * 2 > answers.len()
}

fn done(answer: &Answer) -> bool {
    *answer == Answer::Done
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_acquire_wins_exactly_on_a_majority(arrivals in arrivals(prop_oneof![
        3 => Just(Answer::Done),
        2 => (0..2_u64).prop_map(held),
        1 => Just(Answer::Queued),
        1 => Just(Answer::LowFence),
    ])) {
        let (verdict, then, all) = play(&arrivals, acquire);
        let is_low = |answer: &Answer| matches!(answer, Answer::LowFence);
        prop_assert_eq!(verdict == Acquire::Won, is_majority(&then, done));
        prop_assert_eq!(verdict == Acquire::NoQuorum, !is_majority(&all, Answer::is_vote));
        match verdict {
            Acquire::LowFence => prop_assert!(is_majority(&then, |a| done(a) || is_low(a))),
            Acquire::Busy => {
                let blocks = |holder| is_majority(&then, |a| [held(holder), Answer::Queued].contains(a));
                prop_assert!(blocks(0) || blocks(1));
            }
            Acquire::Split => prop_assert!(!is_majority(&all, done)),
            Acquire::Won | Acquire::NoQuorum => {}
        }
        // No straggler is waited for once a majority has granted.
        let last = arrivals.iter().rfind(|(master, _)| then[*master] != Answer::Pending).unwrap().0;
        let mut before = then.clone();
        before[last] = Answer::Pending;
        prop_assert!(!is_majority(&before, done));
    }

    #[test]
    fn a_release_does_not_depend_on_the_order_of_answers(
        arrivals in arrivals(prop_oneof![Just(Answer::Done), Just(Answer::NotHeld)]),
    ) {
        let (verdict, _, all) = play(&arrivals, release);
        let expected = if is_majority(&all, done) {
            Release::Released
        } else if !is_majority(&all, |answer| *answer != Answer::NotHeld) {
            Release::NotHeld
        } else if !is_majority(&all, Answer::is_vote) {
            Release::NoQuorum
        } else if all.iter().any(done) {
            Release::Released
        } else {
            Release::NotHeld
        };
        prop_assert_eq!(verdict, expected);
    }

    #[test]
    fn an_extension_promises_no_more_than_a_majority_of_keys_have(arrivals in arrivals(prop_oneof![
        4 => (1..6_u64).prop_map(extended),
        1 => Just(Answer::NotHeld),
        1 => Just(Answer::Lacks),
    ])) {
        let (verdict, then, all) = play(&arrivals, extend);
        let lasts = |answers: &[Answer], least: Duration| {
            is_majority(answers, |answer| matches!(answer, Answer::Extended { ttl, .. } if *ttl >= least))
        };
        let denies = |answer: &Answer| matches!(answer, Answer::NotHeld | Answer::Lacks);
        match verdict {
            Extend::Won(ttl) => {
                prop_assert!(lasts(&then, ttl) && !lasts(&then, ttl + Duration::from_millis(1)));
            }
            other => {
                prop_assert!(!lasts(&all, Duration::ZERO));
                prop_assert_eq!(other == Extend::NotHeld, !is_majority(&all, |a| !denies(a)));
            }
        }
    }
}

#[test]
fn a_frozen_master_delays_no_verdict() {
    let frozen = Answer::Pending;
    let verdict = |four: [Answer; 4]| acquire(&[&four[..], std::slice::from_ref(&frozen)].concat());
    assert_eq!(verdict([1, 1, 1, 1].map(held)), Some(Acquire::Busy));
    assert_eq!(verdict([1, 1, 2, 2].map(held)), Some(Acquire::Split));
    let low = Answer::LowFence;
    assert_eq!(
        verdict([Answer::Done, Answer::Done, low, held(1)]),
        Some(Acquire::LowFence)
    );
}
