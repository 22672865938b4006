//! One server as one worker knows it: where it is, and how it has been doing.

use std::cell::{Cell, OnceCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::demotion::{self, MasterSearch};
use super::sentinel::Follower;
use super::{Backoff, Connection, Dialect, Error, Failure};
use crate::config::{Address, Endpoint};
use crate::metrics::{PoolName, ServerMetrics};

const PING_TIMEOUT: Duration = Duration::from_secs(2);
const REDIAL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Backend {
    pub name: Rc<str>,
    pub metrics: Arc<ServerMetrics>,
    /// For a Cluster's replica, which otherwise redirects reads to its master.
    pub sends_readonly: Cell<bool>,
    pool: PoolName,
    role: &'static str,
    endpoint: Endpoint,
    sentinel: Option<Follower>,
    /// Only for a Cluster's node.
    is_former_master: OnceCell<watch::Sender<bool>>,
    pub(super) master_search: MasterSearch,
    failures: Cell<u32>,
    failed: Notify,
    connected: Notify,
    watched: Cell<bool>,
}

impl Backend {
    /// `role` is `shard` or `master`. The server counts as up until something fails.
    pub fn new(
        pool: PoolName,
        role: &'static str,
        name: &str,
        endpoint: Endpoint,
        metrics: Arc<ServerMetrics>,
    ) -> Rc<Self> {
        if metrics.errors.get() + metrics.timeouts.get() == 0 {
            metrics.up.set(true);
        }
        let sentinel = match &endpoint.address {
            Address::Sentinel {
                master_name,
                sentinels,
            } => Some(Follower::start(master_name, sentinels)),
            _ => None,
        };
        Rc::new(Self {
            name: name.into(),
            metrics,
            pool,
            role,
            endpoint,
            sentinel,
            is_former_master: OnceCell::new(),
            master_search: MasterSearch::default(),
            sends_readonly: Cell::new(false),
            failures: Cell::new(0),
            failed: Notify::new(),
            connected: Notify::new(),
            watched: Cell::new(false),
        })
    }

    /// For a single look at a server, with no pool to log or count it under.
    pub fn unpooled(name: &str, endpoint: &Endpoint) -> Rc<Self> {
        let (pool, metrics) = Default::default();
        Self::new(pool, "server", name, endpoint.clone(), metrics)
    }

    /// For logs, such as `shard a of pool main`.
    pub fn title(&self) -> String {
        format!("{} {} of pool {}", self.role, self.name, self.pool)
    }

    /// Opens a connection of the caller's own. Race its use against [`Self::moved`].
    pub async fn connect(&self, dialect: Dialect) -> Result<Connection, Error> {
        let mut connection = match &self.sentinel {
            Some(sentinel) => sentinel.connect(&self.endpoint).await?,
            None => Connection::log_in(&self.endpoint.address, &self.endpoint).await?,
        };
        if self.sends_readonly.get() {
            connection.demand(&["READONLY"]).await?;
        }
        connection.adopt(dialect).await?;
        connection.counted = Some(self.metrics.connections.hold());
        self.metrics.connections_opened.increment();
        self.connected.notify_waiters();
        Ok(connection)
    }

    /// Ends when this worker next opens a connection to it.
    pub async fn next_connection(&self) {
        self.connected.notified().await;
    }

    /// Ends when Sentinel names another master than it does now, or a Cluster's node is demoted.
    /// Call it before [`Self::connect`], and drop the connection when it ends.
    pub fn moved(&self) -> impl Future<Output = Error> + use<> {
        let moved = self.sentinel.as_ref().map(Follower::moved);
        let is_former_master = self.is_former_master.get().map(watch::Sender::subscribe);
        async move {
            if let Some(moved) = moved {
                return moved.await;
            }
            if let Some(mut is_former_master) = is_former_master
                && is_former_master.wait_for(|is_so| *is_so).await.is_ok()
            {
                return Error::NoLongerMaster;
            }
            std::future::pending().await
        }
    }

    /// Says whether a Cluster's node has lost its place. Say that it has not before it is used.
    pub fn set_former_master(&self, is_so: bool) {
        self.is_former_master
            .get_or_init(watch::Sender::default)
            .send_replace(is_so);
    }

    /// False for a Cluster's node, whose role the Cluster tells.
    pub fn needs_role_checks(&self) -> bool {
        self.is_former_master.get().is_none()
    }

    /// Changes when the address leads to a master after it has led to a replica. A connection from
    /// before then may still be on that replica.
    pub fn master_found(&self) -> watch::Receiver<()> {
        self.master_search.subscribe()
    }

    pub(super) fn found_replica(self: &Rc<Self>) {
        if self.master_search.extend(Instant::now()) {
            tokio::task::spawn_local(search_for_master(Rc::downgrade(self)));
        }
    }

    async fn leads_to_master(&self) -> bool {
        let dialect = Dialect::default();
        let ask = async {
            let mut connection = self.connect(dialect).await.ok()?;
            connection
                .output
                .push(&demotion::role_question(dialect.protocol));
            demotion::is_master(&connection.receive().await.ok()?)
        };
        timeout(PING_TIMEOUT, ask).await == Ok(Some(true))
    }

    /// Whether the server answers a PING on a new connection.
    pub async fn probe(&self) -> bool {
        let ping = async {
            self.connect(Dialect::default())
                .await?
                .demand(&["PING"])
                .await
        };
        match timeout(PING_TIMEOUT, ping).await {
            Ok(Ok(_)) => self.succeeded(),
            // It is there, and its ACL merely leaves PING out.
            Ok(Err(Error::Refused { reply, .. })) if reply.starts_with("NOPERM") => {
                self.succeeded()
            }
            Ok(Err(error)) => {
                self.is_down(&error);
                return false;
            }
            Err(_) => {
                self.is_down(&Error::TimedOut);
                return false;
            }
        }
        true
    }

    /// Ends once this many connections in a row have failed, with no reply in between.
    pub async fn has_failed(&self, times: u32) {
        while self.failures.get() < times {
            self.failed.notified().await;
        }
    }

    /// Records that the server has answered.
    #[inline]
    pub fn succeeded(&self) {
        self.failures.set(0);
        if !self.metrics.up.get() && self.metrics.up.set(true) {
            tracing::info!("{} is up", self.title());
        }
    }

    /// Records that a connection broke, timed out or could not be made.
    pub fn failed(self: &Rc<Self>, error: &Error) {
        match error {
            // It is no fault of the server's.
            Error::OutOfMemory => return,
            Error::Closed => self.metrics.eof.increment(),
            Error::TimedOut => self.metrics.timeouts.increment(),
            _ => self.metrics.errors.increment(),
        }
        self.failures.set(self.failures.get().saturating_add(1));
        self.failed.notify_waiters();
        // Servers close idle connections too, so a close alone says nothing. Nor does a failover.
        if !matches!(
            error,
            Error::Closed | Error::NoLongerMaster | Error::Demoted
        ) {
            self.is_down(error);
        }
    }

    /// As [`Self::failed`] and [`Self::watch_until_up`], unless the server is plainly well.
    pub fn connection_ended(self: &Rc<Self>, error: &Error) {
        if !error.is_only_a_refusal() {
            self.failed(error);
            self.watch_until_up();
        }
    }

    /// Probes in the background until the server answers, so that its state is known without traffic.
    pub fn watch_until_up(self: &Rc<Self>) {
        if !self.watched.replace(true) {
            tokio::task::spawn_local(watch(Rc::downgrade(self)));
        }
    }

    pub fn failure(&self, cause: Error, may_have_run: bool) -> Failure {
        Failure {
            server: Rc::clone(&self.name),
            cause,
            may_have_run,
        }
    }

    fn is_down(&self, error: &Error) {
        if self.metrics.up.set(false) {
            tracing::warn!("{} is down: {error}", self.title());
        }
    }
}

async fn watch(backend: Weak<Backend>) {
    let mut backoff = Backoff::default();
    loop {
        sleep(backoff.next_pause()).await;
        let Some(backend) = backend.upgrade() else {
            return;
        };
        if backend.probe().await {
            return backend.watched.set(false);
        }
    }
}

async fn search_for_master(backend: Weak<Backend>) {
    while let Some(backend) = backend.upgrade() {
        let is_master = backend.leads_to_master().await;
        if is_master {
            tracing::warn!(
                "{} was a replica, and its address now leads to a master",
                backend.title()
            );
        }
        if backend.master_search.record(is_master, Instant::now()) {
            return;
        }
        drop(backend);
        sleep(REDIAL_INTERVAL).await;
    }
}
