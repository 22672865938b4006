//! Contenders for one lock. Each has a thread, whose sleep is finer than an event loop's timer.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testbed::{Client, Proxy};

use crate::meter::{Latencies, Meter, Sample};

const CRITICAL_SECTION: Duration = Duration::from_millis(1);

/// The seconds from one holder to the next, without the work that each does.
pub fn handoff_time(turn: &Sample) -> f64 {
    turn.rate.recip() - CRITICAL_SECTION.as_secs_f64()
}

pub trait Contender: Send {
    fn lock(&mut self) -> Result<()>;
    fn unlock(&mut self) -> Result<()>;
}

pub struct ProxyContender {
    client: Client,
    token: String,
}

impl ProxyContender {
    /// `count` contenders, spread evenly over `proxies`.
    pub fn spread(proxies: &[Proxy], count: usize) -> Vec<Self> {
        let connect = |proxy: &Proxy| {
            let mut client = proxy.client();
            // Waiting for the accept keeps the listen backlog from overflowing.
            client.call("PING");
            let token = String::new();
            Self { client, token }
        };
        proxies.iter().cycle().take(count).map(connect).collect()
    }
}

impl Contender for ProxyContender {
    fn lock(&mut self) -> Result<()> {
        let reply = self.client.try_call("LOCK contended 30000 WAIT 50000")?;
        let grant = reply.try_grant();
        self.token = grant.with_context(|| format!("LOCK got {reply:?}"))?.token;
        Ok(())
    }

    fn unlock(&mut self) -> Result<()> {
        let unlock = format!("UNLOCK contended {}", self.token);
        let reply = self.client.try_call(unlock)?;
        ensure!(reply == 1, "UNLOCK got {reply:?}");
        Ok(())
    }
}

/// What the contenders share.
struct Arena {
    start: Barrier,
    is_taken: AtomicBool,
    is_over: AtomicBool,
    /// Who was granted the lock, and after how long a wait.
    grants: Mutex<Vec<(usize, Duration)>>,
}

impl Arena {
    fn contend(&self, index: usize, contender: &mut impl Contender) -> Result<()> {
        self.start.wait();
        while !self.is_over.load(SeqCst) {
            let asked = Instant::now();
            contender.lock()?;
            let grant = (index, asked.elapsed());
            ensure!(!self.is_taken.swap(true, SeqCst), "two holders at once");
            self.grants.lock().expect("no panic").push(grant);
            if !self.is_over.load(SeqCst) {
                sleep(CRITICAL_SECTION);
            }
            self.is_taken.store(false, SeqCst);
            contender.unlock()?;
        }
        Ok(())
    }

    fn take_grants(&self) -> Vec<(usize, Duration)> {
        std::mem::take(&mut self.grants.lock().expect("no panic"))
    }

    /// Measures the contenders, who are already at work, for `length`.
    fn watch(&self, turn: &Turn, contenders: usize, length: Duration) -> Result<Sample> {
        let mut shares = vec![0.0; contenders];
        let commands = || turn.commands.map(|count| count());
        let commands_before = commands();
        let mut sample = turn.meter.measure(|| {
            self.take_grants();
            let started = Instant::now();
            sleep(length);
            let (grants, elapsed) = (self.take_grants(), started.elapsed());
            let mut waits = Latencies::new();
            for (index, wait) in grants {
                shares[index] += 1.0;
                waits.record(wait);
            }
            Ok(waits.into_work(elapsed))
        })?;
        let total: f64 = shares.iter().sum();
        let squares: f64 = shares.iter().map(|share| share * share).sum();
        sample.fairness = Some(total * total / (contenders as f64 * squares));
        let counts = commands().zip(commands_before);
        sample.commands = counts.map(|(after, before)| (after - before) / total);
        Ok(sample)
    }
}

/// How a turn is measured.
pub struct Turn<'a> {
    pub meter: Meter,
    /// Reads a server's count of commands.
    pub commands: Option<&'a dyn Fn() -> f64>,
    /// For everyone to get in line before the measuring starts.
    pub settling: Duration,
}

impl Turn<'_> {
    /// The sample's latencies are the waits for the lock.
    pub fn run(&self, contenders: &mut [impl Contender], length: Duration) -> Result<Sample> {
        let count = contenders.len();
        let arena = &Arena {
            start: Barrier::new(count + 1),
            is_taken: AtomicBool::new(false),
            is_over: AtomicBool::new(false),
            grants: Mutex::default(),
        };
        scope(|scope| {
            let numbered = contenders.iter_mut().enumerate();
            let threads = numbered.map(|(index, c)| scope.spawn(move || arena.contend(index, c)));
            let threads: Vec<_> = threads.collect();
            arena.start.wait();
            sleep(self.settling);
            let sample = arena.watch(self, count, length);
            arena.is_over.store(true, SeqCst);
            for thread in threads {
                thread.join().expect("a contender panicked")?;
            }
            // Someone who was starved throughout gets the lock only now.
            let late = arena.take_grants().into_iter();
            let worst = late.map(|(_, wait)| wait).max().unwrap_or_default();
            sample.map(|sample| Sample {
                worst: sample.worst.max(worst.as_secs_f64()),
                ..sample
            })
        })
    }
}
