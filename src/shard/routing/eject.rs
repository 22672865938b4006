//! `auto_eject_hosts`: takes a failing shard out of the ring, and puts it back once it answers.

use std::rc::{Rc, Weak};
use std::time::UNIX_EPOCH;

use crate::config::Eject;
use crate::shard::Shards;
use crate::shard::routing::Layout;
use crate::shard::routing::Node;
use std::time::Duration;

/// Keeps a `server_retry_timeout` of 0 from spinning.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

pub async fn supervise(shards: Weak<Shards>, node: Rc<Node>, policy: Eject) {
    loop {
        node.backend.has_failed(policy.failure_limit.max(1)).await;
        // A server that has only closed idle connections is well, and its keys should stay.
        if node.is_up() && node.backend.probe().await {
            continue;
        }
        set_ejected(&shards, &node, true);
        loop {
            tokio::time::sleep(policy.retry_after.max(SHORTEST_PAUSE)).await;
            if node.backend.probe().await {
                break;
            }
        }
        set_ejected(&shards, &node, false);
    }
}

fn set_ejected(shards: &Weak<Shards>, node: &Node, is_ejected: bool) {
    let Some(shards) = shards.upgrade() else {
        return;
    };
    node.is_ejected.set(is_ejected);
    let nodes = shards.layout().nodes().to_vec();
    shards.adopt(Layout::of_ring(&shards.settings, nodes));
    let (metrics, title) = (&node.backend.metrics, node.backend.title());
    if is_ejected && metrics.enters("ejected") {
        shards.metrics.server_ejects.increment();
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        metrics.ejected_at_us.set(now.as_micros() as i64);
        tracing::warn!("{title} is ejected, and its keys go to the other shards");
    } else if !is_ejected && metrics.enters("restored") {
        tracing::info!("{title} has answered a probe, and takes its keys back");
    }
}
