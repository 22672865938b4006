//! The default command: serve a file's pools until a signal says otherwise.

use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2};
use tracing::{error, info};

use super::daemon::{self, PidFile};
use super::flags::ServeFlags;
use super::logging::Log;
use super::ports::{Ports, admin_tls};
use super::signals::Signals;
use super::{block_on, complain, load_config, print_warnings, say};
use crate::admin::{self, Status};
use crate::server::{Options, Supervisor};

pub fn main(flags: &ServeFlags) -> Result<ExitCode> {
    if flags.describe_stats {
        say(admin::describe_stats());
        return Ok(ExitCode::SUCCESS);
    }
    if flags.test_conf {
        return Ok(test_conf(&flags.file.conf_file));
    }
    if flags.daemonize && !daemon::is_in_background() {
        if flags.output.is_none() {
            complain("warning: with -d and no -o FILE, the log is discarded");
        }
        return daemon::start_in_background();
    }
    let log = Log::start(flags.verbose, flags.output.as_deref(), flags.log_format)?;
    block_on(serve(flags, log)).inspect_err(|error| {
        if flags.output.is_some() {
            error!("{error:#}");
        }
    })
}

fn test_conf(path: &Path) -> ExitCode {
    let (verdict, status) = match load_config(path) {
        Ok(config) => {
            print_warnings(&config);
            ("ok", ExitCode::SUCCESS)
        }
        Err(error) => {
            complain(error);
            ("invalid", ExitCode::FAILURE)
        }
    };
    let path = path.display();
    complain(format_args!(
        "configuration file '{path}' syntax is {verdict}"
    ));
    status
}

async fn serve(flags: &ServeFlags, mut log: Log) -> Result<ExitCode> {
    let path = &flags.file.conf_file;
    let config = load_config(path)?;
    let mut signals =
        Signals::catch(&[SIGINT, SIGTERM, SIGHUP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2])?;
    let status = Arc::new(Status::default());
    let mut ports = Ports::open(flags, &config, &status).await?;
    let options = Options {
        threads: flags.threads,
        max_clients: flags.max_clients.map(NonZeroUsize::get),
        max_memory: flags.max_memory,
        drain_timeout: flags.drain_timeout,
    };
    let mut supervisor = Supervisor::start(&config, options, Arc::clone(&status)).await?;
    let _pid_file = flags.pid_file.as_deref().map(PidFile::write).transpose()?;
    let version = env!("CARGO_PKG_VERSION");
    info!(version, threads = flags.threads, "started");
    if flags.daemonize {
        daemon::detach()?;
    }
    daemon::notify("READY=1");

    loop {
        match signals.next().await {
            SIGTERM => {
                ports.leave_to_successor().await;
                return Ok(drain(supervisor, signals).await);
            }
            SIGINT => return Ok(interrupted()),
            SIGHUP => {
                if let Err(error) = log.reopen() {
                    error!("{error:#}");
                }
                reload(flags, &mut supervisor, &mut ports, &status).await;
            }
            SIGTTIN => log.change_verbosity(1),
            SIGTTOU => log.change_verbosity(-1),
            other => info!("{other} ignored"),
        }
    }
}

async fn reload(
    flags: &ServeFlags,
    supervisor: &mut Supervisor,
    ports: &mut Ports,
    status: &Status,
) {
    let path = &flags.file.conf_file;
    let apply = async {
        let (config, tls) = (load_config(path)?, admin_tls(flags)?);
        supervisor.apply(&config).await?;
        status.set_tls(tls);
        ports.follow(&config);
        anyhow::Ok(())
    };
    let outcome = apply.await;
    status.last_reload_failed.set(outcome.is_err());
    match outcome {
        Ok(()) => {
            status.reloads.increment();
            info!(file = %path.display(), "reloaded");
        }
        Err(error) => {
            status.reload_failures.increment();
            error!("reload failed, and nothing changed: {error:#}");
        }
    }
}

async fn drain(supervisor: Supervisor, mut signals: Signals) -> ExitCode {
    info!("draining");
    daemon::notify("STOPPING=1");
    tokio::select! {
        () = supervisor.drain() => {
            info!("stopped");
            ExitCode::SUCCESS
        }
        () = signals.wait_for(SIGINT) => interrupted(),
    }
}

fn interrupted() -> ExitCode {
    info!("interrupted: stopping at once");
    ExitCode::FAILURE
}
