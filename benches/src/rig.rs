//! Starts the servers that the rows share.

use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use testbed::{Port, Process, Proxy, ProxyBuilder, Redis, locks, servers, wait_until};

use crate::contest::Plan;
use crate::meter::Meter;

pub const MASTERS: usize = 5;
const SHARDS: usize = 2;
const ETCD_NODES: usize = 3;

pub struct Shards(pub Vec<Redis>);

impl Shards {
    pub fn start() -> Self {
        Self(Redis::start_many(SHARDS))
    }

    pub fn proxy(&self, plan: &Plan) -> ProxyBuilder {
        Proxy::builder(&plan.proxy).pool(servers(&self.0))
    }

    pub fn twemproxy(&self, mbuf_bytes: usize) -> Proxy {
        let builder = Proxy::builder("nutcracker").pool(servers(&self.0));
        let builder = builder.args(["-a", "127.0.0.1", "-o", "/dev/null", "-p", "/dev/null"]);
        builder.args(["-m", &mbuf_bytes.to_string()]).start()
    }

    pub fn meter(&self, proxy: &Proxy) -> Meter {
        Meter::shards(&self.0).behind(proxy)
    }

    /// Sets the keys that `redis-benchmark -r count` draws from, so that every read finds a value.
    pub fn fill(&self, proxy: &Proxy, count: usize, value_bytes: usize) -> Result<()> {
        let value = "x".repeat(value_bytes);
        let numbers: Vec<usize> = (0..count).collect();
        let mut client = proxy.client();
        for batch in numbers.chunks((100_000 / value_bytes).clamp(1, 1000)) {
            let sets = batch.iter().map(|n| format!("SET key:{n:012} {value}"));
            let replies = client.pipeline(&sets.collect::<Vec<_>>());
            ensure!(replies.iter().all(|reply| *reply == "OK"), "a SET failed");
        }
        Ok(())
    }
}

pub struct Masters(pub Vec<Redis>);

impl Masters {
    pub fn start() -> Self {
        Self(Redis::start_many(MASTERS))
    }

    /// A proxy with default settings, ready to grant.
    pub fn proxy(&self, plan: &Plan) -> Proxy {
        self.proxy_with(plan, &[], &[])
    }

    pub fn proxy_with(&self, plan: &Plan, settings: &[&str], flags: &[&str]) -> Proxy {
        let builder = Proxy::builder(&plan.proxy).pool(locks(&self.0, settings));
        start_voting(builder.args(flags))
    }

    pub fn meter(&self) -> Meter {
        Meter::masters(&self.0)
    }

    /// How many commands the average master has run, counting those inside scripts.
    pub fn commands(&self) -> f64 {
        let of = |master: &Redis| master.info("total_commands_processed")?.parse::<f64>().ok();
        self.0.iter().filter_map(of).sum::<f64>() / MASTERS as f64
    }
}

/// Starts a proxy, and waits until all of its masters vote.
pub fn start_voting(builder: ProxyBuilder) -> Proxy {
    let proxy = builder.admin().start();
    wait_until_voting(&proxy);
    proxy
}

pub fn wait_until_voting(proxy: &Proxy) {
    wait_until("every master to vote", || {
        proxy.http_get("/readyz").status == 200
            && proxy.metric("redlock_master_voting", &[]) == Some(MASTERS as f64)
    });
}

/// A cluster that never waits for a disk, like the Redis servers.
pub struct Etcd {
    nodes: Vec<(Process, Port)>,
    _peer_ports: Vec<Port>,
    _folder: TempDir,
}

impl Etcd {
    pub fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        let peer_ports: Vec<Port> = (0..ETCD_NODES).map(|_| Port::reserve()).collect();
        let members = peer_ports
            .iter()
            .map(|p| format!("{}=http://{p}", p.number()));
        let members = members.collect::<Vec<_>>().join(",");
        let start_node = |peer_port: &Port| {
            let port = Port::reserve();
            let mut command = Command::new("etcd");
            command.current_dir(&folder).args([
                format!("--name={}", peer_port.number()),
                format!("--initial-cluster={members}"),
                format!("--listen-peer-urls=http://{peer_port}"),
                format!("--initial-advertise-peer-urls=http://{peer_port}"),
                format!("--listen-client-urls=http://{port}"),
                format!("--advertise-client-urls=http://{port}"),
            ]);
            command.args(["--unsafe-no-fsync", "--logger=zap", "--log-level=error"]);
            (Process::spawn("etcd", &mut command), port)
        };
        let nodes: Vec<_> = peer_ports.iter().map(start_node).collect();
        for (process, port) in &nodes {
            process.wait_until_ready(|| port.accepts());
        }
        Ok(Self {
            nodes,
            _peer_ports: peer_ports,
            _folder: folder,
        })
    }

    /// The leader's address, which saves clients a hop. Waits for the election.
    pub fn leader(&self) -> String {
        let leads = |port: &Port| {
            let page = testbed::http_get(port, "/metrics").body;
            testbed::metric_in(&page, "etcd_server_is_leader", &[]) == Some(1.0)
        };
        let ports = || self.nodes.iter().map(|(_, port)| port);
        testbed::wait_for("etcd's election", || ports().find(|port| leads(port))).addr()
    }

    pub fn meter(&self) -> Meter {
        Meter::nodes(self.nodes.iter().map(|(process, _)| process.pid()))
    }
}
