//! Starts real servers and proxies for the tests and benchmarks.
//!
//! ```text
//! let masters = Redis::start_many(5);
//! let shards = Redis::start_many(2);
//! let proxy = proxy!(servers(&shards) + &locks(&masters, &["max_ttl: 5000"]));
//! let mut client = proxy.client();
//! let grant = client.call("LOCK orders 1000").grant();
//! assert_eq!(client.call("SET k v"), "OK");
//! assert_eq!(client.call(format!("UNLOCK orders {}", grant.token)), 1);
//! ```
//!
//! Everything blocks, and panics when it fails unless its name starts with `try_`. A process ends
//! when its owner is dropped. Whatever listens displays as its address, so `format!("{redis}")`
//! can go straight into a config file.

mod certificates;
mod client;
mod cluster;
mod http;
mod port;
mod process;
mod proxy;
mod relay;
mod sentinel;
mod server;
mod value;
mod wait;
mod wire;
mod yaml;

pub use certificates::Certificates;
pub use client::Client;
pub use cluster::Cluster;
pub use http::{HttpResponse, http_get, http_get_with, https_get, metric_in};
pub use nix::sys::signal::Signal;
pub use port::Port;
pub use process::Process;
pub use proxy::{Proxy, ProxyBuilder};
pub use relay::{Direction, Relay};
pub use sentinel::Sentinels;
pub use server::{Redis, RedisBuilder, Snapshot, redis_program};
pub use value::{Grant, Value};
pub use wait::{PATIENCE, wait_for, wait_until};
pub use wire::encode;
pub use yaml::{list, lock_groups, locks, pool, servers};

/// `proxy!(pool_body)` starts the proxy that Cargo built; `proxy!()` gives its [`ProxyBuilder`].
#[macro_export]
macro_rules! proxy {
    () => {
        $crate::Proxy::builder(env!("CARGO_BIN_EXE_redlock-proxy"))
    };
    ($pool_body:expr $(,)?) => {
        $crate::proxy!().pool($pool_body).start()
    };
}
