//! All that the lock service takes from the machine: time, dice, tasks and connections.
//!
//! `system` gives it the real ones, and the simulator its own.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use futures::future::{AbortHandle, LocalBoxFuture, abortable};

use crate::backend::{Backend, Dialect, Error};

pub type Timer = LocalBoxFuture<'static, ()>;

pub trait Host {
    fn now(&self) -> Instant;
    /// Unix microseconds.
    fn wall_us(&self) -> u64;
    /// Tokens are made of these, so they must be unguessable.
    fn random_bytes(&self) -> [u8; 12];
    fn timer(&self, due: Instant) -> Timer;
    fn spawn(&self, task: LocalBoxFuture<'static, ()>);
    fn connect(
        &self,
        master: Rc<Backend>,
        dialect: Dialect,
    ) -> LocalBoxFuture<'static, Result<Box<dyn Link>, Error>>;
}

/// An open connection to a master.
pub trait Link {
    /// Commands that are added here go out with the next flush.
    fn output(&mut self) -> &mut BytesMut;
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>>;
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Error>>;
}

impl dyn Host {
    pub fn sleep(&self, length: Duration) -> Timer {
        self.timer(self.now() + length)
    }

    /// `None` if the deadline came first.
    pub async fn until<T>(&self, deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut timer) = (pin!(work), None);
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => {
                let timer = timer.get_or_insert_with(|| self.timer(deadline));
                timer.as_mut().poll(cx).map(|()| None)
            }
        })
        .await
    }

    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.until(self.now() + limit, work).await
    }

    /// Runs a task until its handle is dropped.
    pub fn start(&self, task: impl Future<Output = ()> + 'static) -> Task {
        let (task, handle) = abortable(task);
        self.spawn(Box::pin(task.map(drop)));
        Task(handle)
    }

    /// Anything from none to all of `length`.
    pub fn random_part(&self, length: Duration) -> Duration {
        let [high, low, ..] = self.random_bytes();
        length.mul_f64(f64::from(u16::from_be_bytes([high, low])) / 65536.0)
    }

    pub fn unique_id(&self) -> String {
        hex::encode(self.random_bytes())
    }
}

impl dyn Link {
    /// Writes what is queued, and waits for the next frame. Safe to cancel.
    pub async fn receive(&mut self) -> Result<Bytes, Error> {
        poll_fn(|cx| {
            let _ = self.poll_flush(cx)?;
            self.poll_frame(cx)
        })
        .await
    }
}

pub struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
