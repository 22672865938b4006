//! Runs `redis-benchmark`, which exits with a failure at the first error reply.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use testbed::Process;

use crate::meter::Work;

/// It times itself in whole milliseconds, so a shorter run says little about the rate.
const SHORTEST_TRIAL: Duration = Duration::from_millis(50);

pub struct RedisBenchmark {
    port: u16,
    arguments: String,
    /// Requests a second for each test in the last run: it takes a count, and not a time.
    pace: f64,
}

impl RedisBenchmark {
    /// `arguments` are split on spaces. Makes trial runs to learn the pace.
    pub fn calibrated(port: u16, arguments: &str) -> Result<Self> {
        let mut benchmark = Self {
            port,
            arguments: arguments.to_owned(),
            pace: 0.0,
        };
        let mut requests = 16;
        while benchmark.send(requests)?.elapsed < SHORTEST_TRIAL {
            requests *= 4;
        }
        Ok(benchmark)
    }

    pub fn run(&mut self, length: Duration) -> Result<Work> {
        self.send((self.pace * length.as_secs_f64()).ceil() as u64)
    }

    fn send(&mut self, requests: u64) -> Result<Work> {
        let mut command = Command::new("redis-benchmark");
        command.args(["--csv", "-h", "127.0.0.1", "-p", &self.port.to_string()]);
        command.args(["-n", &requests.to_string()]);
        let process = Process::spawn("redis-benchmark", command.args(self.arguments.split(' ')));
        let succeeded = process.wait_for_exit().success();
        let log = process.log();
        let has_errors = log.contains("Error from server");
        ensure!(succeeded && !has_errors, "redis-benchmark failed:\n{log}");
        let tests = log.lines().filter_map(|line| parse_test(line, requests));
        let work = tests.reduce(combine);
        let work = work.with_context(|| format!("redis-benchmark gave no figures:\n{log}"))?;
        self.pace = requests as f64 / work.elapsed.as_secs_f64();
        Ok(work)
    }
}

fn parse_test(line: &str, requests: u64) -> Option<Work> {
    let fields = line.strip_suffix('"')?.split("\",\"").skip(1);
    let figures: Vec<f64> = fields.map(|f| f.parse().ok()).collect::<Option<_>>()?;
    let [rate, _mean, _least, p50_ms, p95_ms, p99_ms, worst_ms] = figures[..] else {
        return None;
    };
    Some(Work {
        operations: requests,
        elapsed: Duration::try_from_secs_f64(requests as f64 / rate).ok()?,
        p50: p50_ms / 1e3,
        p95: p95_ms / 1e3,
        p99: p99_ms / 1e3,
        worst: worst_ms / 1e3,
    })
}

/// Percentiles cannot be added, so this takes the worse of each.
fn combine(first: Work, second: Work) -> Work {
    Work {
        operations: first.operations + second.operations,
        elapsed: first.elapsed + second.elapsed,
        p50: first.p50.max(second.p50),
        p95: first.p95.max(second.p95),
        p99: first.p99.max(second.p99),
        worst: first.worst.max(second.worst),
    }
}
