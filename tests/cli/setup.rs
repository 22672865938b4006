//! What these tests share.

use std::fmt::Display;
use std::fs;
use std::process::{Command, Stdio};

use nix::sys::signal::kill;
use nix::unistd::Pid;
use testbed::{Process, Proxy, Redis, Signal, locks, proxy, wait_for, wait_until};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_redlock-proxy");

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end, and to the end of its output.
pub fn finish(command: &mut Command) -> Outcome {
    let output = command.stdin(Stdio::null()).output().unwrap();
    Outcome {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

pub fn program(args: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(args).env_remove("REDLOCK_URL");
    command
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// A zombie has ended too, and so has a killed process that a busy machine has yet to clear away.
pub fn has_ended(pid: i32) -> bool {
    let Ok(status) = fs::read_to_string(format!("/proc/{pid}/status")) else {
        return true;
    };
    let pending = status
        .lines()
        .find_map(|line| line.strip_prefix("ShdPnd:\t"));
    let pending = pending.map_or(0, |mask| u64::from_str_radix(mask, 16).unwrap());
    status.contains("State:\tZ") || pending & 1 << (Signal::SIGKILL as u8 - 1) != 0
}

pub fn signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

/// Three masters and a proxy that is ready to grant.
pub struct Locking {
    pub proxy: Proxy,
    masters: Vec<Redis>,
}

impl Locking {
    pub fn start() -> Self {
        let masters = Redis::start_many(3);
        let proxy = proxy_for(&masters);
        Self { proxy, masters }
    }

    pub fn another_proxy(&self) -> Proxy {
        proxy_for(&self.masters)
    }

    pub fn masters(&self) -> &[Redis] {
        &self.masters
    }

    pub fn is_free(&self) -> bool {
        self.proxy.call("LOCKINFO job").is_nil()
    }

    pub fn run(&self, flags: &[&str], script: &str) -> Command {
        run(&[&self.proxy], flags, script)
    }
}

fn proxy_for(masters: &[Redis]) -> Proxy {
    let body = "allow_commands: [LOCKBREAK]\n".to_owned() + &locks(masters, &["timeout: 5000"]);
    let proxy = proxy!().pool(body).admin().start();
    wait_until("a quorum", || proxy.http_get("/readyz").status == 200);
    proxy
}

/// Runs a shell script under the lock `job`.
pub fn run(proxies: &[&dyn Display], flags: &[&str], script: &str) -> Command {
    let mut command = program(&["run", "job"]);
    for proxy in proxies {
        command.args(["--url", &format!("redis://{proxy}")]);
    }
    command.args(flags).args(["--", "sh", "-c", script]);
    command
}

/// Starts `run`, and waits for its script to say `pid=N`.
pub fn start_job(mut command: Command) -> (Process, i32) {
    let run = Process::spawn("run", &mut command);
    let pid = wait_for("the job to start", || {
        let log = run.log();
        log.split_once("pid=")?.1.split_once('\n')?.0.parse().ok()
    });
    (run, pid)
}

pub fn wait_for_waiters(proxy: &Proxy, count: u8) {
    wait_until("the line of waiters", || {
        proxy.metric("redlock_lock_waiters", &[]) == Some(count.into())
    });
}

pub fn renewals(proxy: &Proxy) -> f64 {
    let extended = [("outcome", "extended")];
    proxy.metric("redlock_extends_total", &extended).unwrap()
}

/// The oldest first.
pub fn children_of(run: &Process) -> Vec<i32> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid())).unwrap();
    let ids = children.split_whitespace();
    ids.map(|id| id.parse().unwrap()).collect()
}
