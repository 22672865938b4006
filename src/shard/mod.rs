//! Forwarding: finds a command's shard and carries it there.
//!
//! A key has a [`Place`], and the current `Layout` gives each place a `Node`. Fixed shards,
//! ejection and Redis Cluster differ only in how the layout is made. Each client has a [`Forwarder`].
//! Plain commands go through it as pipelined [`Job`]s. All that takes several steps is a future,
//! which its caller runs while nothing else of that client's is in flight.

mod all_shards;
mod cluster;
mod dedicated;
mod fenced;
pub mod merge;
mod pipeline;
mod replicas;
mod routing;

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::{AbortHandle, spawn_local};

use crate::backend::{Backend, Dialect, Failure, Outcome};
use crate::config::{self, Endpoint, ReadFrom, Source};
use crate::metrics::PoolMetrics;
use crate::resp::encode;
use all_shards::ShardFacts;
use cluster::Cluster;
pub use cluster::cluster_masters;
pub use dedicated::{Blocked, QueuedCommands, Subscriber, Watch};
pub use fenced::Fenced;
pub use pipeline::Job;
use replicas::Replicas;
pub use replicas::{is_plain_read, replica_forwarder};
pub use routing::{Forwarder, Inbox, MAX_NOTICE_BYTES, Notice, Tracker, TrackingMode};
use routing::{Layout, LinkKey, Node, eject};

/// A shard's index, or a Cluster slot. Keys can be used together when they share a place.
type Place = usize;

/// An error reply that the proxy made. Nothing was changed.
pub type Refusal = Bytes;

/// Why a command has no reply from a shard.
#[derive(Debug)]
pub enum Stop {
    Refused(Refusal),
    Failed(Failure),
}

pub type Answer = Result<Bytes, Stop>;

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Stop {
    pub fn into_outcome(self) -> Outcome {
        match self {
            Self::Refused(refusal) => Ok(refusal),
            Self::Failed(failure) => Err(failure),
        }
    }

    /// For a step before the command itself, which therefore has not run.
    fn before_sending(failure: Failure) -> Self {
        Self::Failed(Failure {
            may_have_run: false,
            ..failure
        })
    }
}

/// One pool's data servers, as one worker knows them.
pub struct Shards {
    settings: config::Data,
    metrics: Arc<PoolMetrics>,
    layout: RefCell<Rc<Layout>>,
    cluster: Option<Cluster>,
    facts: ShardFacts,
    replicas: Replicas,
    /// The inner cell is shared by all the shards that this pool has had.
    newest: RefCell<Rc<RefCell<Weak<Self>>>>,
    tasks: RefCell<Vec<AbortHandle>>,
}

impl Shards {
    pub fn start(pool: &config::Pool, metrics: Arc<PoolMetrics>) -> Rc<Self> {
        let (servers, cluster) = match &pool.data.source {
            Source::Servers(servers) => (&servers[..], None),
            Source::Cluster(seeds) => (&[][..], Some(Cluster::new(seeds))),
        };
        let shards = Rc::new(Self {
            settings: pool.data.clone(),
            metrics,
            layout: RefCell::new(Rc::new(Layout::of_slots(Vec::new(), &[]))),
            cluster,
            facts: ShardFacts::default(),
            replicas: Replicas::default(),
            newest: RefCell::default(),
            tasks: RefCell::default(),
        });
        if pool.data.read_from != ReadFrom::Master {
            shards.spawn(replicas::monitor(Rc::downgrade(&shards)));
        }
        if shards.cluster.is_some() {
            shards.spawn(cluster::discover(Rc::downgrade(&shards)));
            return shards;
        }
        let node = |server: &config::Server| shards.node(&server.name, &server.endpoint);
        let nodes: Vec<_> = servers.iter().map(node).collect();
        if let Some(policy) = pool.data.eject {
            for node in &nodes {
                shards.spawn(eject::supervise(
                    Rc::downgrade(&shards),
                    Rc::clone(node),
                    policy,
                ));
            }
        }
        shards.adopt(Layout::of_ring(&pool.data, nodes));
        shards
    }

    /// Tells subscribers and blocked clients to look at the shards that replace these.
    pub fn retire(&self, successor: &Rc<Self>) {
        let newest = Rc::clone(&self.newest.borrow());
        newest.replace(Rc::downgrade(successor));
        successor.newest.replace(newest);
        self.layout().mark_replaced();
    }

    /// The pool's shards since its last reload.
    fn newest(self: &Rc<Self>) -> Rc<Self> {
        let newest = self.newest.borrow().borrow().upgrade();
        newest.unwrap_or_else(|| Rc::clone(self))
    }

    /// The database that clients start in.
    pub fn home_db(&self) -> u32 {
        self.settings.db.unwrap_or(0)
    }

    #[inline]
    fn layout(&self) -> Rc<Layout> {
        Rc::clone(&self.layout.borrow())
    }

    fn adopt(&self, layout: Layout) {
        self.layout.replace(Rc::new(layout)).mark_replaced();
    }

    fn node(&self, name: &str, endpoint: &Endpoint) -> Rc<Node> {
        let metrics = self.metrics.shards.named(name);
        let backend = Backend::new(
            self.metrics.name.clone(),
            "shard",
            name,
            endpoint.clone(),
            metrics,
        );
        let node = Node::new(backend, endpoint.address.clone(), self.settings.timeout);
        if self.settings.preconnect {
            let dialect = Dialect {
                db: self.home_db(),
                ..Dialect::default()
            };
            for number in 0..self.settings.server_connections {
                node.link(LinkKey { dialect, number }).preconnect();
            }
        }
        node
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.tasks
            .borrow_mut()
            .push(spawn_local(task).abort_handle());
    }

    /// The outcome of a command that went to several shards, and failed on one.
    fn failed_in_part(&self, failure: Failure) -> Stop {
        if failure.may_have_run {
            return Stop::Failed(failure);
        }
        self.metrics.forward_errors.increment();
        let Failure { cause, server, .. } = failure;
        Stop::Refused(encode::error(format!(
            "ERR {cause} (shard {server}; its part of the command was not sent, but other parts \
             may have run)"
        )))
    }
}

impl Drop for Shards {
    fn drop(&mut self) {
        self.tasks.get_mut().iter().for_each(AbortHandle::abort);
    }
}
