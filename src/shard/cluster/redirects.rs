//! Follows one command's redirections. Outside a Cluster there are none.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::slots::{HostPort, Redirection};
use super::{Cluster, host_of};
use crate::backend::Backoff;
use crate::resp::encode;
use crate::shard::routing::{LinkKey, Node};
use crate::shard::{Place, Refusal, Shards, Stop, merge};

/// How long a command waits for its slot to settle, where the pool has no `timeout`.
const MAX_WAIT: Duration = Duration::from_secs(30);

const UNBLOCKED_BY_FAILOVER: &[u8] = b"-UNBLOCKED force unblock from blocking operation";

static ASKING: [Bytes; 1] = [Bytes::from_static(b"*1\r\n$6\r\nASKING\r\n")];

pub struct Redirects<'a> {
    /// Where to send the command next.
    pub node: Rc<Node>,
    shards: &'a Shards,
    place: Place,
    is_asking: bool,
    backoff: Backoff,
    paused: Duration,
}

impl<'a> Redirects<'a> {
    pub fn new(shards: &'a Shards, place: Place) -> Result<Self, Refusal> {
        Ok(Self::from(
            shards,
            place,
            Rc::clone(shards.layout().node(place)?),
        ))
    }

    pub(super) fn from(shards: &'a Shards, place: Place, node: Rc<Node>) -> Self {
        let (backoff, paused) = Default::default();
        Self {
            node,
            shards,
            place,
            is_asking: false,
            backoff,
            paused,
        }
    }

    /// What must be sent just before the command.
    pub fn preamble(&self) -> &'static [Bytes] {
        if self.is_asking { &ASKING } else { &[] }
    }

    /// Whether `reply` says that the command has not run, and should be sent again.
    pub async fn follows(&mut self, reply: &[u8]) -> Result<bool, Stop> {
        let Some(cluster) = &self.shards.cluster else {
            return Ok(false);
        };
        let (target, is_asking) = match Redirection::parse(reply, host_of(&self.node.address)) {
            Some(Redirection::Moved(slot, target)) if slot == self.place => (target, false),
            Some(Redirection::Ask(slot, target)) if slot == self.place => (target, true),
            Some(Redirection::TryAgain) => {
                self.pause().await?;
                self.node = Rc::clone(self.shards.layout().node(self.place)?);
                self.is_asking = false;
                return Ok(true);
            }
            _ => return Ok(false),
        };
        let Some(node) = self.member(cluster, &target).await? else {
            return Ok(false);
        };
        if !is_asking {
            cluster.ask_first.replace(Some(target));
            self.shards.request_layout_refresh();
        }
        self.pause().await?;
        (self.node, self.is_asking) = (node, is_asking);
        Ok(true)
    }

    /// As [`Self::follows`], for a blocking command. A master that becomes a replica ends those with
    /// an error, and redirects them when they are sent again.
    pub async fn follows_blocked(&mut self, reply: &[u8]) -> Result<bool, Stop> {
        if self.shards.cluster.is_some() && reply.starts_with(UNBLOCKED_BY_FAILOVER) {
            self.pause().await?;
            return Ok(true);
        }
        self.follows(reply).await
    }

    /// A script can word a redirection too, and must not lead the proxy's password to a stranger.
    async fn member(&self, cluster: &Cluster, at: &HostPort) -> Result<Option<Rc<Node>>, Stop> {
        if !cluster.nodes.borrow().contains_key(at) {
            let listing = self
                .node
                .link(LinkKey::default())
                .call(&encode::command(&["CLUSTER", "NODES"]));
            let listing = listing.await.map_err(Stop::before_sending)?;
            if !at.is_listed_in(&String::from_utf8_lossy(
                merge::text(&listing).unwrap_or_default(),
            )) {
                return Ok(None);
            }
        }
        Ok(cluster.node(self.shards, at))
    }

    /// The first redirection is followed at once.
    async fn pause(&mut self) -> Result<(), Refusal> {
        let pause = self.backoff.next_pause();
        self.paused += pause;
        if self.paused > self.shards.settings.timeout.unwrap_or(MAX_WAIT) {
            return Err(encode::error(format!(
                "TRYAGAIN slot {} is still moving between the cluster's nodes; the command has not run",
                self.place
            )));
        }
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        Ok(())
    }
}
