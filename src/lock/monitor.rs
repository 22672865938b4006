//! The task that applies the guard: it reads what the masters last reported, sets their standings,
//! and says what to probe them with next.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::context::Context;
use super::fence::{MastersTime, highest_sane_mark};
use super::group::Group;
use super::master::Master;
use super::membership::{
    Gate, Guard, Hindrance, Plan, Record, Standing, may_admit, record_life, waiting_markers,
};
use super::wire::{Contact, Mode, Probe, Report};
use crate::config::RestartGuard;
use crate::metrics::Held;

/// Reports wake the monitor. These are for what changes without one.
const IDLE_REVIEW: Duration = Duration::from_millis(250);
const HINDERED_REVIEW: Duration = Duration::from_millis(10);

pub struct VoteMonitor {
    context: Rc<Context>,
    groups: Vec<Watched>,
    record: Record,
    prefix: String,
    placement: String,
    /// Single-master mode has no say in whether the proxy is ready.
    affects_readiness: bool,
}

struct Watched {
    group: Rc<Group>,
    names: Vec<Rc<str>>,
    guard: Guard,
    lacks_quorum: Option<Held>,
}

impl VoteMonitor {
    pub fn new(plan: &Plan, groups: &[Rc<Group>], context: Rc<Context>) -> Self {
        let watch = |group: &Rc<Group>| Watched {
            group: Rc::clone(group),
            names: group
                .masters
                .iter()
                .map(|master| Rc::clone(&master.backend().name))
                .collect(),
            guard: Guard::default(),
            lacks_quorum: None,
        };
        let mut monitor = Self {
            context,
            groups: groups.iter().map(watch).collect(),
            record: Record::default(),
            prefix: plan.prefix.clone(),
            placement: plan.placement.clone(),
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
        let gate = (rules.is_guarded() && !is_retired).then(|| self.record.observe(&contacts, now));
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
        self.context.open_until.set(match gate {
            Some(Gate::Open { until }) => Some(until),
            _ => None,
        });

        for (watched, contacts) in self.groups.iter_mut().zip(&contacts) {
            watched.guard.observe(rules.guard, contacts);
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
                may_admit: String::new(),
                own_wait: rules.guard_wait(),
                longest_wait: self.record.longest_wait(&rules, now),
                record_life: record_life(&rules),
                prefix: self.prefix.clone(),
                placement: self.placement.clone(),
                claims: gate.is_some() && self.record.claims,
            };
            for (master, contact) in watched.group.masters.iter().zip(contacts) {
                let has_records = |report: &Report| {
                    report.has_own_record() && report.probe.own_wait >= probe.own_wait
                };
                let is_claimed = gate.is_none() || contact.report().is_some_and(has_records);
                let standing =
                    match watched
                        .guard
                        .standing(&rules, master.id, &watched.names, contacts)
                    {
                        Standing::Votes(_) if bar.is_some() || !is_claimed => {
                            bar.clone().unwrap_or(Standing::Starting)
                        }
                        standing => standing,
                    };
                if !is_retired {
                    announce(master, &standing, contact, now);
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
            let lacks_quorum = self.affects_readiness
                && !is_retired
                && !watched.group.has_quorum_of(Standing::votes);
            let gauge = &self.context.metrics.locks.groups_without_quorum;
            watched.lacks_quorum = lacks_quorum.then(|| gauge.hold());
        }
        self.context.reviewed.notify_waiters();
        if hindrance.is_some() {
            HINDERED_REVIEW
        } else {
            IDLE_REVIEW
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

/// Logs a change of standing once, however many workers see it.
fn announce(master: &Master, standing: &Standing, contact: &Contact, now: Instant) {
    let backend = master.backend();
    if *standing == Standing::Starting {
        return;
    }
    backend.metrics.voting.set(standing.votes());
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
