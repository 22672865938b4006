//! The masters that vote on a lock, and what this worker is doing with them.

use std::cell::OnceCell;
use std::fmt::Write;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::bare_grants::BareGrants;
use super::context::Context;
use super::host::Task;
use super::load::{Claim, Class, Slot, Throttle};
use super::master::{Call, FanOut, Master};
use super::membership::Standing;
use super::names::{Names, NoQuorum};
use super::quorum::backlog::Kind;
use super::quorum::{MasterId, Quorum, is_quorum, tally};
use super::simulation::{Branch, Rule};
use super::waiters_grants::WaitersGrants;
use super::wire::{Answer, Extension, Key, Operation, Token, millis};

/// In timeouts: enough for a handshake and for the probes of first use, which are each timed.
const START_UP_PATIENCE: u32 = 10;

pub fn locks_moved() -> NoQuorum {
    let text = "a reload has moved the locks to other masters, so the old ones no longer vote";
    NoQuorum(text.to_owned())
}

pub fn too_slow(elapsed: Duration) -> NoQuorum {
    let elapsed = millis(elapsed);
    NoQuorum(format!(
        "the masters took {elapsed} ms to vote, which left no validity; use a longer ttl"
    ))
}

pub struct Group {
    /// Empty when the pool has only this group.
    pub name: String,
    pub masters: Vec<Rc<Master>>,
    pub context: Rc<Context>,
    pub names: Rc<Names>,
    pub throttle: Rc<Throttle>,
    pub bare_grants: BareGrants,
    pub waiters_grants: WaitersGrants,
    /// The same group after a reload that changed its list by one master, or the layout.
    pub successor: OnceCell<Rc<Group>>,
    fan_out: Rc<FanOut>,
    _fan_out_task: Task,
}

impl Group {
    pub fn new(
        name: String,
        masters: Vec<Rc<Master>>,
        context: Rc<Context>,
        names: Rc<Names>,
    ) -> Rc<Self> {
        let fan_out = FanOut::new(masters.clone(), Rc::clone(&context));
        Rc::new(Self {
            _fan_out_task: context.host.start(Rc::clone(&fan_out).run()),
            fan_out,
            name,
            masters,
            context,
            names,
            throttle: Rc::default(),
            bare_grants: BareGrants::default(),
            waiters_grants: WaitersGrants::default(),
            successor: OnceCell::new(),
        })
    }

    /// For what lasts longer than a command's votes, and so may see the list change.
    pub fn latest(self: &Rc<Self>) -> &Rc<Self> {
        let mut group = self;
        while let Some(successor) = group.successor.get() {
            group = successor;
        }
        group
    }

    /// Does some work with the masters once it is this claim's turn.
    pub async fn in_turn<T>(
        &self,
        claim: Claim,
        work: impl AsyncFnOnce() -> Result<T, NoQuorum>,
    ) -> Result<T, NoQuorum> {
        let host = &self.context.host;
        let (_slot, began) = match self.throttle.try_slot() {
            Some(slot) => (slot, None),
            None => (Box::pin(self.await_slot(claim)).await?, Some(host.now())),
        };
        let result = work().await;
        // An inspection may wait for one far master, so it says nothing of the quorum's speed.
        let is_inspection = matches!(
            claim,
            Claim::Client {
                class: Class::Inspection,
                ..
            }
        );
        if let Some(began) = began.filter(|_| result.is_ok() && !is_inspection) {
            let timeout = self.context.rules.get().timeout;
            self.throttle.observe(host.now() - began, timeout);
        }
        if result.is_err()
            && self.throttle.has_queue()
            && !self.has_quorum_of(Standing::is_worth_asking)
        {
            self.throttle.fail_all(&self.lack_of_voters());
        }
        result
    }

    async fn await_slot(&self, claim: Claim) -> Result<Slot, NoQuorum> {
        Branch::Throttled.reach();
        let cause = "too many lock commands are waiting for the masters; send fewer at once";
        let queued = self
            .throttle
            .enqueue(claim)
            .ok_or_else(|| self.overloaded(cause))?;
        queued.await.map_err(|_| locks_moved())?
    }

    pub fn overloaded(&self, cause: &str) -> NoQuorum {
        self.context.metrics.locks.overloaded.increment();
        NoQuorum(format!("the proxy is overloaded: {cause}"))
    }

    /// Queues the operation for every master at once.
    pub fn ask(&self, operation: Operation) -> Rc<Call> {
        let call = Call::new(operation, self.masters.len(), None);
        self.fan_out.send_to_all(&call);
        call
    }

    /// Queues it for the nearest quorum at once, and for the others a moment later.
    pub fn ask_quorum(
        &self,
        operation: Operation,
        kind: Kind,
        now: Instant,
        timeout: Duration,
    ) -> Rc<Call> {
        // A hold on a bare quorum of this list may be on too few of the other's to be extended.
        if self.context.is_list_changing.get() {
            return self.ask(operation);
        }
        let call = Call::new(operation, self.masters.len(), None);
        self.fan_out.send_to_quorum(&call, kind, now, timeout);
        call
    }

    /// Its answers are those to an extension, by nothing.
    pub fn ask_who_has(&self, key: &Key, token: Token) -> Rc<Call> {
        let (nothing, rules) = (Extension::By(Duration::ZERO), self.context.rules.get());
        self.ask(Operation::extend(key, token, nothing, rules.max_ttl))
    }

    /// Sends now what the later masters have yet to get.
    pub fn flush(&self) {
        self.fan_out.flush();
    }

    /// Spares the later masters a lock that has come and gone, given the answers to its release.
    /// A heal needs a quorum to vouch, and one of those would have told the release of its note.
    pub fn cancel(&self, token: Token, release: &Call) {
        if is_quorum(&release.answers(), |answer| *answer == Answer::Done) {
            self.fan_out.cancel(token);
        }
        if token.seat().is_some() {
            self.fan_out.flush_if_deferred(release);
        }
    }

    pub fn ask_one(&self, id: MasterId, operation: Operation) -> Rc<Call> {
        let call = Call::new(operation, self.masters.len(), None);
        let others = self.masters.iter().filter(|other| other.id != id);
        others.for_each(|other| call.answer(other.id, Answer::NoVote));
        self.fan_out.flush();
        self.master(id).submit(&call, false);
        call
    }

    /// `Pending` if the master has not answered within the timeout.
    pub async fn answer_of_one(&self, id: MasterId, operation: Operation) -> Answer {
        let deadline = self.context.host.now() + self.context.rules.get().timeout;
        let call = self.ask_one(id, operation);
        self.verdict(&call, deadline, tally::complete).await;
        call.answer_of(id)
    }

    pub fn master(&self, MasterId(index): MasterId) -> &Master {
        &self.masters[index]
    }

    /// Waits for `tally` to give a verdict. At the deadline, the silent count as having failed.
    pub fn verdict<T: Default>(
        &self,
        call: &Call,
        deadline: Instant,
        tally: impl Fn(&[Answer]) -> Option<T>,
    ) -> impl Future<Output = T> {
        call.verdict(&*self.context.host, deadline, move |answers| {
            let verdict = tally(answers);
            if verdict.is_none() {
                self.fan_out.hedge_if_needed(call, answers);
            }
            verdict
        })
    }

    /// Queues a release for every master that may have granted `acquire`. Those that may now never
    /// get the acquire still get its `ticket`, if it had one: lines that differ can block everyone.
    pub fn undo(
        &self,
        acquire: Rc<Call>,
        token: Token,
        release: Operation,
        ticket: impl FnOnce() -> Option<(Operation, Kind)>,
    ) {
        acquire.abandon();
        let release = Call::new(release, self.masters.len(), Some(Rc::clone(&acquire)));
        if !self.fan_out.withdraw(token) {
            self.fan_out.send_to_all(&release);
            let unsent = self.masters.iter().filter(|it| it.has_queued(&acquire));
            if unsent.clone().next().is_some()
                && let Some((ticket, _)) = ticket()
            {
                let ticket = Call::new(ticket, self.masters.len(), None);
                unsent.for_each(|master| master.submit(&ticket, false));
            }
            return;
        }
        self.fan_out.send_to_earlier(&release);
        if let Some((ticket, kind)) = ticket() {
            let ticket = Call::new(ticket, self.masters.len(), None);
            self.fan_out.send_to_later(&ticket, kind);
        }
    }

    pub fn has_quorum_of(&self, test: fn(&Standing) -> bool) -> bool {
        is_quorum(&self.masters, |master| test(&master.standing()))
    }

    /// Whether any master's ACL forbids them.
    pub fn lacks_notices(&self) -> bool {
        let mut masters = self.masters.iter();
        masters.any(|master| master.backend().metrics.refuses_notices.get())
    }

    pub fn has_spare_voter(&self) -> bool {
        let voters = self.masters.iter().filter(|it| it.standing().votes());
        voters.count() > Quorum::of(&self.masters).needed()
    }

    /// Whether a hold may end up on only a quorum. If `is_hopeful`, only a master with no vote counts as
    /// lacking it. Otherwise one that has refused it, or not answered, does too.
    pub fn reaches_bare_quorum(&self, call: &Call, is_hopeful: bool) -> bool {
        let takes_part = |(master, answer): &(&Rc<Master>, &Answer)| match answer {
            Answer::Pending => is_hopeful && master.standing().votes(),
            Answer::LowFence
            | Answer::NotHeld
            | Answer::Queued
            | Answer::Held { .. }
            | Answer::SeatTaken(_) => is_hopeful,
            other => other.is_vote(),
        };
        let (quorum, answers) = (Quorum::of(&self.masters), call.answers());
        !quorum.is_every_master()
            && self
                .masters
                .iter()
                .zip(&*answers)
                .filter(takes_part)
                .count()
                <= quorum.needed()
    }

    fn may_regain_quorum(&self, since: Instant) -> bool {
        let any_in_doubt = self.masters.iter().any(|master| master.is_in_doubt(since));
        is_quorum(&self.masters, |master| {
            let standing = master.standing();
            master.is_in_doubt(since)
                || standing.votes()
                || any_in_doubt && standing.awaits_others()
        })
    }

    /// Returns the time, once enough masters vote. Short of that, each unreachable
    /// master gets one more chance, so that a blip is not an error.
    pub async fn await_quorum(&self, patience: Duration) -> Result<Instant, NoQuorum> {
        let host = &self.context.host;
        let since = host.now();
        let mut now = since;
        loop {
            if self.context.retired.is_raised() {
                return Err(locks_moved());
            }
            if self
                .context
                .open_until
                .get()
                .is_some_and(|until| until <= now)
            {
                self.context.news.notify_one();
            } else if self.has_quorum_of(Standing::votes) {
                return Ok(now);
            }
            let deadline = match self.has_quorum_of(Standing::is_worth_asking) {
                true => since + self.context.rules.get().timeout * START_UP_PATIENCE,
                false => since + patience,
            };
            if now >= deadline || !self.may_regain_quorum(since) {
                return Err(self.lack_of_voters());
            }
            self.masters.iter().for_each(|master| master.hurry());
            host.until(deadline, self.context.reviewed.notified()).await;
            now = host.now();
        }
    }

    /// The time, if votes that were asked for then may still be counted. Call it after the verdict:
    /// the proxy may have stood still since they were cast.
    pub fn decide_in_time(&self, asked: Instant, timeout: Duration) -> Result<Instant, NoQuorum> {
        let now = self.context.host.now();
        if self.context.retired.is_raised() {
            Err(locks_moved())
        } else if now > asked + timeout && Rule::VoteDeadline.applies() {
            Branch::LateVote.reach();
            let (elapsed, timeout) = (millis(now - asked), millis(timeout));
            Err(NoQuorum(format!(
                "the votes were counted after {elapsed} ms, and none counts after {timeout} ms"
            )))
        } else {
            Ok(now)
        }
    }

    fn lack_of_voters(&self) -> NoQuorum {
        let answer = |master: &Rc<Master>| match master.standing().votes() {
            true => Answer::Done,
            false => Answer::NoVote,
        };
        self.no_quorum(&self.masters.iter().map(answer).collect::<Vec<_>>())
    }

    /// Says how many masters voted, how many must, and what kept each of the others from it.
    pub fn no_quorum(&self, answers: &[Answer]) -> NoQuorum {
        let now = self.context.host.now();
        // Of an extension, only the masters that still have the lock can be counted on.
        let is_extension = answers
            .iter()
            .any(|answer| matches!(answer, Answer::Extended { .. }));
        let counts = |answer: &Answer| match answer {
            Answer::Extended { .. } => true,
            Answer::LowFence => false,
            other => other.is_vote() && !is_extension,
        };
        let voted = answers.iter().filter(|answer| counts(answer)).count();
        let (all, needed) = (answers.len(), Quorum::of(answers).needed());
        let mut text = format!("{voted} of {all} masters");
        if !self.name.is_empty() {
            let _ = write!(text, " of group {}", self.name);
        }
        let _ = write!(text, " could vote, {needed} needed");
        let others = self
            .masters
            .iter()
            .zip(answers)
            .filter(|(_, answer)| !counts(answer));
        for (position, (master, answer)) in others.enumerate() {
            let reason = match (answer, &*master.standing()) {
                (Answer::Unknown(cause) | Answer::Failed(cause), _) => format!("failed ({cause})"),
                (Answer::LowFence, _) => "has seen a higher fence".to_owned(),
                (Answer::Pending, Standing::Votes(_)) => "had not answered".to_owned(),
                (Answer::NoVote, Standing::Votes(_)) => {
                    "was not ready, or is overloaded".to_owned()
                }
                (Answer::Pending | Answer::NoVote, standing) => standing.reason(now),
                _ => "does not have the lock".to_owned(),
            };
            let separator = if position == 0 { ':' } else { ';' };
            let _ = write!(text, "{separator} {} {reason}", master.backend().name);
        }
        NoQuorum(text)
    }
}
