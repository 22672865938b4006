//! Who gets in, on which worker, and what the others are told.

use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::Socket;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::warn;

use super::pool::PoolPlan;
use super::worker::{self, NewClient, Worker};

/// A TLS client can be told why only after a handshake, which holds a descriptor for a while.
const MAX_TLS_REFUSALS: usize = 8;
const MAX_TLS_REFUSAL_TIME: Duration = Duration::from_secs(2);
const BETWEEN_COMPLAINTS: Duration = Duration::from_secs(10);

pub struct Dispatcher {
    workers: Rc<[Worker]>,
    max_clients: usize,
    tls_refusals: Arc<Semaphore>,
    last_complaint: Cell<Option<Instant>>,
}

impl Dispatcher {
    pub fn new(workers: Rc<[Worker]>, max_clients: usize) -> Self {
        Self {
            workers,
            max_clients,
            tls_refusals: Arc::new(Semaphore::new(MAX_TLS_REFUSALS)),
            last_complaint: Cell::new(None),
        }
    }

    /// Hands the client to the worker that has the fewest, or refuses it.
    pub async fn dispatch(&self, socket: Socket, peer: String, pool: &PoolPlan) {
        if let Some(limit) = self.limit_reached(pool) {
            return self.refuse(socket, pool, &limit);
        }
        if let Some(worker) = self.workers.iter().min_by_key(|worker| worker.clients()) {
            pool.metrics.clients_accepted.increment();
            let client = NewClient {
                pool: pool.id,
                socket,
                peer,
                in_pool_count: pool.metrics.clients.hold(),
            };
            worker.serve(client).await;
        }
    }

    fn limit_reached(&self, pool: &PoolPlan) -> Option<String> {
        let in_pool = usize::try_from(pool.metrics.clients.get()).unwrap_or(0);
        if let Some(limit) = pool.settings.client_limit
            && in_pool >= limit
        {
            return Some(format!("client_connections is {limit}"));
        }
        let in_all: usize = self.workers.iter().map(Worker::clients).sum();
        (in_all >= self.max_clients).then(|| format!("--max-clients is {}", self.max_clients))
    }

    pub fn refuse(&self, socket: Socket, pool: &PoolPlan, cause: &str) {
        pool.metrics.clients_refused.increment();
        self.log_refusal(pool, cause);
        // Clients recognise Redis's words.
        let reply = format!("-ERR max number of clients reached ({cause})\r\n");
        let Some(tls) = pool.settings.client_tls.clone() else {
            let _ = socket.send(reply.as_bytes());
            // Closing over unread input would reset the connection, and might lose the reply.
            let _ = (&socket).read(&mut [0; 4096]);
            return;
        };
        let Ok(permit) = Arc::clone(&self.tls_refusals).try_acquire_owned() else {
            return;
        };
        tokio::task::spawn_local(timeout(MAX_TLS_REFUSAL_TIME, async move {
            let _permit = permit;
            let mut stream = worker::open_stream(socket, Some(tls.config)).await?;
            stream.write_all(reply.as_bytes()).await?;
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        }));
    }

    /// Says that clients are being turned away, but not once for each of them.
    pub fn log_refusal(&self, pool: &PoolPlan, cause: &str) {
        let last = self.last_complaint.get();
        if last.is_none_or(|last| last.elapsed() >= BETWEEN_COMPLAINTS) {
            self.last_complaint.set(Some(Instant::now()));
            warn!(pool = pool.settings.name, cause, "refusing clients");
        }
    }
}

/// Raises the descriptor limit as far as allowed, and gives the client limit that goes with it.
pub fn settle_max_clients(asked: Option<usize>) -> io::Result<usize> {
    /// macOS reports no hard limit, but refuses more than this by default.
    const PORTABLE_LIMIT: u64 = 10_240;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let descriptors = [hard, PORTABLE_LIMIT]
        .into_iter()
        .find(|&limit| limit > soft && setrlimit(Resource::RLIMIT_NOFILE, limit, hard).is_ok())
        .unwrap_or(soft);
    let room = room_for_clients(usize::try_from(descriptors).unwrap_or(usize::MAX));
    if asked.is_some_and(|asked| asked > room) {
        warn!(
            "--max-clients leaves too few of the {descriptors} file descriptors for servers: \
             lower it to {room}, or raise the limit (ulimit -n, LimitNOFILE)"
        );
    }
    Ok(asked.unwrap_or(room))
}

/// The rest is kept so that a crowd of clients cannot stop a reconnect, a reload or a scrape.
fn room_for_clients(descriptors: usize) -> usize {
    descriptors - (descriptors / 8).max(64).min(descriptors / 2)
}

#[cfg(test)]
mod tests {
    use super::room_for_clients;

    #[test]
    fn clients_never_get_every_descriptor() {
        let rooms = [40, 256, 1024, 524_288].map(room_for_clients);
        assert_eq!(rooms, [20, 192, 896, 458_752]);
    }
}
