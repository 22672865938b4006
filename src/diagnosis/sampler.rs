//! Chooses the requests that are counted for the hot names: all of a second's first ones, and then
//! ever fewer, each of which stands for those that were skipped.

use std::cell::Cell;

use super::Hot;

/// After each so many names in a second, half as many requests are counted.
const NAMES_BEFORE_HALVING: usize = 256;
const MAX_HALVINGS: usize = 12;
const MAX_NAMES_OF_A_REQUEST: usize = 128;

/// For one pool in one worker.
#[derive(Default)]
pub struct Sampler {
    now_us: Cell<u64>,
    second: Cell<u64>,
    names_in_second: Cell<usize>,
    to_skip: Cell<u64>,
}

impl Sampler {
    #[inline]
    pub fn set_time(&self, now_us: u64) {
        self.now_us.set(now_us);
        if self.second.replace(now_us / 1_000_000) != now_us / 1_000_000 {
            self.names_in_second.set(0);
            self.to_skip.set(0);
        }
    }

    /// Call it for each request. If it is true, call [`Self::count`].
    #[inline]
    pub fn is_due(&self) -> bool {
        self.to_skip.replace(self.to_skip.get().saturating_sub(1)) == 0
    }

    pub fn count<'a>(&self, names: impl ExactSizeIterator<Item = &'a [u8]>, hot: &Hot) {
        let (weight, names) = (self.weight(), names.take(MAX_NAMES_OF_A_REQUEST));
        self.names_in_second
            .update(|count| count + names.len().max(1));
        hot.add(names, weight, self.now_us.get());
        // At random, since clients repeat themselves in regular patterns.
        self.to_skip
            .set(rand::random_range(0..2 * self.weight() - 1));
    }

    fn weight(&self) -> u64 {
        1 << (self.names_in_second.get() / NAMES_BEFORE_HALVING).min(MAX_HALVINGS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_requests_are_counted_and_the_estimates_are_near() {
        let (sampler, hot, mut counted) = (Sampler::default(), Hot::default(), 0);
        for number in 0..1_000_000 {
            sampler.set_time(number * 5);
            if sampler.is_due() {
                let name: &[u8] = if number % 4 == 0 { b"rare" } else { b"usual" };
                sampler.count([name].into_iter(), &hot);
                counted += 1;
            }
        }
        assert!(counted < 15_000, "{counted}");
        let top = hot.top(2, |_| true, 5_000_000);
        assert!(top[0].1.abs_diff(750_000) < 100_000, "{top:?}");
        assert!(top[1].1.abs_diff(250_000) < 70_000, "{top:?}");
    }
}
