//! The restart guard for one group: a master votes once it has kept its data for longer than any
//! lease lasts, or when the whole group is new.

use std::rc::Rc;

use super::standing::Standing;
use crate::config::RestartGuard;
use crate::lock::fence::highest_sane_mark;
use crate::lock::quorum::{MasterId, is_quorum};
use crate::lock::rules::Rules;
use crate::lock::simulation::Rule;
use crate::lock::wire::{Contact, History, Report, Role};

#[derive(Debug, Default)]
pub struct Guard {
    pub has_voted: bool,
    /// The markers that first use admits, between spaces.
    pub founders: String,
    pub round: u64,
    /// Markers that were all found new, and are being read a second time.
    candidates: Option<String>,
}

impl Guard {
    pub fn observe(&mut self, guard: RestartGuard, contacts: &[Contact]) {
        let reports = || contacts.iter().filter_map(Contact::report);
        self.has_voted |= reports().any(|report| report.history == History::Voter);
        if guard != RestartGuard::Auto {
            self.founders.clear();
            return;
        }
        // Another proxy's first use, which may not have reached every master yet.
        let admits_more = |founders: &&String| {
            reports().any(|report| report.history != History::Voter && is_among(report, founders))
        };
        if let Some(founders) = reports().map(|report| &report.founders).find(admits_more) {
            self.founders.clone_from(founders);
        }
        if !self.could_be_first_use(contacts) || reports().count() < contacts.len() {
            self.candidates = None;
            return;
        }
        // Masters are read at different moments. Only a second reading of the same markers shows
        // that there was one moment at which all were new, so that none can have lost a lock.
        let markers = reports()
            .map(|report| report.marker.as_str())
            .collect::<Vec<_>>()
            .join(" ");
        if !Rule::SecondReading.applies() {
            self.founders = markers;
        } else if self.candidates.as_ref() != Some(&markers) {
            self.candidates = Some(markers);
            self.round += 1;
        } else if reports().all(|report| report.probe.round == self.round) {
            self.founders = markers;
        }
    }

    /// The standing of one master, as far as this group alone can tell.
    pub fn standing(
        &self,
        rules: &Rules,
        MasterId(index): MasterId,
        names: &[Rc<str>],
        contacts: &[Contact],
    ) -> Standing {
        let report = match &contacts[index] {
            Contact::Expected => return Standing::Starting,
            Contact::Lost(cause) => return Standing::Unreachable(Rc::clone(cause)),
            Contact::Failing(cause) => return Standing::Failing(Rc::clone(cause)),
            Contact::Heard(report) => report,
        };
        let is_twin = |other: &usize| {
            let run_id = contacts[*other].report().map(|other| &other.run_id);
            *other != index && !report.run_id.is_empty() && run_id == Some(&report.run_id)
        };
        if report.role == Role::Replica {
            Standing::Replica
        } else if report.role == Role::ClusterNode {
            Standing::ClusterNode
        } else if let Some(twin) = (0..contacts.len()).find(is_twin) {
            Standing::SameServerAs(Rc::clone(&names[twin]))
        } else if let Some(policy) = &report.eviction
            && !rules.allow_eviction
            && contacts.len() > 1
        {
            Standing::Evicts(policy.as_str().into())
        } else if highest_sane_mark(contacts).is_some_and(|most| report.top_mark > most) {
            Standing::AbsurdMark(report.top_mark)
        } else if !rules.is_guarded() {
            Standing::Votes("".into())
        } else if report.voter.is_empty() {
            // The report is from before a reload turned the guard on.
            Standing::Starting
        } else if report.run_id.is_empty() {
            Standing::NoRunId
        } else if report.history == History::Voter {
            Standing::Votes(report.voter.as_str().into())
        } else {
            self.unadmitted(rules.guard, report, names, contacts)
        }
    }

    fn unadmitted(
        &self,
        guard: RestartGuard,
        report: &Report,
        names: &[Rc<str>],
        contacts: &[Contact],
    ) -> Standing {
        let until = report.waits_until;
        if is_among(report, &self.founders) {
            return Standing::Starting;
        }
        if guard != RestartGuard::Auto || !self.could_be_first_use(contacts) {
            return Standing::Waiting {
                until,
                first_use_needs: None,
            };
        }
        let is_missing =
            |contact: &Contact| matches!(contact, Contact::Lost(_) | Contact::Failing(_));
        let missing = names
            .iter()
            .zip(contacts)
            .filter(|(_, contact)| is_missing(contact));
        let missing: Vec<&str> = missing.map(|(name, _)| &**name).collect();
        if missing.is_empty() {
            return Standing::Starting;
        }
        Standing::Waiting {
            until,
            first_use_needs: Some(missing.join(", ").into()),
        }
    }

    fn could_be_first_use(&self, contacts: &[Contact]) -> bool {
        let mut reports = contacts.iter().filter_map(Contact::report);
        !self.has_voted && reports.all(|report| report.history == History::New)
    }
}

/// The markers of the masters that do not vote yet, between spaces.
pub fn waiting_markers(contacts: &[Contact]) -> String {
    let reports = contacts.iter().filter_map(Contact::report);
    let waiting = reports.filter(|report| report.history != History::Voter);
    let markers: Vec<_> = waiting.map(|report| report.marker.as_str()).collect();
    markers.join(" ")
}

/// A master's wait may end only once a quorum has been asked, since the wait began, for the highest
/// `max_ttl` in use. Gives the marker that may be admitted.
pub fn may_admit(contact: &Contact, contacts: &[Contact]) -> String {
    let is_asked = |waiting: &&Report| {
        let knew = |other: &Report| is_among(waiting, &other.probe.waiting);
        is_quorum(contacts, |other| other.report().is_some_and(knew))
    };
    let waiting = contact.report().filter(|it| it.history != History::Voter);
    waiting
        .filter(is_asked)
        .map(|it| it.marker.clone())
        .unwrap_or_default()
}

fn is_among(report: &Report, markers: &str) -> bool {
    !report.marker.is_empty() && markers.split(' ').any(|marker| marker == report.marker)
}
