//! Runs the lock service on the real machine. Nothing else in `lock` reads a clock or rolls dice.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, PoisonError, RwLock};
use std::task::{Context, Poll};
use std::time::{Instant, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use futures::future::LocalBoxFuture;

use super::commands::Command;
use super::context::PoolState;
use super::host::{Host, Link, Timer};
use super::service::Locks;
use crate::backend::{Backend, Connection, Dialect, Error};
use crate::config;
use crate::metrics::PoolMetrics;
use crate::resp::{Protocol, Request};

/// A pool that a reload removes stays here, since it may come back while its leases run.
static POOLS: RwLock<BTreeMap<u64, Arc<PoolState>>> = RwLock::new(BTreeMap::new());

impl Locks {
    /// `pool_id` is the same in every worker, and through a rename.
    pub fn start(pool_id: u64, pool: &config::Pool, metrics: Arc<PoolMetrics>) -> Rc<Self> {
        let mut pools = POOLS.write().unwrap_or_else(PoisonError::into_inner);
        let state = Arc::clone(pools.entry(pool_id).or_default());
        drop(pools);
        Self::start_on(Rc::new(System), state, pool, metrics)
    }
}

impl Command {
    pub fn parse(request: &Request, protocol: Protocol, label: &Rc<[u8]>) -> Result<Self, Bytes> {
        Self::parse_at(request, protocol, label, System.now())
    }
}

/// No fence that any pool of this process has proposed or learned of is above this, nor is the time.
pub fn fence_clock() -> u64 {
    let pools = POOLS.read().unwrap_or_else(PoisonError::into_inner);
    let highest = pools.values().map(|pool| pool.fences.highest());
    highest.fold(System.wall_us(), u64::max)
}

pub struct System;

impl Host for System {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wall_us(&self) -> u64 {
        let since_epoch = UNIX_EPOCH.elapsed().unwrap_or_default();
        u64::try_from(since_epoch.as_micros()).unwrap_or(u64::MAX)
    }

    fn random_bytes(&self) -> [u8; 12] {
        rand::random()
    }

    fn timer(&self, due: Instant) -> Timer {
        Box::pin(tokio::time::sleep_until(due.into()))
    }

    fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        tokio::task::spawn_local(task);
    }

    fn connect(
        &self,
        master: Rc<Backend>,
        dialect: Dialect,
    ) -> LocalBoxFuture<'static, Result<Box<dyn Link>, Error>> {
        Box::pin(async move { Ok(Box::new(master.connect(dialect).await?) as Box<dyn Link>) })
    }
}

impl Link for Connection {
    fn output(&mut self) -> &mut BytesMut {
        self.output.tail()
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Connection::poll_flush(self, cx)
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        Connection::poll_frame(self, cx)
    }
}
