//! When each of a connection's requests may start. Pure.
//!
//! - A data command waits until every earlier LOCK is decided.
//! - An UNLOCK waits until every earlier data command is answered.
//! - A LOCK waits behind an earlier LOCK that is waiting.
//! - Nothing overtakes a held UNLOCK of the same name.

use std::collections::{BTreeSet, VecDeque};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// One that runs `alone` overlaps no other data command, as when it uses another connection.
    Data {
        alone: bool,
    },
    /// A `name` is a hash: two names that collide only wait for each other needlessly.
    Lock {
        name: u64,
        waits: bool,
    },
    Unlock {
        name: u64,
    },
    OtherLock {
        name: u64,
    },
}

pub struct Held<T> {
    pub number: u64,
    pub kind: Kind,
    pub work: T,
}

/// The held requests that come before some request.
#[derive(Debug, Default)]
struct Ahead {
    data: bool,
    lock: bool,
    unlocks: Vec<u64>,
}

impl Ahead {
    fn add(&mut self, kind: Kind) {
        match kind {
            Kind::Data { .. } => self.data = true,
            Kind::Lock { .. } => self.lock = true,
            Kind::Unlock { name } => self.unlocks.push(name),
            Kind::OtherLock { .. } => {}
        }
    }
}

pub struct Order<T> {
    held: VecDeque<Held<T>>,
    all_held: Ahead,
    running_data: usize,
    data_runs_alone: bool,
    undecided_locks: BTreeSet<u64>,
    waiting_lock: Option<u64>,
}

impl<T> Order<T> {
    pub fn new() -> Self {
        Self {
            held: VecDeque::new(),
            all_held: Ahead::default(),
            running_data: 0,
            data_runs_alone: false,
            undecided_locks: BTreeSet::new(),
            waiting_lock: None,
        }
    }

    /// Counts the newest request as running if it may start. If not, [`Self::hold`] it.
    #[inline]
    pub fn try_start(&mut self, number: u64, kind: Kind) -> bool {
        let may_start = self.may_start(number, kind, &self.all_held);
        if may_start {
            self.start(number, kind);
        }
        may_start
    }

    pub fn hold(&mut self, held: Held<T>) {
        self.all_held.add(held.kind);
        self.held.push_back(held);
    }

    /// Takes out the held requests that may start now, with up to `window` data commands running.
    pub fn release(&mut self, window: usize) -> Vec<Held<T>> {
        let mut released = Vec::new();
        let mut ahead = Ahead::default();
        for held in std::mem::take(&mut self.held) {
            let fits = !matches!(held.kind, Kind::Data { .. }) || self.running_data < window;
            if fits && self.may_start(held.number, held.kind, &ahead) {
                self.start(held.number, held.kind);
                released.push(held);
            } else {
                ahead.add(held.kind);
                self.held.push_back(held);
            }
        }
        self.all_held = ahead;
        released
    }

    /// Takes out the held requests that match, without starting them.
    pub fn withdraw(&mut self, matches: impl Fn(&Held<T>) -> bool) -> Vec<Held<T>> {
        let (withdrawn, kept) = self.held.drain(..).partition(matches);
        self.all_held = Ahead::default();
        Vec::into_iter(kept).for_each(|held| self.hold(held));
        withdrawn
    }

    pub fn data_answered(&mut self, count: usize) {
        self.running_data -= count;
        self.data_runs_alone &= self.running_data > 0;
    }

    pub fn lock_decided(&mut self, number: u64) {
        self.undecided_locks.remove(&number);
        self.waiting_lock.take_if(|waiting| *waiting == number);
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn holds_unlock(&self, name: u64) -> bool {
        self.all_held.unlocks.contains(&name)
    }

    pub fn is_data_answered(&self) -> bool {
        self.running_data == 0 && !self.all_held.data
    }

    pub fn running_data(&self) -> usize {
        self.running_data
    }

    pub fn first_undecided_lock(&self) -> Option<u64> {
        self.undecided_locks.first().copied()
    }

    #[inline]
    fn may_start(&self, number: u64, kind: Kind, ahead: &Ahead) -> bool {
        match kind {
            Kind::Data { alone } => {
                let overlaps = self.running_data > 0 && (alone || self.data_runs_alone);
                // Staying behind held UNLOCKs means that all running data is earlier than they are.
                let is_first = !ahead.data && !ahead.lock && ahead.unlocks.is_empty();
                is_first && !overlaps && self.first_undecided_lock().is_none_or(|n| n > number)
            }
            Kind::Lock { name, .. } => {
                !ahead.lock && self.waiting_lock.is_none() && !ahead.unlocks.contains(&name)
            }
            Kind::Unlock { .. } => !ahead.data && self.running_data == 0,
            Kind::OtherLock { name } => !ahead.unlocks.contains(&name),
        }
    }

    #[inline]
    fn start(&mut self, number: u64, kind: Kind) {
        match kind {
            Kind::Data { alone } => {
                self.running_data += 1;
                self.data_runs_alone = alone;
            }
            Kind::Lock { waits, .. } => {
                self.undecided_locks.insert(number);
                self.waiting_lock = waits.then_some(number);
            }
            Kind::Unlock { .. } | Kind::OtherLock { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: Kind = Kind::Data { alone: false };
    const ALONE: Kind = Kind::Data { alone: true };
    const LOCK: Kind = Kind::Lock {
        name: 1,
        waits: false,
    };
    const WAIT: Kind = Kind::Lock {
        name: 2,
        waits: true,
    };
    const UNLOCK: Kind = Kind::Unlock { name: 1 };
    const EXTEND: Kind = Kind::OtherLock { name: 1 };

    /// The order after a pipeline, and which of its requests started at once.
    fn pipeline(kinds: &[Kind]) -> (Order<()>, Vec<u64>) {
        let mut order = Order::new();
        let mut started = Vec::new();
        for (number, &kind) in (0..).zip(kinds) {
            if order.try_start(number, kind) {
                started.push(number);
            } else {
                order.hold(Held {
                    number,
                    kind,
                    work: (),
                });
            }
        }
        (order, started)
    }

    fn released(order: &mut Order<()>) -> Vec<u64> {
        order.release(100).iter().map(|held| held.number).collect()
    }

    #[test]
    fn a_pipelined_critical_section_runs_step_by_step() {
        let (mut order, started) = pipeline(&[LOCK, DATA, DATA, UNLOCK, LOCK]);
        assert_eq!(started, [0]);
        order.lock_decided(0);
        assert_eq!(released(&mut order), [1, 2]);
        order.data_answered(1);
        assert!(released(&mut order).is_empty());
        order.data_answered(1);
        assert_eq!(released(&mut order), [3, 4]);
    }

    #[test]
    fn extend_and_unlock_go_ahead_of_a_waiting_lock() {
        let (mut order, started) = pipeline(&[WAIT, LOCK, EXTEND, UNLOCK, DATA, UNLOCK]);
        assert_eq!(started, [0, 2, 3]);
        order.lock_decided(0);
        assert_eq!(released(&mut order), [1]);
    }

    #[test]
    fn data_does_not_wait_for_a_later_lock() {
        let (mut order, started) = pipeline(&[LOCK, DATA, WAIT]);
        assert_eq!(started, [0, 2]);
        order.lock_decided(0);
        assert_eq!(released(&mut order), [1]);
    }

    #[test]
    fn a_command_that_runs_alone_overlaps_no_other() {
        let (mut order, started) = pipeline(&[DATA, ALONE, DATA, EXTEND]);
        assert_eq!(started, [0, 3]);
        order.data_answered(1);
        assert_eq!(released(&mut order), [1]);
        order.data_answered(1);
        assert_eq!(released(&mut order), [2]);
    }
}
