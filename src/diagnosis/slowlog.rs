//! The latest requests that took longer than `slowlog_threshold`.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::guard;
use crate::config::User;
use crate::metrics::Counter;

const MAX_ENTRIES: usize = 1024;
/// What stalls a shard is answered first, and must not be pushed out by all that waited behind it.
const MAX_ENTRIES_A_SECOND: usize = 100;

#[derive(Debug, Default)]
pub struct Slowlog {
    /// Also of those that got no entry.
    pub count: Counter,
    threshold_us: AtomicU64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Newest first.
    entries: VecDeque<Arc<SlowEntry>>,
    next_id: u64,
    /// When the present second began, and how many entries it has had.
    second: (u64, usize),
}

#[derive(Debug)]
pub struct SlowEntry {
    pub id: u64,
    pub unix_ms: u64,
    pub took_us: u64,
    pub arguments: Vec<Vec<u8>>,
    pub peer: String,
    pub client_name: String,
    pub client_id: u64,
    pub user: String,
    /// Empty if no shard was asked.
    pub shard: String,
}

impl Slowlog {
    pub fn set_threshold(&self, threshold: Duration) {
        self.threshold_us
            .store(threshold.as_micros() as u64, Relaxed);
    }

    #[inline]
    pub(super) fn threshold_us(&self) -> u64 {
        self.threshold_us.load(Relaxed)
    }

    /// `entry` is given its id.
    pub(super) fn add(&self, now_us: u64, entry: impl FnOnce(u64) -> SlowEntry) {
        self.count.increment();
        let mut state = guard(&self.state);
        if now_us.saturating_sub(state.second.0) >= 1_000_000 {
            state.second = (now_us, 0);
        }
        if state.second.1 < MAX_ENTRIES_A_SECOND {
            let entry = Arc::new(entry(state.next_id));
            state.second.1 += 1;
            state.next_id += 1;
            state.entries.truncate(MAX_ENTRIES - 1);
            state.entries.push_front(entry);
        }
    }

    /// Newest first.
    pub fn entries_for(&self, reader: &User) -> Vec<Arc<SlowEntry>> {
        let state = guard(&self.state);
        let entries = state.entries.iter();
        entries.filter(|it| it.is_for(reader)).cloned().collect()
    }

    pub fn reset_for(&self, reader: &User) {
        let mut state = guard(&self.state);
        state.entries.retain(|entry| !entry.is_for(reader));
        state.second.1 = 0;
    }
}

impl SlowEntry {
    /// Other users' requests may name locks that the reader may not know of.
    fn is_for(&self, reader: &User) -> bool {
        reader.locks.is_none() || self.user == reader.name
    }
}
