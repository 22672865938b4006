//! The task that accepts one pool's clients.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use nix::errno::Errno;
use socket2::{SockAddr, Socket};
use tokio::io::Interest;
use tokio::time::sleep;

use super::admission::Admission;
use super::listener::Listener;
use super::worker::PoolPlan;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);
const OUT_OF_DESCRIPTORS: &str = "the proxy is out of file descriptors";

pub async fn accept_clients(listener: Rc<Listener>, pool: PoolPlan, admission: Rc<Admission>) {
    // Given up when descriptors run out, so that a client is refused and not left hanging.
    let mut spare = None;
    loop {
        spare = spare.or_else(|| File::open("/dev/null").ok());
        let next = listener
            .socket
            .async_io(Interest::READABLE, |socket| accept(socket, &mut spare, &admission, &pool));
        match next.await {
            Ok(Some((socket, address))) => {
                let peer = match address.as_socket() {
                    Some(address) => address.to_string(),
                    None => pool.settings.listen.to_string(),
                };
                admission.admit(socket, peer, &pool).await;
            }
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                admission.complain(&pool, &error.to_string());
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

/// `None` when the client had to be refused.
fn accept(
    listener: &Socket,
    spare: &mut Option<File>,
    admission: &Admission,
    pool: &PoolPlan,
) -> io::Result<Option<(Socket, SockAddr)>> {
    let next = || {
        let (socket, address) = listener.accept()?;
        socket.set_nonblocking(true)?;
        Ok((socket, address))
    };
    match next() {
        Err(error) if is_exhaustion(&error) && spare.take().is_some() => {
            let refused = next().map(|(socket, _)| {
                admission.refuse(socket, pool, OUT_OF_DESCRIPTORS);
                None
            });
            *spare = File::open("/dev/null").ok();
            refused
        }
        other => other.map(Some),
    }
}

fn is_exhaustion(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE))
}
