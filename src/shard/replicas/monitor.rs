//! Finds each shard's replicas, and keeps the list of those that are in sync.

use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use tokio::time::timeout;

use super::Readable;
use super::sync::{self, Position};
use crate::backend::{Backend, Connection, Dialect, Error};
use crate::config::{Address, Endpoint, Source};
use crate::resp::{self, Aggregate};
use crate::shard::routing::Node;
use crate::shard::{Shards, merge};

const INTERVAL: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// Slots move one after another, with gaps in which none is seen to move.
const QUIET_AFTER_MOVE: Duration = Duration::from_secs(3);
const INFO: [&str; 2] = ["INFO", "replication"];

pub async fn monitor(weak: Weak<Shards>) {
    let mut watched: Vec<Shard> = Vec::new();
    while let Some(shards) = weak.upgrade() {
        let layout = shards.layout();
        let is_serving = |node: &Rc<Node>| layout.serving.iter().any(|own| Rc::ptr_eq(own, node));
        for gone in watched.extract_if(.., |shard| !is_serving(&shard.master)) {
            (shards.replicas.by_shard.borrow_mut()).remove(&gone.master.backend.name);
        }
        for node in &layout.serving {
            if !watched.iter().any(|shard| Rc::ptr_eq(&shard.master, node)) {
                watched.push(Shard::new(node));
            }
        }
        join_all(watched.iter_mut().map(|shard| shard.look(&shards))).await;
        let replaced = layout.replaced();
        // The layout of shards that a reload has replaced stays so.
        let is_retired = !Rc::ptr_eq(&shards.newest(), &shards);
        drop((shards, layout));
        match is_retired {
            true => tokio::time::sleep(INTERVAL).await,
            false => drop(timeout(INTERVAL, replaced).await),
        }
    }
}

struct Shard {
    master: Rc<Node>,
    questions: Questions,
    /// With the Sentinel that answered last in front.
    sentinels: Vec<Questions>,
    replicas: Vec<Replica>,
    position: Option<Position>,
    slot_moved_at: Option<Instant>,
}

impl Shard {
    fn new(master: &Rc<Node>) -> Self {
        let sentinels = match &master.address {
            Address::Sentinel { sentinels, .. } => &sentinels[..],
            _ => &[],
        };
        Self {
            master: Rc::clone(master),
            questions: Questions::to(Rc::clone(&master.backend)),
            sentinels: sentinels.iter().map(Questions::at).collect(),
            replicas: Vec::new(),
            position: None,
            slot_moved_at: None,
        }
    }

    async fn look(&mut self, shards: &Shards) {
        match self.find_replicas(shards).await {
            Ok(endpoints) => self.keep_replicas(shards, endpoints),
            // Those already known stay: each is judged by its own answer.
            Err(error) => tracing::debug!("no news of replicas: {error}"),
        }
        let earlier = self.position.take();
        let latest = match self.ask_master(shards).await {
            // One answer that is late need not cost the shard its replicas.
            Err(cause) => earlier
                .clone()
                .filter(|at| at.is_recent(Instant::now()))
                .ok_or(cause),
            latest => latest,
        };
        let judge = async |replica: &mut Replica| {
            let until = replica.look(&latest, earlier.as_ref()).await?;
            Some((Rc::clone(&replica.node), until))
        };
        let in_sync = join_all(self.replicas.iter_mut().map(judge)).await;
        self.position = latest.ok();
        let is_moving = (self.slot_moved_at).is_some_and(|at| at.elapsed() < QUIET_AFTER_MOVE);
        let readable = match is_moving {
            true => Readable::MasterOnly,
            false => Readable::Replicas(in_sync.into_iter().flatten().collect()),
        };
        shards.replicas.set(&self.master.backend.name, readable);
    }

    async fn ask_master(&mut self, shards: &Shards) -> Result<Position, String> {
        let unasked = |error| format!("its master cannot be asked ({error})");
        if shards.cluster.is_some() {
            let nodes = self.questions.text(&["CLUSTER", "NODES"]).await;
            if sync::has_moving_slot(&nodes.map_err(unasked)?) {
                self.slot_moved_at = Some(Instant::now());
            }
        }
        let asked = Instant::now();
        let info = self.questions.text(&INFO).await.map_err(unasked)?;
        Position::of_master(&info, asked).ok_or_else(|| {
            self.questions.open = None;
            "its master has changed".to_owned()
        })
    }

    async fn find_replicas(&mut self, shards: &Shards) -> Result<Vec<Endpoint>, Error> {
        if let Some(cluster) = &shards.cluster {
            return Ok(cluster.replicas_of(&self.master));
        }
        let (name, Source::Servers(servers)) =
            (&*self.master.backend.name, &shards.settings.source)
        else {
            return Ok(Vec::new());
        };
        let server = servers.iter().find(|server| server.name == name);
        let Some((server, sentinel)) = server.zip(self.sentinels.first_mut()) else {
            return Ok(Vec::new());
        };
        let listing = sentinel.ask(&["SENTINEL", "REPLICAS", name]).await;
        let listing = listing.inspect_err(|_| self.sentinels.rotate_left(1))?;
        let endpoint = |address| Endpoint {
            address,
            ..server.endpoint.clone()
        };
        let entries = Aggregate::open(&listing).ok_or(resp::Malformed)?;
        Ok(entries.filter_map(address_in).map(endpoint).collect())
    }

    fn keep_replicas(&mut self, shards: &Shards, endpoints: Vec<Endpoint>) {
        let is_listed = |node: &Node| endpoints.iter().any(|at| at.address == node.address);
        self.replicas.retain(|known| is_listed(&known.node));
        for endpoint in &endpoints {
            if (self.replicas.iter()).all(|known| known.node.address != endpoint.address) {
                self.replicas.push(Replica::new(shards, endpoint));
            }
        }
    }
}

/// One entry of the reply to SENTINEL REPLICAS: names and values in turn.
fn address_in(entry: &[u8]) -> Option<Address> {
    let texts: Vec<_> = Aggregate::open(entry)?.map(merge::text).collect();
    let field = |name: &str| {
        let mut pairs = texts.chunks_exact(2);
        str::from_utf8(pairs.find(|pair| pair[0] == Some(name.as_bytes()))?[1]?).ok()
    };
    Some(Address::Tcp {
        host: field("ip")?.to_owned(),
        port: field("port")?.parse().ok()?,
    })
}

struct Replica {
    node: Rc<Node>,
    questions: Questions,
}

impl Replica {
    fn new(shards: &Shards, endpoint: &Endpoint) -> Self {
        let node = shards.node(&format!("replica {}", endpoint.address), endpoint);
        node.backend.set_former_master(false);
        node.backend.sends_readonly.set(shards.cluster.is_some());
        let questions = Questions::at(endpoint);
        Self { node, questions }
    }

    /// Until when it may be used.
    async fn look(
        &mut self,
        latest: &Result<Position, String>,
        earlier: Option<&Position>,
    ) -> Option<Instant> {
        let (backend, info) = (&self.node.backend, self.questions.text(&INFO).await);
        // This ends the reads that wait for a frozen replica, so that they are sent elsewhere.
        backend.set_former_master(info.is_err());
        match &info {
            Ok(_) => backend.succeeded(),
            Err(error) => backend.failed(error),
        }
        let verdict = match (info, latest) {
            (Err(error), _) => Err(format!("it cannot be asked ({error})")),
            (_, Err(cause)) => Err(cause.clone()),
            (Ok(info), Ok(latest)) => sync::judge(&info, latest, earlier).map_err(str::to_owned),
        };
        match &verdict {
            Ok(_) if backend.metrics.enters("in sync") => {
                tracing::info!("{} is in sync, and takes reads", backend.title());
            }
            Err(cause) if backend.metrics.enters("left out") => {
                tracing::warn!("{} takes no reads: {cause}", backend.title());
            }
            _ => {}
        }
        verdict.ok()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.node.backend.set_former_master(true);
    }
}

/// A connection of the monitor's own, so that clients' commands do not hold its questions up.
struct Questions {
    backend: Rc<Backend>,
    /// With the sign that another server has taken this one's place.
    open: Option<(Connection, LocalBoxFuture<'static, Error>)>,
}

impl Questions {
    fn to(backend: Rc<Backend>) -> Self {
        Self {
            backend,
            open: None,
        }
    }

    fn at(endpoint: &Endpoint) -> Self {
        Self::to(Backend::unpooled("", endpoint))
    }

    async fn text(&mut self, command: &[&str]) -> Result<String, Error> {
        let reply = self.ask(command).await?;
        let text = merge::text(&reply).ok_or(resp::Malformed)?;
        Ok(String::from_utf8_lossy(text).into_owned())
    }

    async fn ask(&mut self, command: &[&str]) -> Result<Bytes, Error> {
        (self.open).take_if(|(_, moved)| moved.now_or_never().is_some());
        let asked = async {
            let mut open = match self.open.take() {
                Some(open) => open,
                None => {
                    let moved = self.backend.moved().boxed_local();
                    (self.backend.connect(Dialect::default()).await?, moved)
                }
            };
            let reply = open.0.demand(command).await?;
            self.open = Some(open);
            Ok(reply)
        };
        let answer = timeout(ANSWER_TIMEOUT, asked).await;
        answer.unwrap_or(Err(Error::TimedOut))
    }
}
