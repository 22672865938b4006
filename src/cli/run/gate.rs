//! The job's first process. It turns into the user's command only when the keeper allows it.
//!
//! The keeper knows its id by then, so there is no moment at which the command runs and the keeper
//! could not stop it. The permit has a deadline, in case either of the two pauses in between.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use nix::errno::Errno;

use super::{GATE, status};
use crate::cli::complain;

const DESCRIPTORS: &str = match cfg!(target_os = "linux") {
    true => "/proc/self/fd",
    false => "/dev/fd",
};

/// The keeper's line to the gate: Unix microseconds, since processes cannot share an `Instant`.
pub fn permit(until: Instant) -> u128 {
    // In this order, a pause between the two readings only shortens the permit.
    let now = unix_time();
    (now + until.saturating_duration_since(Instant::now())).as_micros()
}

/// `pipe` is the number of the descriptor on which the keeper writes. Returns only if the command
/// did not start.
pub fn main(pipe: &OsStr, command: &[OsString]) -> Result<u8> {
    let pipe = pipe.to_str().and_then(|number| number.parse().ok());
    let line = read_line(pipe.with_context(|| format!("{GATE} is for run's own use; unset it"))?)
        .context("cannot hear from the process that keeps the lock")?;
    // With no permit, the keeper has said why.
    let Ok(deadline) = line.trim_end().parse::<u128>() else {
        return Ok(status::UNAVAILABLE);
    };
    if unix_time().as_micros() >= deadline {
        complain("run was paused for most of a lease, so the command was not started");
        return Ok(status::UNAVAILABLE);
    }
    let error = become_command(command);
    let cause = Errno::from_raw(error.raw_os_error().unwrap_or(0)).desc();
    complain(format_args!("cannot run {:?}: {cause}", command[0]));
    Ok(match error.kind() {
        ErrorKind::NotFound => status::NOT_FOUND,
        _ => status::NOT_EXECUTABLE,
    })
}

fn unix_time() -> Duration {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap_or_default()
}

/// Closes the pipe, so that the command does not inherit it.
fn read_line(pipe: RawFd) -> io::Result<String> {
    let mut reader = BufReader::new(File::open(format!("{DESCRIPTORS}/{pipe}"))?);
    nix::unistd::close(pipe)?;
    let mut line = String::new();
    reader.read_line(&mut line)?;
    Ok(line)
}

fn become_command(command: &[OsString]) -> io::Error {
    let exec = |program: &mut Command| program.env_remove(GATE).exec();
    let error = exec(Command::new(&command[0]).args(&command[1..]));
    if error.raw_os_error() != Some(Errno::ENOEXEC as i32) {
        return error;
    }
    // A script with no `#!` line.
    let shell = ["-c", r#"exec "$0" "$@""#];
    exec(Command::new("/bin/sh").args(shell).args(command))
}
