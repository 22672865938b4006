//! A lock as an adopted key's commands use it: read, and then changed if it is still as it was.
//!
//! These clients have no token, and may find and keep a hold whose deletes are still on their way.
//! So each new ttl raises the hold's version, and whatever takes time away spares a version above
//! the one that it names. It names only one that a quorum has, since the next ttl's is then higher.

mod reading;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::attempt::Lock;
use super::caller::CallerState;
use super::extend::extend;
use super::lock::{check_max_hold, lock};
use super::release::{Reach, release_in_detail};
use super::request::LockRequest;
use super::{Failure, Outcome, counted};
use crate::lock::group::Group;
use crate::lock::host::Host;
use crate::lock::load::Class;
use crate::lock::master::Call;
use crate::lock::master_set::MasterSet;
use crate::lock::names::NoQuorum;
use crate::lock::quorum::{is_quorum, tally};
use crate::lock::rules::Rules;
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{Answer, Ending, Extension, Key, Label, Operation, Scope, Terms, Token};
use reading::Sightings;
pub use reading::{AdoptedHold, Occupant, Watched};

const MAX_REMEMBERED: usize = 4096;
/// A lease is rounded down to whole milliseconds twice.
const ROUNDING: Duration = Duration::from_millis(2);

/// The occupants that one worker has lately seen. Any of them may be gone.
#[derive(Default)]
pub struct LastSeen(RefCell<FxHashMap<Key, Occupant>>);

pub enum Guess {
    Free,
    Held(Occupant),
    Unknown,
}

pub enum Reading {
    /// `None` when it is free.
    Clear(Option<Occupant>),
    /// It is free or has one of these, and only the masters that are silent could tell.
    Unclear {
        may_hold: Vec<Occupant>,
        cause: Failure,
    },
}

pub enum Released {
    Yes,
    NotHeld,
    /// It has been given a new ttl since it was read.
    Newer,
}

/// For one command.
pub struct AdoptedLock {
    /// Keeps the group's tasks running.
    _masters: Rc<MasterSet>,
    group: Rc<Group>,
    key: Key,
    caller: Rc<CallerState>,
    last_seen: Rc<LastSeen>,
    /// An earlier release of this command's, which did not win.
    missed: Cell<Option<(Token, Rc<Call>)>>,
}

impl AdoptedLock {
    pub(in crate::lock) fn new(
        masters: Rc<MasterSet>,
        name: &[u8],
        caller: Rc<CallerState>,
        last_seen: Rc<LastSeen>,
    ) -> Result<Self, Failure> {
        let Lock { group, key } = super::locate(&masters, name)?;
        Ok(Self {
            group: Rc::clone(group),
            _masters: masters,
            key,
            caller,
            last_seen,
            missed: Cell::new(None),
        })
    }

    pub fn host(&self) -> &(dyn Host + 'static) {
        &*self.group.context.host
    }

    pub fn max_ttl(&self) -> Duration {
        self.rules().max_ttl
    }

    pub fn timeout(&self) -> Duration {
        self.rules().timeout
    }

    pub async fn pause(&self) {
        let host = self.host();
        host.sleep(host.random_part(self.rules().retry_delay)).await;
    }

    pub fn count_contention(&self) {
        self.caller.contended(self.group.context.name_of(&self.key));
    }

    pub fn guess(&self) -> Guess {
        // A release that misses must hear from every master: see `rule_out_earlier_release`.
        let all_vote = || self.group.masters.iter().all(|it| it.standing().votes());
        match self.last_seen.0.borrow().get(&self.key) {
            None => Guess::Free,
            Some(Occupant {
                hold: Some(hold), ..
            }) if hold.valid_until <= self.host().now() => Guess::Free,
            Some(
                occupant @ Occupant {
                    hold: Some(hold), ..
                },
            ) if hold.agreed == hold.highest && all_vote() => Guess::Held(occupant.clone()),
            Some(_) => Guess::Unknown,
        }
    }

    pub async fn read(&self) -> Result<Reading, Failure> {
        let (group, rules) = (&self.group, self.rules());
        let ask = async || {
            let asked = group.await_quorum(rules.timeout).await?;
            let call = group.ask(Operation::inspect(
                &self.key,
                Scope::Highest,
                Duration::ZERO,
            ));
            let is_over = |answers: &[Answer]| {
                Sightings(answers)
                    .verdict()
                    .map(drop)
                    .or(tally::complete(answers))
            };
            group.verdict(&call, asked + rules.timeout, is_over).await;
            match Sightings(&call.answers()).is_quorum(|_| true) {
                true => Ok((
                    Rc::clone(&call),
                    asked,
                    group.decide_in_time(asked, rules.timeout)?,
                )),
                false => Err(group.no_quorum(&call.answers())),
            }
        };
        let (call, asked, now) = group
            .in_turn(self.caller.claim(Class::Holder, &self.key), ask)
            .await?;
        let answers = call.answers();
        let occupant = |holder| Sightings(&answers).occupant(holder, &rules, asked, now);
        let Some(holder) = Sightings(&answers).verdict() else {
            let cause =
                "the masters that answer have the lock only in part, so it may be held or free";
            return Ok(Reading::Unclear {
                may_hold: Sightings(&answers)
                    .possible()
                    .into_iter()
                    .map(occupant)
                    .collect(),
                cause: NoQuorum(format!("{cause} ({})", group.no_quorum(&answers).0)).into(),
            });
        };
        let occupant = holder.map(occupant);
        self.remember(occupant.clone());
        Ok(Reading::Clear(occupant))
    }

    /// Tells whether it was granted.
    pub async fn acquire(
        &self,
        value: &Bytes,
        ttl: Duration,
        owner: &[u8],
    ) -> Result<bool, Failure> {
        check_max_hold(ttl, &self.caller)?;
        let label = Label {
            version: 0,
            value,
            owner,
        };
        let request = LockRequest {
            ttl: self.rules().life_for(ttl),
            wait: Duration::ZERO,
            keepalive: None,
            owner: label.text().into(),
            terms: Terms {
                is_adopted: true,
                ..Terms::default()
            },
            more_names: Vec::new(),
            received: self.host().now(),
        };
        let locks = [Lock {
            group: &self.group,
            key: self.key.clone(),
        }];
        let Outcome::Granted { held, .. } = lock(&locks, &request, Rc::clone(&self.caller)).await?
        else {
            self.remember(Some(Occupant::PASSING));
            return Ok(false);
        };
        let hold = AdoptedHold {
            value: value.clone(),
            token: held.grant.token,
            valid_until: held.grant.lease.end(),
            highest: 0,
            agreed: 0,
        };
        // As on one Redis, it stays if its client has left, who may be back for it.
        held.delivered();
        check_whole(hold.valid_until, request.received, ttl)?;
        self.remember_hold(Some(hold));
        Ok(true)
    }

    /// Raises the hold's version. With no `ttl` it keeps the time that was read. `None` if it has ended.
    pub async fn set_ttl(
        &self,
        hold: &AdoptedHold,
        ttl: Option<Duration>,
    ) -> Result<Option<AdoptedHold>, Failure> {
        let (group, key, version) = (&self.group, &self.key, hold.highest + 1);
        let allowed = self.caller.hold_time_left(hold.token, &group.context);
        if ttl.is_some_and(|ttl| ttl > allowed) {
            let fault = "this ttl would carry the hold past its user's max_hold; release it, and take it again";
            return Err(Failure::Refused(fault.to_owned()));
        }
        let began = self.host().now();
        let extending = async || {
            let left = hold
                .valid_until
                .saturating_duration_since(self.host().now());
            let extension = Extension::Versioned {
                life: self.rules().life_for(ttl.unwrap_or(left)),
                version,
                shortens_up_to: ttl.map(|_| hold.agreed),
            };
            extend(group, key, hold.token, extension, &self.caller)
                .await
                .lease
        };
        let lease = group
            .in_turn(self.caller.claim(Class::Holder, key), extending)
            .await;
        let lease = counted(&group.context.metrics.locks.extend, lease, Option::is_some)?;
        let newer = lease.map(|lease| AdoptedHold {
            valid_until: lease.end(),
            highest: version,
            agreed: version,
            ..hold.clone()
        });
        self.remember_hold(newer.clone());
        if let Some((newer, ttl)) = newer.as_ref().zip(ttl) {
            check_whole(newer.valid_until, began, ttl)?;
        }
        Ok(newer)
    }

    pub async fn release(&self, hold: &AdoptedHold) -> Result<Released, Failure> {
        let (group, key, token) = (&self.group, &self.key, hold.token);
        if let Some((_, call)) = self.missed.take().filter(|(other, _)| *other != token) {
            Box::pin(self.rule_out_earlier_release(&call)).await?;
        }
        let mut version = hold.highest;
        if hold.agreed < version && Rule::AgreedVersion.applies() {
            Branch::VersionAgreed.reach();
            let Some(newer) = Box::pin(self.set_ttl(hold, None)).await? else {
                return Ok(Released::NotHeld);
            };
            version = newer.agreed;
        }
        self.remember(None);
        let release = async || {
            let (was_held, call) = release_in_detail(
                group,
                key,
                token,
                Reach::UpToVersion(version),
                Ending::Released,
                &self.caller,
            )
            .await;
            let is_deleted = is_quorum(&call.answers(), Answer::is_done);
            let released = match was_held {
                _ if !is_deleted && call.answers().contains(&Answer::Newer) => Released::Newer,
                Ok(true) => Released::Yes,
                Ok(false) => Released::NotHeld,
                Err(cause) => return Err(cause),
            };
            self.missed.set(Some((token, call)));
            Ok(released)
        };
        let released = group
            .in_turn(self.caller.claim(Class::Holder, key), release)
            .await;
        let is_won = |it: &Released| matches!(it, Released::Yes);
        Ok(counted(
            &group.context.metrics.locks.unlock,
            released,
            is_won,
        )?)
    }

    /// One command must not end two holds, or it would free a successor that it has itself let in.
    async fn rule_out_earlier_release(&self, call: &Call) -> Result<(), NoQuorum> {
        let deadline = self.host().now() + self.timeout();
        self.group.verdict(call, deadline, tally::complete).await;
        if call.answers().iter().any(Answer::may_have_granted) {
            let cause = "the lock changed hands while it was being released, and the new hold was left alone";
            return Err(NoQuorum(cause.to_owned()));
        }
        Ok(())
    }

    fn remember_hold(&self, hold: Option<AdoptedHold>) {
        let ttl = Occupant::PASSING.ttl;
        self.remember(hold.is_some().then_some(Occupant { ttl, hold }));
    }

    fn remember(&self, occupant: Option<Occupant>) {
        let mut last_seen = self.last_seen.0.borrow_mut();
        if last_seen.len() >= MAX_REMEMBERED {
            last_seen.clear();
        }
        match occupant {
            Some(occupant) => last_seen.insert(self.key.clone(), occupant),
            None => last_seen.remove(&self.key),
        };
    }

    fn rules(&self) -> Rules {
        self.group.context.rules.get()
    }
}

/// A reload may have lowered `max_ttl` while the command waited. Its client could not learn of that.
fn check_whole(valid_until: Instant, began: Instant, ttl: Duration) -> Result<(), Failure> {
    if valid_until + ROUNDING < began + ttl && Rule::DriftAllowance.applies() {
        let fault =
            "a reload has lowered locks.max_ttl below this ttl; have the application ask for less";
        return Err(Failure::Refused(fault.to_owned()));
    }
    Ok(())
}
