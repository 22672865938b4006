//! Counters, gauges and histograms that take no mutex.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn increment(&self) {
        self.add(1);
    }

    pub fn add(&self, amount: usize) {
        if amount != 0 {
            self.0.fetch_add(amount as u64, Relaxed);
        }
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Debug, Default)]
pub struct Gauge(Arc<AtomicI64>);

impl Gauge {
    pub fn add(&self, change: i64) {
        if change != 0 {
            self.0.fetch_add(change, Relaxed);
        }
    }

    pub fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    /// Counts one until the result is dropped.
    pub fn hold(&self) -> Held {
        self.add(1);
        Held(Arc::clone(&self.0))
    }
}

#[derive(Debug)]
pub struct Held(Arc<AtomicI64>);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// From a loopback round trip to a long wait in line.
const BOUNDS_US: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 5_000_000, 15_000_000, 60_000_000,
];

#[derive(Debug, Default)]
pub struct Histogram {
    /// One more than the bounds, for what is above them all.
    counts: [AtomicU64; BOUNDS_US.len() + 1],
    sum_us: AtomicU64,
}

impl Histogram {
    pub fn observe(&self, duration: Duration) {
        self.observe_many(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX), 1);
    }

    /// For `count` events that each took this long.
    #[inline]
    pub fn observe_many(&self, micros: u64, count: u64) {
        self.counts[BOUNDS_US.partition_point(|&bound| bound < micros)].fetch_add(count, Relaxed);
        self.sum_us.fetch_add(micros.saturating_mul(count), Relaxed);
    }

    /// Each bucket's upper bound in seconds, and its own count (not a running total).
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = BOUNDS_US.iter().map(|&bound| bound as f64 / 1e6);
        let counts = self.counts.iter().map(|count| count.load(Relaxed));
        bounds.chain([f64::MAX]).zip(counts)
    }

    pub fn sum_seconds(&self) -> f64 {
        self.sum_us.load(Relaxed) as f64 / 1e6
    }
}
