//! A worker: one thread, one runtime, and its own copy of every pool.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::client;
use super::handshake;
use super::pool::{Pool, PoolId, PoolPlan};
use crate::backend::Stream;
use crate::metrics::{Gauge, Held, PoolMetrics};

const CLEAN_UP_TIME: Duration = Duration::from_secs(1);
const MAX_QUEUED_MESSAGES: usize = 256;

/// A vanished host is noticed 15 + 6 × 5 = 45 s after its last packet, and its KEEPALIVE locks
/// are then left to run out.
const TCP_KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5))
    .with_retries(6);

/// No keepalive probe is sent while a reply is unacknowledged, such as a grant to a waiter whose
/// host has just vanished. The kernel would try again for a quarter of an hour.
#[cfg(target_os = "linux")]
const MAX_UNACKNOWLEDGED_TIME: Duration = Duration::from_secs(45);

pub struct NewClient {
    pub pool: PoolId,
    pub socket: Socket,
    pub peer: String,
    /// Counts the client in its pool.
    pub in_pool_count: Held,
}

enum Message {
    /// With what counts the client on this worker.
    Serve(NewClient, Held),
    /// Run exactly these pools, and drain the others.
    Run(Vec<PoolPlan>, oneshot::Sender<()>),
    /// Answer once every pool that was dropped has drained.
    Finish(oneshot::Sender<()>),
}

/// The supervisor's handle on a worker.
pub struct Worker {
    messages: mpsc::Sender<Message>,
    clients: Gauge,
}

impl Worker {
    pub async fn start(number: usize, drain_timeout: Duration) -> io::Result<Self> {
        let (messages, inbox) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let (report, started) = oneshot::channel();
        let thread = std::thread::Builder::new().name(format!("worker-{number}"));
        thread.spawn(move || {
            let mut builder = Builder::new_current_thread();
            match builder.enable_all().build_local(LocalOptions::default()) {
                Ok(runtime) => {
                    let _ = report.send(Ok(()));
                    runtime.block_on(handle_messages(inbox, drain_timeout));
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        started.await.map_err(io::Error::other)??;
        let clients = Gauge::default();
        Ok(Self { messages, clients })
    }

    pub fn clients(&self) -> usize {
        usize::try_from(self.clients.get()).unwrap_or(0)
    }

    pub async fn serve(&self, client: NewClient) {
        let message = Message::Serve(client, self.clients.hold());
        let _ = self.messages.send(message).await;
    }

    pub async fn run(&self, pools: Vec<PoolPlan>) {
        self.ask(|done| Message::Run(pools, done)).await;
    }

    pub async fn drain(&self) {
        self.run(Vec::new()).await;
        self.ask(Message::Finish).await;
    }

    async fn ask(&self, message: impl FnOnce(oneshot::Sender<()>) -> Message) {
        let (done, answer) = oneshot::channel();
        let _ = self.messages.send(message(done)).await;
        let _ = answer.await;
    }
}

struct RunningPool {
    pool: Rc<Pool>,
    metrics: Arc<PoolMetrics>,
    /// Dropping this disconnects them.
    clients: JoinSet<()>,
}

async fn handle_messages(mut inbox: mpsc::Receiver<Message>, drain_timeout: Duration) {
    let mut pools: HashMap<PoolId, RunningPool> = HashMap::new();
    let mut draining = JoinSet::new();
    while let Some(message) = inbox.recv().await {
        match message {
            Message::Serve(client, in_worker_count) => {
                if let Some(running) = pools.get_mut(&client.pool) {
                    running.serve(client, in_worker_count);
                }
            }
            Message::Run(plans, done) => {
                let mut before = std::mem::take(&mut pools);
                for plan in plans {
                    pools.insert(plan.id, RunningPool::follow(before.remove(&plan.id), plan));
                }
                while draining.try_join_next().is_some() {}
                for dropped in before.into_values() {
                    draining.spawn_local(dropped.drain(drain_timeout));
                }
                let _ = done.send(());
            }
            Message::Finish(done) => {
                while draining.join_next().await.is_some() {}
                let _ = done.send(());
            }
        }
    }
}

impl RunningPool {
    fn follow(running: Option<Self>, plan: PoolPlan) -> Self {
        if let Some(running) = running {
            running.pool.reload(plan.settings);
            return running;
        }
        Self {
            metrics: Arc::clone(&plan.metrics),
            pool: Pool::start(plan),
            clients: JoinSet::new(),
        }
    }

    fn serve(&mut self, client: NewClient, in_worker_count: Held) {
        while self.clients.try_join_next().is_some() {}
        let (pool, metrics) = (Rc::clone(&self.pool), Arc::clone(&self.metrics));
        let tls = pool.settings().client_tls.clone().map(|tls| tls.config);
        self.clients.spawn_local(async move {
            let _counted = (client.in_pool_count, in_worker_count);
            // Boxed, so that an idle client does not keep the room that a handshake takes.
            let stream = match Box::pin(open_stream(client.socket, tls)).await {
                Ok(stream) => stream,
                Err(error) => {
                    metrics.client_errors.increment();
                    return debug!(peer = client.peer, %error, "cannot open a client's connection");
                }
            };
            client::serve(pool, stream, client.peer).await;
        });
    }

    async fn drain(mut self, deadline: Duration) {
        if timeout(deadline, self.pool.drain()).await.is_err() {
            let pool = &self.pool.settings().name;
            warn!(pool, "--drain-timeout passed: closing with work unfinished");
            // Closing a client queues the clean-ups of its undecided LOCKs.
            self.clients.shutdown().await;
            let _ = timeout(CLEAN_UP_TIME, self.pool.drain()).await;
        }
    }
}

/// Tunes an accepted socket, joins it to this thread's runtime, and shakes hands if need be.
pub async fn open_stream(
    socket: Socket,
    tls: Option<Arc<rustls::ServerConfig>>,
) -> io::Result<Stream> {
    let stream = if socket.local_addr()?.is_unix() {
        Stream::Unix(UnixStream::from_std(OwnedFd::from(socket).into())?)
    } else {
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&TCP_KEEPALIVE)?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(MAX_UNACKNOWLEDGED_TIME))?;
        Stream::Tcp(TcpStream::from_std(socket.into())?)
    };
    let Some(tls) = tls else {
        return Ok(stream);
    };
    handshake::accept(stream, tls).await
}
