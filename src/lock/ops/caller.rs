//! A client connection, as its locks see it.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker, ready};

use futures::future::LocalBoxFuture;

use super::held::HeldLocks;
use crate::lock::load::{Claim, Class};
use crate::lock::signal::Signal;
use crate::lock::wire::{Key, quick_hash};

/// Dropping it ends the renewal of its locks.
#[derive(Default)]
pub struct Caller {
    state: Rc<CallerState>,
    /// Only during a drain: ends when the connection's locks have.
    locks_ended: Option<LocalBoxFuture<'static, ()>>,
}

#[derive(Default)]
pub struct CallerState {
    id: CallerId,
    pub(super) is_gone: Signal,
    pub(super) held: HeldLocks,
    pub(super) has_taken_over: Cell<bool>,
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
        Rc::clone(&self.state)
    }

    /// Ready once a KEEPALIVE lock is lost. Always poll it from the same task.
    #[inline]
    pub fn poll_lost(&self, cx: &Context<'_>) -> Poll<()> {
        self.state.connection.get_or_init(|| cx.waker().clone());
        match self.state.has_lost.get() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }

    #[inline]
    pub fn has_taken_over(&self) -> bool {
        self.state.has_taken_over.get()
    }

    /// Ready when no lock that was granted or taken over here is still held.
    pub fn poll_locks_ended(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let state = self.handle();
        if state.held.any_live() {
            let locks_ended = self.locks_ended.get_or_insert_with(|| {
                Box::pin(async move {
                    let claim = |key: &Key| state.claim(Class::Inspection, key);
                    state.held.all_ended(claim).await;
                })
            });
            ready!(locks_ended.as_mut().poll(cx));
        }
        self.locks_ended = None;
        Poll::Ready(())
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
        self.state.is_gone.raise();
    }
}
