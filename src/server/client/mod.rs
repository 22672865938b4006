//! One client connection. `connection` reads and writes, `session` decides what a request is,
//! `scheduler` decides when it may start, `work` runs it, and `replies` puts the answers back in order.
//! A request that takes several steps, or changes the session, runs as a `session::Later` instead,
//! and `lookahead` finds the lock commands that need not wait for it.

mod connection;
mod lookahead;
mod recorder;
mod replies;
mod running_locks;
mod scheduler;
mod session;
mod turn;
mod work;

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::pool::Pool;
use crate::backend::Stream;
use crate::memory::{self, Closure, Registration};
use connection::{Connection, Ending};

const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn serve(pool: Rc<Pool>, mut stream: Stream, peer: String) {
    let registration = Registration::new().await;
    let account = Arc::clone(&registration.account);
    // Made within the scope, so that its charges are this client's.
    let mut connection =
        registration.charging_now(|| Connection::new(Rc::clone(&pool), &peer, account));
    let ending = registration
        .charging(poll_fn(|cx| connection.poll(cx, &mut stream)))
        .await;
    drop(connection);
    if let Some(closure) = registration.account.closure() {
        return report_closure(&pool, &peer, closure);
    }
    drop(registration);
    match &ending {
        Ending::ClientClosed => pool.metrics.client_eof.increment(),
        Ending::Finished => {}
        Ending::Refused(reason) | Ending::Broken(reason) => {
            pool.metrics.client_errors.increment();
            tracing::debug!("closed client {peer}: {reason}");
        }
    }
    if matches!(ending, Ending::Finished | Ending::Refused(_)) {
        let _ = tokio::time::timeout(GOODBYE_TIMEOUT, say_goodbye(stream)).await;
    }
}

fn report_closure(pool: &Pool, peer: &str, closure: Closure) {
    pool.metrics.client_errors.increment();
    pool.metrics.clients_closed_for_memory.increment();
    let reason = match closure {
        Closure::AmongTheLargest(bytes) => format!(
            "it held {bytes} bytes, and --max-memory ({} bytes) was nearly used up",
            memory::limit()
        ),
        Closure::FrameTooLarge => format!(
            "its request, or a reply to it, is over half of --max-memory ({} bytes)",
            memory::limit()
        ),
    };
    tracing::warn!(
        pool = pool.settings().name,
        peer,
        "closed a client: {reason}"
    );
}

/// Closing with input unread resets the connection, which can destroy the last replies on their way.
async fn say_goodbye(mut stream: Stream) -> std::io::Result<u64> {
    stream.shutdown().await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
