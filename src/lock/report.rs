//! How a group's masters stand, as this worker sees them, for the status page.

use std::time::Instant;

use super::group::Group;
use super::master::Master;
use super::membership::{List, Standing, list_life};
use super::quorum::Quorum;
use super::wire::{Contact, millis};

/// The milliseconds that are left of a wait, and its usual length.
type Countdown = (u64, u64);

pub struct GroupReport {
    pub name: String,
    pub needed: usize,
    pub masters: Vec<MasterReport>,
    /// The masters of another list that still counts, and when its record lapses.
    pub change: Option<(Vec<String>, Countdown)>,
}

pub struct MasterReport {
    pub name: String,
    pub votes: bool,
    pub standing: &'static str,
    /// It completes "It ...".
    pub reason: String,
    pub advice: Option<&'static str>,
    pub wait: Option<Countdown>,
}

impl GroupReport {
    pub(super) fn of(group: &Group) -> Self {
        let (now, rules) = (group.context.host.now(), group.context.rules.get());
        let left = |until: Instant| millis(until - now);
        let master = |master: &Master| {
            let standing = master.standing();
            let wait = match *standing {
                Standing::Waiting { until, .. } | Standing::LocksMoved { until } => {
                    Some((until, rules.guard_wait()))
                }
                Standing::OtherPlacement { until, .. } => Some((until, list_life(&rules))),
                _ => None,
            };
            MasterReport {
                name: master.backend().name.to_string(),
                votes: standing.votes(),
                standing: standing.name(),
                reason: standing.reason(now),
                advice: standing.advice(),
                wait: wait.map(|(until, all)| (left(until), millis(all))),
            }
        };
        let contacts = Vec::from_iter(group.masters.iter().map(|master| master.contact()));
        let others = contacts
            .iter()
            .filter_map(Contact::report)
            .flat_map(|it| &it.other_lists);
        let other = others.max_by_key(|(_, until)| *until);
        let change = other
            .filter(|_| group.context.is_list_changing.get())
            .and_then(|(list, until)| {
                Some((
                    List::parse(list)?.into_names(),
                    (left(*until), millis(list_life(&rules))),
                ))
            });
        Self {
            name: group.name.clone(),
            needed: Quorum::of(&group.masters).needed(),
            masters: group.masters.iter().map(|it| master(it)).collect(),
            change,
        }
    }
}
