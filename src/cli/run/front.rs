//! The process that the user started. To its parent and its terminal it stands in for the job.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::Signal::{
    self, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN,
    SIGTTOU, SIGUSR1, SIGUSR2, SIGWINCH,
};
use nix::sys::signal::{SigSet, SigmaskHow, killpg, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp};

use super::job::Job;
use super::terminal::Terminal;
use super::{FAILED, GATE, KEEPER, ROLL_CALL, SUCCEEDED, status};
use crate::cli::flags::RunFlags;
use crate::cli::signals::Signals;
use crate::cli::{block_on, complain, daemon};

const PASSED_ON: [Signal; 8] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGWINCH,
];
/// No signal says that a process group has emptied.
const POLL: Duration = Duration::from_millis(50);
const EXPLAIN_LINGERING_AFTER: Duration = Duration::from_secs(2);

pub fn main(flags: &RunFlags) -> Result<u8> {
    // A parent may have left SIGCHLD ignored, which discards statuses. A handler undoes that.
    block_on(async { Signals::catch(&[SIGCHLD]) })?;
    let mut keeper = daemon::copy_of_self(KEEPER)?
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the process that keeps the lock")?;
    // Until there is a job, a signal simply ends this process, and the keeper follows.
    let mut from_keeper = keeper.stdout.take().context("no pipe from the keeper")?;
    let grant = wait_for_grant(&mut keeper, &mut from_keeper)?;
    let Some((fence, token)) = grant.split_once(' ') else {
        let code = keeper.wait()?.code().and_then(|code| code.try_into().ok());
        return Ok(code.unwrap_or(status::UNAVAILABLE));
    };

    let (signals, inherited_mask) = intercept_signals()?;
    // Orphans of the job come to us: left as zombies, they would keep its group alive.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    // The keeper's next line is for the gate, which inherits the pipe.
    fcntl(&from_keeper, FcntlArg::F_SETFD(FdFlag::empty()))?;
    let pipe = from_keeper.as_raw_fd().to_string();
    let variables = [
        (GATE, pipe.as_ref()),
        ("REDLOCK_NAME", flags.name.as_os_str()),
        ("REDLOCK_TOKEN", token.as_ref()),
        ("REDLOCK_FENCE", fence.as_ref()),
    ];
    match Job::start(&variables, &inherited_mask) {
        Ok(job) => Ok(Front::new(job, keeper).see_through(&signals)),
        Err(errno) => {
            complain(format_args!(
                "cannot run {:?}: {}",
                flags.command[0],
                errno.desc()
            ));
            tell(&mut keeper, FAILED);
            keeper.wait()?;
            Ok(status::NOT_EXECUTABLE)
        }
    }
}

/// Empty if the keeper gave up, or found nothing to do.
fn wait_for_grant(keeper: &mut Child, from_keeper: &mut ChildStdout) -> Result<String> {
    for line in BufReader::new(from_keeper).lines() {
        match line? {
            line if line == ROLL_CALL => tell(keeper, ROLL_CALL),
            grant => return Ok(grant),
        }
    }
    Ok(String::new())
}

/// Blocks signals and waits for them, with no handlers: what `nohup` had us ignore stays ignored
/// in the job, and we can still stop or die by a signal as the job did.
fn intercept_signals() -> Result<(Receiver<Signal>, SigSet)> {
    let awaited: SigSet = PASSED_ON.into_iter().chain([SIGCHLD]).collect();
    let inherited = (awaited | SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let (sender, signals) = mpsc::sync_channel(PASSED_ON.len());
    thread::Builder::new().spawn(move || {
        while awaited
            .wait()
            .is_ok_and(|signal| sender.send(signal).is_ok())
        {}
    })?;
    Ok((signals, inherited))
}

fn tell(keeper: &mut Child, news: impl std::fmt::Display) {
    if let Some(pipe) = &mut keeper.stdin {
        let _ = pipe.write_all(format!("{news}\n").as_bytes());
    }
}

struct Front {
    job: Job,
    keeper: Child,
    terminal: Terminal,
    job_end: Option<WaitStatus>,
    keeper_end: Option<WaitStatus>,
    /// Whether a SIGINT came through us, and so has reached everyone whom it was meant for.
    passed_on_interrupt: bool,
    /// Whether Ctrl-C would have gone to the job alone when it ended.
    ended_with_terminal: bool,
}

impl Front {
    fn new(job: Job, mut keeper: Child) -> Self {
        tell(&mut keeper, job.leader);
        Self {
            job,
            keeper,
            terminal: Terminal::find(),
            job_end: None,
            keeper_end: None,
            passed_on_interrupt: false,
            ended_with_terminal: false,
        }
    }

    fn see_through(mut self, signals: &Receiver<Signal>) -> u8 {
        if self.terminal.offer(&self.job) {
            // It may have been stopped for touching the terminal a moment too soon.
            self.job.pass_on(SIGCONT);
        }
        self.wait_for_job(signals);
        self.terminal.take_back();
        let succeeded = matches!(self.job_end, Some(WaitStatus::Exited(_, 0)));
        tell(&mut self.keeper, if succeeded { SUCCEEDED } else { FAILED });
        let keeper_end = (self.keeper_end).or_else(|| waitpid(self.keeper_id(), None).ok());
        match (keeper_end, self.job_end) {
            (Some(WaitStatus::Exited(_, 0)), Some(WaitStatus::Exited(_, code))) => code as u8,
            (Some(WaitStatus::Exited(_, 0)), Some(WaitStatus::Signaled(_, signal, _))) => {
                self.end_by(signal)
            }
            (Some(WaitStatus::Exited(_, 0)) | None, _) => {
                complain("the command ended, but its status is not known");
                1
            }
            (Some(WaitStatus::Exited(_, code)), _)
                if matches!(
                    code as u8,
                    status::LOST | status::UNAVAILABLE | status::NOT_RECORDED
                ) =>
            {
                code as u8
            }
            (Some(_), _) => {
                complain("the process that kept the lock died, so the command was stopped");
                status::LOST
            }
        }
    }

    /// Waits for all of it: a shell often dies of a signal before its children have.
    fn wait_for_job(&mut self, signals: &Receiver<Signal>) {
        let mut explain_at = None;
        loop {
            let leader_was_running = self.job_end.is_none();
            self.reap();
            if !self.job.is_alive() {
                return;
            }
            if self.keeper_end.is_some() {
                self.job.signal_all(SIGKILL);
            } else if leader_was_running && self.job_end.is_some() {
                explain_at = Some(Instant::now() + EXPLAIN_LINGERING_AFTER);
            } else if explain_at.take_if(|time| *time <= Instant::now()).is_some() {
                complain("the command has ended; holding the lock for processes that it started");
            }
            if let Ok(signal) = signals.recv_timeout(POLL)
                && signal != SIGCHLD
            {
                self.passed_on_interrupt |= signal == SIGINT;
                self.job.pass_on(signal);
            }
        }
    }

    fn reap(&mut self) {
        let flags = WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED;
        while let Ok(event) = waitpid(None, Some(flags))
            && let Some(child) = event.pid()
        {
            match event {
                WaitStatus::Stopped(_, signal) if child == self.job.leader => {
                    return self.follow_stop(signal);
                }
                WaitStatus::Stopped(..) if child == self.keeper_id() => {
                    // Stopped, it would neither renew nor stop the job.
                    let _ = killpg(child, SIGCONT);
                }
                _ if child == self.job.leader => {
                    self.job_end = Some(event);
                    self.ended_with_terminal = self.terminal.take_back();
                }
                _ if child == self.keeper_id() => self.keeper_end = Some(event),
                _ => {}
            }
        }
    }

    /// The job has stopped. Stop with it, so that the shell gets its prompt back, until `fg`.
    fn follow_stop(&mut self, signal: Signal) {
        let needs_terminal = matches!(signal, SIGTTIN | SIGTTOU);
        if needs_terminal {
            self.terminal.note_wanted();
            if self.terminal.offer(&self.job) {
                return self.job.pass_on(SIGCONT);
            }
        } else if signal == SIGSTOP && !self.terminal.is_lent() {
            // Whoever paused the job by its id will resume it in the same way.
            return;
        }
        let from_terminal = self.terminal.take_back() || needs_terminal;
        suffer(SIGTSTP, from_terminal);
        if !self.terminal.offer(&self.job) {
            // With no shell above us the stop is discarded, and the job would stop again at once.
            thread::sleep(POLL);
        }
        self.job.pass_on(SIGCONT);
    }

    /// A shell script stops at Ctrl-C only if it got the signal too and its command died of it.
    fn end_by(&self, signal: Signal) -> u8 {
        if signal == SIGINT {
            suffer(
                SIGINT,
                self.ended_with_terminal && !self.passed_on_interrupt,
            );
        }
        status::SIGNALLED + signal as u8
    }

    fn keeper_id(&self) -> Pid {
        Pid::from_raw(self.keeper.id().cast_signed())
    }
}

/// Lets a signal take its usual effect on this process. One that came from the terminal also goes
/// to the rest of our group, which would have got it had we not lent the terminal.
fn suffer(signal: Signal, from_terminal: bool) {
    let only = SigSet::from(signal);
    let _ = only.thread_unblock();
    let _ = if from_terminal {
        killpg(getpgrp(), signal)
    } else {
        raise(signal)
    };
    let _ = only.thread_block();
}
