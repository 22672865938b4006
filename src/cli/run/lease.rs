//! When to renew, when to give up, and when the job must be dead. Pure: it is handed the time.
//!
//! ```text
//! sent         renew                      give up (SIGTERM)   SIGKILL    end of validity
//!  0 ---------- 25% ------------------------- 75% ------------- 90% -------- 100%
//! ```

use std::time::{Duration, Instant};

const RENEW_PERCENT: u32 = 25;
const GIVE_UP_PERCENT: u32 = 75;
/// The last tenth is for a late timer, and for the kernel to end the job.
const KILL_PERCENT: u32 = 90;
/// However long the lease, a proxy that is silent for this long is passed over.
pub const MAX_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub struct Lease {
    /// When the request was sent: the only time known to be before the masters started counting.
    start: Instant,
    validity: Duration,
    renew_time: Instant,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    RestUntil(Instant),
    /// Ask one proxy, and wait for its answer until then.
    RenewBy(Instant),
    GiveUp,
}

impl Lease {
    pub fn new(sent: Instant, validity: Duration) -> Self {
        Self {
            start: sent,
            validity,
            renew_time: sent + validity * RENEW_PERCENT / 100,
        }
    }

    /// A renewal that hardly moves the end, as at `max_hold`, must not use up the job's time to stop.
    /// Any other counts, even a shorter one: after `max_ttl` is lowered, it sets the pace.
    pub fn after(self, renewal: Self) -> Self {
        let moved = self.end().max(renewal.end()) - self.end().min(renewal.end());
        if moved >= renewal.start.saturating_duration_since(self.start) / 4 {
            return renewal;
        }
        let renew_time = renewal.renew_time.min(self.give_up_time());
        Self { renew_time, ..self }
    }

    pub fn end(&self) -> Instant {
        self.at(100)
    }

    pub fn give_up_time(&self) -> Instant {
        self.at(GIVE_UP_PERCENT)
    }

    pub fn step(&self, now: Instant, proxies: usize) -> Step {
        let (renew, give_up) = (self.renew_time, self.give_up_time());
        if now >= give_up {
            Step::GiveUp
        } else if now < renew {
            Step::RestUntil(renew)
        } else {
            Step::RenewBy(give_up.min(now + self.patience(proxies)))
        }
    }

    /// Each proxy gets a turn even if all before it are frozen; a lone one gets two.
    pub fn patience(&self, proxies: usize) -> Duration {
        let turns = u32::try_from(proxies.max(2)).unwrap_or(u32::MAX);
        (self.share(GIVE_UP_PERCENT - RENEW_PERCENT) / turns).min(MAX_PATIENCE)
    }

    /// When a job that is told to stop `now` must be killed.
    pub fn kill_time(&self, now: Instant) -> Instant {
        let grace = self.share(KILL_PERCENT - GIVE_UP_PERCENT);
        self.at(KILL_PERCENT).min(now + grace)
    }

    fn at(&self, percent: u32) -> Instant {
        self.start + self.share(percent)
    }

    fn share(&self, percent: u32) -> Duration {
        self.validity * percent / 100
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn a_ten_second_lease_follows_the_documented_times() {
        let sent = Instant::now();
        let at = |millis| sent + ms(millis);
        let lease = Lease::new(sent, ms(10_000));
        assert_eq!(lease.step(at(0), 1), Step::RestUntil(at(2_500)));
        assert_eq!(lease.step(at(2_500), 1), Step::RenewBy(at(5_000)));
        assert_eq!(lease.step(at(7_000), 1), Step::RenewBy(at(7_500)));
        assert_eq!(lease.step(at(7_500), 1), Step::GiveUp);
        assert_eq!(lease.kill_time(at(7_500)), at(9_000));
        assert_eq!(lease.kill_time(at(8_900)), at(9_000));
        assert_eq!(lease.kill_time(at(3_000)), at(4_500));
    }

    #[test]
    fn renewals_that_gain_no_time_do_not_put_off_the_stop() {
        let start = Instant::now();
        let (mut lease, mut now) = (Lease::new(start, ms(10_000)), start);
        let shorter = Lease::new(start + ms(2_500), ms(2_000));
        assert_eq!(lease.after(shorter).give_up_time(), start + ms(4_000));
        loop {
            match lease.step(now, 1) {
                Step::RestUntil(time) => now = time,
                Step::RenewBy(_) => lease = lease.after(Lease::new(now, start + ms(10_050) - now)),
                Step::GiveUp => break,
            }
        }
        assert_eq!(now, start + ms(7_500));
    }

    proptest! {
        #[test]
        fn frozen_proxies_all_get_a_turn_and_the_job_dies_in_time(
            validity in 1..100_000_000u64,
            proxies in 1..12usize,
        ) {
            let mut now = Instant::now();
            let lease = Lease::new(now, ms(validity));
            let mut turns = 0;
            loop {
                match lease.step(now, proxies) {
                    Step::RestUntil(time) => now = time,
                    Step::RenewBy(time) => (now, turns) = (time, turns + 1),
                    Step::GiveUp => break,
                }
            }
            prop_assert!(turns >= proxies.max(2));
            prop_assert!(now < lease.kill_time(now));
            prop_assert!(lease.kill_time(now) < lease.end());
        }
    }
}
