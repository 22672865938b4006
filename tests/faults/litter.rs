//! A run that looks for litter: keys that stay on a master after their lock is gone.
//!
//! The main run cannot see it, since its keys expire within a second and later turns clear them
//! away. Here a lease outlasts the run, and each name is used once. The faults only make messages
//! late, because nothing is promised of a clean-up that is lost or whose proxy dies.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use testbed::Direction::{Replies, Requests};
use testbed::wait_until;

use crate::caller::Caller;
use crate::checker::{Violation, check_litter, check_safety};
use crate::harness::{FaultLog, VIOLATIONS_SHOWN, print_violation, work_during};
use crate::history::{Command, Millis, Reply, Turn};
use crate::rig::{GROUP_SIZE, Guard, PROXIES, Rig};
use crate::schedule::{Fault, Harm, Step};
use crate::workload::millis;

const LONG_TTL: Millis = 24 * 60 * 60 * 1_000;
const SHORT_TTL: Millis = 200;
const CLIENTS: usize = 12;
const FAULT_TIME: Millis = 700;
/// How long the last clean-ups get to arrive. A key that is not confirmed yet ends within it too.
const TIME_TO_CLEAN: Duration = Duration::from_secs(20);

/// Each is done to two masters at once. `None` is a spell with no fault.
const HARMS: [Option<Harm>; 8] = [
    None,
    Some(Harm::Delay(Requests, 20)),
    Some(Harm::Delay(Requests, 60)),
    Some(Harm::Delay(Replies, 40)),
    Some(Harm::Stall(Requests)),
    Some(Harm::Stall(Replies)),
    Some(Harm::Freeze),
    Some(Harm::ScriptFlush),
];

pub fn run(seed: u64, rounds: usize) {
    let mut rig = Rig::with_threads([2, 3], 1, Guard::Auto, LONG_TTL);
    let begun = AtomicUsize::new(0);
    let mut workers: Vec<Worker> = (0..CLIENTS)
        .map(|id| Worker {
            caller: Caller::new(id, &rig),
            rng: StdRng::seed_from_u64(seed.rotate_left(32) ^ id as u64),
            begun: &begun,
        })
        .collect();
    // First use needs every master, so no fault may come before it.
    for proxy in 0..PROXIES {
        wait_until("a first grant", || workers[0].lock(proxy, LONG_TTL));
        workers[0].call(Command::Unlock);
    }
    let faults = || inflict_faults(&mut rig, seed, rounds);
    let log = work_during(&mut workers, Worker::take_turn, faults);
    let turns: Vec<Turn> = workers.into_iter().flat_map(|w| w.caller.turns).collect();

    let mut violations = what_stays(&rig, &turns);
    violations.extend(check_safety(&turns, &vec![0; begun.into_inner()]));
    for violation in violations.iter().take(VIOLATIONS_SHOWN) {
        print_violation(violation, &log);
    }
    let counts = count_endings(&turns);
    for (ending, count) in counts {
        println!("{count:>10} {ending}");
    }
    let kinds = violations.iter().map(|found| format!("{:?}", found.kind));
    let kinds: BTreeSet<String> = kinds.collect();
    let count = violations.len();
    assert!(count == 0, "{count} violations with seed {seed}: {kinds:?}");
    assert!(counts.iter().all(|&(_, count)| count > 0), "{counts:?}");
    println!("No litter.");
}

fn inflict_faults(rig: &mut Rig, seed: u64, rounds: usize) -> FaultLog {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut masters: Vec<usize> = (0..GROUP_SIZE).collect();
    let mut log = FaultLog::new();
    for harm in HARMS.repeat(rounds) {
        masters.shuffle(&mut rng);
        let proxy = rng.random_range(0..PROXIES);
        let aim = |&master| {
            harm.map(|harm| Fault {
                harm,
                master,
                proxy,
            })
        };
        let faults: Vec<Fault> = masters[..2].iter().filter_map(aim).collect();
        for &fault in &faults {
            rig.begin(fault);
            log.push((rig.clock.now(), Step::Begin(fault)));
        }
        sleep(millis(FAULT_TIME));
        for &fault in &faults {
            rig.end(fault);
            log.push((rig.clock.now(), Step::End(fault)));
        }
    }
    log
}

fn what_stays<'a>(rig: &Rig, turns: &'a [Turn]) -> Vec<Violation<'a>> {
    let deadline = Instant::now() + TIME_TO_CLEAN;
    loop {
        // First, so that what is still on its way to a master can arrive.
        sleep(millis(FAULT_TIME));
        let litter = check_litter(turns, &rig.lock_keys());
        if litter.is_empty() || Instant::now() > deadline {
            return litter;
        }
    }
}

/// The ways of ending that must leave nothing. A run must see each.
fn count_endings(turns: &[Turn]) -> [(&'static str, usize); 3] {
    let count = |test: fn(Command, &Reply) -> bool| {
        let calls = turns.iter().flat_map(|turn| &turn.calls);
        calls.filter(|call| test(call.command, &call.reply)).count()
    };
    let is_refused_extend = |command, reply: &Reply| {
        matches!(command, Command::Extend { .. }) && *reply == Reply::NotHeld
    };
    [
        ("releases", count(|_, reply| *reply == Reply::Released)),
        ("refused LOCKs", count(|_, reply| *reply == Reply::Busy)),
        ("refused EXTENDs", count(is_refused_extend)),
    ]
}

struct Worker<'a> {
    caller: Caller,
    rng: StdRng,
    /// The turns that all clients have begun.
    begun: &'a AtomicUsize,
}

impl Worker<'_> {
    fn take_turn(&mut self) {
        let is_late = self.caller.id.is_multiple_of(2);
        let proxy = self.any_connection();
        if !self.lock(proxy, if is_late { SHORT_TTL } else { LONG_TTL }) {
            return;
        }
        if is_late {
            // A master that got the LOCK late still has the key when the others have not.
            sleep(millis(
                self.rng.random_range(SHORT_TTL - 10..SHORT_TTL + 30),
            ));
        }
        let extend = Command::Extend {
            by: LONG_TTL,
            reset: true,
        };
        // An UNLOCK would clear away what the refused EXTEND has left.
        if self.call(extend) != Reply::NotHeld {
            self.call(Command::Unlock);
        }
    }

    /// Two turns in a row ask for the same name, so that one of them is often refused.
    fn lock(&mut self, proxy: usize, ttl: Millis) -> bool {
        let lock = self.begun.fetch_add(1, Ordering::Relaxed) / 2;
        self.caller.lock(proxy, lock, Command::lock(ttl, 0))
    }

    fn call(&mut self, command: Command) -> Reply {
        let proxy = self.any_connection();
        self.caller.call(proxy, command)
    }

    fn any_connection(&mut self) -> usize {
        let proxy = self.rng.random_range(0..PROXIES);
        self.caller.change_connection(proxy);
        proxy
    }
}
