//! How many scripts a link may have at its server at once. Pure.
//!
//! Redis runs all that one read gave it before it answers any of it. A long pipeline of quick
//! scripts would thus be one long silence, which the pool's `timeout` takes for a failure. So the
//! window starts small, and grows only while answers come well within that time.

use std::time::{Duration, Instant};

const SMALLEST: usize = 8;
/// Enough to keep a near server busy. More would only add to the silence if the scripts turn slow.
const LARGEST_WHEN_NEAR: usize = 64;
/// A far server may have one more script for each of these in its round trip.
const TIME_PER_SCRIPT: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(super) struct Window {
    above_smallest: usize,
    /// The quickest answer so far, which stands for the round trip.
    quickest: Option<Duration>,
    /// After a pause, the next scripts may be of another kind.
    expires_at: Option<Instant>,
}

impl Window {
    pub fn size(&mut self, now: Instant) -> usize {
        if self.expires_at.take_if(|at| *at < now).is_some() {
            self.above_smallest = 0;
        }
        SMALLEST + self.above_smallest
    }

    /// Takes note of one script's answer. `is_full` says that other scripts wait for room.
    pub fn record(&mut self, sent_at: Instant, now: Instant, timeout: Duration, is_full: bool) {
        let took = now - sent_at;
        let quickest = self.quickest.map_or(took, |quickest| quickest.min(took));
        (self.quickest, self.expires_at) = (Some(quickest), Some(now + timeout));
        let delay = took - quickest;
        let largest = LARGEST_WHEN_NEAR + quickest.div_duration_f32(TIME_PER_SCRIPT) as usize;
        if delay > timeout / 4 {
            self.above_smallest = self.above_smallest.saturating_sub(1);
        } else if is_full && delay < timeout / 8 && took < timeout / 2 {
            self.above_smallest += 1;
        }
        self.above_smallest = self.above_smallest.min(largest - SMALLEST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(400);
    const MS: Duration = Duration::from_millis(1);

    /// Sends full windows, each of which is answered at once. Returns the longest silence.
    fn run(window: &mut Window, now: &mut Instant, trip: Duration, script: Duration) -> Duration {
        let round = |_| {
            let (sent_at, size) = (*now, window.size(*now));
            *now += trip + script * size as u32;
            (0..size).for_each(|_| window.record(sent_at, *now, TIMEOUT, true));
            *now - sent_at
        };
        (0..30).map(round).max().unwrap()
    }

    #[test]
    fn no_silence_reaches_the_timeout_if_the_smallest_window_fits() {
        for trip in [0, 1, 20, 140] {
            for script in [0, 1, 2, 5, 10, 20, 30] {
                let (window, now) = (&mut Window::default(), &mut Instant::now());
                let silence = run(window, now, MS * trip, MS * script);
                assert!(silence < TIMEOUT, "{trip} ms away, {script} ms each");
            }
        }
    }

    #[test]
    fn quick_scripts_do_not_open_it_too_wide_for_slower_ones() {
        let (window, now) = (&mut Window::default(), &mut Instant::now());
        run(window, now, MS / 10, MS / 100);
        assert!(run(window, now, MS / 10, MS * 2) < TIMEOUT / 2);
        *now += TIMEOUT * 2;
        assert!(run(window, now, MS / 10, MS * 30) < TIMEOUT);
    }

    #[test]
    fn a_far_server_gets_many_quick_scripts_at_once() {
        let (window, now) = (&mut Window::default(), &mut Instant::now());
        run(window, now, MS * 140, MS / 100);
        assert!(window.size(*now) > 2000);
    }
}
