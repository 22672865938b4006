//! Where fences come from: the masters' time in Unix microseconds, but always above every fence
//! that was proposed or seen. Nothing is ever added for safety's sake, so they do not run ahead.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::quorum::Quorum;
use super::simulation::Rule;
use super::wire::{Contact, Report};

/// JavaScript and Lua hold whole numbers exactly only below this.
const FENCE_LIMIT: u64 = 1 << 53;
/// A mark this far above all the others was not made by any clock that is merely off.
const ABSURD_LEAD_US: u64 = 24 * 3600 * 1_000_000;
/// The proxy's own clock is believed while it is no further ahead of the masters' than this.
/// Proxies whose clocks agree then agree to the microsecond, and are seldom refused for a low fence.
const OWN_CLOCK_LEAD_US: u64 = 2000;

/// A reading of the masters' clocks. It is late, if anything, by the delay of a reply.
#[derive(Debug, Clone, Copy)]
pub struct MastersTime {
    unix_us: u64,
    at: Instant,
}

impl MastersTime {
    /// The median, so that one wrong clock does not matter.
    pub fn of<'a>(reports: impl Iterator<Item = &'a Report>, now: Instant) -> Option<Self> {
        let read = |(unix_us, at)| Self { unix_us, at }.read(now);
        let mut times: Vec<u64> = reports.filter_map(|it| it.time.map(read)).collect();
        times.sort_unstable();
        let unix_us = *times.get(times.len().checked_sub(1)? / 2)?;
        Some(Self { unix_us, at: now })
    }

    /// What to base a fence on, given what the proxy's own clock says.
    pub fn correct(self, own_us: u64, now: Instant) -> u64 {
        let time = self.read(now);
        match Rule::MastersTime.applies() {
            true => own_us.clamp(time, time.saturating_add(OWN_CLOCK_LEAD_US)),
            false => own_us,
        }
    }

    fn read(self, now: Instant) -> u64 {
        let elapsed = (now - self.at).as_micros() as u64;
        self.unix_us.saturating_add(elapsed)
    }
}

/// The highest mark that a master of this group may have. `None` until a quorum has reported.
pub fn highest_sane_mark(group: &[Contact]) -> Option<u64> {
    let level = |report: &Report| report.top_mark.max(report.time.map_or(0, |(time, _)| time));
    let levels = group.iter().filter_map(Contact::report).map(level);
    Quorum::of(group).reaches(levels).map(sane_above)
}

fn sane_above(level: u64) -> u64 {
    level
        .saturating_add(ABSURD_LEAD_US)
        .min(FENCE_LIMIT - ABSURD_LEAD_US)
}

#[derive(Debug, Default)]
pub struct FenceClock(AtomicU64);

impl FenceClock {
    /// A new fence, or `None` once they have run out.
    pub fn propose(&self, time_us: u64) -> Option<u64> {
        let after = |last: u64| time_us.max(last + 1);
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

    pub fn is_sane(&self, mark: u64) -> bool {
        mark <= sane_above(self.highest())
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
