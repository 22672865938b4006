//! Which masters are asked first, and which a moment later. This decides speed, never safety.

use std::time::Duration;

use super::Quorum;

/// Round trips that differ by less than this, and a quarter, count as equal.
const MARGIN: Duration = Duration::from_millis(1);
/// A master that shares its cores can be kept waiting for this long.
const JITTER: Duration = Duration::from_millis(3);

/// A master's round trip. It falls at once and rises slowly, so that it follows distance more than load.
#[derive(Debug, Clone, Copy, Default)]
pub struct RoundTrip(Option<(Duration, Duration)>);

impl RoundTrip {
    pub fn after(self, sample: Duration) -> Self {
        let follow =
            |old: Duration, part: u32| (old + sample.saturating_sub(old) / part).min(sample);
        let (usual, least) = self.0.unwrap_or((sample, sample));
        Self(Some((follow(usual, 8), follow(least, 4096))))
    }

    pub fn usual(self) -> Duration {
        self.usual_and_least().0
    }

    /// The second takes thousands of answers to rise.
    pub fn usual_and_least(self) -> (Duration, Duration) {
        self.0.unwrap_or_default()
    }

    /// An answer that takes longer is late.
    pub fn patience(self) -> Duration {
        self.usual() * 2 + JITTER
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// In the quorum that is asked at once.
    First,
    Later,
    /// Asked at once, but not counted on: it does not vote, or has no time to spare.
    Other,
}

#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    pub votes: bool,
    pub is_late: bool,
    pub round_trip: Duration,
    pub was_first: bool,
}

pub fn has_time_to_spare(round_trip: Duration, timeout: Duration) -> bool {
    round_trip <= timeout / 2
}

/// Among masters that are about as near, the earliest in the list come first. So proxies mostly
/// choose alike, and rivals meet on the same masters.
pub fn choose(masters: &[Candidate], timeout: Duration) -> Vec<Role> {
    let is_prompt = |master: &Candidate| master.votes && !master.is_late;
    let prompt = masters.iter().filter(|master| is_prompt(master));
    let mut round_trips: Vec<_> = prompt.map(|master| master.round_trip).collect();
    round_trips.sort_unstable();
    let mut places = Quorum::of(masters).needed();
    let Some(&slowest_needed) = round_trips.get(places - 1) else {
        return vec![Role::Other; masters.len()];
    };
    let role = |master: &Candidate| {
        let margin = (MARGIN + slowest_needed / 4) * if master.was_first { 2 } else { 1 };
        if places > 0 && is_prompt(master) && master.round_trip <= slowest_needed + margin {
            places -= 1;
            Role::First
        } else if master.votes && has_time_to_spare(master.round_trip, timeout) {
            Role::Later
        } else {
            Role::Other
        }
    };
    masters.iter().map(role).collect()
}

#[cfg(test)]
mod tests {
    use super::Role::{First, Later, Other};
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(250);

    fn at<const N: usize>(micros: [u64; N]) -> [Candidate; N] {
        micros.map(|micros| Candidate {
            votes: true,
            is_late: false,
            round_trip: Duration::from_micros(micros),
            was_first: false,
        })
    }

    #[test]
    fn the_nearest_come_first_and_equals_go_by_the_list() {
        let equal = at([900, 500, 700, 100, 100]);
        assert_eq!(choose(&equal, TIMEOUT), [First, First, First, Later, Later]);
        let spread = at([200_000, 80_000, 30_000, 1000, 1000]);
        assert_eq!(
            choose(&spread, TIMEOUT),
            [Other, Later, First, First, First]
        );
        assert_eq!(choose(&at([100, 90_000]), TIMEOUT), [First, First]);
    }

    #[test]
    fn a_first_master_keeps_its_place_until_it_is_clearly_slower() {
        let mut masters = at([2000, 100, 100]);
        assert_eq!(choose(&masters, TIMEOUT), [Later, First, First]);
        masters[0].was_first = true;
        assert_eq!(choose(&masters, TIMEOUT), [First, First, Later]);
        masters[0].round_trip *= 2;
        assert_eq!(choose(&masters, TIMEOUT), [Later, First, First]);
    }

    #[test]
    fn nobody_is_asked_later_without_a_prompt_quorum() {
        let mut masters = at([100; 5]);
        (masters[0].is_late, masters[1].votes) = (true, false);
        assert_eq!(
            choose(&masters, TIMEOUT),
            [Later, Other, First, First, First]
        );
        masters[2].is_late = true;
        assert_eq!(choose(&masters, TIMEOUT), [Other; 5]);
    }

    #[test]
    fn a_round_trip_falls_at_once_and_rises_slowly() {
        let mut round_trip = RoundTrip::default();
        let usual = [30, 110, 2].map(|sample| {
            round_trip = round_trip.after(Duration::from_millis(sample));
            round_trip.usual().as_millis()
        });
        assert_eq!(usual, [30, 40, 2]);
    }
}
