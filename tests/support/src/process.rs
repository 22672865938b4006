//! A child process with a captured log.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::wait::{wait_for, wait_until};

const LOG_LINES_ON_FAILURE: usize = 60;
/// The unit of the CPU times in `/proc`, on every Linux architecture.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Any program, killed on drop. The end of its output is printed if the test is failing.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    log: NamedTempFile,
    frozen: AtomicBool,
    log_on_failure: bool,
}

impl Process {
    /// Runs `command` with its standard output and error captured. `name` is for messages.
    pub fn spawn(name: impl Into<String>, command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("create a log file");
        let output = || log.as_file().try_clone().expect("share the log file");
        let child = command
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self {
            name: name.into(),
            child: Mutex::new(child),
            log,
            frozen: AtomicBool::new(false),
            log_on_failure: true,
        }
    }

    /// Leaves its log out of a failing test's output.
    pub(crate) fn quiet(mut self) -> Self {
        self.log_on_failure = false;
        self
    }

    pub fn pid(&self) -> u32 {
        locked(&self.child).id()
    }

    /// All that it has written so far.
    pub fn log(&self) -> String {
        let bytes = fs::read(self.log.path()).expect("read the log");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_for_log_count(text, 1);
    }

    /// Waits until `text` has been logged at least `count` times.
    #[track_caller]
    pub fn wait_for_log_count(&self, text: &str, count: usize) {
        let what = format!("{count} of {text:?} in the log of {}", self.name);
        wait_until(&what, || self.log().matches(text).count() >= count);
    }

    /// Waits for `ready`, and fails at once if the process exits first.
    #[track_caller]
    pub fn wait_until_ready(&self, mut ready: impl FnMut() -> bool) {
        wait_until(&format!("{} to be ready", self.name), || {
            if let Some(status) = self.exit_status() {
                panic!("{} ended at start ({status}):\n{}", self.name, self.log());
            }
            ready()
        });
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        // Once it has been reaped, its id may belong to another process.
        assert!(self.is_running(), "{} has exited", self.name);
        kill(self.unix_pid(), signal).expect("send a signal");
    }

    /// Sends SIGSTOP, and returns once the process has stopped.
    #[track_caller]
    pub fn freeze(&self) {
        if !self.frozen.swap(true, Ordering::SeqCst) {
            self.signal(Signal::SIGSTOP);
            waitpid(self.unix_pid(), Some(WaitPidFlag::WUNTRACED)).expect("wait for the stop");
        }
    }

    #[track_caller]
    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
        self.frozen.store(false, Ordering::SeqCst);
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&self) {
        let mut child = locked(&self.child);
        // Both fail only if it is gone already.
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Sends SIGTERM, and waits for the exit.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait_for_exit()
    }

    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        locked(&self.child).try_wait().expect("poll a child")
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        wait_for(&format!("{} to exit", self.name), || self.exit_status())
    }

    /// Resident memory. Linux only.
    pub fn rss_bytes(&self) -> u64 {
        let status = self.proc_file("status");
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
        kib.expect("VmRSS of a running process") * 1024
    }

    /// How many files and sockets it has open. Linux only.
    pub fn descriptors(&self) -> usize {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid()));
        entries.expect("list descriptors").count()
    }

    /// User and system time, over all threads. Linux only.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.proc_file("stat");
        let (_, after_name) = stat.rsplit_once(')').expect("a process name");
        let user_and_system = after_name.split_whitespace().skip(11).take(2);
        user_and_system
            .map(|ticks| CLOCK_TICK * ticks.parse::<u32>().expect("clock ticks"))
            .sum()
    }

    fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.pid())).expect("read /proc")
    }

    fn unix_pid(&self) -> Pid {
        Pid::from_raw(self.pid().cast_signed())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() && self.log_on_failure {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..];
            eprintln!("---- log of {} ----\n{}", self.name, tail.join("\n"));
        }
    }
}

/// Locks even after a panic, so that a failing test still cleans up.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
