//! The last two minutes of each pool's rates and latencies, so that the plots are full at once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::time::sleep;

use crate::admin::Status;
use crate::metrics::{Histogram, PoolMetrics, ServerMetrics};

const STEP: Duration = Duration::from_secs(1);
const POINTS: usize = 120;

/// Each bucket's upper bound in seconds, and its count.
type Buckets = Vec<(f64, u64)>;

#[derive(Debug, Default)]
pub struct Trends(Mutex<Vec<Trend>>);

#[derive(Debug)]
struct Trend {
    pool: Arc<PoolMetrics>,
    last: Totals,
    points: VecDeque<Point>,
    servers: Vec<ServerTrend>,
}

#[derive(Debug)]
struct ServerTrend {
    server: Weak<ServerMetrics>,
    /// How many round trips it has had, and their seconds.
    totals: (u64, f64),
    mean_ms: Option<f64>,
}

#[derive(Debug)]
struct Totals {
    at: Instant,
    counts: [u64; 5],
    lock: Buckets,
    shards: Buckets,
}

/// Rates are for a second, and latencies in milliseconds.
#[derive(Debug, Clone, Serialize)]
pub struct Point {
    requests: f64,
    errors: f64,
    granted: f64,
    busy: f64,
    no_quorum: f64,
    lock_p50: Option<f64>,
    lock_p99: Option<f64>,
    shard_p50: Option<f64>,
    shard_p99: Option<f64>,
}

pub async fn keep_trends(status: &Status) {
    loop {
        status
            .trends
            .step(status.views().into_iter().map(|view| view.metrics));
        sleep(STEP).await;
    }
}

impl Trends {
    /// Oldest first.
    pub(super) fn of(&self, pool: &Arc<PoolMetrics>) -> VecDeque<Point> {
        let trends = self.trends();
        let trend = trends.iter().find(|trend| Arc::ptr_eq(&trend.pool, pool));
        trend.map(|trend| trend.points.clone()).unwrap_or_default()
    }

    /// The mean round trip in milliseconds, over the last second that had any.
    pub(super) fn latency_of(&self, server: &Arc<ServerMetrics>) -> Option<f64> {
        let trends = self.trends();
        let mut servers = trends.iter().flat_map(|trend| &trend.servers);
        servers.find(|it| it.is_of(server))?.mean_ms
    }

    fn step(&self, pools: impl Iterator<Item = Arc<PoolMetrics>>) {
        let mut trends = self.trends();
        let mut old = std::mem::take(&mut *trends);
        trends.extend(pools.map(|pool| {
            match old.iter().position(|trend| Arc::ptr_eq(&trend.pool, &pool)) {
                Some(index) => old.swap_remove(index).advanced(),
                None => Trend {
                    last: Totals::of(&pool),
                    pool,
                    points: VecDeque::new(),
                    servers: Vec::new(),
                },
            }
        }));
    }

    fn trends(&self) -> MutexGuard<'_, Vec<Trend>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Trend {
    fn advanced(mut self) -> Self {
        let before = std::mem::replace(&mut self.last, Totals::of(&self.pool));
        if self.points.len() == POINTS {
            self.points.pop_front();
        }
        self.points.push_back(self.last.since(&before));
        let follow = |(_, server): (String, Arc<ServerMetrics>)| {
            let old = self.servers.iter().find(|it| it.is_of(&server));
            let (count_before, sum_before) = old.map_or((0, 0.0), |it| it.totals);
            let count: u64 = server.latency.buckets().map(|(_, count)| count).sum();
            let sum = server.latency.sum_seconds();
            let mean_ms = (count > count_before)
                .then(|| rounded((sum - sum_before) * 1e3 / (count - count_before) as f64));
            ServerTrend {
                server: Arc::downgrade(&server),
                totals: (count, sum),
                mean_ms: mean_ms.or(old.and_then(|it| it.mean_ms)),
            }
        };
        let servers = self
            .pool
            .masters
            .live()
            .into_iter()
            .chain(self.pool.shards.live());
        self.servers = servers.map(follow).collect();
        self
    }
}

impl ServerTrend {
    fn is_of(&self, server: &Arc<ServerMetrics>) -> bool {
        self.server.as_ptr() == Arc::as_ptr(server)
    }
}

impl Totals {
    fn of(pool: &PoolMetrics) -> Self {
        let (locks, shards) = (&pool.locks.lock, pool.shards.live());
        Self {
            at: Instant::now(),
            counts: [
                &pool.requests,
                &pool.forward_errors,
                &locks.won,
                &locks.refused,
                &locks.no_quorum,
            ]
            .map(|it| it.get()),
            lock: pool.locks.acquire_latency.buckets().collect(),
            shards: sum(shards.iter().map(|(_, shard)| &shard.latency)),
        }
    }

    fn since(&self, before: &Self) -> Point {
        let seconds = (self.at - before.at).as_secs_f64();
        let [requests, errors, granted, busy, no_quorum] = std::array::from_fn(|index| {
            rounded((self.counts[index] - before.counts[index]) as f64 / seconds)
        });
        Point {
            requests,
            errors,
            granted,
            busy,
            no_quorum,
            lock_p50: quantile_ms(&self.lock, &before.lock, 0.5),
            lock_p99: quantile_ms(&self.lock, &before.lock, 0.99),
            shard_p50: quantile_ms(&self.shards, &before.shards, 0.5),
            shard_p99: quantile_ms(&self.shards, &before.shards, 0.99),
        }
    }
}

fn sum<'a>(histograms: impl Iterator<Item = &'a Histogram>) -> Buckets {
    let mut sum = Buckets::from_iter(Histogram::default().buckets());
    for histogram in histograms {
        (sum.iter_mut().zip(histogram.buckets())).for_each(|(total, bucket)| total.1 += bucket.1);
    }
    sum
}

/// Of what was counted between the two, taking each bucket's to be evenly spread.
fn quantile_ms(now: &Buckets, before: &Buckets, part: f64) -> Option<f64> {
    let buckets = now
        .iter()
        .zip(before)
        .map(|(now, before)| (now.0, now.1.saturating_sub(before.1) as f64));
    let (mut rank, mut lower) = (
        buckets.clone().map(|(_, count)| count).sum::<f64>() * part,
        0.0,
    );
    for (upper, count) in buckets {
        if count > 0.0 && rank <= count {
            let width = if upper == f64::MAX {
                0.0
            } else {
                upper - lower
            };
            return Some(rounded((lower + width * rank / count) * 1e3));
        }
        (rank, lower) = (rank - count, upper);
    }
    None
}

fn rounded(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_of_the_last_step_alone() {
        let buckets =
            |counts: [u64; 3]| Buckets::from_iter([0.001, 0.003, f64::MAX].into_iter().zip(counts));
        let (before, now) = (buckets([1000, 0, 0]), buckets([1010, 80, 10]));
        assert_eq!(quantile_ms(&now, &before, 0.5), Some(2.0));
        assert_eq!(quantile_ms(&now, &before, 0.99), Some(3.0));
        assert_eq!(quantile_ms(&now, &now, 0.5), None);
    }
}
