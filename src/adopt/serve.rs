//! Finds the state that a call runs against, and commits its effect on just that state.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::call::{Call, Step, Target};
use super::evaluation::{Effect, Evaluation, Setting, evaluate};
use super::reply::{Refusal, Reply};
use super::stage::Notice;
use crate::lock::simulation::{Branch, Rule};
use crate::lock::{
    AdoptedLock, Caller, Failure, Guess, Locks, Occupant, Reading, Released, Watched,
};

/// Each conflict means that another client's command on this lock has won.
const TRIES: usize = 8;
/// A lock that is just changing hands looks unclear for a moment, while a master is away.
const READINGS: usize = 4;
/// A connection whose script took longer than this rests, so that others have most of the worker.
const SLOW_SCRIPT: Duration = Duration::from_micros(250);
const REST_FACTOR: u32 = 9;
const LONGEST_REST: Duration = Duration::from_millis(100);

const NOT_RELEASED: &str = "not released: an earlier command on this connection has an unknown \
    outcome and may still run, so the lease is left to run out";

/// One connection's use of adopted keys.
pub struct Client {
    locks: Rc<Locks>,
    pub caller: Caller,
    rests_until: Cell<Option<Instant>>,
}

pub struct Served {
    pub frame: Bytes,
    pub notices: Vec<Notice>,
}

impl Client {
    pub fn new(locks: Rc<Locks>, caller: Caller) -> Self {
        Self {
            locks,
            caller,
            rests_until: Cell::new(None),
        }
    }

    pub async fn serve(&self, call: &Call) -> Served {
        self.locks.metrics().locks.adopted_commands.increment();
        let serving = async {
            let lock = self
                .locks
                .adopted(&call.target.name, self.caller.handle())?;
            Serving {
                client: self,
                call,
                lock,
                has_tried_acquire: Cell::new(false),
            }
            .decide()
            .await
        };
        let (frame, notices) = match serving.await {
            Ok(Some(done)) => (done.reply.encode(call.protocol), done.notices),
            Ok(None) => (Reply::Aborted.encode(call.protocol), Vec::new()),
            Err(failure) => (self.refuse(&call.target, failure), Vec::new()),
        };
        Served { frame, notices }
    }

    /// For WATCH. The error is its reply.
    pub async fn watch(&self, target: &Target) -> Result<Watched, Bytes> {
        let reading = async {
            let lock = self.locks.adopted(&target.name, self.caller.handle())?;
            read_until(&lock, async |_| None).await
        };
        let occupant = reading
            .await
            .map_err(|failure| self.refuse(target, failure))?;
        Ok(Watched::of(occupant.as_ref()))
    }

    fn refuse(&self, target: &Target, failure: Failure) -> Bytes {
        match failure {
            Failure::NoQuorum(cause) => target.refuse(self.locks.metrics(), "NOQUORUM", &cause.0),
            Failure::Refused(fault) => target.refuse(self.locks.metrics(), "ERR", &fault),
        }
    }
}

struct Serving<'a> {
    client: &'a Client,
    call: &'a Call,
    lock: AdoptedLock,
    has_tried_acquire: Cell<bool>,
}

/// What a commit that failed has shown of the lock.
enum Conflict {
    /// The hold has ended, so the lock has been free, if only for an instant.
    Ended,
    /// Somebody is in the way, who may be only asking or waiting for it.
    Taken,
    Changed,
}

impl Serving<'_> {
    /// `None` if the key was watched, and has changed.
    async fn decide(&self) -> Result<Option<Evaluation>, Failure> {
        let watched = self.call.watched;
        if watched.is_none()
            && let Some(done) = self.try_guess().await?
        {
            return Ok(Some(done));
        }
        let mut conflict = Conflict::Changed;
        for _ in 0..TRIES {
            let occupant = match conflict {
                Conflict::Ended => None,
                Conflict::Taken => Some(Occupant::PASSING),
                Conflict::Changed => {
                    Box::pin(read_until(&self.lock, async |may_hold| {
                        self.settle(may_hold).await
                    }))
                    .await?
                }
            };
            if watched.is_some_and(|watched| watched != Watched::of(occupant.as_ref())) {
                return Ok(None);
            }
            let evaluation = self.evaluate(occupant.as_ref()).await?;
            if occupant.is_some() && evaluation.effect == Effect::Nothing {
                Box::pin(self.count_if_refused()).await;
            }
            conflict = match Box::pin(self.commit(occupant.as_ref(), &evaluation.effect)).await? {
                Ok(()) => return Ok(Some(evaluation)),
                Err(_) if watched.is_some() => return Ok(None),
                Err(conflict) => conflict,
            };
            Branch::AdoptedConflict.reach();
        }
        Err(Failure::Refused(format!(
            "other clients changed it {TRIES} times while this command ran; try again"
        )))
    }

    /// For PROXY HOTLOCKS. An acquire that was sent to the masters has been counted there.
    async fn count_if_refused(&self) {
        let is_acquire = |it: Evaluation| matches!(it.effect, Effect::Acquire(..));
        if !self.has_tried_acquire.get() && self.evaluate(None).await.is_ok_and(is_acquire) {
            self.lock.count_contention();
        }
    }

    /// Spares an uncontended acquire and a holder's release the reading. A wrong guess does no
    /// harm, since either takes effect only on the state that was guessed.
    async fn try_guess(&self) -> Result<Option<Evaluation>, Failure> {
        let occupant = match self.lock.guess() {
            Guess::Free => None,
            Guess::Held(occupant) => Some(occupant),
            Guess::Unknown => return Ok(None),
        };
        let is_usable = |it: &Evaluation| match it.effect {
            Effect::Acquire(..) => true,
            Effect::Release => it.rests_on_value,
            _ => false,
        };
        let Some(evaluation) = self
            .evaluate(occupant.as_ref())
            .await
            .ok()
            .filter(is_usable)
        else {
            return Ok(None);
        };
        let committed = self.commit(occupant.as_ref(), &evaluation.effect).await?;
        Ok(committed.ok().map(|()| evaluation))
    }

    /// For a lock that is free or has one of these occupants: a state to go by, if the call is safe
    /// with it whichever is true.
    async fn settle(&self, may_hold: &[Occupant]) -> Option<Option<Occupant>> {
        if self.call.watched.is_some() {
            return None;
        }
        let if_free = self.evaluate(None).await.ok()?;
        let (mut to_release, mut has_one_reply) = (None, if_free.effect == Effect::Nothing);
        for occupant in may_hold {
            let if_held = self.evaluate(Some(occupant)).await.ok()?;
            has_one_reply &= if_held.reply == if_free.reply;
            match if_held.effect {
                Effect::Nothing => {}
                Effect::Release if to_release.is_none() => to_release = Some(occupant.clone()),
                _ => return None,
            }
        }
        let is_acquire = matches!(if_free.effect, Effect::Acquire(..));
        (to_release.is_some() || is_acquire || has_one_reply).then_some(to_release)
    }

    async fn evaluate(&self, occupant: Option<&Occupant>) -> Result<Evaluation, Failure> {
        let (host, rests_until) = (self.lock.host(), &self.client.rests_until);
        let has_script = (self.call.steps.iter()).any(|step| matches!(step, Step::Script(..)));
        while let Some(until) = rests_until.get().filter(|until| *until > host.now()) {
            host.timer(until).await;
        }
        let setting = Setting {
            now_ms: (host.wall_us() / 1000).cast_signed(),
            max_ttl: self.lock.max_ttl(),
        };
        let began = has_script.then(|| host.now());
        let evaluation = evaluate(self.call, occupant, setting);
        rests_until.set(began.and_then(|began| {
            let now = host.now();
            (now - began > SLOW_SCRIPT).then(|| now + LONGEST_REST.min((now - began) * REST_FACTOR))
        }));
        evaluation.map_err(|Refusal(fault)| Failure::Refused(fault))
    }

    async fn commit(
        &self,
        occupant: Option<&Occupant>,
        effect: &Effect,
    ) -> Result<Result<(), Conflict>, Failure> {
        let (lock, hold) = (&self.lock, occupant.and_then(|it| it.hold.as_ref()));
        let unless = |is_done: bool, conflict| if is_done { Ok(()) } else { Err(conflict) };
        let takes_time_away = match effect {
            Effect::Release => true,
            Effect::SetTtl(ttl) => occupant
                .and_then(|it| it.ttl)
                .is_none_or(|left| *ttl < left),
            _ => false,
        };
        if takes_time_away && self.call.is_unaware.get() {
            return Err(Failure::Refused(NOT_RELEASED.to_owned()));
        }
        if matches!(effect, Effect::Acquire(..)) {
            self.has_tried_acquire.set(true);
        }
        Ok(match (effect, hold) {
            (Effect::Acquire(value, ttl), _) => unless(
                lock.acquire(value, *ttl, &self.call.label).await?,
                Conflict::Taken,
            ),
            (Effect::SetTtl(ttl), Some(hold)) => unless(
                Box::pin(lock.set_ttl(hold, Some(*ttl))).await?.is_some(),
                Conflict::Ended,
            ),
            // The hold may be a failed attempt, whose clean-up is on its way.
            (Effect::Confirm, Some(hold)) if Rule::ConfirmOwnHold.applies() => unless(
                Box::pin(lock.set_ttl(hold, None)).await?.is_some(),
                Conflict::Ended,
            ),
            (Effect::Release, Some(hold)) => match lock.release(hold).await? {
                Released::Yes => Ok(()),
                Released::NotHeld => Err(Conflict::Ended),
                Released::Newer => Err(Conflict::Changed),
            },
            _ => Ok(()),
        })
    }
}

/// Reads the lock until its state is clear, or `settle` has chosen one.
async fn read_until(
    lock: &AdoptedLock,
    settle: impl AsyncFn(&[Occupant]) -> Option<Option<Occupant>>,
) -> Result<Option<Occupant>, Failure> {
    let (mut readings, give_up) = (1..READINGS, lock.host().now() + lock.timeout());
    loop {
        let (may_hold, cause) = match lock.read().await? {
            Reading::Clear(occupant) => return Ok(occupant),
            Reading::Unclear { may_hold, cause } => (may_hold, cause),
        };
        Branch::AdoptedUnclear.reach();
        if let Some(occupant) = settle(&may_hold).await {
            return Ok(occupant);
        } else if readings.next().is_none() || lock.host().now() >= give_up {
            return Err(cause);
        }
        lock.pause().await;
    }
}
