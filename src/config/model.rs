//! The settings after loading: every default filled in, every value checked.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::history::History;
use super::users::User;
use crate::placement::Scheme;

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub pools: Vec<Arc<Pool>>,
    /// Legal but unwise settings, worded for the operator.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Pool {
    pub name: String,
    pub listen: Listen,
    pub backlog: u32,
    /// Whether another process may listen at the same address.
    pub reuse_port: bool,
    pub tcp_keepalive: bool,
    pub client_limit: Option<usize>,
    /// From `client_auth` or `redis_auth`. It is one of `users`.
    pub client_credentials: Option<Credentials>,
    /// Never empty: a pool that needs no login has one user, with no password.
    pub users: Vec<Arc<User>>,
    pub client_tls: Option<Tls<rustls::ServerConfig>>,
    /// Lower-case names; a subcommand is written `config|set`.
    pub allow_commands: Vec<String>,
    pub deny_commands: Vec<String>,
    pub slowlog_threshold: Duration,
    pub data: Data,
    pub locks: Locks,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Listen {
    Tcp { host: String, port: u16 },
    Unix { path: PathBuf, mode: Option<u32> },
}

/// Where a pool's keys live, and how they are reached.
#[derive(Debug, Clone, PartialEq)]
pub struct Data {
    pub source: Source,
    pub scheme: Scheme,
    pub timeout: Option<Duration>,
    /// Set when the file pins the pool to one database.
    pub db: Option<u32>,
    pub preconnect: bool,
    pub server_connections: usize,
    pub eject: Option<Eject>,
    pub cross_shard: CrossShard,
    pub read_from: ReadFrom,
}

impl Data {
    pub fn has_no_shards(&self) -> bool {
        matches!(&self.source, Source::Servers(shards) if shards.is_empty())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    /// In twemproxy's order: by name length, then bytewise. Empty in a locks-only pool.
    Servers(Vec<Server>),
    /// Seed nodes. Nodes found through them take the first seed's credentials and TLS.
    Cluster(Vec<Endpoint>),
}

/// A shard or a lock master.
#[derive(Debug, Clone, PartialEq)]
pub struct Server {
    pub name: String,
    pub weight: u32,
    pub endpoint: Endpoint,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Eject {
    pub failure_limit: u32,
    pub retry_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CrossShard {
    Refuse,
    FirstKey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadFrom {
    Master,
    PreferReplica,
    Replica,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Locks {
    /// False for `locks: false`.
    pub is_enabled: bool,
    /// Sorted by name. `masters` is one group with an empty name; none means single-master mode.
    pub groups: Vec<Group>,
    pub prefix: String,
    pub max_ttl: Duration,
    pub timeout: Duration,
    pub clock_drift_factor: f64,
    pub retry_count: u32,
    pub retry_delay: Duration,
    pub restart_guard: RestartGuard,
    pub rejoin: bool,
    pub durable: bool,
    /// The newest stored layout that may be used.
    pub layout: u32,
    pub allow_eviction: bool,
    /// For this pool, over all threads.
    pub max_waiters: usize,
    /// Keeps FENCED's marks apart from those of other pools on the same shards. It has no colon.
    pub fence_namespace: Option<String>,
    /// A key goes by the first that it matches.
    pub adopt: Vec<Arc<super::Pattern>>,
    pub history: Option<History>,
    pub log_events: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Group {
    pub name: String,
    pub masters: Vec<Server>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RestartGuard {
    Auto,
    Strict,
    Off,
}

/// Everything needed to open a connection to one server.
#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    pub address: Address,
    pub credentials: Option<Credentials>,
    pub tls: Option<Tls<rustls::ClientConfig>>,
    /// The name that the server's certificate must bear, when it is not the host's.
    pub tls_server_name: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Address {
    /// An IPv6 host has no brackets.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
    /// Whichever server the Sentinels name as this master.
    Sentinel {
        master_name: String,
        sentinels: Vec<Endpoint>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Credentials {
    /// `None` is Redis's `default` user.
    pub user: Option<String>,
    pub password: Secret,
}

/// Text that must reach no log, metric or error.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// A rustls configuration, with its certificates already read.
#[derive(Debug, Clone)]
pub struct Tls<C> {
    pub config: Arc<C>,
    /// Of the files and options that it was built from, so that a reload can tell what changed.
    pub digest: [u8; 20],
}

impl<C> PartialEq for Tls<C> {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

fn write_host_port(f: &mut fmt::Formatter<'_>, host: &str, port: u16) -> fmt::Result {
    if host.contains(':') {
        write!(f, "[{host}]:{port}")
    } else {
        write!(f, "{host}:{port}")
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => write_host_port(f, host, *port),
            Self::Unix { path, .. } => path.display().fmt(f),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => write_host_port(f, host, *port),
            Self::Unix(path) => path.display().fmt(f),
            Self::Sentinel { master_name, .. } => write!(f, "Sentinel master {master_name}"),
        }
    }
}
