//! The flags. The one-letter ones, and their long forms, are twemproxy's.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};

pub const DEV_PORT: u16 = 22121;
/// EX_TEMPFAIL in sysexits.h.
const BUSY_STATUS: u8 = 75;
const MAX_THREADS: usize = 1024;
const MIN_MEMORY_BYTES: usize = 16 << 20;
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Parser)]
#[command(version, about, args_override_self = true)]
#[command(args_conflicts_with_subcommands = true, disable_help_flag = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub serve: ServeFlags,

    /// Print help
    #[arg(short, long, short_alias = '?', action = ArgAction::Help, global = true)]
    #[arg(display_order = 100)]
    help: Option<bool>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Try it out: start five masters, two shards and a proxy on this machine
    Dev(DevFlags),
    /// Show every master and shard, and whether locks could be granted safely
    Check(CheckFlags),
    /// Run a command while holding a lock
    Run(Box<RunFlags>),
    /// Write the man pages and shell completions into a folder
    Generate { folder: PathBuf },
}

#[derive(Args)]
pub struct FileFlag {
    /// The settings file
    #[arg(
        short,
        long,
        value_name = "FILE",
        default_value = "conf/nutcracker.yml"
    )]
    pub conf_file: PathBuf,
}

#[derive(Args)]
pub struct CheckFlags {
    #[command(flatten)]
    pub file: FileFlag,

    /// Pass only if every master votes and no change is under way: the gate between a roll-out's steps
    #[arg(long)]
    pub settled: bool,

    /// Wait up to this long for that
    #[arg(long, value_name = "TIME", requires = "settled", value_parser = duration)]
    pub wait: Option<Duration>,
}

#[derive(Args)]
pub struct ServeFlags {
    #[command(flatten)]
    pub file: FileFlag,

    /// Check the settings file and exit
    #[arg(short, long)]
    pub test_conf: bool,

    /// Worker threads; auto is one for each CPU
    #[arg(long, value_name = "N|auto", default_value = "1", value_parser = threads)]
    pub threads: usize,

    /// Serve the status page, /metrics, /healthz and /readyz here
    #[arg(long, value_name = "HOST:PORT")]
    pub admin_addr: Option<String>,

    /// Serve --admin-addr with TLS, and show this certificate
    #[arg(long, value_name = "FILE", requires_all = ["admin_addr", "admin_key"])]
    pub admin_cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "admin_cert")]
    pub admin_key: Option<PathBuf>,

    /// Most clients, over all pools [default: what the descriptor limit has room for]
    #[arg(long, value_name = "N")]
    pub max_clients: Option<NonZeroUsize>,

    /// Most memory for clients' requests and replies, such as 256MiB
    /// [default: half of the cgroup's limit, or of the machine's memory]
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    pub max_memory: Option<usize>,

    /// How long clients get to finish after SIGTERM, or when a reload removes their pool
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub drain_timeout: Duration,

    /// Log level: 0-3 errors, 4 warnings, 5 information, 6-7 debug, 8-11 trace
    #[arg(short, long, value_name = "N", default_value_t = 5)]
    pub verbose: u32,

    /// Append the log to this file [default: standard error]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// The form of a log line
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// Go into the background once the pools are listening
    #[arg(short, long)]
    pub daemonize: bool,

    /// Keep the process id in this file
    #[arg(short, long, value_name = "FILE")]
    pub pid_file: Option<PathBuf>,

    /// The port of twemproxy's JSON stats; 0 turns it off [default: 22222]
    #[arg(short, long, value_name = "PORT")]
    pub stats_port: Option<u16>,

    /// The address of the stats port
    #[arg(short = 'a', long, value_name = "HOST", default_value = "127.0.0.1")]
    pub stats_addr: String,

    /// List the fields of the stats port and exit
    #[arg(short = 'D', long)]
    pub describe_stats: bool,

    /// Accepted and ignored: the stats are always current
    #[arg(short = 'i', long, value_name = "MS")]
    stats_interval: Option<u64>,

    /// Accepted and ignored: buffers size themselves
    #[arg(short, long, value_name = "BYTES")]
    mbuf_size: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct DevFlags {
    /// The port to serve on, at 127.0.0.1
    #[arg(long, default_value_t = DEV_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: u16,

    /// The status page's port, at 127.0.0.1 [default: 9121, or any free one if that is taken]
    #[arg(long, value_name = "PORT")]
    pub admin_port: Option<u16>,
}

#[derive(Args)]
#[command(after_help = "\
The command finds REDLOCK_NAME, REDLOCK_TOKEN and REDLOCK_FENCE in its environment.

The exit status is the command's own, or:
  75  the lock is busy
  76  the lock was lost, and the command was stopped
  74  the command succeeded, but --once could not record that
  69  no proxy could say whether the lock is free
  64  a wrong URL, or a request that the proxy refuses")]
pub struct RunFlags {
    /// The lock's name
    pub name: OsString,

    /// A proxy: redis://[user:password@]host:port, rediss://..., or a socket's path.
    /// Repeat it to name others to move to
    #[arg(
        long = "url",
        value_name = "URL",
        default_value = "redis://127.0.0.1:22121"
    )]
    #[arg(env = "REDLOCK_URL", hide_env_values = true, value_delimiter = ',')]
    pub urls: Vec<String>,

    /// The lease: how long the lock stays taken if this machine dies
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub ttl: Duration,

    /// Wait in line for up to this long
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = duration)]
    pub wait: Duration,

    /// Hold the lock together with other shared holders
    #[arg(long, conflicts_with_all = ["permits", "once"])]
    pub shared: bool,

    /// Hold one of N permits, so that at most N commands run at once
    #[arg(long, value_name = "N", conflicts_with = "once")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    pub permits: Option<u16>,

    /// Record a success for this long, and skip the command while there is such a record
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    pub once: Option<Duration>,

    /// The label that LOCKINFO shows [default: host:pid]
    #[arg(long, value_name = "LABEL")]
    pub owner: Option<String>,

    /// The exit status when the lock is busy; 0 keeps cron quiet
    #[arg(long, value_name = "N", default_value_t = BUSY_STATUS)]
    pub busy_status: u8,

    /// For rediss://, the authorities to trust [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub cacert: Option<PathBuf>,

    /// For rediss://, a client certificate
    #[arg(long, value_name = "FILE", requires = "key")]
    pub cert: Option<PathBuf>,

    /// The client certificate's key
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,

    /// The command and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

fn threads(text: &str) -> Result<usize, String> {
    if text == "auto" {
        return Ok(std::thread::available_parallelism().map_or(1, NonZeroUsize::get));
    }
    let count = text.parse().ok();
    count
        .filter(|count| (1..=MAX_THREADS).contains(count))
        .ok_or_else(|| format!("give a number from 1 to {MAX_THREADS}, or auto"))
}

fn memory_size(text: &str) -> Result<usize, &'static str> {
    match crate::config::parse_size(text) {
        Some(bytes @ MIN_MEMORY_BYTES..) => Ok(bytes),
        Some(_) => Err("give at least 16MiB"),
        None => Err("give a whole number and a unit, such as 256MiB, 2GiB or 500MB"),
    }
}

fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    let time = duration(text)?;
    (time.as_millis() > 0)
        .then_some(time)
        .ok_or("give at least 1ms")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    match crate::config::parse_duration(text) {
        Some(duration) if duration <= MAX_DURATION => Ok(duration),
        Some(_) => Err("give a time of 365 days at most"),
        None => Err("give a time with its unit, such as 500ms, 10s or 2m"),
    }
}
