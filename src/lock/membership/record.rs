//! The records that proxies keep on the masters: where they place locks, and their `max_ttl`.
//!
//! Two placements must never be in use at once. In layout 1 the record names every master. In
//! layout 2 it names the groups, which also holds back proxies of layout 1, and `lists` has the rest.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::standing::Standing;
use crate::lock::quorum::is_quorum;
use crate::lock::rules::Rules;
use crate::lock::simulation::Rule;
use crate::lock::wire::{Contact, RecordClaim, Report};

/// A record is older than the last lease by up to a probe interval. This is two of them.
const RECORD_MARGIN: Duration = Duration::from_secs(1);

pub fn record_life(rules: &Rules) -> Duration {
    rules.guard_wait() + RECORD_MARGIN
}

/// A list stays in use until every lease that a master's vote can have given it has ended. Such a
/// vote is asked for within a probe interval or a timeout of a probe.
pub fn list_life(rules: &Rules) -> Duration {
    rules.with_drift(record_life(rules) + rules.timeout)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Gate {
    /// Until the record would lapse, if no probe refreshed it.
    Open { until: Instant },
    /// With the standing of every master that could otherwise vote.
    Shut(Standing),
}

impl Gate {
    pub fn open_until(&self) -> Option<Instant> {
        match self {
            Self::Open { until } => Some(*until),
            Self::Shut(_) => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Record {
    /// Whether probes should write this proxy's placement.
    claims: bool,
    /// Proxies of layout 1 may be running, until a quorum is seen without their record after this.
    layout_1_until: Option<Instant>,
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
        let has_quorum = |group: &Vec<Contact>| is_quorum(group, |it| it.report().is_some());
        (self.layout_1_until).take_if(|until| *until <= now && groups.iter().any(has_quorum));
        self.other.take_if(|(until, _)| *until <= now);
        if let Some((until, placement)) = self.other.clone() {
            (self.claims, self.open_until) = (false, None);
            return Gate::Shut(Standing::OtherPlacement { until, placement });
        }

        let has_claimed = |report: &Report| report.probe.record_claim != RecordClaim::None;
        let claimed = reports().filter(|report| has_claimed(report) && report.has_own_record());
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
        self.claims = reports().any(Report::has_own_record) || groups.iter().all(has_quorum);
        let is_fresh_claim =
            |report: &Report| has_claimed(report) && report.sent + report.probe.record_life > now;
        match claimed_until {
            _ if !self.claims => Gate::Shut(Standing::NeedsEveryGroup),
            Some(until) if reports().all(is_fresh_claim) => self.open(until),
            _ => Gate::Shut(Standing::Starting),
        }
    }

    pub fn claim(&self) -> RecordClaim {
        match (self.claims, self.layout_1_until) {
            (false, _) => RecordClaim::None,
            (true, Some(_)) => RecordClaim::Renew,
            (true, None) => RecordClaim::Create,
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
        let layout_1_until = report.layout_1_until().filter(|until| *until > now);
        self.layout_1_until = self.layout_1_until.max(layout_1_until);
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
