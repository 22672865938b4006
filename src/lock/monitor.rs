//! The task that applies the guard: it reads what the masters last reported, sets their standings,
//! and says what to probe them with next.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::context::Context;
use super::fence::{MastersTime, highest_sane_mark};
use super::group::Group;
use super::host::Task;
use super::master::Master;
use super::membership::{
    Gate, Guard, Hindrance, List, Lists, Plan, Record, Standing, list_life, may_admit, record_life,
    waiting_markers,
};
use super::repair::{due_repairs, repair};
use super::wire::{Contact, ListClaim, Mode, Probe, RecordClaim, Report};
use crate::config::{self, RestartGuard};
use crate::metrics::Held;

/// Reports wake the monitor. These are for what changes without one.
const IDLE_REVIEW: Duration = Duration::from_millis(250);
const HINDERED_REVIEW: Duration = Duration::from_millis(10);

pub struct VoteMonitor {
    context: Rc<Context>,
    groups: Vec<Watched>,
    record: Record,
    /// Single-master mode has no say in whether the proxy is ready.
    affects_readiness: bool,
}

struct Watched {
    group: Rc<Group>,
    names: Vec<Rc<str>>,
    /// What every probe says of the placement.
    probe: Probe,
    guard: Guard,
    lists: Lists,
    /// What this worker last said of each master.
    announced: Vec<&'static str>,
    lacks_quorum: Option<Held>,
    needs_repair: Rc<Notify>,
    /// Started when it is first needed.
    repairer: Option<Task>,
}

impl VoteMonitor {
    pub fn new(plan: &Plan, groups: &[Rc<Group>], context: Rc<Context>) -> Self {
        let watch = |(group, settings): (&Rc<Group>, &config::Group)| Watched {
            group: Rc::clone(group),
            names: group
                .masters
                .iter()
                .map(|master| Rc::clone(&master.backend().name))
                .collect(),
            probe: plan.probe(settings),
            guard: Guard::default(),
            lists: Lists::new(List::of(settings)),
            announced: vec![""; group.masters.len()],
            lacks_quorum: None,
            needs_repair: Rc::default(),
            repairer: None,
        };
        let mut monitor = Self {
            context,
            groups: groups.iter().zip(&plan.groups).map(watch).collect(),
            record: Record::default(),
            affects_readiness: plan.has_masters(),
        };
        monitor.review(monitor.context.host.now());
        monitor
    }

    pub async fn run(mut self) {
        loop {
            let pause = self.review(self.context.host.now());
            self.context
                .host
                .within(pause, self.context.news.notified())
                .await;
        }
    }

    /// Returns how soon to do it again.
    fn review(&mut self, now: Instant) -> Duration {
        let rules = self.context.rules.get();
        let is_retired = self.context.retired.is_raised();
        let contacts_of = |watched: &Watched| {
            watched
                .group
                .masters
                .iter()
                .map(|master| master.contact())
                .collect()
        };
        let contacts: Vec<Vec<Contact>> = self.groups.iter().map(contacts_of).collect();
        self.follow_clocks(&contacts, now);
        let old_claim = self.record.claim();
        let gate = (rules.is_guarded() && !is_retired).then(|| self.record.observe(&contacts, now));
        self.announce_layout(old_claim);
        let hindrance = if is_retired {
            None
        } else {
            self.context.leases.hindrance(now)
        };
        let bar = match (hindrance, &gate) {
            (Some(Hindrance::LeasesUntil(until)), _) => Some(Standing::LocksMoved { until }),
            (_, Some(Gate::Shut(standing))) => Some(standing.clone()),
            (Some(Hindrance::OtherWorkers), _) => Some(Standing::Starting),
            (None, _) => None,
        };
        let mut open_until = gate.as_ref().and_then(Gate::open_until);
        let record_claim = gate
            .as_ref()
            .map_or(RecordClaim::None, |_| self.record.claim());

        for (watched, contacts) in self.groups.iter_mut().zip(&contacts) {
            let is_current = !is_retired && watched.group.successor.get().is_none();
            watched.guard.observe(rules.guard, contacts);
            let list_gate = gate
                .as_ref()
                .and_then(|_| watched.lists.observe(contacts, now));
            let bar = match list_gate {
                Some(Gate::Open { until }) => {
                    open_until = open_until.map(|other| other.min(until));
                    bar.clone()
                }
                Some(Gate::Shut(standing))
                    if bar.as_ref().is_none_or(Standing::is_worth_asking) =>
                {
                    Some(standing)
                }
                _ => bar.clone(),
            };
            let probe = Probe {
                mode: if rules.is_guarded() {
                    Mode::Keep
                } else {
                    Mode::Plain
                },
                group_has_voted: watched.guard.has_voted || rules.guard == RestartGuard::Strict,
                founders: watched.guard.founders.clone(),
                round: watched.guard.round,
                waiting: waiting_markers(contacts),
                own_wait: rules.guard_wait(),
                longest_wait: self.record.longest_wait(&rules, now),
                record_life: record_life(&rules),
                record_claim,
                timeout: rules.timeout,
                list_life: list_life(&rules),
                list_claim: match record_claim {
                    RecordClaim::None => ListClaim::None,
                    _ => watched.lists.claim,
                },
                neighbour: watched.lists.neighbour.clone(),
                ..watched.probe.clone()
            };
            for (master, contact) in watched.group.masters.iter().zip(contacts) {
                let lack = || lack_of_records(contact.report()?, &probe).filter(|_| gate.is_some());
                let standing =
                    match watched
                        .guard
                        .standing(&rules, master.id, &watched.names, contacts)
                    {
                        votes @ Standing::Votes(_) => bar.clone().or_else(lack).unwrap_or(votes),
                        standing => standing,
                    };
                if is_current {
                    announce(
                        master,
                        &standing,
                        contact,
                        &mut watched.announced[master.id.0],
                        now,
                    );
                }
                let may_admit = may_admit(contact, contacts);
                master.review(
                    standing,
                    Probe {
                        may_admit,
                        ..probe.clone()
                    },
                );
            }
            let has_quorum = watched.group.has_quorum_of(Standing::votes);
            if is_current {
                watched.group.names.outages.observe(has_quorum, now);
            }
            let lacks_quorum = self.affects_readiness && is_current && !has_quorum;
            let gauge = &self.context.metrics.locks.groups_without_quorum;
            watched.lacks_quorum = lacks_quorum.then(|| gauge.hold());
            if gate.is_some() {
                watched.repair_if_due();
            }
        }
        self.context.open_until.set(open_until);
        let is_changing =
            |it: &Watched| !it.lists.neighbour.is_empty() || it.group.successor.get().is_some();
        (self.context.is_list_changing).set(self.groups.iter().any(is_changing));
        self.context.reviewed.notify_waiters();
        if hindrance.is_some() {
            HINDERED_REVIEW
        } else {
            IDLE_REVIEW
        }
    }

    fn announce_layout(&self, old_claim: RecordClaim) {
        let pool = &self.context.metrics.name;
        match (old_claim, self.record.claim()) {
            (RecordClaim::None | RecordClaim::Create, RecordClaim::Renew) => tracing::info!(
                "pool {pool} keeps to stored layout 1 while proxies that need it may be running"
            ),
            (RecordClaim::Renew, RecordClaim::Create) => tracing::info!(
                "pool {pool} has moved to stored layout 2, so proxies of layout 1 are now held back"
            ),
            _ => {}
        }
    }

    fn follow_clocks(&self, groups: &[Vec<Contact>], now: Instant) {
        let reports = groups.iter().flatten().filter_map(Contact::report);
        let time = &self.context.masters_time;
        time.set(MastersTime::of(reports, now).or(time.get()));
        for group in groups {
            let most = highest_sane_mark(group);
            let marks = group
                .iter()
                .filter_map(Contact::report)
                .map(|it| it.top_mark);
            let highest = marks.filter(|mark| Some(*mark) <= most).max();
            self.context.pool.fences.learn(highest.unwrap_or(0));
        }
    }
}

impl Watched {
    fn repair_if_due(&mut self) {
        if !due_repairs(&self.group).is_empty() {
            let (group, is_due) = (Rc::clone(&self.group), Rc::clone(&self.needs_repair));
            let host = &self.group.context.host;
            (self.repairer).get_or_insert_with(|| host.start(repair(group, is_due)));
            self.needs_repair.notify_one();
        }
    }
}

/// A master's vote counts only once it has recorded this proxy's placement, list and times.
fn lack_of_records(report: &Report, wanted: &Probe) -> Option<Standing> {
    let (probe, mut others) = (&report.probe, report.other_lists.iter());
    let is_refused = !report.is_listed && probe.list_claim != ListClaim::None;
    match others.find(|(list, _)| is_refused && *list != wanted.neighbour) {
        Some((list, until)) if probe.list_claim == wanted.list_claim => {
            Some(Standing::OtherPlacement {
                until: *until,
                placement: list.as_str().into(),
            })
        }
        _ => {
            let has_times = probe.own_wait >= wanted.own_wait && probe.timeout >= wanted.timeout;
            let has_all = report.has_own_record() && report.is_listed && has_times;
            (!has_all).then_some(Standing::Starting)
        }
    }
}

/// Logs a change of standing once, however many workers see it. A worker that has not seen it yet
/// says nothing.
fn announce(
    master: &Master,
    standing: &Standing,
    contact: &Contact,
    announced: &mut &'static str,
    now: Instant,
) {
    let backend = master.backend();
    if *standing == Standing::Starting {
        return;
    }
    let eviction = contact
        .report()
        .and_then(|report| report.eviction.as_ref())
        .filter(|_| standing.votes());
    let may_evict = standing.votes() && contact.report().is_some_and(|it| it.hides_eviction);
    let state = if eviction.is_some() {
        "votes and evicts"
    } else if may_evict {
        "votes and may evict"
    } else {
        standing.name()
    };
    if std::mem::replace(announced, state) == state {
        return;
    }
    backend.metrics.voting.set(standing.votes());
    if !backend.metrics.enters(state) {
        return;
    }
    let title = backend.title();
    match (standing, eviction) {
        // The connection has said so already.
        (Standing::Unreachable(_), _) => {}
        (Standing::Votes(_), None) if may_evict => tracing::warn!(
            "{title} votes, but the proxy cannot verify that it never evicts a lock; allow INFO, or make sure of noeviction"
        ),
        (Standing::Votes(_), None) => tracing::info!("{title} votes"),
        (Standing::Votes(_), Some(policy)) => tracing::warn!(
            "{title} votes, but can evict a lock (maxmemory with {policy}); noeviction is safer"
        ),
        _ => tracing::warn!(
            "{title} has no vote: it {}; {}",
            standing.reason(now),
            standing.advice().unwrap_or_default()
        ),
    }
}
