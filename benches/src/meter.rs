//! What a turn achieved, and what it cost the processes that served it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use testbed::{Process, Proxy, Redis};

/// Times are in seconds, and costs are for one operation.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub rate: f64,
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
    pub worst: f64,
    /// Zero where there is no proxy, as is `peak_bytes`.
    pub proxy_cpu: f64,
    /// On the shards together, or on one master or etcd node.
    pub server_cpu: f64,
    pub peak_bytes: f64,
    /// Jain's index of the contenders' shares.
    pub fairness: Option<f64>,
    /// Run by one master, counting those inside scripts.
    pub commands: Option<f64>,
}

/// What a load generator saw. Latencies are in seconds.
pub struct Work {
    pub operations: u64,
    pub elapsed: Duration,
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
    pub worst: f64,
}

pub struct Latencies(Histogram<u64>);

impl Latencies {
    pub fn new() -> Self {
        let longest = testbed::PATIENCE.as_nanos() as u64;
        Self(Histogram::new_with_max(longest, 3).expect("valid bounds"))
    }

    pub fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_nanos() as u64);
    }

    pub fn into_work(self, elapsed: Duration) -> Work {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e9;
        Work {
            operations: self.0.len(),
            elapsed,
            p50: at(0.5),
            p95: at(0.95),
            p99: at(0.99),
            worst: at(1.0),
        }
    }
}

/// The processes to charge.
#[derive(Clone)]
pub struct Meter {
    proxies: Vec<u32>,
    servers: Vec<u32>,
    /// How many of the servers carry out each operation.
    copies: usize,
}

impl Meter {
    pub fn shards(shards: &[Redis]) -> Self {
        Self {
            copies: 1,
            ..Self::masters(shards)
        }
    }

    pub fn masters(masters: &[Redis]) -> Self {
        Self::nodes(masters.iter().map(|m| m.with_process(Process::pid)))
    }

    /// Servers that each carry out every operation.
    pub fn nodes(pids: impl Iterator<Item = u32>) -> Self {
        let servers: Vec<u32> = pids.collect();
        Self {
            proxies: Vec::new(),
            copies: servers.len(),
            servers,
        }
    }

    pub fn behind(mut self, proxy: &Proxy) -> Self {
        self.proxies.push(proxy.pid());
        self
    }

    pub fn measure(&self, load: impl FnOnce() -> Result<Work>) -> Result<Sample> {
        let before = (cpu_seconds(&self.proxies)?, cpu_seconds(&self.servers)?);
        let work = load()?;
        let after = (cpu_seconds(&self.proxies)?, cpu_seconds(&self.servers)?);
        ensure!(work.operations > 0, "nothing was done in a whole turn");
        let operations = work.operations as f64;
        let mut peaks = self.proxies.iter().map(|pid| peak_bytes(*pid));
        Ok(Sample {
            rate: operations / work.elapsed.as_secs_f64(),
            p50: work.p50,
            p95: work.p95,
            p99: work.p99,
            worst: work.worst,
            proxy_cpu: (after.0 - before.0) / operations,
            server_cpu: (after.1 - before.1) / operations / self.copies as f64,
            peak_bytes: peaks.try_fold(0.0, |most, peak| peak.map(|peak| peak.max(most)))?,
            ..Sample::default()
        })
    }
}

/// By the processes' CPU clocks, which are far finer than the ticks in `/proc`.
fn cpu_seconds(pids: &[u32]) -> Result<f64> {
    let of = |pid: &u32| {
        let clock = clock_getcpuclockid(Pid::from_raw(pid.cast_signed()))?;
        Ok(Duration::from(clock.now()?).as_secs_f64())
    };
    pids.iter().map(of).sum()
}

pub fn peak_bytes(pid: u32) -> Result<f64> {
    let kib = proc_field(&format!("{pid}/status"), "VmHWM").context("the proxy has exited")?;
    Ok(kib.trim_end_matches(" kB").parse::<f64>()? * 1024.0)
}

/// The value on the first `name: value` line of a file under `/proc`.
pub fn proc_field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{file}")).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}
