//! A pool whose data lives in a real Redis Cluster, used by clients that know nothing of it.

mod addresses;
mod commands;
#[path = "../proxying/corpus.rs"]
mod corpus;
mod failover;
mod resharding;
mod tracking;
#[path = "../proxying/tracking_script.rs"]
mod tracking_script;

use testbed::{Client, Cluster, Proxy, Redis, list, proxy};

struct Rig {
    proxy: Proxy,
    cluster: Cluster,
}

impl Rig {
    fn new() -> Self {
        Self::on(Cluster::start(3, 0), "")
    }

    /// The first node is the only seed.
    fn on(cluster: Cluster, settings: &str) -> Self {
        let proxy = proxy!(list("cluster", &cluster.nodes[..1]) + settings);
        Self { proxy, cluster }
    }

    fn client(&self) -> Client {
        self.proxy.client()
    }

    fn node(&self, index: usize) -> &Redis {
        &self.cluster.nodes[index]
    }
}

/// A hash tag for each of three masters, while the slots are where they began.
const TAGS: [&str; 3] = ["{b}", "{c}", "{a}"];
