//! The command line: flags, and the subcommands that they select.

mod check;
mod daemon;
mod dev;
mod flags;
mod generate;
mod logging;
mod ports;
mod repeats;
mod run;
mod serve;
mod signals;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::runtime::{Builder, LocalOptions};

use crate::command;
use crate::config::{self, Config};
use flags::{Cli, Command};

pub fn main() -> ExitCode {
    dispatch(Cli::parse()).unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn dispatch(cli: Cli) -> Result<ExitCode> {
    match cli.command {
        None => serve::main(&cli.serve),
        Some(Command::Check(flags)) => check::run(&load_config(&flags.file.conf_file)?, &flags),
        Some(Command::Dev(flags)) => dev::main(&flags),
        Some(Command::Run(flags)) => run::main(&flags),
        Some(Command::Generate { folder }) => generate::main(&folder),
    }
}

/// Loads the file, and adds the warnings that need the table of commands.
fn load_config(path: &Path) -> Result<Config> {
    let mut config = config::load(path)?;
    for pool in &config.pools {
        let mut lists = vec![(pool.name.clone(), &pool.allow_commands, &pool.deny_commands)];
        lists.extend(pool.users.iter().map(|user| {
            let place = format!("{}.users.{}", pool.name, user.name);
            (place, &user.allow_commands, &user.deny_commands)
        }));
        for (place, allowed, denied) in lists {
            for (key, names) in [("allow_commands", allowed), ("deny_commands", denied)] {
                let unknown = |name: &&String| command::named(name.as_bytes()).is_none();
                config.warnings.extend(names.iter().filter(unknown).map(|name| {
                    format!("{place}.{key}: {name:?} is not a command of Redis itself; check its spelling")
                }));
            }
        }
    }
    Ok(config)
}

fn print_warnings(config: &Config) {
    for warning in &config.warnings {
        complain(format_args!("warning: {warning}"));
    }
}

/// Unlike `println!`, this does not panic when nobody is reading.
fn say(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

fn complain(text: impl Display) {
    let _ = io::stderr().write_all(format!("redlock-proxy: {text}\n").as_bytes());
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build_local(LocalOptions::default())
        .context("cannot start")?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
