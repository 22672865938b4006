//! Listening sockets, TCP and Unix.

use std::cell::RefCell;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process;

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
                socket.set_reuse_port(pool.reuse_port)?;
                (socket, SockAddr::from(*address))
            }
            ListenAddress::Unix(path) => {
                let mut path = path.clone();
                remove_stale_socket(&path)?;
                if pool.reuse_port && path.exists() {
                    path.as_mut_os_string().push(format!(".{}", process::id()));
                    remove_stale_socket(&path)?;
                }
                let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
                (socket, SockAddr::unix(path)?)
            }
        };
        socket.set_nonblocking(true)?;
        let file = sharing_port(&socket, leaving, || {
            socket.bind(&address)?;
            let file = address.as_pathname().map(SocketFile::new).transpose()?;
            configure(&socket, file.as_ref(), pool)?;
            Ok(file)
        })?;
        let kind = match file {
            Some(file) => Kind::Unix(UnixListener::from_std(OwnedFd::from(socket).into())?, file),
            None => Kind::Tcp(TcpListener::from_std(socket.into())?),
        };
        Ok(Self { place, kind })
    }

    /// A Unix socket cannot be shared. So a successor binds another path, and this moves it over
    /// its predecessor's. There is no way back: call it when nothing else can fail.
    pub fn take_over_path(&self) -> io::Result<()> {
        if let (Kind::Unix(_, file), ListenAddress::Unix(path)) = (&self.kind, &self.place)
            && *file.path.borrow() != *path
        {
            fs::rename(&*file.path.borrow(), path)?;
            file.path.replace(path.clone());
        }
        Ok(())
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
                Ok((socket, file.path.borrow().display().to_string()))
            }
        }
    }

    /// As [`Self::accept`], for a client that is in the backlog now.
    pub fn accept_queued(&self) -> io::Result<(Socket, String)> {
        let (socket, peer) = self.socket().accept()?;
        socket.set_nonblocking(true)?;
        let peer = match &self.place {
            ListenAddress::Tcp(_) => peer.as_socket().map(|peer| peer.to_string()),
            ListenAddress::Unix(path) => Some(path.display().to_string()),
        };
        Ok((socket, peer.unwrap_or_default()))
    }

    /// Applies a reloaded mode, backlog and `reuseport`.
    pub fn reconfigure(&self, pool: &Pool) -> io::Result<()> {
        match &self.kind {
            Kind::Tcp(_) => {
                self.socket().set_reuse_port(pool.reuse_port)?;
                configure(&self.socket(), None, pool)
            }
            Kind::Unix(_, file) => configure(&self.socket(), Some(file), pool),
        }
    }

    fn socket(&self) -> SockRef<'_> {
        match &self.kind {
            Kind::Tcp(listener) => listener.into(),
            Kind::Unix(listener, _) => listener.into(),
        }
    }
}

/// The mode comes first: nobody can connect before `listen`.
fn configure(socket: &Socket, file: Option<&SocketFile>, pool: &Pool) -> io::Result<()> {
    if let Listen::Unix {
        mode: Some(mode), ..
    } = &pool.listen
        && let Some(file) = file.filter(|file| file.is_ours())
    {
        fs::set_permissions(&*file.path.borrow(), Permissions::from_mode(*mode))?;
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
    if leaving.is_empty() {
        return bind();
    }
    let mut sockets: Vec<_> = leaving.iter().map(|old| old.socket()).collect();
    sockets.push(socket.into());
    let settings: Vec<bool> = sockets
        .iter()
        .map(|it| it.reuse_port())
        .collect::<io::Result<_>>()?;
    let shared = sockets.iter().try_for_each(|it| it.set_reuse_port(true));
    let bound = shared.and_then(|()| bind());
    for (socket, setting) in sockets.iter().zip(settings) {
        socket.set_reuse_port(setting)?;
    }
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
    path: RefCell<PathBuf>,
    inode: u64,
}

impl SocketFile {
    fn new(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: RefCell::new(path.to_owned()),
            inode: fs::symlink_metadata(path)?.ino(),
        })
    }

    fn is_ours(&self) -> bool {
        fs::symlink_metadata(&*self.path.borrow()).is_ok_and(|found| found.ino() == self.inode)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.is_ours() {
            let _ = fs::remove_file(self.path.get_mut());
        }
    }
}
