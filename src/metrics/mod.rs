//! The figures that workers write and `admin` reads. They outlive reloads.

pub mod clock;
mod instruments;
mod name;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use instruments::{Counter, Gauge, Held, Histogram};
pub use name::PoolName;

#[derive(Debug, Default)]
pub struct PoolMetrics {
    pub name: PoolName,
    /// Clients connected now.
    pub clients: Gauge,
    pub clients_accepted: Counter,
    /// Clients turned away at a limit.
    pub clients_refused: Counter,
    pub clients_closed_for_memory: Counter,
    /// Connections that the client closed.
    pub client_eof: Counter,
    /// Connections that ended in an I/O error, a protocol error or a limit.
    pub client_errors: Counter,
    pub login_failures: Counter,
    pub requests: Counter,
    /// Requests that failed because their shard did.
    pub forward_errors: Counter,
    /// Parts that multi-key commands were split into.
    pub fragments: Counter,
    pub server_ejects: Counter,
    /// FENCED commands answered with STALE.
    pub stale_refusals: Counter,
    pub fenced_reads: Counter,
    pub fenced_under_several: Counter,
    /// For the history of locks.
    pub events_stored: Counter,
    pub events_dropped: Counter,
    pub shards: Family<ServerMetrics>,
    /// In single-master mode these are the lock service's own connections to the shards.
    pub masters: Family<ServerMetrics>,
    pub locks: LockMetrics,
}

#[derive(Debug, Default)]
pub struct LockMetrics {
    pub lock: Outcomes,
    pub unlock: Outcomes,
    pub extend: Outcomes,
    /// From receipt to decision, for a LOCK without WAIT.
    pub acquire_latency: Histogram,
    /// The same for a LOCK with WAIT.
    pub wait_latency: Histogram,
    pub waiters: Gauge,
    /// LOCKWATCH commands that are waiting.
    pub watchers: Gauge,
    /// Grants, by the options that they were asked for with.
    pub with_id: Counter,
    pub with_holder: Counter,
    pub shared: Counter,
    pub permits: Counter,
    pub over_several_names: Counter,
    /// UNLOCK with ID.
    pub cancels: Counter,
    /// KEEPALIVE locks being renewed now.
    pub keepalives: Gauge,
    pub renewals_lost: Counter,
    /// Lock commands that were refused because of overload.
    pub overloaded: Counter,
    pub breaks: Counter,
    /// Commands, scripts and transactions that were run on adopted keys.
    pub adopted_commands: Counter,
    pub adopted_refusals: Counter,
    /// Keys put back on a master after an extension.
    pub heals: Counter,
    /// Groups of masters that cannot grant now, summed over the workers. Ready means none.
    pub groups_without_quorum: Gauge,
}

#[derive(Debug, Default)]
pub struct Outcomes {
    /// Granted, released or extended.
    pub won: Counter,
    /// Busy, or not held with that token.
    pub refused: Counter,
    pub no_quorum: Counter,
}

/// One shard or master.
#[derive(Debug, Default)]
pub struct ServerMetrics {
    pub up: Flag,
    /// Masters only: whether its vote counts.
    pub voting: Flag,
    /// Masters only: whether its ACL keeps waiters from being woken.
    pub refuses_notices: Flag,
    /// The round trip of a call to a master, or of a request on a shared connection to a shard.
    pub latency: Histogram,
    /// Masters only: this process is giving it the live locks, and has copied so many.
    pub rejoins: Gauge,
    pub rejoin_copied: Gauge,
    /// Connections open now.
    pub connections: Gauge,
    pub connections_opened: Counter,
    /// Connections that the server closed.
    pub eof: Counter,
    /// Connections that could not be made, or that broke.
    pub errors: Counter,
    pub timeouts: Counter,
    /// Shards only: Unix microseconds of the last ejection, or 0.
    pub ejected_at_us: Gauge,
    pub requests: Counter,
    pub request_bytes: Counter,
    pub responses: Counter,
    pub response_bytes: Counter,
    /// Requests that are not yet written.
    pub unsent: Gauge,
    pub unsent_bytes: Gauge,
    /// Requests that are written and await a reply.
    pub unanswered: Gauge,
    pub unanswered_bytes: Gauge,
    /// The last state that was logged, so that a change is said once and not once per worker.
    reported: Mutex<&'static str>,
}

impl ServerMetrics {
    /// Records the state, and tells whether it is news.
    pub fn enters(&self, state: &'static str) -> bool {
        std::mem::replace(&mut *guard(&self.reported), state) != state
    }
}

#[derive(Debug, Default)]
pub struct Flag(AtomicBool);

impl Flag {
    /// Tells whether this changed the flag.
    pub fn set(&self, value: bool) -> bool {
        self.0.swap(value, Ordering::Relaxed) != value
    }

    pub fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Figures by name. Names come from the settings or from a cluster's nodes, never from clients.
#[derive(Debug, Default)]
pub struct Family<T>(Mutex<BTreeMap<String, Arc<T>>>);

impl<T: Default> Family<T> {
    pub fn named(&self, name: &str) -> Arc<T> {
        Arc::clone(guard(&self.0).entry(name.to_owned()).or_default())
    }

    /// The members in use. Those that nothing writes to any more, as after a reload, are dropped.
    pub fn live(&self) -> Vec<(String, Arc<T>)> {
        let mut members = guard(&self.0);
        members.retain(|_, member| Arc::strong_count(member) > 1);
        members.clone().into_iter().collect()
    }
}

fn guard<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
