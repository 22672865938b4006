//! One budget for all that clients can make the process keep.
//!
//! Whatever can grow has a [`Charge`], which it sets to its size. A charge belongs to the
//! [`Account`] of the client in whose task it was set. When the charges near the budget, the
//! largest accounts are told to close.

mod allocator;
mod choice;
mod machine;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Poll, Waker};

use choice::Usage;
pub use machine::available_bytes;

/// A smaller change of a charge is not counted, so that small requests touch nothing shared.
const STEP_BYTES: usize = 8 * 1024;
/// A reply of up to this size is always read, since it may be a master's.
const SMALL_REPLY_BYTES: usize = 1024 * 1024;

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);
static USED: AtomicUsize = AtomicUsize::new(0);
/// The part of `USED` that was never any client's: what is being read on shared connections.
static SHARED: AtomicUsize = AtomicUsize::new(0);
static ACCOUNTS: Mutex<BTreeMap<u64, Arc<Account>>> = Mutex::new(BTreeMap::new());

tokio::task_local! {
    static CURRENT: Arc<Account>;
}

pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

pub fn limit() -> usize {
    LIMIT.load(Relaxed)
}

pub fn used() -> usize {
    USED.load(Relaxed)
}

/// The rest is left for the allocator, which rounds sizes up.
fn usable() -> usize {
    limit() / 8 * 7
}

/// Whether clients should be slowed down, so that none need be closed.
pub fn is_short() -> bool {
    used() > limit() / 4 * 3
}

/// The most that one request or reply may take. Reading it can take twice that for a moment.
pub fn largest_frame() -> usize {
    limit() / 2
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Closure {
    /// It held this many bytes when the budget ran out.
    AmongTheLargest(usize),
    FrameTooLarge,
}

/// What one client holds.
#[derive(Debug)]
pub struct Account {
    bytes: AtomicUsize,
    holds_locks: AtomicBool,
    closure: OnceLock<Closure>,
    task: Waker,
}

/// Keeps an account among those that can be closed.
pub struct Registration {
    id: u64,
    pub account: Arc<Account>,
}

impl Registration {
    /// For the client that the current task serves.
    pub async fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let account = Arc::new(Account {
            bytes: AtomicUsize::new(0),
            holds_locks: AtomicBool::new(false),
            closure: OnceLock::new(),
            task: std::future::poll_fn(|cx| Poll::Ready(cx.waker().clone())).await,
        });
        let id = NEXT_ID.fetch_add(1, Relaxed);
        accounts().insert(id, Arc::clone(&account));
        Self { id, account }
    }

    /// The charges that `work` sets are this client's.
    pub fn charging<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(Arc::clone(&self.account), work)
    }

    pub fn charging_now<T>(&self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(Arc::clone(&self.account), work)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        accounts().remove(&self.id);
    }
}

impl Account {
    #[inline]
    pub fn set_holds_locks(&self, holds_locks: bool) {
        self.holds_locks.store(holds_locks, Relaxed);
    }

    /// Why the client must be closed, if it must. Its task is woken when this changes.
    #[inline]
    pub fn closure(&self) -> Option<Closure> {
        self.closure.get().copied()
    }

    pub fn task(&self) -> &Waker {
        &self.task
    }

    fn close(&self, closure: Closure) {
        if self.closure.set(closure).is_ok() {
            self.task.wake_by_ref();
        }
    }

    fn usage(&self) -> Usage {
        Usage {
            bytes: self.bytes.load(Relaxed),
            holds_locks: self.holds_locks.load(Relaxed),
            is_closing: self.closure().is_some(),
        }
    }
}

/// Counts some memory against the budget, until it is dropped.
#[derive(Debug, Default)]
pub struct Charge {
    bytes: usize,
    account: Option<Arc<Account>>,
    /// Otherwise it finds its account anew whenever it rises from nothing: a connection that is
    /// kept for reuse goes on to serve another client.
    keeps_account: bool,
}

impl Charge {
    /// A charge of the current task's client, which other tasks will set.
    pub fn of_current_client() -> Self {
        let account = CURRENT.try_with(Arc::clone).ok();
        Self {
            bytes: 0,
            account,
            keeps_account: true,
        }
    }

    /// Whether its client is being closed for want of memory.
    #[inline]
    pub fn is_refused(&self) -> bool {
        self.account
            .as_ref()
            .is_some_and(|account| account.closure().is_some())
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        if self.is_changed_by(bytes) {
            self.count(bytes);
        }
    }

    /// Sets the charge for a buffer that needs `bytes` to read a frame of at least `frame_bytes`.
    /// Tells whether it may have them. If it is a client's and may not, that client is closed.
    pub fn try_set(&mut self, bytes: usize, frame_bytes: usize) -> bool {
        let is_too_large = frame_bytes > largest_frame();
        let Some(account) = self.owner() else {
            let others = SHARED.load(Relaxed).saturating_sub(self.bytes);
            let has_room = frame_bytes <= SMALL_REPLY_BYTES || others <= largest_frame();
            let is_allowed = has_room && !is_too_large;
            self.set(if is_allowed { bytes } else { self.bytes });
            return is_allowed;
        };
        match is_too_large {
            true => account.close(Closure::FrameTooLarge),
            false => self.set(bytes),
        }
        account.closure().is_none()
    }

    /// It keeps its owner, or its lack of one, for as long as it counts anything.
    fn owner(&self) -> Option<Arc<Account>> {
        match self.bytes {
            0 if !self.keeps_account => CURRENT.try_with(Arc::clone).ok(),
            _ => self.account.clone(),
        }
    }

    #[inline]
    fn is_changed_by(&self, bytes: usize) -> bool {
        bytes.abs_diff(self.bytes) >= STEP_BYTES || bytes == 0 && self.bytes != 0
    }

    fn count(&mut self, bytes: usize) {
        self.account = self.owner();
        // The sums wrap, so adding this also serves for a decrease.
        let change = bytes.wrapping_sub(self.bytes);
        let part = self
            .account
            .as_ref()
            .map_or(&SHARED, |account| &account.bytes);
        part.fetch_add(change, Relaxed);
        let used = USED.fetch_add(change, Relaxed).wrapping_add(change);
        allocator::follow(used, limit());
        if bytes > self.bytes && used > usable() {
            close_the_largest();
        }
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cold]
fn close_the_largest() {
    let accounts = accounts();
    let used = used();
    let usages = accounts.values().map(|account| (account, account.usage()));
    for (account, usage) in choice::to_close(usages, used, usable()) {
        account.close(Closure::AmongTheLargest(usage.bytes));
    }
}

fn accounts() -> MutexGuard<'static, BTreeMap<u64, Arc<Account>>> {
    ACCOUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}
