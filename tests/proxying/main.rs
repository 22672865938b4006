//! Redis's commands through the proxy, on real servers.

mod bad_input;
mod blocking;
mod corpus;
mod demotion;
mod departure;
mod differential;
mod failures;
mod fence_namespaces;
mod fenced;
mod garbling;
mod key_space;
mod learning;
mod limits;
mod neighbours;
mod nul_bytes;
mod overtaking;
mod own_keys;
mod pubsub;
mod queues;
mod routing;
mod sentinel;
mod session;
mod tracking;
mod tracking_script;
mod transactions;
mod unverified_tls;

use testbed::{Client, Proxy, Redis, proxy, servers, wait_until};

/// A proxy in front of fresh shards.
struct Rig {
    proxy: Proxy,
    shards: Vec<Redis>,
}

impl Rig {
    fn new(shards: usize) -> Self {
        Self::with(shards, "")
    }

    fn with(shards: usize, settings: &str) -> Self {
        Self::on(Redis::start_many(shards), settings)
    }

    fn on(shards: Vec<Redis>, settings: &str) -> Self {
        let proxy = proxy!(pool_body(&shards, settings));
        Self { proxy, shards }
    }

    fn client(&self) -> Client {
        self.proxy.client()
    }

    /// For each shard, a key that lives on it and does not exist. Each is a hash tag, so anything
    /// may be appended to it.
    fn keys<const N: usize>(&self) -> [String; N] {
        let mut client = self.client();
        std::array::from_fn(|index| {
            let mut shard = self.shards[index].client();
            let lands_there = |key: &String| {
                assert_eq!(client.call(format!("SET {key} probe")), "OK");
                let is_there = shard.call(format!("EXISTS {key}")) == 1;
                assert_eq!(client.call(format!("DEL {key}")), 1);
                is_there
            };
            (0..).map(|n| format!("{{{n}}}")).find(lands_there).unwrap()
        })
    }
}

fn pool_body(shards: &[Redis], settings: &str) -> String {
    format!(
        "{}hash: md5\nhash_tag: \"{{}}\"\n{settings}\n",
        servers(shards)
    )
}

fn wait_for_info(redis: &Redis, field: &str, value: &str) {
    wait_until(&format!("{field} to be {value}"), || {
        redis.info(field).as_deref() == Some(value)
    });
}
