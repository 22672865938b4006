//! Forwarding: finds a command's shard and carries it there.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;

use crate::backend::{Backend, Dialect, Link, ReplyTo};
use crate::command::Spec;
use crate::config::{self, Source};
use crate::metrics::PoolMetrics;
use crate::placement::{Member, Placement};
use crate::resp::{Request, encode};

pub struct Shards {
    backends: Vec<Rc<Backend>>,
    placement: Placement,
    timeout: Option<Duration>,
    lanes: RefCell<HashMap<Dialect, Rc<[Link]>>>,
}

impl Shards {
    pub fn start(pool: &config::Pool, metrics: Arc<PoolMetrics>) -> Rc<Self> {
        let servers = match &pool.data.source {
            Source::Servers(servers) => &servers[..],
            Source::Cluster(_) => &[],
        };
        let backends = servers.iter().map(|server| {
            let metrics = metrics.shards.named(&server.name);
            Backend::new(
                &pool.name,
                "shard",
                &server.name,
                server.endpoint.clone(),
                metrics,
            )
        });
        let members = servers.iter().enumerate().map(|(index, server)| Member {
            index,
            name: &server.name,
            weight: server.weight,
        });
        Rc::new(Self {
            backends: backends.collect(),
            placement: Placement::new(pool.data.scheme, members),
            timeout: pool.data.timeout,
            lanes: RefCell::default(),
        })
    }
}

/// One client's way to the shards: a link to each, in its protocol and database.
pub struct Lane {
    pub dialect: Dialect,
    shards: Rc<Shards>,
    links: Rc<[Link]>,
}

impl Lane {
    pub fn new(shards: Rc<Shards>, dialect: Dialect) -> Rc<Self> {
        let link = |backend: &Rc<Backend>| Link::new(Rc::clone(backend), dialect, shards.timeout);
        let links = || shards.backends.iter().map(link).collect();
        let links = Rc::clone(
            shards
                .lanes
                .borrow_mut()
                .entry(dialect)
                .or_insert_with(links),
        );
        Rc::new(Self {
            dialect,
            shards,
            links,
        })
    }
}

/// A data command that has been understood, and not yet started.
pub struct Job {
    lane: Rc<Lane>,
    spec: &'static Spec,
    request: Request,
    alone: bool,
}

/// However it runs, a job delivers exactly one outcome, unless its future is dropped.
pub enum Started {
    Forwarded,
    Running(LocalBoxFuture<'static, ()>),
    /// Dropped as soon as the client closes its side, or the proxy drains.
    Blocking(LocalBoxFuture<'static, ()>),
}

impl Job {
    pub fn new(lane: Rc<Lane>, spec: &'static Spec, request: Request, alone: bool) -> Self {
        Self {
            lane,
            spec,
            request,
            alone,
        }
    }

    pub fn runs_alone(&self) -> bool {
        self.alone
    }

    #[must_use]
    pub fn detached(mut self) -> Self {
        self.request = self.request.detached();
        self
    }

    #[inline]
    pub fn start(self, reply_to: ReplyTo) -> Started {
        let key = self
            .request
            .arg(self.spec.only_key().unwrap_or(1))
            .unwrap_or_default();
        match self.lane.shards.placement.locate(key) {
            Some(shard) => self.lane.links[shard].send(self.request.frame(), reply_to),
            None => reply_to.deliver(Ok(encode::error("ERR this pool has no servers"))),
        }
        Started::Forwarded
    }
}
