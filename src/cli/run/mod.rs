//! `redlock-proxy run`: a command under a lock.
//!
//! There are three process groups. The *front* is the process that the user started: it starts
//! the *job*, passes signals on and shares the terminal. The *keeper* is a copy of this program
//! that takes the lock, renews it, and stops the job when it cannot. Being apart, the keeper goes
//! on renewing after Ctrl-Z, and the front and the keeper each stop the job if the other is killed.
//!
//! They talk in lines. With the lock in hand the keeper sends `ROLL_CALL`, and once that is echoed,
//! the fence and the token. The front starts the job as a *gate*, a third copy that waits, and
//! answers with its process group. The keeper renews the lock, and only then sends the gate its
//! permit to run the command. The front's last word is `SUCCEEDED` or `FAILED`. The rest is in the
//! keeper's exit status.

mod claim;
mod front;
mod gate;
mod job;
mod keeper;
mod lease;
mod offshoots;
mod proxies;
mod record;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;

use super::flags::RunFlags;

/// Marks the copy that is the keeper.
const KEEPER: &str = "REDLOCK_PROXY_KEEPER";
/// Marks the copy that is the gate.
const GATE: &str = "REDLOCK_PROXY_GATE";
const ROLL_CALL: &str = "present";
const SUCCEEDED: &str = "succeeded";
const FAILED: &str = "failed";

/// Exit statuses, from sysexits.h where it has one, and from the shell.
mod status {
    pub const REFUSED: u8 = 64;
    pub const UNAVAILABLE: u8 = 69;
    pub const NOT_RECORDED: u8 = 74;
    pub const LOST: u8 = 76;
    pub const NOT_EXECUTABLE: u8 = 126;
    pub const NOT_FOUND: u8 = 127;
    pub const SIGNALLED: u8 = 128;
}

pub fn main(flags: &RunFlags) -> Result<ExitCode> {
    let status = match (std::env::var_os(KEEPER), std::env::var_os(GATE)) {
        (Some(_), _) => keeper::main(flags)?,
        (None, Some(pipe)) => gate::main(&pipe, &flags.command)?,
        (None, None) => front::main(flags)?,
    };
    Ok(status.into())
}
