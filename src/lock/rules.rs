//! The lock settings that a reload may change in place, and the arithmetic of leases. Pure.

use std::time::{Duration, Instant};

use super::simulation::Rule;
use super::wire::millis;
use crate::config::{self, RestartGuard};

/// Covers Redis's millisecond expiry, as in the Redlock paper.
const FIXED_DRIFT: Duration = Duration::from_millis(2);
const ID_LIFE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rules {
    pub max_ttl: Duration,
    pub timeout: Duration,
    pub drift_factor: f64,
    pub retry_count: u32,
    pub retry_delay: Duration,
    pub guard: RestartGuard,
    pub rejoin: bool,
    pub durable: bool,
    pub allow_eviction: bool,
    pub max_waiters: usize,
    pub adopts_keys: bool,
}

/// A span of exclusive use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease {
    /// When it was decided.
    pub from: Instant,
    /// Whole milliseconds, and at least one.
    pub validity: Duration,
}

impl Lease {
    pub fn end(&self) -> Instant {
        self.from + self.validity
    }
}

impl Rules {
    pub fn of(locks: &config::Locks) -> Self {
        Self {
            max_ttl: locks.max_ttl,
            timeout: locks.timeout,
            drift_factor: locks.clock_drift_factor,
            retry_count: locks.retry_count,
            retry_delay: locks.retry_delay,
            guard: locks.restart_guard,
            rejoin: locks.rejoin,
            durable: locks.durable,
            allow_eviction: locks.allow_eviction,
            max_waiters: locks.max_waiters,
            adopts_keys: !locks.adopt.is_empty(),
        }
    }

    pub fn is_guarded(&self) -> bool {
        self.guard != RestartGuard::Off
    }

    /// What is left of `ttl` after drift and `elapsed`, rounded down.
    pub fn validity(&self, ttl: Duration, elapsed: Duration) -> Option<Duration> {
        let left = ttl.checked_sub(self.drift(ttl))?.checked_sub(elapsed)?;
        Some(Duration::from_millis(millis(left))).filter(|left| !left.is_zero())
    }

    /// The lease that keys of this `ttl` give, when they were asked for at `asked`.
    pub fn lease(&self, ttl: Duration, asked: Instant, now: Instant) -> Option<Lease> {
        let validity = self.validity(ttl, now - asked)?;
        Some(Lease {
            from: now,
            validity,
        })
    }

    pub fn timeout_for(&self, ttl: Duration) -> Duration {
        self.timeout.min(ttl / 2)
    }

    /// Two round trips. The guard covers no key that outlives `max_ttl`.
    pub fn reservation_life(&self, timeout: Duration) -> Duration {
        (timeout * 2 + FIXED_DRIFT).min(self.max_ttl)
    }

    /// How long the masters remember that an id has ended.
    pub fn id_life(&self) -> Duration {
        ID_LIFE.min(self.max_ttl)
    }

    /// How long a master must have kept its data before it votes.
    pub fn guard_wait(&self) -> Duration {
        self.with_drift(self.longest_life(self.adopts_keys))
    }

    /// How long keys must live to give a validity of `ttl`. An adopted key's client counts on all of it.
    pub fn life_for(&self, ttl: Duration) -> Duration {
        let life = (ttl + FIXED_DRIFT).div_f64(1.0 - self.drift_factor);
        match Rule::DriftAllowance.applies() {
            true => Duration::from_millis(millis(life) + 1),
            false => ttl.max(2 * FIXED_DRIFT),
        }
    }

    /// Of a hold's keys. The restart guard covers no more.
    pub fn longest_life(&self, is_adopted: bool) -> Duration {
        match is_adopted {
            true => self.life_for(self.max_ttl),
            false => self.max_ttl,
        }
    }

    /// Long enough on any clock to outlast `time` on any other.
    pub fn with_drift(&self, time: Duration) -> Duration {
        time + self.drift(time) + Duration::from_millis(1)
    }

    fn drift(&self, ttl: Duration) -> Duration {
        ttl.mul_f64(self.drift_factor) + FIXED_DRIFT
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub const RULES: Rules = Rules {
        max_ttl: Duration::from_secs(60),
        timeout: Duration::from_millis(250),
        drift_factor: 0.01,
        retry_count: 3,
        retry_delay: Duration::from_millis(5),
        guard: RestartGuard::Auto,
        rejoin: true,
        durable: false,
        allow_eviction: false,
        max_waiters: 10,
        adopts_keys: false,
    };

    #[test]
    fn validity_is_the_ttl_less_drift_and_elapsed_time_rounded_down() {
        let validity = |ttl, elapsed_us| {
            let elapsed = Duration::from_micros(elapsed_us);
            RULES
                .validity(Duration::from_millis(ttl), elapsed)
                .map(millis)
        };
        assert_eq!(validity(60_000, 300), Some(59_397));
        assert_eq!(validity(1_000, 987_000), Some(1));
        assert_eq!(validity(1_000, 987_001), None);
        assert_eq!(validity(1_000, 2_000_000), None);
        assert_eq!(validity(3, 0), None);
    }
}
