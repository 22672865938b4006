//! What the masters and groups of one placement share, within one worker.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use super::leases::Leases;
use super::rules::Rules;
use super::signal::Signal;
use crate::backend::Dialect;
use crate::metrics::PoolMetrics;

pub struct Context {
    /// Names this worker in tickets, and the channel on which it is woken.
    pub proxy_id: String,
    pub dialect: Dialect,
    pub rules: Cell<Rules>,
    pub metrics: Arc<PoolMetrics>,
    pub leases: Leases,
    /// When the placement record lapses. A process that was paused finds out here, before its
    /// warden has run.
    pub open_until: Cell<Option<Instant>>,
    /// Wakes the warden: something is new about a master.
    pub news: Notify,
    /// The warden has reconsidered the masters' standings.
    pub reviewed: Notify,
    /// A reload has moved the locks elsewhere: only releases go on.
    pub retired: Signal,
    pub draining: Signal,
}

/// 96 random bits as text.
pub fn unique_id() -> String {
    hex::encode(rand::random::<[u8; 12]>())
}
