//! One operation on its way to the masters of a group, and their answers so far.

use std::cell::{Cell, Ref, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Instant;

use smallvec::{SmallVec, smallvec};

use crate::lock::host::Host;
use crate::lock::quorum::MasterId;
use crate::lock::wire::{Answer, Operation};

pub struct Call {
    pub operation: Operation,
    /// The acquire that this release cleans up after.
    undoes: Option<Rc<Call>>,
    answers: RefCell<SmallVec<[Answer; 5]>>,
    heard: Cell<usize>,
    is_abandoned: Cell<bool>,
    /// The later masters have yet to be handed it.
    pub(super) is_deferred: Cell<bool>,
    caller: Cell<Option<Waker>>,
}

impl AsRef<Operation> for Call {
    fn as_ref(&self) -> &Operation {
        &self.operation
    }
}

impl Call {
    pub fn new(operation: Operation, masters: usize, undoes: Option<Rc<Call>>) -> Rc<Self> {
        Rc::new(Self {
            operation,
            undoes,
            answers: RefCell::new(smallvec![Answer::Pending; masters]),
            heard: Cell::new(0),
            is_abandoned: Cell::new(false),
            is_deferred: Cell::new(false),
            caller: Cell::new(None),
        })
    }

    /// Only a master's first answer counts: a release that is sent again finds nothing to delete.
    #[inline]
    pub fn answer(&self, MasterId(master): MasterId, answer: Answer) {
        let mut answers = self.answers.borrow_mut();
        if !matches!(answers[master], Answer::Pending) {
            return;
        }
        answers[master] = match (answer, self.operation.extends_to) {
            (Answer::Done, Some(ttl)) => Answer::Extended { ttl },
            (answer, _) => answer,
        };
        self.heard.set(self.heard.get() + 1);
        // No verdict can come from fewer than half.
        if self.heard.get() * 2 >= answers.len()
            && let Some(caller) = self.caller.take()
        {
            caller.wake();
        }
    }

    /// The answers so far no longer count towards waking the caller.
    pub(super) fn restart_count(&self) {
        self.heard.set(0);
    }

    pub fn answers(&self) -> Ref<'_, [Answer]> {
        Ref::map(self.answers.borrow(), |answers| &answers[..])
    }

    pub fn answer_of(&self, MasterId(master): MasterId) -> Answer {
        self.answers.borrow()[master].clone()
    }

    /// From now on it is sent to no master that does not have it yet.
    pub fn abandon(&self) {
        self.is_abandoned.set(true);
    }

    /// Whether it is still worth sending to this master.
    #[inline]
    pub fn is_needed_on(&self, MasterId(master): MasterId) -> bool {
        let may_have_granted = |acquire: &Rc<Self>| acquire.answers()[master].may_have_granted();
        !self.is_abandoned.get() && self.undoes.as_ref().is_none_or(may_have_granted)
    }

    /// Waits for `tally` to give a verdict. At the deadline, the silent count as having failed.
    pub async fn verdict<T: Default>(
        &self,
        host: &(dyn Host + 'static),
        deadline: Instant,
        tally: impl Fn(&[Answer]) -> Option<T>,
    ) -> T {
        let decided = poll_fn(|cx| match tally(&self.answers()) {
            Some(verdict) => Poll::Ready(verdict),
            None => {
                self.caller.set(Some(cx.waker().clone()));
                Poll::Pending
            }
        });
        let verdict = host.until(deadline, decided).await;
        self.caller.set(None);
        verdict.unwrap_or_else(|| {
            let give_up = |answer: &Answer| match answer {
                Answer::Pending => Answer::NoVote,
                answer => answer.clone(),
            };
            let answers: Vec<_> = self.answers().iter().map(give_up).collect();
            tally(&answers).unwrap_or_default()
        })
    }
}
