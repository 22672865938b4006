//! The masters that vote on a lock, and what this worker is doing with them.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Write;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::timeout_at;

use super::answer::Answer;
use super::call::Call;
use super::context::Context;
use super::guard::Standing;
use super::line::Lines;
use super::master::Master;
use super::operation::Operation;
use super::renewals::Renewals;
use super::tally::quorum;
use super::token::{Key, Token};
use super::turnstile::Turnstile;

/// The text of a NOQUORUM reply, after its prefix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NoQuorum(pub String);

impl NoQuorum {
    pub fn locks_moved() -> Self {
        Self(
            "a reload has moved the locks to other masters, so the old ones no longer vote"
                .to_owned(),
        )
    }
}

pub struct Group {
    /// Empty when the pool has only this group.
    pub name: String,
    pub masters: Vec<Rc<Master>>,
    pub context: Rc<Context>,
    pub turnstile: Turnstile,
    pub lines: Lines,
    pub renewals: Renewals,
    /// Locks that are being extended, and may be healed unless they are released first.
    pub healable: RefCell<HashSet<(Key, Token)>>,
}

impl Group {
    pub fn new(name: String, masters: Vec<Rc<Master>>, context: Rc<Context>) -> Rc<Self> {
        Rc::new(Self {
            name,
            masters,
            context,
            turnstile: Turnstile::default(),
            lines: Lines::default(),
            renewals: Renewals::default(),
            healable: RefCell::default(),
        })
    }

    /// Queues the operation for every master at once.
    pub fn ask(&self, operation: Operation) -> Rc<Call> {
        self.submit(Call::new(operation, self.masters.len(), None))
    }

    pub fn ask_one(&self, master: usize, operation: Operation) -> Rc<Call> {
        let call = Call::new(operation, self.masters.len(), None);
        let others = (0..self.masters.len()).filter(|other| *other != master);
        others.for_each(|other| call.answer(other, Answer::NoVote));
        self.masters[master].submit(&call, false);
        call
    }

    /// Queues a release for every master that may have granted `acquire`.
    pub fn undo(&self, acquire: Rc<Call>, release: Operation) {
        acquire.abandon();
        self.submit(Call::new(release, self.masters.len(), Some(acquire)));
    }

    fn submit(&self, call: Rc<Call>) -> Rc<Call> {
        let is_short = !self.has_quorum_of(Standing::is_worth_asking);
        for master in &self.masters {
            master.submit(&call, is_short);
            if is_short {
                master.hurry();
            }
        }
        call
    }

    pub fn has_quorum_of(&self, test: fn(&Standing) -> bool) -> bool {
        let passing = self
            .masters
            .iter()
            .filter(|master| test(&master.standing()));
        passing.count() >= quorum(self.masters.len())
    }

    fn may_regain_quorum(&self, since: Instant) -> bool {
        let in_doubt = self
            .masters
            .iter()
            .filter(|master| master.is_in_doubt(since))
            .count();
        let is_ready =
            |standing: &Standing| standing.votes() || in_doubt > 0 && standing.awaits_others();
        let ready = self
            .masters
            .iter()
            .filter(|master| is_ready(&master.standing()));
        in_doubt + ready.count() >= quorum(self.masters.len())
    }

    /// Returns the time, once enough masters are worth asking. Short of that, each unreachable
    /// master gets one more chance, so that a blip is not an error.
    pub async fn gather(&self, patience: Duration) -> Result<Instant, NoQuorum> {
        let since = Instant::now();
        let (mut now, deadline) = (since, since + patience);
        loop {
            if self.context.retired.is_raised() {
                return Err(NoQuorum::locks_moved());
            }
            if self
                .context
                .open_until
                .get()
                .is_some_and(|until| until <= now)
            {
                self.context.news.notify_one();
            } else if self.has_quorum_of(Standing::is_worth_asking) {
                return Ok(now);
            }
            if now >= deadline || !self.may_regain_quorum(since) {
                let answer = |master: &Rc<Master>| match master.standing().votes() {
                    true => Answer::Done,
                    false => Answer::NoVote,
                };
                return Err(self.no_quorum(&self.masters.iter().map(answer).collect::<Vec<_>>()));
            }
            self.masters.iter().for_each(|master| master.hurry());
            let _ = timeout_at(deadline.into(), self.context.reviewed.notified()).await;
            now = Instant::now();
        }
    }

    /// Says how many masters voted, how many must, and what kept each of the others from it.
    pub fn no_quorum(&self, answers: &[Answer]) -> NoQuorum {
        let now = Instant::now();
        // Of an extension, only the masters that still have the lock can be counted on.
        let is_extension = answers
            .iter()
            .any(|answer| matches!(answer, Answer::Extended { .. }));
        let counts = |answer: &Answer| match answer {
            Answer::Extended { .. } => true,
            Answer::LowFence { .. } => false,
            other => other.is_vote() && !is_extension,
        };
        let voted = answers.iter().filter(|answer| counts(answer)).count();
        let (all, needed) = (answers.len(), quorum(answers.len()));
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
                (Answer::LowFence { .. }, _) => "has seen a higher fence".to_owned(),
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
