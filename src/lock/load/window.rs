//! How many operations one worker may have with a group's masters at once. Pure.

use std::time::Duration;

/// Enough to keep near masters busy, and only a few milliseconds of their work.
const NEAR: usize = 256;
const NEAR_ROUND_TRIP: Duration = Duration::from_millis(10);
/// Far masters need more in flight for the same rate: this is 64,000 operations a second.
const PER_FURTHER_MS: usize = 64;
const MOST: usize = 2048;
const LEAST: usize = 16;
/// Masters that many workers share get slow. Each worker then sends less, well before a timeout.
const SLOW_PART_OF_TIMEOUT: u32 = 4;

/// Each client's command waits for all that is with the masters. So clients get less of the window
/// while operations are delayed by this, or by a part of a long round trip.
const CLIENTS_DELAY: Duration = Duration::from_millis(3);
const CLIENTS_DELAY_PART: u32 = 4;
/// With less of it than this, batches get so small that the masters do less.
const CLIENTS_LEAST_EIGHTHS: usize = 3;

#[derive(Debug)]
pub struct Window {
    size: usize,
    for_clients: usize,
    /// How long an operation takes when this worker's others are not in its way.
    round_trip: Duration,
    /// How many in a row were slow although the window was at its least.
    slow_at_least: usize,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: NEAR,
            for_clients: NEAR,
            round_trip: Duration::from_secs(3600),
            slow_at_least: 0,
        }
    }
}

impl Window {
    pub fn size(&self) -> usize {
        self.size
    }

    /// The size while no renewal is waiting.
    pub fn for_clients(&self) -> usize {
        self.for_clients
    }

    pub fn observe(&mut self, took: Duration, timeout: Duration) {
        let is_slow = took > self.round_trip + timeout / SLOW_PART_OF_TIMEOUT;
        self.slow_at_least = match is_slow && self.size == LEAST {
            true => self.slow_at_least + 1,
            false => 0,
        };
        // If sending less has not helped, the quorum is simply further away than it was.
        if took < self.round_trip || self.slow_at_least > 2 * LEAST {
            self.round_trip = took;
        }
        let further = self.round_trip.saturating_sub(NEAR_ROUND_TRIP);
        let most = NEAR + PER_FURTHER_MS * further.as_millis() as usize;
        let size = if is_slow {
            self.size - 1
        } else {
            self.size + 1
        };
        self.size = size.clamp(LEAST, most.min(MOST));
        let delay = CLIENTS_DELAY.max(self.round_trip / CLIENTS_DELAY_PART);
        let for_clients = match took > self.round_trip + delay {
            true => self.for_clients - 1,
            false => self.for_clients + 1,
        };
        let least = most.min(MOST) * CLIENTS_LEAST_EIGHTHS / 8;
        self.for_clients = for_clients.max(least).min(self.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size after many operations, each of which takes as long as `took` says for that size.
    fn settle(window: &mut Window, took: fn(usize) -> usize) -> usize {
        for _ in 0..5000 {
            let took = Duration::from_millis(took(window.size()) as u64);
            window.observe(took, Duration::from_millis(250));
        }
        window.size()
    }

    #[test]
    fn it_shrinks_while_that_makes_the_masters_quicker() {
        let window = &mut Window::default();
        assert_eq!(settle(window, |_| 2), NEAR);
        assert!((60..70).contains(&settle(window, |size| size)));
        assert_eq!(settle(window, |_| 2), NEAR);
    }

    #[test]
    fn clients_get_less_of_it_only_while_the_masters_are_busy() {
        let window = &mut Window::default();
        assert_eq!((settle(window, |_| 1), window.for_clients()), (NEAR, NEAR));
        assert_eq!((settle(window, |_| 9), window.for_clients()), (NEAR, 96));
        assert_eq!((settle(window, |_| 2), window.for_clients()), (NEAR, NEAR));
        assert_eq!((settle(window, |_| 80), window.for_clients()), (MOST, MOST));
        assert_eq!((settle(window, |_| 95), window.for_clients()), (MOST, MOST));
    }

    #[test]
    fn it_grows_when_the_quorum_moves_further_away() {
        let window = &mut Window::default();
        assert_eq!(settle(window, |_| 20), 896);
        assert_eq!(settle(window, |_| 2), NEAR);
        assert_eq!(settle(window, |_| 80), MOST);
    }
}
