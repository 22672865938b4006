//! The most frequent names of the last minute, in bounded memory. It is handed the time.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use super::guard;

const PERIOD_US: u64 = 5_000_000;
const PERIODS: u64 = 12;
/// In one period. At this many, the rarer half is forgotten.
const MAX_NAMES: usize = 512;
/// Longer names are cut, and count together if they are then the same.
const MAX_NAME_BYTES: usize = 1024;

type Counts = HashMap<Box<[u8]>, u64>;

/// The periods with their numbers, oldest first.
#[derive(Debug, Default)]
pub struct Hot(Mutex<VecDeque<(u64, Counts)>>);

impl Hot {
    pub fn add<'a>(&self, names: impl IntoIterator<Item = &'a [u8]>, weight: u64, now_us: u64) {
        let (mut periods, number) = (guard(&self.0), now_us / PERIOD_US);
        if periods.back().is_none_or(|(last, _)| *last < number) {
            periods.retain(|(other, _)| other + PERIODS > number);
            periods.push_back((number, Counts::new()));
        }
        let Some((_, counts)) = periods.back_mut() else {
            return;
        };
        for name in names {
            let name = &name[..name.len().min(MAX_NAME_BYTES)];
            if let Some(count) = counts.get_mut(name) {
                *count += weight;
                continue;
            }
            if counts.len() >= MAX_NAMES {
                forget_rarer_half(counts);
            }
            counts.insert(name.into(), weight);
        }
    }

    /// Highest first.
    pub fn top(
        &self,
        most: usize,
        is_shown: impl Fn(&[u8]) -> bool,
        now_us: u64,
    ) -> Vec<(Vec<u8>, u64)> {
        let periods = guard(&self.0);
        let recent = periods
            .iter()
            .filter(|(number, _)| number + PERIODS > now_us / PERIOD_US);
        let mut totals = HashMap::<&[u8], u64>::new();
        for (name, count) in recent.flat_map(|(_, counts)| counts) {
            *totals.entry(name).or_default() += count;
        }
        let mut totals = Vec::from_iter(totals.into_iter().filter(|(name, _)| is_shown(name)));
        totals.sort_unstable_by_key(|(name, count)| (Reverse(*count), *name));
        let top = totals.into_iter().take(most);
        top.map(|(name, count)| (name.to_vec(), count)).collect()
    }
}

fn forget_rarer_half(counts: &mut Counts) {
    let mut sorted = Vec::from_iter(counts.values().copied());
    let median = *sorted.select_nth_unstable(MAX_NAMES / 2).1;
    counts.retain(|_, count| *count > median);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_name_stands_out_of_a_crowd_and_is_forgotten_after_a_minute() {
        let hot = Hot::default();
        for number in 0..100_000u64 {
            let name = if number % 20 == 0 {
                "hot".to_owned()
            } else {
                number.to_string()
            };
            hot.add([name.as_bytes()], 1, number * 100);
        }
        assert!(
            guard(&hot.0)
                .iter()
                .all(|(_, counts)| counts.len() <= MAX_NAMES)
        );
        assert_eq!(hot.top(1, |_| true, 10_000_000), [(b"hot".to_vec(), 5000)]);
        assert_eq!(hot.top(1, |_| true, 60_000_000), [(b"hot".to_vec(), 2500)]);
        assert_eq!(hot.top(1, |_| true, 65_000_000), []);
    }
}
