//! Looks at a pool's servers as the lock service would, and changes nothing on them.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::time::timeout;

use super::host::Host;
use super::membership::{Gate, Guard, List, Lists, Plan, Record, Standing};
use super::quorum::{MasterId, Quorum};
use super::rules::Rules;
use super::system::System;
use super::wire::{Contact, History, Mode, Probe, Report, millis};
use crate::backend::{Backend, Dialect, Error};
use crate::config::{self, Server};

const PATIENCE: Duration = Duration::from_secs(3);

pub struct GroupSurvey {
    pub name: String,
    pub masters: Vec<Vote>,
    pub needed: usize,
    /// The stored layout that is in use on it, if any is recorded.
    pub layout: Option<u32>,
    /// What is still under way, in words.
    pub change: Option<String>,
}

pub struct Vote {
    pub server: Server,
    /// Why it may not vote, and what to do about it.
    pub objection: Option<String>,
    /// Whether it answers and is sound, so that the objection will pass with time.
    pub only_waits: bool,
    /// Whether the list has its server under another name too.
    pub is_listed_twice: bool,
    /// The policy by which it can evict a lock.
    pub eviction: Option<String>,
}

/// In single-master mode each shard is a group. The error says why the pool can have no locks.
pub async fn survey(pool: &config::Pool) -> Result<Vec<GroupSurvey>, &'static str> {
    let (plan, rules) = (Plan::of(pool)?, Rules::of(&pool.locks));
    let probe = |group| Probe {
        mode: if rules.is_guarded() {
            Mode::Look
        } else {
            Mode::Plain
        },
        longest_wait: rules.guard_wait(),
        ..plan.probe(group)
    };
    let dialect = Dialect {
        db: plan.db,
        ..Dialect::default()
    };
    let looks = plan.groups.iter().map(|group| {
        let look = |server| look(server, dialect, probe(group), rules.timeout);
        join_all(group.masters.iter().map(look))
    });
    let contacts = join_all(looks).await;

    let now = System.now();
    let bar_of = |gate| match gate {
        Gate::Shut(standing) if rules.is_guarded() && standing != Standing::Starting => {
            Some(standing)
        }
        _ => None,
    };
    let bar = bar_of(Record::default().observe(&contacts, now));
    let judge = |(group, contacts): (&config::Group, &Vec<Contact>)| {
        let names: Vec<Rc<str>> = group
            .masters
            .iter()
            .map(|master| master.name.as_str().into())
            .collect();
        let mut guard = Guard::default();
        guard.observe(rules.guard, contacts);
        let list_gate = Lists::new(List::of(group)).observe(contacts, now);
        let bar = bar.clone().or(list_gate.and_then(bar_of));
        let reports = || contacts.iter().filter_map(Contact::report);
        let vote = |(index, server): (usize, &Server)| {
            // With every report in, only first use can still be starting, and it would succeed.
            let standing = guard.standing(&rules, MasterId(index), &names, contacts);
            let standing = if standing.is_worth_asking() {
                bar.clone()
            } else {
                Some(standing)
            };
            Vote {
                server: server.clone(),
                only_waits: matches!(
                    standing,
                    Some(Standing::Waiting { .. } | Standing::OtherPlacement { .. })
                ),
                is_listed_twice: matches!(standing, Some(Standing::SameServerAs(_))),
                eviction: contacts[index]
                    .report()
                    .and_then(|report| report.eviction.clone()),
                objection: standing.map(|standing| {
                    format!(
                        "it {}; {}",
                        standing.reason(now),
                        standing.advice().unwrap_or_default()
                    )
                }),
            }
        };
        GroupSurvey {
            name: group.name.clone(),
            masters: group.masters.iter().enumerate().map(vote).collect(),
            needed: Quorum::of(&group.masters).needed(),
            layout: reports().filter_map(Report::layout).min(),
            change: change_under_way(reports(), now)
                .or_else(|| repair_under_way(&names, contacts, now)),
        }
    };
    Ok(plan.groups.iter().zip(&contacts).map(judge).collect())
}

fn repair_under_way(names: &[Rc<str>], contacts: &[Contact], now: Instant) -> Option<String> {
    names.iter().zip(contacts).find_map(|(name, contact)| {
        let report = contact.report()?;
        if report.claimed_until > now && report.history != History::Voter {
            Some(format!("a proxy is copying the locks to {name}"))
        } else {
            let text = format!("{name} has just rejoined, and is being given the latest locks");
            report.has_just_rejoined.then_some(text)
        }
    })
}

fn change_under_way<'a>(
    reports: impl Iterator<Item = &'a Report> + Clone,
    now: Instant,
) -> Option<String> {
    let left = |until: Instant| millis(until.saturating_duration_since(now));
    if let Some(until) = reports.clone().filter_map(Report::layout_1_until).max() {
        return Some(format!(
            "the upgrade from stored layout 1 needs {} ms more, once no proxy of that layout runs",
            left(until)
        ));
    }
    let others = reports
        .filter(|it| it.is_busy(now))
        .flat_map(|it| &it.other_lists);
    let (list, until) = others.max_by_key(|(_, until)| *until)?;
    Some(match left(*until) {
        0 => format!("a running proxy has yet to finish the change from the masters {list}"),
        ms => format!(
            "the change from the masters {list} needs {ms} ms more, once no proxy has that list"
        ),
    })
}

async fn look(server: &Server, dialect: Dialect, probe: Probe, in_time: Duration) -> Contact {
    let backend = Backend::unpooled(&server.name, &server.endpoint);
    let asked = async {
        let mut connection = backend.connect(dialect).await?;
        let sent = System.now();
        connection
            .output
            .push(&probe.encode(&server.name, &<dyn Host>::unique_id(&System)));
        let reply = timeout(in_time, connection.receive())
            .await
            .map_err(|_| Error::TimedOut)??;
        Ok(Contact::from_reply(
            &reply,
            probe.clone(),
            sent,
            System.now(),
        ))
    };
    let contact = timeout(PATIENCE, asked)
        .await
        .unwrap_or(Err(Error::TimedOut));
    contact.unwrap_or_else(|error: Error| Contact::Lost(error.to_string().into()))
}
