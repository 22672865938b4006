//! Whose operation goes to the masters next. Pure.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::Instant;

/// From here on, a client that has more than a few waiting gets no more in.
const FULL: usize = 256 * 1024;
const A_FEW: usize = 16;

/// From the most urgent down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    /// UNLOCK and EXTEND.
    Holder = 1,
    Acquire,
    Inspection,
}

/// For renewals and then each class: how often it is passed over before it gets one turn, so that
/// no flood shuts out everything below it.
const PATIENCE: [u32; 4] = [0, 3, 4, 16];
/// While renewals are late, the others wait this many times as long.
const LATE_RENEWALS_FACTOR: u32 = 4;
/// Where clients have this many waiting on average, one that has none goes to the front.
const DEEP: usize = 8;
/// There a client's turn is this many operations, so that their replies can share a write.
const LONG_TURN: u64 = 8;
/// No more go to the front for each that goes in its turn, so that they cannot shut the rest out.
const MOST_PASSING: u32 = 4;

#[derive(Debug, Clone, Copy)]
pub enum Claim {
    /// The earliest deadline goes first.
    Renewal { deadline: Instant },
    /// Clients take turns. `name` is a hash of the lock's key.
    Client { id: usize, class: Class, name: u64 },
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Deadline(Instant),
    Front,
    Round(u64),
}

pub struct FairQueue<T> {
    lanes: [Lane<T>; 4],
    pub are_renewals_late: bool,
    pushed: u64,
    /// For each client and class: the round of its last, in parts of a long turn, and how many are
    /// waiting.
    rounds: HashMap<(usize, Class), (u64, usize)>,
    /// For each client and name: the class of its last, and how many are waiting.
    classes: HashMap<(usize, u64), (Class, usize)>,
}

struct Lane<T> {
    waiting: BTreeMap<(Rank, u64), (Claim, T)>,
    round: u64,
    passed_over: u32,
    /// How many have gone to the front since one went in its turn.
    passing: u32,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            lanes: std::array::from_fn(|_| Lane {
                waiting: BTreeMap::new(),
                round: 0,
                passed_over: 0,
                passing: 0,
            }),
            are_renewals_late: false,
            pushed: 0,
            rounds: HashMap::new(),
            classes: HashMap::new(),
        }
    }
}

impl<T> FairQueue<T> {
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn has_renewals(&self) -> bool {
        !self.lanes[0].waiting.is_empty()
    }

    /// Tells whether there was room.
    pub fn push(&mut self, mut claim: Claim, item: T) -> bool {
        let (lane, rank) = match &mut claim {
            Claim::Renewal { deadline } => (0, Rank::Deadline(*deadline)),
            Claim::Client { id, class, name } => {
                let has_many = |(_, count): &(u64, usize)| *count >= A_FEW;
                if self.len() >= FULL && self.rounds.get(&(*id, *class)).is_some_and(has_many) {
                    return false;
                }
                // A LOCK that follows an UNLOCK of its name must not fall behind it and then pass it.
                let (last_class, count) = self.classes.entry((*id, *name)).or_insert((*class, 0));
                *class = (*class).min(*last_class);
                (*last_class, *count) = (*class, *count + 1);
                let lane = &mut self.lanes[*class as usize];
                let is_deep = lane.waiting.len() >= DEEP * self.rounds.len().max(1);
                let (round, count) = self.rounds.entry((*id, *class)).or_default();
                let present = (lane.round + 1) * LONG_TURN - 1;
                *round = present.max(*round) + if is_deep { 1 } else { LONG_TURN };
                *count += 1;
                let passes = is_deep && *count == 1 && lane.passing < MOST_PASSING;
                lane.passing += u32::from(passes);
                let rank = if passes {
                    Rank::Front
                } else {
                    Rank::Round(*round / LONG_TURN)
                };
                (*class as usize, rank)
            }
        };
        self.pushed += 1;
        self.lanes[lane]
            .waiting
            .insert((rank, self.pushed), (claim, item));
        true
    }

    pub fn pop(&mut self) -> Option<T> {
        let occupied = (0..self.lanes.len()).filter(|lane| !self.lanes[*lane].waiting.is_empty());
        let factor = match self.are_renewals_late && self.has_renewals() {
            true => LATE_RENEWALS_FACTOR,
            false => 1,
        };
        let is_due = |lane: &usize| self.lanes[*lane].passed_over >= PATIENCE[*lane] * factor;
        let chosen = occupied.clone().rfind(is_due).or(occupied.min())?;
        for lower in &mut self.lanes[chosen + 1..] {
            lower.passed_over += u32::from(!lower.waiting.is_empty());
        }
        let lane = &mut self.lanes[chosen];
        let ((rank, _), (claim, item)) = lane.waiting.pop_first()?;
        lane.passed_over = 0;
        if let Rank::Round(round) = rank {
            (lane.round, lane.passing) = (round, 0);
        }
        if let Claim::Client { id, class, name } = claim {
            count_down(&mut self.rounds, (id, class));
            count_down(&mut self.classes, (id, name));
        }
        Some(item)
    }

    fn len(&self) -> usize {
        self.lanes.iter().map(|lane| lane.waiting.len()).sum()
    }
}

fn count_down<K: Eq + Hash, V>(counts: &mut HashMap<K, (V, usize)>, key: K) {
    if let Entry::Occupied(mut entry) = counts.entry(key) {
        entry.get_mut().1 -= 1;
        if entry.get().1 == 0 {
            entry.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Class::*;
    use super::*;

    fn order(claims: impl IntoIterator<Item = (Claim, char)>) -> String {
        let mut queue = FairQueue::default();
        for (claim, label) in claims {
            assert!(queue.push(claim, label));
        }
        let order = std::iter::from_fn(|| queue.pop()).collect();
        assert!(queue.rounds.is_empty() && queue.classes.is_empty());
        order
    }

    fn by(id: usize, class: Class, name: u64) -> Claim {
        Claim::Client { id, class, name }
    }

    #[test]
    fn renewals_go_by_deadline_and_then_holders_acquires_and_inspections() {
        let start = Instant::now();
        let renewal = |seconds| Claim::Renewal {
            deadline: start + Duration::from_secs(seconds),
        };
        let claims = [
            by(1, Inspection, 1),
            by(2, Acquire, 2),
            by(3, Holder, 3),
            renewal(9),
            renewal(1),
        ];
        assert_eq!(order(claims.into_iter().zip("edcba".chars())), "abcde");
    }

    #[test]
    fn clients_take_turns() {
        let flood = (0..5).map(|name| (by(1, Acquire, name), 'x'));
        let others = [(by(2, Acquire, 8), 'a'), (by(2, Acquire, 9), 'b')];
        assert_eq!(order(flood.chain(others)), "xaxbxxx");
    }

    #[test]
    fn a_few_clients_with_nothing_waiting_pass_a_flood() {
        let flood = (0..60).map(|name| (by(0, Acquire, name), 'x'));
        let others = (1..).zip("abcde".chars());
        let others = others.map(|(id, label)| (by(id, Acquire, 0), label));
        assert!(order(flood.chain(others)).starts_with("abcdxexx"));
    }

    #[test]
    fn late_renewals_leave_others_fewer_turns() {
        let turns = |are_renewals_late| {
            let (mut queue, deadline) = (FairQueue::default(), Instant::now());
            queue.are_renewals_late = are_renewals_late;
            for name in 0..85 {
                queue.push(Claim::Renewal { deadline }, 0);
                queue.push(by(1, Acquire, name), 1);
            }
            (0..85).filter_map(|_| queue.pop()).sum::<u32>()
        };
        assert_eq!([false, true].map(turns), [17, 5]);
    }

    #[test]
    fn no_flood_shuts_out_a_lower_class() {
        let flood = (0..9).map(|name| (by(1, Holder, name), 'x'));
        let others = [(by(2, Acquire, 8), 'a'), (by(2, Acquire, 9), 'b')];
        assert_eq!(order(flood.chain(others)), "xxxxaxxxxbx");
    }

    #[test]
    fn a_lock_never_passes_its_clients_unlock_of_that_name() {
        let unlocks = (0..7).map(|name| (by(1, Holder, name), 'u'));
        assert_eq!(order(unlocks.chain([(by(1, Acquire, 6), 'l')])), "uuuuuuul");
    }

    #[test]
    fn a_full_queue_refuses_only_those_who_filled_it() {
        let mut queue = FairQueue::default();
        assert!((0..FULL as u64).all(|name| queue.push(by(1, Acquire, name), ())));
        assert!(!queue.push(by(1, Acquire, 0), ()));
        assert!(queue.push(by(1, Holder, 0), ()) && queue.push(by(2, Acquire, 0), ()));
    }
}
