//! What the connection is to do about a request.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::Session;
use crate::backend::Failure;
use crate::lock;
use crate::shard::{Answer, Job, Stop};

pub enum Step {
    Data(Job),
    Call(Box<AdoptedCall>),
    Lock(lock::Command),
    Reply(Bytes),
    Failed(Failure),
    Later(Later),
    /// The last reply.
    Quit(Bytes),
    /// The last reply, and the reason for the log.
    Close(Bytes, &'static str),
}

/// A data command that is served as a lock.
pub struct AdoptedCall {
    pub job: Job,
    pub lock_name: Vec<u8>,
    /// To be set before the job starts, if the call must not release its lock.
    pub is_unaware: Rc<Cell<bool>>,
}

type Resume = Box<dyn FnOnce(&mut Session) -> Step>;

/// Work that has the connection to itself. It starts once the earlier data commands are answered,
/// and no later request is taken until it has ended, though some may be started: see [`Passing`].
pub struct Later {
    work: LocalBoxFuture<'static, Resume>,
    /// Whether it waits for the earlier lock commands too.
    pub follows_locks: bool,
    pub passing: Passing,
    pub has_started: bool,
}

/// The later commands that may start while a [`Later`] is pending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passing {
    /// Its outcome may change what they mean.
    Nothing,
    Extend,
    ExtendAndUnlock,
}

impl Later {
    pub fn poll(&mut self, cx: &mut Context<'_>, session: &mut Session) -> Poll<Step> {
        self.work.poll_unpin(cx).map(|resume| resume(session))
    }
}

impl Step {
    pub(super) fn later<T: 'static>(
        work: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut Session, T) -> Self + 'static,
    ) -> Self {
        let resume =
            |result| Box::new(move |session: &mut Session| then(session, result)) as Resume;
        let work = Box::pin(work.map(resume));
        Self::Later(Later {
            work,
            follows_locks: true,
            passing: Passing::Extend,
            has_started: false,
        })
    }

    pub(super) fn answer(work: impl Future<Output = Answer> + 'static) -> Self {
        Self::later(work, |_, answer| answer.into())
    }

    /// For work that touches no data, such as a client library's heartbeat. Stuck behind a waiting
    /// LOCK, it would hold back the UNLOCK which that LOCK waits for.
    pub(super) fn beside_locks(mut self) -> Self {
        if let Self::Later(later) = &mut self {
            later.follows_locks = false;
        }
        self.passed_by(Passing::ExtendAndUnlock)
    }

    pub(super) fn passed_by(mut self, passing: Passing) -> Self {
        if let Self::Later(later) = &mut self {
            later.passing = passing;
        }
        self
    }
}

impl From<Stop> for Step {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Refused(refusal) => Self::Reply(refusal),
            Stop::Failed(failure) => Self::Failed(failure),
        }
    }
}

impl From<Answer> for Step {
    fn from(answer: Answer) -> Self {
        answer.map_or_else(Self::from, Self::Reply)
    }
}
