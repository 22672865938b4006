//! Which lists of one group's masters may be in use side by side.
//!
//! Two lists that differ by one master are neighbours: any quorum of one shares a master with any
//! quorum of the other. Each master records the lists that it serves, and takes a second only if
//! that is a neighbour. The old one stays recorded until `repair::settle` removes it.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::json;

use super::record::Gate;
use super::standing::Standing;
use crate::config;
use crate::lock::quorum::{Quorum, is_quorum};
use crate::lock::simulation::Rule;
use crate::lock::wire::{Contact, History, ListClaim, Report};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct List {
    group: String,
    /// In the order of the group's masters.
    names: Vec<String>,
}

impl List {
    pub fn of(group: &config::Group) -> Self {
        Self {
            group: group.name.clone(),
            names: group.masters.iter().map(|it| it.name.clone()).collect(),
        }
    }

    /// As the masters record it.
    pub fn text(&self) -> String {
        json!({ &self.group: self.names }).to_string()
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut groups: BTreeMap<_, _> = serde_json::from_str(text).ok()?;
        groups
            .pop_first()
            .map(|(group, names)| Self { group, names })
    }

    pub fn into_names(self) -> Vec<String> {
        self.names
    }

    pub fn is_neighbour_of(&self, other: &Self) -> bool {
        let is_shared = |name: &&String| other.names.contains(name);
        let shared = self.names.iter().filter(is_shared).count();
        let differences = (self.names.len() + other.names.len()).saturating_sub(2 * shared);
        self.group == other.group
            && (differences == 1 || differences > 1 && !Rule::OneMasterAtATime.applies())
    }
}

#[derive(Debug)]
pub struct Lists {
    own: List,
    /// What probes should ask for, and the one other list that they should accept.
    pub claim: ListClaim,
    pub neighbour: String,
    open_until: Option<Instant>,
}

impl Lists {
    pub fn new(own: List) -> Self {
        Self {
            own,
            claim: ListClaim::None,
            neighbour: String::new(),
            open_until: None,
        }
    }

    /// `None` while too few masters vote for anything to be decided.
    pub fn observe(&mut self, contacts: &[Contact], now: Instant) -> Option<Gate> {
        let reports = || contacts.iter().filter_map(Contact::report);
        let was_open = self.open_until.take().filter(|until| *until > now);
        // A master that has served no list for `max_ttl` has no lock. But a proxy that sees only
        // such masters cannot tell whether the others have moved on.
        let is_busy = |contact: &Contact| contact.report().is_some_and(|it| it.is_busy(now));
        let replaces = was_open.is_some()
            || reports().count() == contacts.len()
            || is_quorum(contacts, is_busy);
        let mut others = BTreeMap::new();
        for report in reports().filter(|report| report.is_busy(now) || !replaces) {
            for (list, until) in &report.other_lists {
                let latest = others.entry(list.as_str()).or_insert(*until);
                *latest = (*latest).max(*until);
            }
        }
        let neighbours = others.iter().filter_map(|(text, until)| {
            let list = List::parse(text).filter(|list| list.is_neighbour_of(&self.own))?;
            Some((*until, *text, list))
        });
        let neighbour = neighbours.max_by_key(|(until, ..)| *until);
        self.neighbour = neighbour.as_ref().map_or("", |it| it.1).to_owned();
        self.claim = match replaces {
            true => ListClaim::Replace,
            false => ListClaim::Join,
        };

        let listed_until = |report: &Report| report.sent + report.probe.record_life;
        let listed = reports()
            .filter(|report| report.is_listed)
            .map(listed_until);
        let until = Quorum::of(contacts).reaches(listed);
        if was_open.is_some() {
            return self.open(until.max(was_open));
        }
        let stranger = others.keys().find(|text| **text != self.neighbour);
        if let Some(stranger) = stranger.filter(|_| Rule::NoThirdList.applies()) {
            self.claim = ListClaim::None;
            let (placement, latest) = ((*stranger).into(), others.values().max());
            return Some(Gate::Shut(match latest.copied() {
                Some(until) if until > now || replaces => {
                    Standing::OtherPlacement { until, placement }
                }
                _ => Standing::NeedsMoreMasters(placement),
            }));
        }
        if contacts.iter().any(|it| matches!(it, Contact::Expected)) {
            self.claim = ListClaim::None;
            return Some(Gate::Shut(Standing::Starting));
        }

        // A master that lost its data has forgotten its lists.
        let is_voter = |report: &Report| report.history == History::Voter;
        let agrees = |contact: &Contact| {
            let report = contact.report().filter(|it| is_voter(it));
            report.is_some_and(|it| it.is_listed && listed_until(it) > now)
        };
        if !is_quorum(contacts, |contact| contact.report().is_some_and(is_voter)) {
            return None;
        }
        // Otherwise two neighbours of one list could each be taken by different masters.
        let has_old_quorum = neighbour.as_ref().is_none_or(|(.., old)| {
            let masters = self.own.names.iter().zip(contacts);
            let shared: Vec<_> = masters.filter(|it| old.names.contains(it.0)).collect();
            let needed = Quorum::of(&old.names).needed().min(shared.len());
            shared.iter().filter(|(_, contact)| agrees(contact)).count() >= needed
        });
        let is_answered = |report: &Report| {
            report.probe.list_claim == self.claim && report.probe.neighbour == self.neighbour
        };
        if is_quorum(contacts, agrees) && has_old_quorum {
            self.open(until)
        } else if neighbour.is_some() && reports().all(is_answered) {
            let old = self.neighbour.as_str().into();
            Some(Gate::Shut(Standing::NeedsMoreMasters(old)))
        } else {
            Some(Gate::Shut(Standing::Starting))
        }
    }

    fn open(&mut self, until: Option<Instant>) -> Option<Gate> {
        self.open_until = until;
        until.map(|until| Gate::Open { until })
    }
}
