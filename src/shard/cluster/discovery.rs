//! Keeps the layout in step with the Cluster's slots.

use std::collections::BTreeSet;
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::slots::{self, HostPort, Range};
use super::{Cluster, host_of};
use crate::backend::{Backend, Connection, Dialect, Error};
use crate::config::Endpoint;
use crate::resp::Value;
use crate::shard::Shards;
use crate::shard::routing::Layout;

const INTERVAL: Duration = Duration::from_secs(1);
/// However many redirections there are.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);
/// For one node's answer, before the next node is asked.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// For a former master's last answers: one that is alive redirects what it was sent.
const FORMER_MASTER_GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Discovery {
    /// The node that answered last time.
    last_asked: Option<(Endpoint, Connection)>,
    /// Masters and replicas, so that the Cluster is found even when every seed is gone.
    members: BTreeSet<HostPort>,
    /// How many members to pass over, after some that saw the Cluster as failed.
    passed_over: usize,
    last_problem: Option<String>,
}

pub async fn discover(weak: Weak<Shards>) {
    let mut discovery = Discovery::default();
    while let Some(shards) = weak.upgrade() {
        let Some(cluster) = &shards.cluster else {
            return;
        };
        discovery.look(&shards, cluster).await;
        cluster.refreshed.send_replace(());
        let refresh_wanted = Rc::clone(&cluster.refresh_wanted);
        drop(shards);
        sleep(SHORTEST_INTERVAL).await;
        let _ = timeout(INTERVAL, refresh_wanted.notified()).await;
    }
}

impl Discovery {
    async fn look(&mut self, shards: &Shards, cluster: &Cluster) {
        let mut problems = Vec::new();
        for endpoint in self.candidates(cluster) {
            match in_time(self.ask(&endpoint)).await {
                Ok(ranges) => {
                    self.last_problem = None;
                    self.adopt(shards, cluster, &ranges);
                    cluster.ranges.replace(ranges);
                    return;
                }
                Err(error) => problems.push(format!("{}: {error}", endpoint.address)),
            }
        }
        let problem = problems.join("; ");
        if self.last_problem.as_ref() != Some(&problem) {
            tracing::warn!(
                "pool {} cannot read its cluster's slots: {problem}",
                shards.metrics.name
            );
        }
        self.last_problem = Some(problem);
    }

    /// Whom to ask, best first.
    fn candidates(&self, cluster: &Cluster) -> Vec<Endpoint> {
        let best = cluster
            .ask_first
            .take()
            .and_then(|at| cluster.endpoint(&at));
        let last = self
            .last_asked
            .as_ref()
            .map(|(endpoint, _)| endpoint.clone());
        let mut members: Vec<_> = self
            .members
            .iter()
            .filter_map(|at| cluster.endpoint(at))
            .collect();
        let turn = self.passed_over.checked_rem(members.len());
        members.rotate_left(turn.unwrap_or(0));
        let mut candidates: Vec<Endpoint> = Vec::new();
        for endpoint in best
            .into_iter()
            .chain(last)
            .chain(members)
            .chain(cluster.seeds.clone())
        {
            if !candidates.contains(&endpoint) {
                candidates.push(endpoint);
            }
        }
        let nodes = cluster.nodes.borrow();
        let is_down = |endpoint: &Endpoint| {
            nodes
                .values()
                .any(|node| node.address == endpoint.address && !node.is_up())
        };
        candidates.sort_by_key(is_down);
        candidates
    }

    async fn ask(&mut self, endpoint: &Endpoint) -> Result<Vec<Range>, Error> {
        let mut connection = match self.last_asked.take() {
            Some((known, connection)) if known == *endpoint => connection,
            _ => Connection::open(endpoint, Dialect::default()).await?,
        };
        let ranges = read_slots(&mut connection, endpoint).await?;
        let state = connection.call(&[b"CLUSTER", b"INFO"]).await?;
        // It may be cut off from the others, and then its view will not get any newer.
        if matches!(state, Value::BulkString(text) if text.starts_with(b"cluster_state:fail")) {
            self.passed_over += 1;
        } else {
            self.last_asked = Some((endpoint.clone(), connection));
        }
        Ok(ranges)
    }

    fn adopt(&mut self, shards: &Shards, cluster: &Cluster, ranges: &[Range]) {
        let masters = masters(ranges);
        let replicas = ranges.iter().flat_map(|range| &range.replicas);
        self.members = masters.iter().copied().chain(replicas).cloned().collect();
        let owner = |range: &Range| masters.binary_search(&&range.master).unwrap_or(usize::MAX);
        let owners: Vec<_> = ranges
            .iter()
            .map(|range| (range.slots.clone(), owner(range)))
            .collect();
        let nodes = masters.iter().filter_map(|at| cluster.node(shards, at));
        let (old, new) = (shards.layout(), Layout::of_slots(nodes.collect(), &owners));
        if new.stamp == old.stamp {
            return;
        }
        if names(&new) != names(&old) {
            tracing::info!(
                "pool {} has the cluster masters {}",
                shards.metrics.name,
                names(&new)
            );
            cluster
                .nodes
                .borrow_mut()
                .retain(|at, _| masters.contains(&at));
            for node in &old.serving {
                if !new.serving.iter().any(|kept| Rc::ptr_eq(kept, node)) {
                    tokio::task::spawn_local(retire_master(Rc::clone(&node.backend)));
                }
            }
        }
        shards.adopt(new);
    }
}

/// Fails what still waits for a former master, which may be frozen for good.
async fn retire_master(backend: Rc<Backend>) {
    sleep(FORMER_MASTER_GRACE).await;
    backend.set_former_master(true);
}

/// Each master's name and endpoint, or why no seed could tell.
pub async fn cluster_masters(seeds: &[Endpoint]) -> Result<Vec<(String, Endpoint)>, String> {
    let (cluster, mut problems) = (Cluster::new(seeds), Vec::new());
    for seed in seeds {
        match in_time(Discovery::default().ask(seed)).await {
            Ok(ranges) => {
                let named = |at: &HostPort| Some((at.to_string(), cluster.endpoint(at)?));
                return Ok(masters(&ranges).into_iter().filter_map(named).collect());
            }
            Err(error) => problems.push(format!("{}: {error}", seed.address)),
        }
    }
    Err(problems.join("; "))
}

async fn in_time<T>(question: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(ANSWER_TIMEOUT, question)
        .await
        .unwrap_or(Err(Error::TimedOut))
}

async fn read_slots(connection: &mut Connection, endpoint: &Endpoint) -> Result<Vec<Range>, Error> {
    let reply = connection.call(&[b"CLUSTER", b"SLOTS"]).await?;
    let ranges = slots::ranges(&reply, host_of(&endpoint.address));
    ranges
        .filter(|ranges| !ranges.is_empty())
        .ok_or_else(|| Error::Refused {
            command: "CLUSTER SLOTS".to_owned(),
            reply: match reply {
                Value::Error(text) => text,
                _ => "it knows of no slot that has a master".to_owned(),
            },
        })
}

/// Sorted, and each once.
fn masters(ranges: &[Range]) -> Vec<&HostPort> {
    let masters: BTreeSet<&HostPort> = ranges.iter().map(|range| &range.master).collect();
    masters.into_iter().collect()
}

fn names(layout: &Layout) -> String {
    let names: Vec<&str> = layout
        .serving
        .iter()
        .map(|node| &*node.backend.name)
        .collect();
    names.join(", ")
}
