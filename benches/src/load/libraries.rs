//! Locking through real client libraries, as tasks on one thread.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_client::{LockClient, LockOptions};
use futures::future::try_join_all;
use redis::IntoConnectionInfo;
use redis::io::tcp::TcpSettings;
use rslock::LockManager;
use testbed::{PATIENCE, Redis};
use tokio::runtime::{Builder, Runtime};

use super::callers::Names;
use super::handoff::Contender;
use super::swarm::random_pause;
use crate::meter::{Latencies, Work};

const RSLOCK_PREFIX: &str = "rslock:";
const RSLOCK_TTL: Duration = Duration::from_secs(30);
/// Outlasts any row, so that etcd is spared the renewals.
const LEASE_SECONDS: i64 = 24 * 60 * 60;

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

/// Has each of `clients` repeat `cycle` for `length`. It gives the latency to record.
fn repeat<C>(
    runtime: &Runtime,
    clients: &mut [C],
    length: Duration,
    cycle: impl AsyncFn(&mut C) -> Result<Duration>,
) -> Result<Work> {
    let latencies = RefCell::new(Latencies::new());
    let started = Instant::now();
    let tasks = clients.iter_mut().map(async |client| {
        while started.elapsed() < length {
            let latency = cycle(client).await?;
            latencies.borrow_mut().record(latency);
        }
        anyhow::Ok(())
    });
    let all = async { tokio::time::timeout(length + PATIENCE, try_join_all(tasks)).await };
    runtime.block_on(all)??;
    Ok(latencies.into_inner().into_work(started.elapsed()))
}

/// Gives the time at which the pause ended. Tokio rounds it up to a millisecond.
async fn pause(longest: Duration) -> Instant {
    tokio::time::sleep(random_pause(longest)).await;
    Instant::now()
}

/// The clients share one manager, and so one pipelined connection to each master.
pub struct Rslock {
    manager: LockManager,
    clients: Vec<Names>,
    runtime: Runtime,
}

impl Rslock {
    pub fn new(addrs: &[String], clients: usize, tcp: &TcpSettings) -> Result<Self> {
        let info = |addr| {
            let info = format!("redis://{addr}").into_connection_info()?;
            Ok(info.set_tcp_settings(tcp.clone()))
        };
        Ok(Self {
            manager: LockManager::new(addrs.iter().map(info).collect::<Result<_>>()?),
            clients: (0..clients).map(|_| Names::new(RSLOCK_PREFIX)).collect(),
            runtime: runtime()?,
        })
    }

    pub fn run(&mut self, length: Duration) -> Result<Work> {
        repeat(&self.runtime, &mut self.clients, length, async |names| {
            let began = Instant::now();
            let lock = self.manager.lock(names.advance(), RSLOCK_TTL).await?;
            self.manager.unlock(&lock).await;
            Ok(began.elapsed())
        })
    }

    /// Pauses before each cycle, and times only the grants.
    pub fn time_locks(&mut self, length: Duration, longest_pause: Duration) -> Result<Work> {
        repeat(&self.runtime, &mut self.clients, length, async |names| {
            let began = pause(longest_pause).await;
            let lock = self.manager.lock(names.advance(), RSLOCK_TTL).await?;
            let latency = began.elapsed();
            self.manager.unlock(&lock).await;
            Ok(latency)
        })
    }

    /// Its `unlock` does not say whether it worked, so the masters are asked.
    pub fn check_released(masters: &[Redis]) -> Result<()> {
        let left = |master: &Redis| master.call(format!("KEYS {RSLOCK_PREFIX}*")).items().len();
        let left: usize = masters.iter().map(left).sum();
        ensure!(left == 0, "rslock left {left} keys behind");
        Ok(())
    }
}

/// A user of etcd's lock service, with one lease for all of its locks.
struct Session {
    service: LockClient,
    lease: i64,
    held: Option<Vec<u8>>,
}

impl Session {
    async fn open(client: &mut etcd_client::Client) -> Result<Self> {
        Ok(Self {
            service: client.lock_client(),
            lease: client.lease_grant(LEASE_SECONDS, None).await?.id(),
            held: None,
        })
    }

    async fn lock(&mut self, name: &[u8]) -> Result<()> {
        let options = LockOptions::new().with_lease(self.lease);
        self.held = Some(self.service.lock(name, Some(options)).await?.key().to_vec());
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        let key = self.held.take().context("no lock is held")?;
        self.service.unlock(key).await?;
        Ok(())
    }
}

/// The clients share one HTTP/2 connection, so that their requests can share writes.
pub struct EtcdClients {
    clients: Vec<(Session, Names)>,
    runtime: Runtime,
}

impl EtcdClients {
    pub fn connect(addr: &str, count: usize) -> Result<Self> {
        let runtime = runtime()?;
        let mut client = runtime.block_on(etcd_client::Client::connect([addr], None))?;
        let mut open = || {
            Ok((
                runtime.block_on(Session::open(&mut client))?,
                Names::new(""),
            ))
        };
        Ok(Self {
            clients: (0..count).map(|_| open()).collect::<Result<_>>()?,
            runtime,
        })
    }

    pub fn run(&mut self, length: Duration) -> Result<Work> {
        let cycle = async |(session, names): &mut (Session, Names)| {
            let began = Instant::now();
            session.lock(names.advance()).await?;
            session.unlock().await?;
            Ok(began.elapsed())
        };
        repeat(&self.runtime, &mut self.clients, length, cycle)
    }

    /// Pauses before each cycle, and times only the grants.
    pub fn time_locks(&mut self, length: Duration, longest_pause: Duration) -> Result<Work> {
        let cycle = async |(session, names): &mut (Session, Names)| {
            let began = pause(longest_pause).await;
            session.lock(names.advance()).await?;
            let latency = began.elapsed();
            session.unlock().await?;
            Ok(latency)
        };
        repeat(&self.runtime, &mut self.clients, length, cycle)
    }
}

pub struct EtcdContender {
    session: Session,
    runtime: Runtime,
}

impl EtcdContender {
    pub fn connect(addr: &str) -> Result<Self> {
        let runtime = runtime()?;
        let mut client = runtime.block_on(etcd_client::Client::connect([addr], None))?;
        let session = runtime.block_on(Session::open(&mut client))?;
        Ok(Self { session, runtime })
    }
}

impl Contender for EtcdContender {
    fn lock(&mut self) -> Result<()> {
        let lock = async { tokio::time::timeout(PATIENCE, self.session.lock(b"contended")).await };
        self.runtime.block_on(lock)?
    }

    fn unlock(&mut self) -> Result<()> {
        self.runtime.block_on(self.session.unlock())
    }
}
