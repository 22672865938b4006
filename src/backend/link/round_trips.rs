//! Times a link's requests by the turn in which they were queued, and not one by one.

use std::collections::VecDeque;

use crate::metrics::Histogram;

#[derive(Default)]
pub(super) struct RoundTrips {
    /// How many requests of each turn are still unanswered, and that turn's time.
    turns: VecDeque<(usize, u64)>,
}

impl RoundTrips {
    /// Takes the numbers of requests that were queued, and that have ended, since the last call.
    pub fn update(&mut self, queued: usize, mut ended: usize, now_us: u64, latency: &Histogram) {
        if queued > 0 {
            self.turns.push_back((queued, now_us));
        }
        while ended > 0
            && let Some((unanswered, since_us)) = self.turns.front_mut()
        {
            let count = ended.min(*unanswered);
            latency.observe_many(now_us - *since_us, count as u64);
            (ended, *unanswered) = (ended - count, *unanswered - count);
            self.turns.pop_front_if(|(unanswered, _)| *unanswered == 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_counts_from_its_own_turn() {
        let (mut trips, latency) = (RoundTrips::default(), Histogram::default());
        trips.update(3, 0, 0, &latency);
        trips.update(2, 1, 1_000_000, &latency);
        trips.update(0, 4, 3_000_000, &latency);
        assert_eq!(latency.sum_seconds(), 1.0 + 2.0 * 3.0 + 2.0 * 2.0);
        assert!(trips.turns.is_empty());
    }
}
