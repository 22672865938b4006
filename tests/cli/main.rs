//! The command line: flags, signals, `dev` and `run`.

mod check;
mod check_settled;
mod daemon;
mod dev;
mod flags;
mod run;
mod run_faults;
mod run_kinds;
mod run_once;
mod run_retries;
mod run_start;
mod run_terminal;
mod setup;
mod signals;
