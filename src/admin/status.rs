//! The state of the whole process, which the supervisor writes and the admin ports read.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use futures::future::BoxFuture;

use super::page::Trends;
use crate::config;
use crate::diagnosis::Diagnosis;
use crate::lock::GroupReport;
use crate::metrics::{Counter, Flag, Gauge, PoolMetrics};
use crate::resp::Request;

pub type NamedPools = Vec<(String, Arc<PoolMetrics>)>;

/// Asks one of a pool's workers. `None` means that it gave no answer in time.
pub trait Inspector: Send + Sync {
    fn groups(&self) -> BoxFuture<'_, Option<Vec<GroupReport>>>;

    /// Takes LOCKSCAN, LOCKINFO and LOCKHISTORY, and gives their replies in RESP2.
    fn run(&self, commands: Vec<Request>) -> BoxFuture<'_, Option<Vec<Bytes>>>;
}

impl fmt::Debug for dyn Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Inspector")
    }
}

#[derive(Debug, Clone)]
pub struct PoolView {
    pub inspector: Arc<dyn Inspector>,
    pub settings: Arc<config::Pool>,
    pub metrics: Arc<PoolMetrics>,
    pub diagnosis: Arc<Diagnosis>,
}

#[derive(Debug)]
pub struct Status {
    pub draining: Flag,
    pub reloads: Counter,
    pub reload_failures: Counter,
    pub last_reload_failed: Flag,
    pub max_clients: Gauge,
    pub(super) started: Instant,
    pub(super) started_at: SystemTime,
    pub(super) trends: Trends,
    tls: Mutex<Option<Arc<rustls::ServerConfig>>>,
    pools: Mutex<Vec<PoolView>>,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            draining: Flag::default(),
            reloads: Counter::default(),
            reload_failures: Counter::default(),
            last_reload_failed: Flag::default(),
            max_clients: Gauge::default(),
            started: Instant::now(),
            started_at: SystemTime::now(),
            trends: Trends::default(),
            tls: Mutex::default(),
            pools: Mutex::default(),
        }
    }
}

impl Status {
    /// Call it once every worker runs these pools.
    pub fn publish(&self, pools: Vec<PoolView>) {
        *self.pools.lock().unwrap_or_else(PoisonError::into_inner) = pools;
    }

    /// For the admin port's next visitors.
    pub fn set_tls(&self, tls: Option<Arc<rustls::ServerConfig>>) {
        *self.tls.lock().unwrap_or_else(PoisonError::into_inner) = tls;
    }

    pub(super) fn tls(&self) -> Option<Arc<rustls::ServerConfig>> {
        self.tls
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub(super) fn pools(&self) -> NamedPools {
        let named = |view: PoolView| (view.settings.name.clone(), view.metrics);
        self.views().into_iter().map(named).collect()
    }

    pub(super) fn views(&self) -> Vec<PoolView> {
        let pools = self.pools.lock().unwrap_or_else(PoisonError::into_inner);
        pools.clone()
    }

    /// Why the proxy should not be sent new clients, or `None` when it is ready.
    pub fn why_not_ready(&self) -> Option<String> {
        self.why_not_ready_among(|_| true)
    }

    /// Whether the proxy has started, and has no such pool.
    pub(super) fn lacks_pool(&self, name: &str) -> bool {
        let pools = self.pools();
        !pools.is_empty() && pools.iter().all(|(other, _)| other != name)
    }

    /// As [`Self::why_not_ready`], for some of the pools, which are chosen by name.
    pub(super) fn why_not_ready_among(&self, counts: impl Fn(&str) -> bool) -> Option<String> {
        if self.draining.get() {
            return Some("draining".to_owned());
        }
        let pools = self.pools();
        if pools.is_empty() {
            return Some("starting".to_owned());
        }
        let stuck: Vec<String> = pools
            .iter()
            .filter(|(name, pool)| counts(name) && pool.locks.groups_without_quorum.get() > 0)
            .map(|(name, _)| format!("pool {name:?} has no voting quorum"))
            .collect();
        (!stuck.is_empty()).then(|| stuck.join("\n"))
    }
}
