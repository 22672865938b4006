//! The task that accepts one pool's clients.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use nix::errno::Errno;
use tokio::time::sleep;

use super::dispatcher::Dispatcher;
use super::listener::Listener;
use super::pool::PoolPlan;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

pub async fn accept_clients(listener: Rc<Listener>, pool: PoolPlan, dispatcher: Rc<Dispatcher>) {
    // Given up when descriptors run out, so that a client is refused and not left hanging.
    let mut spare = None;
    loop {
        spare = spare.or_else(|| File::open("/dev/null").ok());
        match listener.accept().await {
            Ok((socket, peer)) => dispatcher.dispatch(socket, peer, &pool).await,
            Err(error) if is_exhaustion(&error) && spare.take().is_some() => {
                if let Some(Ok((socket, _))) = listener.accept().now_or_never() {
                    dispatcher.refuse(socket, &pool, "the proxy is out of file descriptors");
                }
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                dispatcher.log_refusal(&pool, &error.to_string());
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

/// Closes a listener. That would reset the clients in its backlog, even with a successor listening.
pub async fn accept_last_clients(listener: Rc<Listener>, pool: &PoolPlan, dispatcher: &Dispatcher) {
    let queued = std::iter::from_fn(|| listener.accept_queued().ok());
    // More than the backlog holds, since it goes on filling, but not without end.
    let clients: Vec<_> = queued
        .take(2 * (pool.settings.backlog as usize + 1))
        .collect();
    drop(listener);
    for (socket, peer) in clients {
        dispatcher.dispatch(socket, peer, pool).await;
    }
}

fn is_exhaustion(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE))
}
