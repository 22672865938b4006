//! How many operations one worker may have with a group's masters at once. Pure.

use std::time::Duration;

/// Enough to keep near masters busy, and only a few milliseconds of their work.
const NEAR: usize = 256;
/// Far masters need more in flight for the same rate: this is 64,000 operations a second.
const PER_MS_OF_ROUND_TRIP: usize = 64;
const MOST: usize = 2048;
const LEAST: usize = 16;
/// Masters that many workers share get slow. Each worker then sends less, well before a timeout.
const SLOW_PART_OF_TIMEOUT: u32 = 4;

#[derive(Debug)]
pub struct Window(usize);

impl Default for Window {
    fn default() -> Self {
        Self(NEAR)
    }
}

impl Window {
    pub fn size(&self) -> usize {
        self.0
    }

    /// `round_trip` is to a quorum of idle masters.
    pub fn observe(&mut self, took: Duration, round_trip: Duration, timeout: Duration) {
        let is_slow = took > round_trip + timeout / SLOW_PART_OF_TIMEOUT;
        let most = NEAR + PER_MS_OF_ROUND_TRIP * round_trip.as_millis() as usize;
        let size = if is_slow { self.0 - 1 } else { self.0 + 1 };
        self.0 = size.clamp(LEAST, most.min(MOST));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_shrinks_while_the_masters_are_slow_and_grows_with_their_distance() {
        let mut window = Window::default();
        let mut size_after = |took, round_trip| {
            let [took, round_trip, timeout] = [took, round_trip, 250].map(Duration::from_millis);
            (0..5000).for_each(|_| window.observe(took, round_trip, timeout));
            window.size()
        };
        let sizes = [(100, 0), (5, 0), (15, 10), (100, 80), (200, 80)];
        let sizes = sizes.map(|(took, round_trip)| size_after(took, round_trip));
        assert_eq!(sizes, [16, 256, 896, 2048, 16]);
    }
}
