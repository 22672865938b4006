//! Loopback ports that no other test can take.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::ops::Range;
use std::sync::Arc;

use socket2::{Domain, Socket, Type};

/// Below the kernel's ephemeral range, so that no outgoing connection lands on one.
const CANDIDATES: Range<u16> = 10_000..22_000;

/// A TCP port on 127.0.0.1, reserved until the last clone is dropped. Displays as `host:port`.
///
/// The reservation is the UDP port of the same number. It works across processes and users, lasts
/// while a server is down for a restart, and leaves no file behind.
#[derive(Clone, Debug)]
pub struct Port {
    number: u16,
    _reservation: Arc<UdpSocket>,
}

impl Port {
    pub fn reserve() -> Self {
        CANDIDATES
            .into_iter()
            .find_map(|_| Self::try_reserve(rand::random_range(CANDIDATES)))
            .expect("no free loopback port (or no free file descriptor)")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let reservation = UdpSocket::bind(address).ok()?;
        // The probe never listens: a child that another thread is forking could keep it open.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
        probe.set_reuse_address(true).ok()?;
        probe.bind(&address.into()).ok()?;
        Some(Self {
            number,
            _reservation: Arc::new(reservation),
        })
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn addr(&self) -> String {
        self.to_string()
    }

    /// Whether something listens on it.
    pub fn accepts(&self) -> bool {
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.number)).is_ok()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "127.0.0.1:{}", self.number)
    }
}
