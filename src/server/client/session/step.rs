//! What the connection is to do about a request.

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
    Lock(lock::Command),
    Reply(Bytes),
    Failed(Failure),
    Later(Later),
    /// The last reply.
    Quit(Bytes),
    /// The last reply, and the reason for the log.
    Close(Bytes, &'static str),
}

type Resume = Box<dyn FnOnce(&mut Session) -> Step>;

/// Work that has the connection to itself. It starts once every earlier request is answered, and
/// no later one is read until it has ended.
pub struct Later(LocalBoxFuture<'static, Resume>);

impl Later {
    pub fn poll(&mut self, cx: &mut Context<'_>, session: &mut Session) -> Poll<Step> {
        self.0.poll_unpin(cx).map(|resume| resume(session))
    }
}

impl Step {
    pub(super) fn later<T: 'static>(
        work: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut Session, T) -> Self + 'static,
    ) -> Self {
        let resume =
            |result| Box::new(move |session: &mut Session| then(session, result)) as Resume;
        Self::Later(Later(Box::pin(work.map(resume))))
    }

    pub(super) fn answer(work: impl Future<Output = Answer> + 'static) -> Self {
        Self::later(work, |_, answer| answer.into())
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
