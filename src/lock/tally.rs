//! Turns the masters' answers into a verdict, as soon as it is certain. Pure.
//!
//! Each function takes one answer per configured master, and gives `None` while it must wait.

use std::time::Duration;

use super::answer::Answer;

pub fn quorum(masters: usize) -> usize {
    masters / 2 + 1
}

fn count(answers: &[Answer], test: impl Fn(&Answer) -> bool) -> usize {
    answers.iter().filter(|answer| test(answer)).count()
}

fn pending(answers: &[Answer]) -> usize {
    count(answers, |answer| matches!(answer, Answer::Pending))
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Acquire {
    Won,
    /// One holder, or the line, has a quorum.
    Busy,
    /// Lost, but perhaps only to others who lost too.
    Split,
    /// A higher fence would have won.
    LowFence,
    #[default]
    NoQuorum,
}

pub fn acquire(answers: &[Answer]) -> Option<Acquire> {
    let needed = quorum(answers.len());
    let granted = count(answers, |answer| matches!(answer, Answer::Done));
    if granted >= needed {
        return Some(Acquire::Won);
    }
    // Trying again is quicker than waiting for a master that may be frozen.
    if granted + count(answers, |answer| matches!(answer, Answer::LowFence { .. })) >= needed {
        return Some(Acquire::LowFence);
    }
    let (voted, pending) = (count(answers, Answer::is_vote), pending(answers));
    if voted + pending < needed {
        return Some(Acquire::NoQuorum);
    }
    if granted + pending >= needed || voted < needed {
        return None;
    }
    let queued = count(answers, |answer| matches!(answer, Answer::Queued));
    let is_plain = largest_holding(answers) + queued >= needed;
    Some(if is_plain {
        Acquire::Busy
    } else {
        Acquire::Split
    })
}

fn largest_holding(answers: &[Answer]) -> usize {
    let holders = answers.iter().filter_map(|answer| match answer {
        Answer::Held { holder, .. } => Some(*holder),
        _ => None,
    });
    let holding = |holder| holders.clone().filter(|other| *other == holder).count();
    holders.clone().map(holding).max().unwrap_or(0)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Release {
    Released,
    NotHeld,
    #[default]
    NoQuorum,
}

pub fn release(answers: &[Answer]) -> Option<Release> {
    let needed = quorum(answers.len());
    let deleted = count(answers, |answer| matches!(answer, Answer::Done));
    let denied = count(answers, Answer::is_vote) - deleted;
    if deleted >= needed {
        Some(Release::Released)
    } else if answers.len() - denied < needed {
        Some(Release::NotHeld)
    } else if pending(answers) > 0 {
        None
    } else if deleted + denied < needed {
        Some(Release::NoQuorum)
    } else {
        // Those who denied are too few to be that quorum alone, so one of it deleted.
        Some(Release::Released)
    }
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
    let needed = quorum(answers.len());
    let ttls = answers.iter().filter_map(|answer| match answer {
        Answer::Extended { ttl, .. } => Some(*ttl),
        _ => None,
    });
    let has_quorum = |ttl: &Duration| ttls.clone().filter(|other| other >= ttl).count() >= needed;
    if let Some(ttl) = ttls.clone().filter(has_quorum).max() {
        return Some(Extend::Won(ttl));
    }
    let extended = ttls.count();
    let (denied, pending) = (count(answers, Answer::is_vote) - extended, pending(answers));
    if answers.len() - denied < needed {
        Some(Extend::NotHeld)
    } else if extended + pending >= needed || answers.len() - (denied + pending) < needed {
        None
    } else {
        Some(Extend::NoQuorum)
    }
}

/// For operations that want to hear from everyone.
pub fn complete(answers: &[Answer]) -> Option<()> {
    (pending(answers) == 0).then_some(())
}

#[cfg(test)]
#[path = "tally_tests.rs"]
mod tests;
