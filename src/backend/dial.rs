//! Opens a socket to an address, with TLS where it is asked for.

use std::io;
use std::time::Duration;

use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::{Error, Stream};
use crate::config::{Address, Endpoint};

/// Leaves time for two lost SYNs.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A vanished host is noticed in about half a minute, even with no `timeout` set.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5))
    .with_retries(3);

/// Resolves the host's name anew each time. `address` is the endpoint's own, or the one that
/// Sentinel gave for it.
pub(super) async fn dial(address: &Address, endpoint: &Endpoint) -> Result<Stream, Error> {
    let (stream, host) = match address {
        Address::Tcp { host, port } => (Stream::Tcp(tcp(host, *port).await?), host.as_str()),
        Address::Unix(path) => (Stream::Unix(UnixStream::connect(path).await?), "localhost"),
        Address::Sentinel { .. } => {
            return Err(Error::Sentinel(format!("{address} has no address")));
        }
    };
    let Some(tls) = &endpoint.tls else {
        return Ok(stream);
    };
    let name = endpoint.tls_server_name.as_deref().unwrap_or(host);
    let name = ServerName::try_from(name.to_owned())
        .map_err(|_| Error::Io(format!("'{name}' cannot be a certificate's name")))?;
    let handshake = TlsConnector::from(tls.config.clone()).connect(name, stream);
    match handshake.await {
        Ok(stream) => Ok(Stream::Tls(Box::new(stream.into()))),
        Err(error) => Err(Error::Io(format!(
            "TLS handshake failed: {}",
            explain(&error)
        ))),
    }
}

/// `openssl req -x509` makes such a certificate by default, and rustls has only a code for it.
fn explain(error: &io::Error) -> String {
    let text = error.to_string();
    if text.contains("CaUsedAsEndEntity") {
        return "the server shows an authority's certificate (CA:TRUE) as its own; give it one \
                with basicConstraints=CA:FALSE, which may be self-signed"
            .to_owned();
    }
    text
}

async fn tcp(host: &str, port: u16) -> Result<TcpStream, Error> {
    if host == "?" {
        return Err(Error::UnknownAddress);
    }
    let connect = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect((host, port)));
    let socket = connect.await.map_err(|_| Error::TimedOut)??;
    // Dialling a closed local port in the ephemeral range can connect the socket to itself.
    if socket.local_addr()? == socket.peer_addr()? {
        return Err(Error::Io("Connection refused".to_owned()));
    }
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(socket)
}
