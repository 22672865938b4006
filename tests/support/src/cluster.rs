//! A real Redis Cluster.

use crate::{Port, Redis, RedisBuilder, wait_for, wait_until};

const SLOTS: usize = 16_384;

/// A cluster with all its slots served, evenly and in order, by its first nodes.
pub struct Cluster {
    /// The nodes that began as masters, then the replicas: replica `i` follows master `i % masters`.
    pub nodes: Vec<Redis>,
    _bus_ports: Vec<Port>,
}

impl Cluster {
    pub fn start(masters: usize, replicas_each: usize) -> Self {
        Self::start_with(Redis::builder(), masters, replicas_each)
    }

    /// As [`Cluster::start`], with `options` for every node. The node timeout is Redis's 15 s
    /// unless they hold `--cluster-node-timeout`.
    pub fn start_with(options: RedisBuilder, masters: usize, replicas_each: usize) -> Self {
        let bus_ports: Vec<Port> = (0..masters * (1 + replicas_each))
            .map(|_| Port::reserve())
            .collect();
        let start_node = |bus: &Port| {
            let options = options.clone().args(["--cluster-enabled", "yes"]);
            let bus = bus.number().to_string();
            options.args(["--cluster-port", &bus]).start()
        };
        let nodes: Vec<Redis> = bus_ports.iter().map(start_node).collect();
        assign_slots(&nodes[..masters]);
        introduce(&nodes, &bus_ports);
        attach_replicas(&nodes[..masters], &nodes[masters..]);
        for node in &nodes {
            wait_until("the cluster to settle", || {
                let view = node.call("CLUSTER NODES");
                view.text().matches("slave").count() == masters * replicas_each
                    && node.call("CLUSTER INFO").contains("cluster_state:ok")
            });
        }
        Self {
            nodes,
            _bus_ports: bus_ports,
        }
    }

    /// The running nodes that are masters now.
    pub fn masters(&self) -> Vec<&Redis> {
        let is_master = |node: &&Redis| node.is_running() && node.call("ROLE")[0] == "master";
        self.nodes.iter().filter(is_master).collect()
    }

    pub fn slot_of(&self, key: &str) -> u16 {
        let slot = self.masters()[0].call_args(&["CLUSTER", "KEYSLOT", key]);
        u16::try_from(slot.int()).expect("a slot number")
    }

    /// The master that serves `key` now.
    pub fn master_of(&self, key: &str) -> &Redis {
        wait_for("a master to serve the key", || {
            let mut masters = self.masters().into_iter();
            masters.find(|node| !node.call_args(&["EXISTS", key]).is_error())
        })
    }

    /// A running replica of `master`.
    pub fn replica_of(&self, master: &Redis) -> &Redis {
        let port = Some(master.port().to_string());
        let mut running = self.nodes.iter().filter(|node| node.is_running());
        let replica = running.find(|node| node.info("master_port") == port);
        replica.expect("a replica of that master")
    }

    /// Moves `slot` and its keys, ten keys at a time, as `redis-cli --cluster reshard` does.
    pub fn move_slot(&self, slot: u16, from: &Redis, to: &Redis) {
        let set_slot = |node: &Redis, state: &str, id: &str| {
            let reply = node.call(format!("CLUSTER SETSLOT {slot} {state} {id}"));
            assert_eq!(reply, "OK");
        };
        let (from_id, to_id) = (node_id(from), node_id(to));
        set_slot(to, "IMPORTING", &from_id);
        set_slot(from, "MIGRATING", &to_id);
        let port = to.port().to_string();
        let migrate = ["MIGRATE", "127.0.0.1", &port, "", "0", "60000", "KEYS"];
        loop {
            let keys = from.call(format!("CLUSTER GETKEYSINSLOT {slot} 10"));
            if keys.items().is_empty() {
                break;
            }
            let mut args = migrate.map(str::as_bytes).to_vec();
            args.extend(keys.items().iter().map(|key| key.bytes()));
            let reply = from.call_args(&args);
            assert!(!reply.is_error(), "MIGRATE failed: {reply:?}");
        }
        set_slot(to, "NODE", &to_id);
        set_slot(from, "NODE", &to_id);
    }
}

fn node_id(node: &Redis) -> String {
    node.call("CLUSTER MYID").text().to_owned()
}

fn assign_slots(masters: &[Redis]) {
    for (index, master) in masters.iter().enumerate() {
        let first = SLOTS * index / masters.len();
        let last = SLOTS * (index + 1) / masters.len() - 1;
        let epoch = master.call(format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        assert_eq!(epoch, "OK");
        let slots = master.call(format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
        assert_eq!(slots, "OK");
    }
}

/// Introduces every pair, which is quicker than gossip.
fn introduce(nodes: &[Redis], bus_ports: &[Port]) {
    for (index, (node, bus)) in nodes.iter().zip(bus_ports).enumerate() {
        let meet = format!("CLUSTER MEET 127.0.0.1 {} {}", node.port(), bus.number());
        for earlier in &nodes[..index] {
            assert_eq!(earlier.call(&meet), "OK");
        }
    }
}

fn attach_replicas(masters: &[Redis], replicas: &[Redis]) {
    for (replica, master) in replicas.iter().zip(masters.iter().cycle()) {
        let replicate = format!("CLUSTER REPLICATE {}", node_id(master));
        wait_until("a replica to know its master", || {
            replica.call(&replicate) == "OK"
        });
    }
    replicas.iter().for_each(Redis::wait_until_synced);
}
