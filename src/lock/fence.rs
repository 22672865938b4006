//! The fence clock: Unix microseconds, but always above every fence that was proposed or seen.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// JavaScript and Lua hold whole numbers exactly only below this.
pub const FENCE_LIMIT: u64 = 1 << 53;

#[derive(Debug, Default)]
pub struct FenceClock(AtomicU64);

impl FenceClock {
    /// A new fence, or `None` once they have run out.
    pub fn propose(&self, wall_us: u64) -> Option<u64> {
        let after = |last: u64| wall_us.max(last + 1);
        let last = self
            .0
            .update(Relaxed, Relaxed, |last| after(last).min(FENCE_LIMIT));
        Some(after(last)).filter(|fence| *fence < FENCE_LIMIT)
    }

    pub fn learn(&self, mark: u64) {
        if mark > self.0.load(Relaxed) {
            self.0.fetch_max(mark.min(FENCE_LIMIT), Relaxed);
        }
    }

    pub fn highest(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fences_rise_whatever_the_wall_clock_does() {
        let clock = FenceClock(AtomicU64::new(0));
        assert_eq!(
            [500, 500, 20].map(|wall| clock.propose(wall)),
            [500, 501, 502].map(Some)
        );
        clock.learn(900);
        clock.learn(600);
        assert_eq!(
            [700, 1000].map(|wall| clock.propose(wall)),
            [901, 1000].map(Some)
        );
        clock.learn(u64::MAX);
        assert_eq!(clock.propose(2000), None);
    }
}
