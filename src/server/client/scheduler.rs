//! When each of a connection's requests may start. Pure.
//!
//! Requests are numbered as they arrive. Each has a [`Rule`], which names the kinds of earlier
//! request that it waits for. `docs/commands.md` gives the same rules in words.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

/// A set of kinds of request, with one bit for each.
type Kinds = u8;
const DATA: Kinds = 1;
/// A data command that may overlap no other, as when it uses another connection.
const LONE_DATA: Kinds = 2;
const LOCK: Kinds = 4;
const WAITING_LOCK: Kinds = 8;
const UNLOCK: Kinds = 16;
const OTHER_LOCK: Kinds = 32;
/// One of those that waits for a call on an adopted key.
const OTHER_AFTER_DATA: Kinds = 64;
const ANY_DATA: Kinds = DATA | LONE_DATA;
const ANY_LOCK: Kinds = LOCK | WAITING_LOCK;
/// What no data command passes.
const BEFORE_DATA: Kinds = ANY_DATA | ANY_LOCK | UNLOCK | OTHER_AFTER_DATA;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rule {
    kind: Kinds,
    /// It starts once earlier requests of these kinds have started.
    after_start_of: Kinds,
    /// And once no earlier request of these kinds is running.
    after_end_of: Kinds,
    /// A lock command never passes an UNLOCK, or what waits for one, on the same name. This is a
    /// hash: two names that collide only wait for each other needlessly.
    name: Option<u64>,
}

#[rustfmt::skip]
impl Rule {
    // Data stays behind UNLOCKs, so all running data is earlier than any UNLOCK that is queued.
    //                                       kind          after the start of            after the end of
    pub const DATA: Self =         Self::new(DATA,         BEFORE_DATA,                  ANY_LOCK | LONE_DATA);
    pub const LONE_DATA: Self =    Self::new(LONE_DATA,    BEFORE_DATA,                  ANY_LOCK | ANY_DATA);
    pub const LOCK: Self =         Self::new(LOCK,         ANY_LOCK,                     WAITING_LOCK);
    pub const WAITING_LOCK: Self = Self::new(WAITING_LOCK, ANY_LOCK,                     WAITING_LOCK);
    pub const UNLOCK: Self =       Self::new(UNLOCK,       ANY_DATA,                     ANY_DATA);
    pub const OTHER_LOCK: Self =   Self::new(OTHER_LOCK,   0,                            0);
}

impl Rule {
    const fn new(kind: Kinds, after_start_of: Kinds, after_end_of: Kinds) -> Self {
        Self {
            kind,
            after_start_of,
            after_end_of,
            name: None,
        }
    }

    pub const fn on(mut self, name: u64) -> Self {
        self.name = Some(name);
        self
    }

    pub const fn on_every_name(mut self) -> Self {
        self.after_start_of |= UNLOCK | OTHER_LOCK | OTHER_AFTER_DATA;
        self
    }

    /// Makes a lock command wait for the earlier data commands, as UNLOCK does.
    pub const fn after_data(mut self) -> Self {
        if self.kind == OTHER_LOCK {
            self.kind = OTHER_AFTER_DATA;
        }
        self.after_start_of |= ANY_DATA;
        self.after_end_of |= ANY_DATA;
        self
    }

    pub fn is_unlock(self) -> bool {
        self.kind == UNLOCK
    }
}

/// A summary of requests that have not started: the number of the last of each kind, and of the
/// last that holds back each name.
#[derive(Default)]
pub struct Unstarted {
    kinds: Kinds,
    last_of_kind: [u64; Kinds::BITS as usize],
    last_on_name: FxHashMap<u64, u64>,
}

impl Unstarted {
    pub fn add(&mut self, number: u64, rule: Rule) {
        self.kinds |= rule.kind;
        self.last_of_kind[rule.kind.ilog2() as usize] = number;
        if let Some(name) = rule.name.filter(|_| rule.kind & ANY_LOCK == 0) {
            self.last_on_name.insert(name, number);
        }
    }

    /// Whether a request must wait for one of those that are numbered `first` or higher.
    #[inline]
    pub fn holds_back(&self, rule: Rule, first: u64) -> bool {
        let kinds = self.kinds & rule.after_start_of;
        let by_kind = |(bit, last): (usize, &u64)| kinds >> bit & 1 == 1 && *last >= first;
        let last_on_name = rule.name.and_then(|name| self.last_on_name.get(&name));
        kinds != 0 && self.last_of_kind.iter().enumerate().any(by_kind)
            || last_on_name.is_some_and(|last| *last >= first)
    }

    pub fn names(&self) -> usize {
        self.last_on_name.len()
    }
}

pub struct Queued<T> {
    pub number: u64,
    pub rule: Rule,
    pub work: T,
}

pub struct Scheduler<T> {
    queue: VecDeque<Queued<T>>,
    queued: Unstarted,
    running_data: usize,
    /// The kind of the data commands that are running, if any are.
    running_data_kind: Kinds,
    undecided_locks: BTreeSet<u64>,
    waiting_lock: Option<u64>,
}

impl<T> Scheduler<T> {
    pub fn new() -> Self {
        Self {
            queue: VecDeque::new(),
            queued: Unstarted::default(),
            running_data: 0,
            running_data_kind: 0,
            undecided_locks: BTreeSet::new(),
            waiting_lock: None,
        }
    }

    /// Counts the newest request as running if it may start. If not, [`Self::enqueue`] it.
    #[inline]
    pub fn try_start(&mut self, number: u64, rule: Rule) -> bool {
        let mut running = self.running_data_kind;
        if self
            .first_undecided_lock()
            .is_some_and(|first| first < number)
        {
            running |= LOCK | self.waiting_lock.map_or(0, |_| WAITING_LOCK);
        }
        if running & rule.after_end_of != 0 || self.queued.holds_back(rule, 0) {
            return false;
        }
        if rule.kind & ANY_DATA != 0 {
            self.running_data += 1;
            self.running_data_kind = rule.kind;
        } else if rule.kind & ANY_LOCK != 0 {
            self.undecided_locks.insert(number);
            self.waiting_lock = (rule.kind == WAITING_LOCK).then_some(number);
        }
        true
    }

    pub fn enqueue(&mut self, request: Queued<T>) {
        self.queued.add(request.number, request.rule);
        self.queue.push_back(request);
    }

    /// Takes out the requests that may start now, with up to `window` data commands running.
    pub fn start_queued(&mut self, window: usize) -> Vec<Queued<T>> {
        self.extract(|this, request| {
            (request.rule.kind & ANY_DATA == 0 || this.running_data < window)
                && this.try_start(request.number, request.rule)
        })
    }

    /// Takes out the requests that match, without starting them.
    pub fn withdraw(&mut self, matches: impl Fn(&Queued<T>) -> bool) -> Vec<Queued<T>> {
        self.extract(|_, request| matches(request))
    }

    /// Builds the queue again, so that `takes` sees only what is before each request.
    fn extract(&mut self, takes: impl Fn(&mut Self, &Queued<T>) -> bool) -> Vec<Queued<T>> {
        let mut taken = Vec::new();
        self.queued = Unstarted::default();
        for request in std::mem::take(&mut self.queue) {
            match takes(self, &request) {
                true => taken.push(request),
                false => self.enqueue(request),
            }
        }
        taken
    }

    pub fn data_answered(&mut self, count: usize) {
        self.running_data -= count;
        if self.running_data == 0 {
            self.running_data_kind = 0;
        }
    }

    pub fn lock_decided(&mut self, number: u64) {
        self.undecided_locks.remove(&number);
        self.waiting_lock.take_if(|waiting| *waiting == number);
    }

    pub fn is_undecided_lock(&self, number: u64) -> bool {
        self.undecided_locks.contains(&number)
    }

    #[inline]
    pub fn waiting_lock(&self) -> Option<u64> {
        self.waiting_lock
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn is_data_answered(&self) -> bool {
        self.running_data == 0 && !self.has_queued_data()
    }

    pub fn has_queued_data(&self) -> bool {
        self.queued.kinds & ANY_DATA != 0
    }

    pub fn running_data(&self) -> usize {
        self.running_data
    }

    pub fn first_undecided_lock(&self) -> Option<u64> {
        self.undecided_locks.first().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: Rule = Rule::DATA;
    const ALONE: Rule = Rule::LONE_DATA;
    const LOCK: Rule = Rule::LOCK.on(1);
    const WAIT: Rule = Rule::WAITING_LOCK.on(2);
    const UNLOCK: Rule = Rule::UNLOCK.on(1);
    const EXTEND: Rule = Rule::OTHER_LOCK.on(1);

    /// The scheduler after a pipeline, and which of its requests started at once.
    fn pipeline(rules: &[Rule]) -> (Scheduler<()>, Vec<u64>) {
        let mut order = Scheduler::new();
        let mut started = Vec::new();
        for (number, &rule) in (0..).zip(rules) {
            match order.try_start(number, rule) {
                true => started.push(number),
                false => order.enqueue(Queued {
                    number,
                    rule,
                    work: (),
                }),
            }
        }
        (order, started)
    }

    fn released(order: &mut Scheduler<()>) -> Vec<u64> {
        order.start_queued(100).iter().map(|it| it.number).collect()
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
