//! A client connection, as its locks see it.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use futures::future::LocalBoxFuture;

use super::held::HeldLocks;
use super::witness::{Witness, hold_number};
use crate::history::Event;
use crate::lock::context;
use crate::lock::host::Host;
use crate::lock::load::{Claim, Class};
use crate::lock::signal::Signal;
use crate::lock::wire::{Key, Token, quick_hash};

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
    witness: Option<Rc<dyn Witness>>,
    /// Its user's.
    pub(super) max_hold: Cell<Option<Duration>>,
    /// A connection runs one wait at a time.
    wait: RefCell<Option<Box<Wait>>>,
}

struct Wait {
    names: Vec<Box<[u8]>>,
    /// `None` for LOCKWATCH.
    owner: Option<Rc<[u8]>>,
    since: Instant,
    host: Rc<dyn Host>,
}

/// The wait ends when this is dropped.
pub(super) struct Waiting<'a>(&'a CallerState);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.wait.take();
    }
}

struct CallerId(usize);

impl Default for CallerId {
    fn default() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Caller {
    pub fn new(witness: Rc<dyn Witness>) -> Self {
        let state = CallerState {
            witness: Some(witness),
            ..CallerState::default()
        };
        Self {
            state: Rc::new(state),
            locks_ended: None,
        }
    }

    #[inline]
    pub fn set_max_hold(&self, max_hold: Option<Duration>) {
        self.state.max_hold.set(max_hold);
    }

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

    /// Whether it holds, awaits or watches a lock whose name passes the test.
    pub fn uses_lock(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        let wait = self.wait.borrow();
        wait.iter()
            .flat_map(|wait| &wait.names)
            .any(|name| test(name))
            || !self.held.tokens(test).is_empty()
    }

    /// The numbers of the holds that were granted or taken over here.
    pub fn holds_of(&self, name: &[u8]) -> Vec<u64> {
        let tokens = self.held.tokens(|other| other == name);
        tokens.into_iter().map(hold_number).collect()
    }

    /// The owner of a LOCK that waits for this name, and its time so far.
    pub fn wait_for(&self, name: &[u8]) -> Option<(Vec<u8>, Duration)> {
        let wait = self.wait.borrow();
        let wait = wait
            .as_ref()
            .filter(|wait| wait.names.iter().any(|it| **it == *name))?;
        Some((wait.owner.as_ref()?.to_vec(), wait.host.now() - wait.since))
    }

    pub(super) fn begin_wait<'a>(
        &self,
        names: impl IntoIterator<Item = &'a [u8]>,
        owner: Option<Rc<[u8]>>,
        since: Instant,
        context: &context::Context,
    ) -> Waiting<'_> {
        let (names, host) = (
            names.into_iter().map(Box::from).collect(),
            Rc::clone(&context.host),
        );
        self.wait.replace(Some(Box::new(Wait {
            names,
            owner,
            since,
            host,
        })));
        Waiting(self)
    }

    /// How long from now `max_hold` lets this hold last.
    pub(super) fn hold_time_left(&self, token: Token, context: &context::Context) -> Duration {
        let left = |max_hold: Duration| max_hold.saturating_sub(context.age_of(token.fence()));
        self.max_hold.get().map_or(Duration::MAX, left)
    }

    pub(super) fn contended(&self, name: &[u8]) {
        self.witness
            .iter()
            .for_each(|witness| witness.contended(name));
    }

    pub(super) fn record<'a>(&self, event: impl FnOnce() -> Event<'a>) {
        if let Some(witness) = self.witness.as_ref().filter(|it| it.is_recording()) {
            witness.record(event());
        }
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
