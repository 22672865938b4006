//! One run: clients work while faults come and go, the faults end, and the history is checked.

use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::Instant;

use indicatif::{ProgressBar, ProgressStyle};
use testbed::{PATIENCE, wait_until};

use crate::caller::Caller;
use crate::checker::{Violation, check_recovery, check_safety};
use crate::history::{Command, Micros, Millis, Reply, Turn, micros, seconds};
use crate::rig::{Guard, PROXIES, Rig};
use crate::schedule::{Scenario, Schedule, Step};
use crate::tally::Tally;
use crate::workload::{MAX_TTL, Worker, millis};

/// How soon after the last fault every lock must have been granted again. It leaves room for a
/// busy machine; the report gives the time that it took.
const RECOVERY_LIMIT: Millis = 30_000;
/// Enough that the time to take every lock is the proxies' and not the harness's.
const SWEEPERS: usize = 32;
/// Outlasts any run, so that no master comes back by waiting.
const A_DAY: Millis = 24 * 3600 * 1000;
pub const VIOLATIONS_SHOWN: usize = 5;

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    /// The run goes on until it has had at least this many grants and faults.
    pub grants: u64,
    pub faults: u64,
    pub clients: usize,
    pub locks: usize,
    pub groups: usize,
    pub guard: Guard,
    pub scenario: Scenario,
}

impl Plan {
    /// Zero once the run has done all that it must.
    fn shortfall(&self, tally: &Tally) -> u64 {
        let unseen = tally.outcomes().into_iter().filter(|&(_, n)| n == 0);
        self.grants.saturating_sub(tally.grants)
            + self.faults.saturating_sub(tally.faults)
            + unseen.count() as u64
    }
}

/// The steps that were taken, with their times.
pub type FaultLog = Vec<(Micros, Step)>;

pub fn run(plan: &Plan) {
    println!("{plan:?}");
    let (max_ttl, long_leases) = match plan.scenario {
        Scenario::Rejoin => (A_DAY, plan.locks / 4),
        Scenario::Mixed | Scenario::Changes => (MAX_TTL, 0),
    };
    assert!(
        plan.groups == 1 || plan.scenario != Scenario::Changes,
        "only a single group's list is changed"
    );
    assert!(
        plan.guard == Guard::Auto || plan.scenario != Scenario::Rejoin,
        "the rejoin scenario needs the guard auto"
    );
    let mut rig = Rig::start(plan.groups, plan.guard, max_ttl);
    let holders =
        (plan.locks - long_leases..plan.locks).map(|lock| hold_for_a_day(plan, &rig, lock));
    let mut holders: Vec<Caller> = holders.collect();
    let tally = Mutex::new(Tally::default());
    let (mut workers, log) = work_under_faults(plan, &mut rig, &tally);
    for holder in &mut holders {
        // The proxy has been restarted since the LOCK.
        holder.disconnect(0);
        wait_until("a release", || {
            matches!(
                holder.call(0, Command::Unlock),
                Reply::Released | Reply::NotHeld
            )
        });
    }
    let tally = tally.into_inner().unwrap();

    // The workers' connections stay open: a renewal that outlived its UNLOCK would block a lock.
    let faults_ended = log.last().map_or(0, |&(time, _)| time);
    let deadline = faults_ended + micros(RECOVERY_LIMIT);
    let sweep = take_every_lock(plan, &rig, deadline);
    let recovery = seconds(rig.clock.now() - faults_ended);

    let mut turns = Vec::from_iter(holders.into_iter().flat_map(|holder| holder.turns));
    for worker in &mut workers {
        turns.extend(std::mem::take(&mut worker.caller.turns));
    }
    let sweep_start = turns.len();
    turns.extend(sweep);
    let mut violations = check_safety(&turns, &rig.counters(plan.locks));
    let sweep = &turns[sweep_start..];
    violations.extend(check_recovery(sweep, plan.locks, PROXIES, deadline));

    println!("In {:.0} s:\n{tally}", seconds(faults_ended));
    for violation in violations.iter().take(VIOLATIONS_SHOWN) {
        print_violation(violation, &log);
    }
    let (count, seed) = (violations.len(), plan.seed);
    assert!(count == 0, "{count} violations with seed {seed}");
    let complete = plan.shortfall(&tally) == 0;
    assert!(complete, "stalled short of its counts with seed {seed}");
    println!("Each proxy granted each lock again within {recovery:.1} s of the last fault.");
    println!("No violations.");
}

/// A lease that is never extended, so that only rejoins keep it on the masters. Workers contend for it.
fn hold_for_a_day(plan: &Plan, rig: &Rig, lock: usize) -> Caller {
    let mut holder = Caller::new(plan.clients + SWEEPERS + lock, rig);
    wait_until("a long lease", || {
        holder.lock(0, lock, Command::lock(A_DAY, 0))
    });
    holder
}

fn work_under_faults(plan: &Plan, rig: &mut Rig, tally: &Mutex<Tally>) -> (Vec<Worker>, FaultLog) {
    let mut workers: Vec<Worker> = (0..plan.clients)
        .map(|id| Worker::new(Caller::new(id, rig), plan.locks, plan.seed))
        .collect();
    let take_turn = |worker: &mut Worker| {
        worker.take_turn();
        let turn = worker.caller.turns.last().expect("a turn");
        tally.lock().unwrap().count(turn);
    };
    let log = work_during(&mut workers, take_turn, || inflict_faults(plan, rig, tally));
    (workers, log)
}

/// Each worker takes turns on a thread of its own until `faults` returns.
pub fn work_during<W: Send>(
    workers: &mut [W],
    take_turn: impl Fn(&mut W) + Sync,
    faults: impl FnOnce() -> FaultLog,
) -> FaultLog {
    thread::scope(|scope| {
        // The workers stop once this is dropped, as it is by a panic too.
        let running = Arc::new(());
        for worker in workers {
            let (running, take_turn) = (Arc::downgrade(&running), &take_turn);
            scope.spawn(move || {
                while running.strong_count() > 0 {
                    take_turn(worker);
                }
            });
        }
        faults()
    })
}

/// Goes on until the plan is met, or until the run has stopped getting nearer to that.
fn inflict_faults(plan: &Plan, rig: &mut Rig, tally: &Mutex<Tally>) -> FaultLog {
    let mut schedule = Schedule::new(plan.seed, plan.scenario, plan.groups, plan.guard);
    let bar = progress_bar();
    let mut log = FaultLog::new();
    let (mut shortfall, mut last_progress) = (u64::MAX, Instant::now());
    while shortfall > 0 && last_progress.elapsed() < PATIENCE {
        for step in schedule.next_round() {
            match step {
                Step::Begin(fault) => {
                    rig.begin(fault);
                    tally.lock().unwrap().faults += 1;
                }
                Step::End(fault) => rig.end(fault),
                Step::Relist {
                    proxy,
                    listed,
                    restarts,
                } => rig.relist(proxy, listed, restarts),
                Step::Settle => rig.settle(),
                Step::Pause(time) => {
                    show_progress(&bar, plan, &tally.lock().unwrap().clone());
                    sleep(millis(time));
                    continue;
                }
            }
            log.push((rig.clock.now(), step));
        }
        let now_short = plan.shortfall(&tally.lock().unwrap());
        if now_short < shortfall {
            (shortfall, last_progress) = (now_short, Instant::now());
        }
    }
    if plan.scenario == Scenario::Changes {
        rig.settle();
    }
    bar.finish_and_clear();
    log
}

fn take_every_lock(plan: &Plan, rig: &Rig, deadline: Micros) -> Vec<Turn> {
    let sweep = |first: usize| {
        let mut caller = Caller::new(plan.clients + first, rig);
        for lock in (first..plan.locks).step_by(SWEEPERS) {
            for proxy in 0..PROXIES {
                while rig.clock.now() < deadline {
                    if caller.lock(proxy, lock, Command::lock(MAX_TTL, MAX_TTL)) {
                        caller.call(proxy, Command::Unlock);
                        break;
                    }
                    sleep(millis(10));
                }
            }
        }
        caller.turns
    };
    thread::scope(|scope| {
        let spawn = |first| scope.spawn(move || sweep(first));
        let sweepers: Vec<_> = (0..SWEEPERS).map(spawn).collect();
        let turns = sweepers.into_iter().map(|sweeper| sweeper.join().unwrap());
        turns.flatten().collect()
    })
}

/// Only for a run whose output is shown, since the bar bypasses the test runner's capture.
fn progress_bar() -> ProgressBar {
    if !std::env::args().any(|arg| arg == "--nocapture") {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{elapsed_precise} {wide_bar} {percent}%  {msg}");
    ProgressBar::new(100).with_style(style.expect("a valid template"))
}

fn show_progress(bar: &ProgressBar, plan: &Plan, tally: &Tally) {
    let percent = |done: u64, goal| (done * 100).checked_div(goal).unwrap_or(100);
    bar.set_position(percent(tally.grants, plan.grants).min(percent(tally.faults, plan.faults)));
    bar.set_message(format!("{} grants, {} faults", tally.grants, tally.faults));
}

pub fn print_violation(violation: &Violation, log: &FaultLog) {
    println!("{:?} on lock {}", violation.kind, violation.lock);
    violation.turns.iter().for_each(|turn| print!("{turn}"));
    let calls = || violation.turns.iter().flat_map(|turn| &turn.calls);
    let first = calls().map(|call| call.sent).min().unwrap_or(0);
    let last = calls().map(|call| call.received).max().unwrap_or(0);
    let window = first.saturating_sub(3 * micros(MAX_TTL))..last + micros(MAX_TTL);
    println!("  faults around then, each with the time when it was done:");
    for (time, step) in log.iter().filter(|(time, _)| window.contains(time)) {
        println!("    {:.6} s: {step:?}", seconds(*time));
    }
}
