//! What the masters and groups of one placement share.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::fence::{FenceClock, MastersTime};
use super::host::Host;
use super::membership::{LeaseBooks, Leases};
use super::rules::Rules;
use super::signal::Signal;
use super::wire::Key;
use crate::backend::Dialect;
use crate::metrics::PoolMetrics;

/// What all the workers of a process share for one pool.
#[derive(Default)]
pub struct PoolState {
    pub(super) fences: FenceClock,
    pub(super) leases: LeaseBooks,
    waiters_so_far: AtomicU64,
}

/// For one placement in one worker.
pub struct Context {
    pub host: Rc<dyn Host>,
    pub pool: Arc<PoolState>,
    /// Names this worker in tickets, and the channel on which it is woken.
    pub worker_id: String,
    pub dialect: Dialect,
    /// Of what a lock's key has before its name.
    pub prefix_bytes: usize,
    pub rules: Cell<Rules>,
    pub metrics: Arc<PoolMetrics>,
    pub leases: Rc<Leases>,
    /// When the placement record lapses. A process that was paused finds out here, before its
    /// monitor has run.
    pub open_until: Cell<Option<Instant>>,
    /// `None` while no master has told its time, as when an ACL hides it.
    pub masters_time: Cell<Option<MastersTime>>,
    /// Until then, renewals have lately had to queue for so long that no more are taken on.
    pub renewals_behind_until: Cell<Option<Instant>>,
    /// Another list of masters is in use too.
    pub is_list_changing: Cell<bool>,
    /// Wakes the monitor: something is new about a master.
    pub news: Notify,
    /// The monitor has reconsidered the masters' standings.
    pub reviewed: Notify,
    /// A reload has moved the locks elsewhere: only releases go on.
    pub retired: Rc<Signal>,
    pub draining: Rc<Signal>,
}

impl Context {
    /// The masters' time in Unix microseconds.
    pub fn time_us(&self, now: Instant) -> u64 {
        let (own, masters) = (self.host.wall_us(), self.masters_time.get());
        masters.map_or(own, |masters| masters.correct(own, now))
    }

    /// Numbers waiters in the order of their arrival.
    pub fn next_waiter(&self) -> u64 {
        self.pool.waiters_so_far.fetch_add(1, Ordering::Relaxed)
    }

    /// A fence is the masters' time at its grant, so any proxy can tell this from a token.
    pub fn age_of(&self, fence: u64) -> Duration {
        Duration::from_micros(self.time_us(self.host.now()).saturating_sub(fence))
    }

    pub fn name_of<'a>(&self, key: &'a Key) -> &'a [u8] {
        key.bytes().get(self.prefix_bytes..).unwrap_or_default()
    }

    /// Tokens are input: a made-up one must not push the marks into the future.
    pub fn has_reached(&self, fence: u64) -> bool {
        fence <= self.pool.fences.highest()
            || self.masters_time.get().is_some() && fence <= self.time_us(self.host.now())
    }
}
