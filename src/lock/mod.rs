//! The lock service.

use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;

use crate::config;
use crate::metrics::PoolMetrics;
use crate::resp::{Protocol, Request, encode};

pub struct Locks;
pub struct Command;
pub struct Unseen;
#[derive(Default)]
pub struct Caller;
pub struct CallerHandle;

pub enum Verb {
    Lock { waits: bool },
    Unlock,
    Other,
}

pub struct Reply {
    pub frame: Bytes,
    pub grant: Option<Unseen>,
}

/// Above every fence that this process has proposed or learned of, and at least the Unix time in
/// microseconds.
pub fn fence_clock() -> u64 {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_micros() as u64
}

impl Locks {
    pub fn start(_: &config::Pool, _: Arc<PoolMetrics>) -> Rc<Self> {
        Rc::new(Self)
    }
    pub fn reload(&self, _: &config::Pool) {}
    pub fn dismiss_waiters(&self) {}
    pub async fn settle(&self) {}
    pub async fn run(self: Rc<Self>, _: Command, _: CallerHandle) -> Reply {
        let frame = encode::error("ERR locks are not built yet");
        Reply { frame, grant: None }
    }
}

impl Command {
    pub fn parse(_: &Request, _: Protocol, _owner: &Rc<[u8]>) -> Result<Self, Bytes> {
        Ok(Self)
    }
    pub fn name_hash(&self) -> u64 {
        0
    }
    pub fn verb(&self) -> Verb {
        Verb::Other
    }
}

impl Unseen {
    pub fn seen(self) {}
}

impl Caller {
    pub fn handle(&self) -> CallerHandle {
        CallerHandle
    }
    pub fn poll_lost(&self, _: &Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}
