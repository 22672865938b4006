//! The admin port and the stats port.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use socket2::{SockRef, Socket};
use tokio::net::{TcpListener, TcpSocket, ToSocketAddrs, lookup_host};
use tokio::task::JoinSet;
use tracing::warn;

use super::flags::ServeFlags;
use crate::admin::{self, Access, Status};
use crate::config::{self, Config};

const DEFAULT_STATS_PORT: u16 = 22222;
const BACKLOG: u32 = 128;

pub struct Ports {
    admin: Option<Port>,
    stats: Option<Port>,
    /// Whether a successor may bind them too.
    is_shared: bool,
    has_tls: bool,
}

struct Port {
    /// A second handle on the listener, for its options.
    socket: Socket,
    task: JoinSet<()>,
}

impl Ports {
    pub async fn open(flags: &ServeFlags, config: &Config, status: &Arc<Status>) -> Result<Self> {
        let is_shared = has_reuseport(config);
        status.set_tls(admin_tls(flags)?);
        let (mut admin, mut stats) = (None, None);
        if let Some(address) = &flags.admin_addr {
            let serve = |listener| admin::serve_http(listener, Access::ByLogin, Arc::clone(status));
            let port = Port::open(address, is_shared, serve).await;
            admin = Some(port.with_context(|| format!("cannot use --admin-addr {address}"))?);
        }
        let number = flags.stats_port.unwrap_or(DEFAULT_STATS_PORT);
        if number != 0 {
            let host = flags.stats_addr.trim_matches(['[', ']']);
            let serve = |listener| admin::serve_stats(listener, Arc::clone(status));
            let port = Port::open((host, number), is_shared, serve).await;
            match port.with_context(|| format!("cannot open stats port {number} on {host}")) {
                Ok(port) => stats = Some(port),
                Err(error) if flags.stats_port.is_none() => {
                    warn!(
                        "{error:#}; serving without it (choose a port with -s, or none with -s 0)"
                    );
                }
                Err(error) => return Err(error),
            }
        }
        let has_tls = flags.admin_cert.is_some();
        let ports = Self {
            admin,
            stats,
            is_shared,
            has_tls,
        };
        ports.warn_of_clear_passwords(config);
        Ok(ports)
    }

    pub fn follow(&mut self, config: &Config) {
        self.warn_of_clear_passwords(config);
        self.is_shared = has_reuseport(config);
        for port in self.admin.iter().chain(&self.stats) {
            if let Err(error) = port.socket.set_reuse_port(self.is_shared) {
                warn!(%error, "cannot apply reuseport to the admin and stats ports");
            }
        }
    }

    fn warn_of_clear_passwords(&self, config: &Config) {
        let address = self
            .admin
            .as_ref()
            .and_then(|port| port.socket.local_addr().ok()?.as_socket());
        let mut users = config.pools.iter().flat_map(|pool| &pool.users);
        if address.is_some_and(|it| !it.ip().to_canonical().is_loopback())
            && !self.has_tls
            && users.any(|it| it.is_admin)
        {
            warn!(
                "admins who log in to the status page send their passwords in the clear; give \
                 --admin-cert and --admin-key, or an --admin-addr on loopback"
            );
        }
    }

    /// The admin port stays to report the drain, unless it would do so in a successor's name.
    pub async fn leave_to_successor(&mut self) {
        let admin = self.admin.take_if(|_| self.is_shared);
        for mut port in self.stats.take().into_iter().chain(admin) {
            port.task.shutdown().await;
        }
    }
}

impl Port {
    async fn open<F: Future<Output = ()> + Send + 'static>(
        address: impl ToSocketAddrs,
        is_shared: bool,
        serve: impl FnOnce(TcpListener) -> F,
    ) -> io::Result<Self> {
        let mut listener = Err(io::Error::other("the host has no address"));
        for address in lookup_host(address).await? {
            listener = listener.or_else(|_| listen(address, is_shared));
        }
        let (listener, mut task) = (listener?, JoinSet::new());
        let socket = SockRef::from(&listener).try_clone()?;
        task.spawn(serve(listener));
        Ok(Self { socket, task })
    }
}

pub fn admin_tls(flags: &ServeFlags) -> Result<Option<Arc<rustls::ServerConfig>>> {
    let Some((cert, key)) = flags.admin_cert.as_ref().zip(flags.admin_key.as_ref()) else {
        return Ok(None);
    };
    let (tls, warnings) = config::server_tls_from_files(cert, key)
        .map_err(|fault| anyhow!("cannot use --admin-cert and --admin-key: {fault}"))?;
    for warning in warnings {
        warn!("--admin-cert: {}", warning.trim_start_matches("line 1: "));
    }
    Ok(Some(tls.config))
}

fn listen(address: SocketAddr, is_shared: bool) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(is_shared)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn has_reuseport(config: &Config) -> bool {
    config.pools.iter().any(|pool| pool.reuse_port)
}
