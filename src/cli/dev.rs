//! `redlock-proxy dev`: real masters and shards in a temporary folder, and a proxy before them.

use std::env;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use tokio::time::{sleep, timeout};

use super::flags::{DevFlags, LogFormat};
use super::logging::Log;
use super::signals::Signals;
use super::{block_on, say};
use crate::admin::{self, Access, Status};
use crate::config;
use crate::server::{Options, Supervisor};

const SHARDS: [&str; 2] = ["shard-a", "shard-b"];
const MASTERS: [&str; 5] = ["master-1", "master-2", "master-3", "master-4", "master-5"];
const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];
const PAGE_PORT: u16 = 9121;
const WARNINGS_ONLY: u32 = 4;
/// Another process may take a free port before the server does.
const START_ATTEMPTS: usize = 3;
const MAX_START_TIME: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

const HOW_TO_INSTALL: &str = "\
dev needs redis-server or valkey-server on the PATH. Install one:
  Debian, Ubuntu   sudo apt-get install redis-server
  Fedora           sudo dnf install valkey
  Alpine           sudo apk add redis
  macOS            brew install redis";

pub fn main(flags: &DevFlags) -> Result<ExitCode> {
    let mut log = Log::start(WARNINGS_ONLY, None, LogFormat::Text)?;
    block_on(async {
        let mut signals = Signals::catch(&[SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
        let folder = tempfile::Builder::new().prefix("redlock-proxy-").tempdir();
        let folder = folder.context("cannot make a temporary folder")?;
        let _running = tokio::select! {
            biased;
            _ = signals.next() => return Ok(ExitCode::SUCCESS),
            started = timeout(MAX_START_TIME, start(flags, folder.path())) => {
                started.context("the servers did not start in time")??
            }
        };
        signals.next().await;
        // That the servers are going down is no news.
        log.change_verbosity(-1);
        Ok(ExitCode::SUCCESS)
    })
}

async fn start(flags: &DevFlags, folder: &Path) -> Result<(Supervisor, Vec<Server>)> {
    let port = flags.port;
    // Held while the servers choose their ports, so that none of them gets this one.
    let reserved = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot serve on port {port} (choose another with --port)"))?;
    let page = listen_for_page(flags.admin_port).await?;
    let page_address = page.local_addr()?;
    let names = SHARDS.into_iter().chain(MASTERS);
    let servers = try_join_all(names.map(|name| Server::start(name, folder))).await?;
    let file = folder.join("redlock-proxy.yml");
    fs::write(&file, settings(port, &servers))?;
    drop(reserved);

    let status = Arc::new(Status::default());
    tokio::spawn(admin::serve_http(page, Access::Open, Arc::clone(&status)));
    let options = Options {
        threads: 1,
        max_clients: None,
        max_memory: None,
        drain_timeout: Duration::ZERO,
    };
    let proxy = Supervisor::start(&config::load(&file)?, options, Arc::clone(&status)).await?;
    while status.why_not_ready().is_some() {
        sleep(POLL).await;
    }
    say(welcome(port, page_address, &servers, &file));
    Ok((proxy, servers))
}

async fn listen_for_page(port: Option<u16>) -> Result<tokio::net::TcpListener> {
    let bind = |port| tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = match bind(port.unwrap_or(PAGE_PORT)).await {
        Err(_) if port.is_none() => bind(0).await,
        bound => bound,
    };
    listener.context("cannot serve the status page (choose another port with --admin-port)")
}

fn settings(port: u16, servers: &[Server]) -> String {
    let (shards, masters) = servers.split_at(SHARDS.len());
    let history = shards[0].port;
    let shards = rows(shards, |s| {
        format!("    - 127.0.0.1:{}:1 {}", s.port, s.name)
    });
    let masters = rows(masters, |s| {
        format!("      - 127.0.0.1:{} {}", s.port, s.name)
    });
    format!(
        "\
dev:
  listen: 127.0.0.1:{port}
  redis: true
  hash_tag: \"{{}}\"
  timeout: 5000
  allow_commands: [LOCKBREAK, PROXY, CLIENT KILL, CLIENT UNBLOCK]
  servers:
{shards}
  locks:
    history: {{server: \"127.0.0.1:{history}\", max_size: 64MiB}}
    masters:
{masters}
"
    )
}

fn welcome(port: u16, page: SocketAddr, servers: &[Server], file: &Path) -> String {
    let servers = rows(servers, |s| {
        format!(
            "  {:<9} 127.0.0.1:{:<6} pid {}",
            s.name,
            s.port,
            s.process.id()
        )
    });
    let url = match port {
        super::flags::DEV_PORT => String::new(),
        _ => format!(" --url redis://127.0.0.1:{port}"),
    };
    let (file, program) = (file.display(), own_command());
    format!(
        "\
redlock-proxy is ready on 127.0.0.1:{port}, with the settings in {file}

{servers}

The status page is at http://{page}/

In another terminal, try:

  redis-cli -p {port} LOCK orders 60000          # a token, the validity, a fence, the wait
  redis-cli -p {port} LOCKINFO orders
  redis-cli -p {port} EXTEND orders TOKEN 60000
  redis-cli -p {port} UNLOCK orders TOKEN
  redis-cli -p {port} LOCKHISTORY orders
  redis-cli -p {port} SET greeting hello
  redis-cli -p {port} GET greeting
  {program} run nightly{url} -- sleep 5

Kill any two masters and locks still work. Ctrl-C stops everything and discards the data."
    )
}

/// What to type in a shell to run this very program.
fn own_command() -> String {
    const NAME: &str = "redlock-proxy";
    let Ok(own) = env::current_exe().and_then(fs::canonicalize) else {
        return NAME.to_owned();
    };
    let on_path = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .find_map(|folder| folder.join(NAME).canonicalize().ok());
    if on_path.as_ref() == Some(&own) {
        return NAME.to_owned();
    }
    let path = own.display().to_string();
    if path
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c))
    {
        return path;
    }
    format!("'{}'", path.replace('\'', r"'\''"))
}

fn rows(servers: &[Server], row: impl Fn(&Server) -> String) -> String {
    servers.iter().map(row).collect::<Vec<_>>().join("\n")
}

/// Killed on drop.
struct Server {
    name: &'static str,
    port: u16,
    log: PathBuf,
    process: Child,
}

impl Server {
    async fn start(name: &'static str, folder: &Path) -> Result<Self> {
        let mut log = String::new();
        for _ in 0..START_ATTEMPTS {
            let mut server = Self::spawn(name, folder)?;
            loop {
                let ended = server.process.try_wait()?.is_some();
                log = String::from_utf8_lossy(&fs::read(&server.log)?).into_owned();
                if ended {
                    break;
                }
                // Its log is asked, not its port, where a stranger might answer.
                if log.contains("Ready to accept connections") {
                    return Ok(server);
                }
                sleep(POLL).await;
            }
        }
        bail!("{name} would not start. It said:\n{}", log.trim_end())
    }

    fn spawn(name: &'static str, folder: &Path) -> Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let log = folder.join(format!("{name}.log"));
        let output = File::create(&log)?;
        for program in PROGRAMS {
            let spawned = Command::new(program)
                .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
                .args(["--save", "", "--appendonly", "no"])
                .current_dir(folder)
                .stdin(Stdio::null())
                .stdout(output.try_clone()?)
                .stderr(output.try_clone()?)
                .spawn();
            match spawned {
                Ok(process) => {
                    return Ok(Self {
                        name,
                        port,
                        log,
                        process,
                    });
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error).context(format!("cannot start {program}")),
            }
        }
        bail!(HOW_TO_INSTALL)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
