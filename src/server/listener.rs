//! Listening sockets, TCP and Unix.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::net::{TcpListener, UnixListener};

use crate::config::{Listen, Pool};

/// A `listen` setting with its host name resolved, so that two spellings of it are equal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ListenAddress {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl ListenAddress {
    pub async fn resolve(listen: &Listen) -> io::Result<Self> {
        match listen {
            Listen::Unix { path, .. } => Ok(Self::Unix(path.clone())),
            Listen::Tcp { host, port } => {
                let addresses = tokio::net::lookup_host((host.as_str(), *port)).await?;
                // For a name like `localhost`, IPv4 is what every client can reach.
                let address = addresses.min_by_key(SocketAddr::is_ipv6);
                address
                    .map(Self::Tcp)
                    .ok_or_else(|| io::Error::other("the host has no address"))
            }
        }
    }

    pub fn shares_port_with(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Tcp(a), Self::Tcp(b)) if a.port() == b.port())
    }
}

pub struct Listener {
    pub place: ListenAddress,
    kind: Kind,
}

enum Kind {
    Tcp(TcpListener),
    Unix(UnixListener, SocketFile),
}

impl Listener {
    /// `leaving` are listeners on the same port that will close once this one has taken over.
    pub fn bind(place: ListenAddress, pool: &Pool, leaving: &[&Self]) -> io::Result<Self> {
        let (socket, address) = match &place {
            ListenAddress::Tcp(address) => {
                let socket = Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
                socket.set_reuse_address(true)?;
                (socket, SockAddr::from(*address))
            }
            ListenAddress::Unix(path) => {
                remove_stale_socket(path)?;
                let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
                (socket, SockAddr::unix(path)?)
            }
        };
        socket.set_nonblocking(true)?;
        let file = sharing_port(&socket, leaving, || {
            socket.bind(&address)?;
            let file = address.as_pathname().map(SocketFile::new).transpose()?;
            configure(&socket, pool)?;
            Ok(file)
        })?;
        let kind = match file {
            Some(file) => Kind::Unix(UnixListener::from_std(OwnedFd::from(socket).into())?, file),
            None => Kind::Tcp(TcpListener::from_std(socket.into())?),
        };
        Ok(Self { place, kind })
    }

    /// The next client and its address. The socket belongs to no runtime, so any worker may take it.
    pub async fn accept(&self) -> io::Result<(Socket, String)> {
        match &self.kind {
            Kind::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                Ok((stream.into_std()?.into(), peer.to_string()))
            }
            Kind::Unix(listener, file) => {
                let (stream, _) = listener.accept().await?;
                let socket = OwnedFd::from(stream.into_std()?).into();
                Ok((socket, file.path.display().to_string()))
            }
        }
    }

    /// Applies a reloaded mode and backlog.
    pub fn reconfigure(&self, pool: &Pool) -> io::Result<()> {
        configure(&self.socket(), pool)
    }

    fn socket(&self) -> SockRef<'_> {
        match &self.kind {
            Kind::Tcp(listener) => listener.into(),
            Kind::Unix(listener, _) => listener.into(),
        }
    }
}

/// The mode comes first: nobody can connect before `listen`.
fn configure(socket: &Socket, pool: &Pool) -> io::Result<()> {
    if let Listen::Unix { path, mode } = &pool.listen
        && let Some(mode) = mode
    {
        fs::set_permissions(path, Permissions::from_mode(*mode))?;
    }
    socket.listen(i32::try_from(pool.backlog).unwrap_or(i32::MAX))
}

/// A move from `127.0.0.1:N` to `0.0.0.0:N` must bind the new address while the old one still
/// listens, or a failed reload would leave neither. The port is shared for that moment only.
fn sharing_port<T>(
    socket: &Socket,
    leaving: &[&Listener],
    bind: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let share = |on| {
        leaving.iter().try_for_each(|old| {
            old.socket().set_reuse_port(on)?;
            socket.set_reuse_port(on)
        })
    };
    let bound = share(true).and_then(|()| bind());
    share(false)?;
    bound
}

/// Removes what a killed proxy left behind, but neither a live socket nor somebody's file.
fn remove_stale_socket(path: &Path) -> io::Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    if !found.file_type().is_socket() {
        return Err(io::Error::other("a file that is not a socket is there"));
    }
    let probe = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    probe.set_nonblocking(true)?;
    match probe.connect(&SockAddr::unix(path)?) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        // `bind` will say what is wrong.
        _ => Ok(()),
    }
}

/// Removes a socket's file on drop, unless another process has put its own there.
struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    fn new(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            inode: fs::symlink_metadata(path)?.ino(),
        })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
