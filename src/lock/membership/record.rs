//! The records that proxies keep on the masters: where they place locks, and their `max_ttl`.
//!
//! Quorums of different master lists need not intersect, so two placements must never be in use
//! at once.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::standing::Standing;
use crate::lock::quorum::is_quorum;
use crate::lock::rules::Rules;
use crate::lock::simulation::Rule;
use crate::lock::wire::{Contact, Report};

/// A record is older than the last lease by up to a probe interval. This is two of them.
const RECORD_MARGIN: Duration = Duration::from_secs(1);

pub fn record_life(rules: &Rules) -> Duration {
    rules.guard_wait() + RECORD_MARGIN
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Gate {
    /// Until the record would lapse, if no probe refreshed it.
    Open { until: Instant },
    /// With the standing of every master that could otherwise vote.
    Shut(Standing),
}

#[derive(Debug, Default)]
pub struct Record {
    /// Whether probes should write this proxy's placement.
    pub claims: bool,
    open_until: Option<Instant>,
    /// Remembered, so that a master that restarts empty does not hide it.
    other: Option<(Instant, Rc<str>)>,
    longest_wait: Option<(Duration, Instant)>,
}

impl Record {
    pub fn observe(&mut self, groups: &[Vec<Contact>], now: Instant) -> Gate {
        let contacts = || groups.iter().flatten();
        let reports = || contacts().filter_map(Contact::report);
        reports().for_each(|report| self.remember(report, now));
        self.other.take_if(|(until, _)| *until <= now);
        if let Some((until, placement)) = self.other.clone() {
            (self.claims, self.open_until) = (false, None);
            return Gate::Shut(Standing::OtherPlacement { until, placement });
        }

        let claimed = reports().filter(|report| report.probe.claims && report.has_own_record());
        let claimed_until = claimed
            .map(|report| report.sent + report.probe.record_life)
            .max();
        let claimed_until = claimed_until.filter(|until| *until > now);
        if let Some(until) = self.open_until.take().filter(|until| *until > now) {
            return self.open(until.max(claimed_until.unwrap_or(until)));
        }

        if contacts().any(|contact| matches!(contact, Contact::Expected)) {
            return Gate::Shut(Standing::Starting);
        }
        let has_quorum = |group: &Vec<Contact>| is_quorum(group, |it| it.report().is_some());
        self.claims = reports().any(Report::has_own_record) || groups.iter().all(has_quorum);
        let is_fresh_claim =
            |report: &Report| report.probe.claims && report.sent + report.probe.record_life > now;
        match claimed_until {
            _ if !self.claims => Gate::Shut(Standing::NeedsEveryGroup),
            Some(until) if reports().all(is_fresh_claim) => self.open(until),
            _ => Gate::Shut(Standing::Starting),
        }
    }

    /// How long a master that lost its data must wait, going by every proxy's `max_ttl`.
    pub fn longest_wait(&self, rules: &Rules, now: Instant) -> Duration {
        let recorded =
            (self.longest_wait).filter(|(_, until)| *until > now && Rule::LongestWait.applies());
        rules
            .guard_wait()
            .max(recorded.map_or(Duration::ZERO, |(wait, _)| wait))
    }

    fn open(&mut self, until: Instant) -> Gate {
        self.open_until = Some(until);
        Gate::Open { until }
    }

    fn remember(&mut self, report: &Report, now: Instant) {
        self.longest_wait.take_if(|(_, until)| *until <= now);
        if report.longest_wait.1 > now {
            self.longest_wait = self.longest_wait.max(Some(report.longest_wait));
        }
        if let Some((placement, until)) = &report.placement
            && !report.has_own_record()
        {
            self.other = self
                .other
                .take()
                .max(Some((*until, placement.as_str().into())));
        }
    }
}
