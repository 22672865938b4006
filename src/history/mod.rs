//! The record of who held which lock, which all proxies of a pool keep on one Redis server.
//!
//! A worker only adds an [`Event`] to a bounded queue. Tasks on the main thread store the events in
//! batches, and log them. A reader works the grants out from the events of one lock.

mod event;
mod grants;
mod queue;
mod reader;
mod streams;
mod writer;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use tokio::sync::Semaphore;
use tokio::task::{spawn_local, yield_now};

use crate::config::{self, Listen};
use crate::metrics::PoolMetrics;
pub use event::{Event, Kind};
pub use grants::Grant;
use queue::Queue;
use streams::Streams;

/// The target of the events' log lines, which are never summed up.
pub const LOG_TARGET: &str = "lock_event";
const LINES_A_TURN: usize = 64;
const MAX_READERS: usize = 4;

/// For one pool. It outlives reloads.
#[derive(Debug)]
pub struct History {
    store: Arc<Store>,
    to_log: Arc<Queue>,
    is_stored: AtomicBool,
    is_logged: AtomicBool,
    readers: Semaphore,
}

/// What the writer's task shares.
#[derive(Debug)]
struct Store {
    queue: Queue,
    streams: Mutex<Option<Arc<Streams>>>,
    metrics: Arc<PoolMetrics>,
}

impl History {
    /// It records nothing until [`Self::follow`] says so. It needs a `LocalRuntime`.
    pub fn start(metrics: &Arc<PoolMetrics>) -> Arc<Self> {
        let to_log = Arc::<Queue>::default();
        let store = Arc::new(Store {
            queue: Queue::default(),
            streams: Mutex::default(),
            metrics: Arc::clone(metrics),
        });
        spawn_local(writer::run(Arc::clone(&store)));
        spawn_local(log(Arc::clone(&to_log), Arc::clone(metrics)));
        Arc::new(Self {
            store,
            to_log,
            is_stored: false.into(),
            is_logged: false.into(),
            readers: Semaphore::new(MAX_READERS),
        })
    }

    pub fn follow(&self, pool: &config::Pool) {
        let streams = Streams::of(pool).map(Arc::new);
        self.is_stored.store(streams.is_some(), Relaxed);
        self.is_logged.store(pool.locks.log_events, Relaxed);
        *self
            .store
            .streams
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = streams;
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_stored.load(Relaxed) || self.is_logged.load(Relaxed)
    }

    /// Never waits. An event that finds no room is dropped and counted.
    pub fn record(&self, event: &Event<'_>) {
        for (is_wanted, queue) in [
            (&self.is_stored, &self.store.queue),
            (&self.is_logged, &self.to_log),
        ] {
            if is_wanted.load(Relaxed) && !queue.add(event) {
                self.store.metrics.events_dropped.increment();
            }
        }
    }

    /// Waits a moment for the events so far to be stored and logged.
    pub async fn flush(&self) {
        tokio::join!(self.store.queue.flushed(), self.to_log.flushed());
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.store.queue.close();
        self.to_log.close();
    }
}

impl Store {
    fn streams(&self) -> Option<Arc<Streams>> {
        self.streams
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

/// How histories and LOCKINFO FULL name this proxy: by its host, and the pool's port or path.
pub fn proxy_name(pool: &config::Pool) -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    match &pool.listen {
        Listen::Tcp { port, .. } => format!("{}:{port}", host.display()),
        Listen::Unix { path, .. } => format!("{}:{}", host.display(), path.display()),
    }
}

pub fn unix_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

async fn log(queue: Arc<Queue>, metrics: Arc<PoolMetrics>) {
    while let Some(batch) = queue.take().await {
        let pool = metrics.name.to_string();
        for (number, (event, _)) in (1..).zip(Event::read_all(&batch.events)) {
            let [lock, user, owner] =
                [event.name, event.user, event.owner].map(String::from_utf8_lossy);
            let is_grant = event.kind == Kind::Granted;
            tracing::info!(
                target: LOG_TARGET,
                pool,
                event = event.kind.name(),
                lock = &*lock,
                at = event.unix_ms,
                fence = (event.fence != 0).then_some(event.fence),
                user = &*user,
                client = event.client,
                owner = is_grant.then_some(&*owner),
                lease = (event.lease_ms != 0).then_some(event.lease_ms),
                waited = is_grant.then_some(event.waited_ms),
                no_quorum = is_grant.then_some(event.no_quorum_ms),
                "lock event"
            );
            if number % LINES_A_TURN == 0 {
                yield_now().await;
            }
        }
        queue.finish(&batch);
    }
}
