//! A client connection, as its locks see it.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use crate::lock::signal::Signal;

/// Dropping it ends the renewal of its locks.
#[derive(Default)]
pub struct Caller(Rc<CallerState>);

#[derive(Default)]
pub struct CallerState {
    pub(super) is_gone: Signal,
    has_lost: Cell<bool>,
    connection: OnceCell<Waker>,
}

impl Caller {
    pub fn handle(&self) -> Rc<CallerState> {
        Rc::clone(&self.0)
    }

    /// Ready once a KEEPALIVE lock is lost. Always poll it from the same task.
    #[inline]
    pub fn poll_lost(&self, cx: &Context<'_>) -> Poll<()> {
        self.0.connection.get_or_init(|| cx.waker().clone());
        match self.0.has_lost.get() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }
}

impl CallerState {
    pub(super) fn report_loss(&self) {
        self.has_lost.set(true);
        self.connection.get().inspect(|waker| waker.wake_by_ref());
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.is_gone.raise();
    }
}
