//! Mixed work through reloads and faults, to show that nothing leaks.

mod stage;
mod workloads;

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testbed::PATIENCE;

use crate::contest::median;
use stage::Stage;
use workloads::{Failure, Session, Workload};

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const PROGRESS_EVERY: usize = 30;
/// How far the last quarter's median may be above the second's. The first is a warm-up.
const MOST_MEMORY_GROWTH: f64 = 1.1;
const MOST_NEW_DESCRIPTORS: f64 = 8.0;
/// These must come back to zero once the clients have gone.
const GAUGES: [&str; 4] = [
    "redlock_clients",
    "redlock_lock_waiters",
    "redlock_lock_keepalives",
    "redlock_shard_pending_requests",
];

#[derive(Default)]
struct Tally {
    done: AtomicU64,
    /// Error replies and lost connections, which the faults make unavoidable.
    refused: AtomicU64,
    last_done: Mutex<Option<Instant>>,
    wrong: Mutex<Vec<String>>,
}

struct Reading {
    megabytes: f64,
    descriptors: f64,
}

/// Stops the other threads even if this one panics.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

pub fn run(proxy: &Path, length: Duration) -> Result<()> {
    let stage = &Stage::start(proxy);
    let tallies: Vec<Tally> = workloads::ALL.iter().map(|_| Tally::default()).collect();
    let stop = &AtomicBool::new(false);
    let (readings, faults) = scope(|scope| {
        let stopper = StopOnDrop(stop);
        for (workload, tally) in workloads::ALL.iter().zip(&tallies) {
            for _ in 0..workload.clients {
                scope.spawn(move || work(stage, workload, tally, stop));
            }
        }
        let faults = scope.spawn(|| stage.make_trouble(stop));
        let readings = watch(stage, length);
        drop(stopper);
        (readings, faults.join().expect("a fault could not be made"))
    });
    let readings = readings?;
    let mut problems = report_work(&tallies, length);
    problems.extend(report_resources(&readings));
    problems.extend(leftovers(stage));
    let reloads = stage.proxy.metric("redlock_reloads_total", &[]);
    println!(
        "\n{} reloads and {faults} faults. The proxy used {:.0}% of a core.",
        reloads.unwrap_or_default(),
        stage.proxy.cpu_time().div_duration_f64(length) * 100.0
    );
    ensure!(
        problems.is_empty(),
        "the soak failed:\n{}",
        problems.join("\n")
    );
    println!("Memory and descriptors stayed flat, and no reply was wrong.");
    Ok(())
}

fn work(stage: &Stage, workload: &Workload, tally: &Tally, stop: &AtomicBool) {
    let mut session = Session::new(stage);
    while !stop.load(Relaxed) {
        match session.step(workload) {
            Ok(()) => {
                tally.done.fetch_add(1, Relaxed);
                *locked(&tally.last_done) = Some(Instant::now());
            }
            Err(Failure::Refused) => _ = tally.refused.fetch_add(1, Relaxed),
            Err(Failure::Wrong(what)) => locked(&tally.wrong).push(what),
        }
        sleep(workload.pause);
    }
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watch(stage: &Stage, length: Duration) -> Result<Vec<Reading>> {
    let (proxy, started) = (&stage.proxy, Instant::now());
    let mut readings = Vec::new();
    while started.elapsed() < length {
        sleep(SAMPLE_EVERY);
        ensure!(proxy.is_running(), "the proxy exited:\n{}", proxy.log());
        let (megabytes, descriptors) = (proxy.rss_bytes() as f64 / 1e6, proxy.descriptors() as f64);
        readings.push(Reading {
            megabytes,
            descriptors,
        });
        if readings.len().is_multiple_of(PROGRESS_EVERY) {
            let (done, all) = (started.elapsed().as_secs(), length.as_secs());
            eprintln!("[{done}/{all} s] {megabytes:.1} MB, {descriptors} descriptors");
        }
    }
    Ok(readings)
}

/// Prints a table, and gives what is amiss in it.
fn report_work(tallies: &[Tally], length: Duration) -> Vec<String> {
    let mut problems = Vec::new();
    println!("\n| Work | Done | Refused | Wrong |\n|---|--:|--:|--:|");
    for (Workload { name, .. }, tally) in workloads::ALL.iter().zip(tallies) {
        let (done, refused) = (tally.done.load(Relaxed), tally.refused.load(Relaxed));
        let wrong = locked(&tally.wrong);
        println!("| {name} | {done} | {refused} | {} |", wrong.len());
        problems.extend(wrong.iter().take(3).map(|what| format!("{name}: {what}")));
        if locked(&tally.last_done).is_none_or(|last| last.elapsed() > length / 4) {
            problems.push(format!("{name}: nothing was done in the last quarter"));
        }
    }
    problems
}

/// Prints a table, and gives what is amiss in it.
fn report_resources(readings: &[Reading]) -> Vec<String> {
    println!("\n| Median in each quarter | 1 | 2 | 3 | 4 | Peak |\n|---|--:|--:|--:|--:|--:|");
    let line = |name: &str, decimals: usize, figure: fn(&Reading) -> f64| {
        let quarters = readings.chunks(readings.len().div_ceil(4));
        let medians: Vec<f64> = quarters
            .filter_map(|q| median(q.iter().map(figure)))
            .collect();
        let peak = readings.iter().map(figure).fold(0.0, f64::max);
        let cells = medians.iter().chain([&peak]);
        let cells: Vec<String> = cells.map(|cell| format!("{cell:.decimals$}")).collect();
        println!("| {name} | {} |", cells.join(" | "));
        (medians[1], medians[3])
    };
    let mut problems = Vec::new();
    let (early, late) = line("Resident memory, MB", 1, |reading| reading.megabytes);
    if late > early * MOST_MEMORY_GROWTH {
        problems.push(format!("memory grew from {early:.1} MB to {late:.1} MB"));
    }
    let (early, late) = line("Descriptors", 0, |reading| reading.descriptors);
    if late > early + MOST_NEW_DESCRIPTORS {
        problems.push(format!("descriptors grew from {early} to {late}"));
    }
    problems
}

/// The gauges that do not come back to zero.
fn leftovers(stage: &Stage) -> Vec<String> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let stuck = GAUGES.iter().filter_map(|gauge| {
            let value = stage.proxy.metric(gauge, &[]);
            (value != Some(0.0)).then(|| format!("{gauge} is {value:?} with no client left"))
        });
        let stuck: Vec<String> = stuck.collect();
        if stuck.is_empty() || Instant::now() > deadline {
            return stuck;
        }
        sleep(SAMPLE_EVERY);
    }
}
