//! A client connection, as its locks see it.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use crate::lock::load::{Claim, Class};
use crate::lock::signal::Signal;
use crate::lock::wire::{Key, quick_hash};

/// Dropping it ends the renewal of its locks.
#[derive(Default)]
pub struct Caller(Rc<CallerState>);

#[derive(Default)]
pub struct CallerState {
    id: CallerId,
    pub(super) is_gone: Signal,
    has_lost: Cell<bool>,
    connection: OnceCell<Waker>,
}

struct CallerId(usize);

impl Default for CallerId {
    fn default() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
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
    /// Its place among those who wait for the masters.
    pub(super) fn claim(&self, class: Class, key: &Key) -> Claim {
        let (id, name) = (self.id.0, quick_hash(key));
        Claim::Client { id, class, name }
    }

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
