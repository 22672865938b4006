//! Turns the masters' answers into a verdict, as soon as it is certain.
//!
//! Each function takes one answer per configured master, and gives `None` while it must wait.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Ballot, Quorum, is_quorum};
use crate::lock::simulation::Rule;
use crate::lock::wire::Answer;

fn ballot(answers: &[Answer], is_for: impl Fn(&Answer) -> bool) -> Ballot {
    let vote = |answer: &Answer| (!answer.is_pending()).then(|| is_for(answer));
    Quorum::of(answers).decide(answers.iter().map(vote))
}

/// Whether the masters that voted and fail the test leave too few for a quorum.
fn is_ruled_out(answers: &[Answer], test: impl Fn(&Answer) -> bool) -> bool {
    !is_quorum(answers, |answer| !answer.is_vote() || test(answer))
}

/// From the best to the worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acquire {
    Won,
    /// A higher fence would have won.
    LowFence,
    /// Lost, but perhaps only to others who lost too.
    Split,
    /// One holder, or the line, has a quorum.
    Busy,
    #[default]
    NoQuorum,
}

pub fn acquire(answers: &[Answer]) -> Option<Acquire> {
    let granted = ballot(answers, Answer::is_done);
    if granted == Ballot::Won {
        return Some(Acquire::Won);
    }
    // Trying again is quicker than waiting for a master that may be frozen.
    if is_quorum(answers, |answer| {
        answer.is_done() || *answer == Answer::LowFence
    }) {
        return Some(Acquire::LowFence);
    }
    match (ballot(answers, Answer::is_vote), granted) {
        (Ballot::Lost, _) => Some(Acquire::NoQuorum),
        (Ballot::Pending, _) | (_, Ballot::Pending) => None,
        _ if has_one_obstacle(answers) => Some(Acquire::Busy),
        _ => Some(Acquire::Split),
    }
}

/// As [`acquire`], but a fence that was too low for some masters is not given up on while the
/// others may still grant: they have promised to.
pub fn confirm(answers: &[Answer]) -> Option<Acquire> {
    acquire(answers).filter(|_| ballot(answers, Answer::is_done) != Ballot::Pending)
}

/// For a HOLDER's acquire that has won with the fence `own`: the lowest fence since which a quorum of
/// masters have each had that holder's exclusive holds without a gap. No rival came after that one.
pub fn tenure(answers: &[Answer], own: u64) -> Option<u64> {
    let tenure = |answer: &Answer| match answer {
        Answer::Nested { fence } => Some(Reverse(own.min(*fence))),
        other => other.is_done().then_some(Reverse(own)),
    };
    let tenures = answers.iter().filter_map(tenure);
    if !Rule::TenureByQuorum.applies() {
        return tenures.max().map(|it| it.0);
    }
    let agreed = Quorum::of(answers).reaches(tenures).unwrap_or(Reverse(own));
    let is_sure = is_quorum(answers, |answer| tenure(answer) == Some(agreed));
    (is_sure || complete(answers).is_some()).then_some(agreed.0)
}

/// Whether each master that has stored the hold, or may yet, is likely to have given it `tenure`.
pub fn all_have_tenure(answers: &[Answer], own: u64, tenure: u64) -> bool {
    answers.iter().all(|answer| match answer {
        Answer::Nested { fence } => *fence == tenure,
        Answer::Done => own == tenure,
        _ => true,
    })
}

/// For a party's acquire that was refused: whether the party may have the lock all the same, on a
/// quorum that includes masters which are silent now, and only the line kept the others from granting.
pub fn may_be_own(answers: &[Answer]) -> bool {
    answers.iter().any(Answer::is_done)
        && is_quorum(answers, |it| it.is_done() || !it.is_vote())
        && is_quorum(answers, |it| it.is_done() || *it == Answer::Queued)
}

fn has_one_obstacle(answers: &[Answer]) -> bool {
    answers.iter().map(Answer::holder).any(|holder| {
        is_quorum(answers, |answer| {
            *answer == Answer::Queued || holder.is_some() && answer.holder() == holder
        })
    })
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Release {
    Released,
    NotHeld,
    #[default]
    NoQuorum,
}

pub fn release(answers: &[Answer]) -> Option<Release> {
    if is_quorum(answers, Answer::is_done) {
        return Some(Release::Released);
    }
    if is_ruled_out(answers, Answer::is_done) {
        return Some(Release::NotHeld);
    }
    // Those who denied are too few to be a quorum alone, so one of any quorum has deleted.
    complete(answers).map(|()| match is_quorum(answers, Answer::is_vote) {
        true => Release::Released,
        false => Release::NoQuorum,
    })
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Extend {
    /// A quorum of keys had at least this long to live.
    Won(Duration),
    NotHeld,
    #[default]
    NoQuorum,
}

pub fn extend(answers: &[Answer]) -> Option<Extend> {
    if let Some(ttl) = Quorum::of(answers).reaches(answers.iter().filter_map(Answer::extended_to)) {
        return Some(Extend::Won(ttl));
    }
    let is_extended = |answer: &Answer| answer.extended_to().is_some();
    if is_ruled_out(answers, is_extended) {
        return Some(Extend::NotHeld);
    }
    let may_win = ballot(answers, is_extended) == Ballot::Pending;
    let may_be_ruled_out = !is_quorum(answers, |answer| {
        is_extended(answer) || !answer.is_vote() && !answer.is_pending()
    });
    (!may_win && !may_be_ruled_out).then_some(Extend::NoQuorum)
}

/// Whether so many masters are sure to go on lacking a hold that it can never have a quorum again.
/// Half of an even list is too few: the other half is a quorum of the list with one master less.
pub fn ruled_out(answers: &[Answer]) -> Option<bool> {
    match is_quorum(answers, Answer::is_done) {
        true => Some(true),
        false => complete(answers).map(|()| false),
    }
}

pub fn heard_from_quorum(answers: &[Answer]) -> Option<()> {
    (ballot(answers, Answer::is_vote) != Ballot::Pending).then_some(())
}

/// For operations that want to hear from everyone.
pub fn complete(answers: &[Answer]) -> Option<()> {
    (!answers.iter().any(Answer::is_pending)).then_some(())
}
