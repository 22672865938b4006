//! Redis Cluster as a way to make layouts: `discovery` reads the slots, `redirects` follows one
//! command's redirections, and `sequencer` keeps a client's pipelined commands in order meanwhile.

mod discovery;
mod redirects;
mod sequencer;
mod slots;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::{Notify, watch};

use crate::config::{Address, Endpoint};
use crate::shard::Shards;
use crate::shard::routing::Node;
pub use discovery::{cluster_masters, discover};
pub use redirects::Redirects;
pub use sequencer::SlotSequencer;
use slots::HostPort;
pub use slots::{SLOTS, is_redirection, slot_of, tag_of};

pub struct Cluster {
    seeds: Vec<Endpoint>,
    /// The masters, and the nodes that commands have been redirected to since they were read.
    nodes: RefCell<HashMap<HostPort, Rc<Node>>>,
    /// The node that last gained a slot: it knows so before the others do.
    ask_first: RefCell<Option<HostPort>>,
    /// As they were last read.
    ranges: RefCell<Vec<slots::Range>>,
    refresh_wanted: Rc<Notify>,
    /// Signals the end of each attempt to read the slots.
    refreshed: watch::Sender<()>,
}

impl Cluster {
    pub fn new(seeds: &[Endpoint]) -> Self {
        Self {
            seeds: seeds.to_vec(),
            nodes: RefCell::default(),
            ask_first: RefCell::default(),
            ranges: RefCell::default(),
            refresh_wanted: Rc::default(),
            refreshed: watch::Sender::new(()),
        }
    }

    pub fn replicas_of(&self, master: &Node) -> Vec<Endpoint> {
        let is_master = |at: &HostPort| matches!(&master.address, Address::Tcp { host, port } if *port == at.port && *host == at.host);
        let ranges = self.ranges.borrow();
        let own = ranges.iter().find(|range| is_master(&range.master));
        let replicas = own.into_iter().flat_map(|range| &range.replicas);
        replicas.filter_map(|at| self.endpoint(at)).collect()
    }

    /// Nodes take the first seed's credentials and TLS.
    fn endpoint(&self, at: &HostPort) -> Option<Endpoint> {
        let (host, port) = (at.host.clone(), at.port);
        let address = Address::Tcp { host, port };
        Some(Endpoint {
            address,
            ..self.seeds.first()?.clone()
        })
    }

    fn node(&self, shards: &Shards, at: &HostPort) -> Option<Rc<Node>> {
        let endpoint = self.endpoint(at)?;
        let mut nodes = self.nodes.borrow_mut();
        let node = nodes.entry(at.clone()).or_insert_with(|| {
            let node = shards.node(&at.to_string(), &endpoint);
            node.backend.set_former_master(false);
            node
        });
        Some(Rc::clone(node))
    }
}

impl Shards {
    /// False for a Cluster whose slots are not known yet.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.cluster.is_none() || !self.layout.borrow().serving.is_empty()
    }

    /// Waits until it is ready, or has once more failed to become so.
    pub async fn ready(&self) {
        if !self.is_ready() {
            self.refresh_layout().await;
        }
    }

    /// Has a Cluster's slots read again soon.
    pub(super) fn request_layout_refresh(&self) {
        if let Some(cluster) = &self.cluster {
            cluster.refresh_wanted.notify_one();
        }
    }

    pub(super) async fn refresh_layout(&self) {
        if let Some(cluster) = &self.cluster {
            let mut refreshed = cluster.refreshed.subscribe();
            self.request_layout_refresh();
            let _ = refreshed.changed().await;
        }
    }
}

fn host_of(address: &Address) -> &str {
    match address {
        Address::Tcp { host, .. } => host,
        _ => "localhost",
    }
}
