//! Real Sentinels.

use crate::{Redis, Value, wait_until};

/// Sentinels that know each other and every replica.
pub struct Sentinels {
    pub nodes: Vec<Redis>,
}

impl Sentinels {
    /// Starts `count` Sentinels that watch the named masters, and take one for dead after two
    /// seconds. Attach the replicas first, with [`Redis::replicate`].
    pub fn start(count: usize, masters: &[(&str, &Redis)]) -> Self {
        let quorum = count / 2 + 1;
        let monitor = |(name, master): &(&str, &Redis)| {
            format!(
                "sentinel monitor {name} 127.0.0.1 {} {quorum}\n\
                 sentinel down-after-milliseconds {name} 2000\n\
                 sentinel failover-timeout {name} 5000\n",
                master.port()
            )
        };
        let config: String = masters.iter().map(monitor).collect();
        let nodes = Redis::builder().sentinel(&config).start_many(count);
        for (name, master) in masters {
            let replicas = master.info("connected_slaves").expect("a replica count");
            for node in &nodes {
                wait_until("the Sentinels to find each other and the replicas", || {
                    let view = node.call(format!("SENTINEL MASTER {name}"));
                    *view.field("num-slaves") == replicas
                        && *view.field("num-other-sentinels") == (count - 1).to_string()
                });
            }
        }
        Self { nodes }
    }

    /// The `host:port` that the first running Sentinel gives for `name`.
    pub fn master_addr(&self, name: &str) -> String {
        let address = self.call(format!("SENTINEL GET-MASTER-ADDR-BY-NAME {name}"));
        format!("{}:{}", address[0].text(), address[1].text())
    }

    /// Forces a failover, and returns once the first running Sentinel names the new master.
    pub fn fail_over(&self, name: &str) {
        let old = self.master_addr(name);
        wait_until("a Sentinel to begin the failover", || {
            self.call(format!("SENTINEL FAILOVER {name}")) == "OK"
        });
        wait_until("a new master", || self.master_addr(name) != old);
    }

    fn call(&self, command: String) -> Value {
        let node = self.nodes.iter().find(|node| node.is_running());
        node.expect("a running Sentinel").call(command)
    }
}
