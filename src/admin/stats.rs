//! twemproxy's stats port: one line of JSON to whoever connects.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value, json};
use tokio::io::{self, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Status;
use crate::metrics::{PoolMetrics, ServerMetrics};

/// A name, what it means, and how to read it.
type Field<T> = (&'static str, &'static str, fn(&T) -> Value);

#[rustfmt::skip]
const POOL_FIELDS: &[Field<PoolMetrics>] = &[
    ("client_eof", "connections that the client closed", |p| p.client_eof.get().into()),
    ("client_err", "client connections that ended in an error", |p| p.client_errors.get().into()),
    ("client_connections", "clients connected now", |p| p.clients.get().into()),
    ("server_ejects", "times that a server was ejected", |p| p.server_ejects.get().into()),
    ("forward_error", "requests that failed because their server did", |p| p.forward_errors.get().into()),
    ("fragments", "parts that multi-key requests were split into", |p| p.fragments.get().into()),
];

#[rustfmt::skip]
const SERVER_FIELDS: &[Field<ServerMetrics>] = &[
    ("server_eof", "connections that the server closed", |s| s.eof.get().into()),
    ("server_err", "connections that could not be made, or broke", |s| s.errors.get().into()),
    ("server_timedout", "times that it did not answer in time", |s| s.timeouts.get().into()),
    ("server_connections", "connections open now", |s| s.connections.get().into()),
    ("server_ejected_at", "its last ejection in Unix microseconds, or 0", |s| s.ejected_at_us.get().into()),
    ("requests", "requests sent", |s| s.requests.get().into()),
    ("request_bytes", "bytes sent", |s| s.request_bytes.get().into()),
    ("responses", "replies read", |s| s.responses.get().into()),
    ("response_bytes", "bytes read", |s| s.response_bytes.get().into()),
    ("in_queue", "requests not yet written", |s| s.unsent.get().into()),
    ("in_queue_bytes", "their size", |s| s.unsent_bytes.get().into()),
    ("out_queue", "requests written and awaiting a reply", |s| s.unanswered.get().into()),
    ("out_queue_bytes", "their size", |s| s.unanswered_bytes.get().into()),
];

/// The text of `--describe-stats`.
pub fn describe_stats() -> String {
    fn rows<T>(fields: &[Field<T>]) -> String {
        let row = |(name, meaning, _): &Field<T>| format!("  {name:<20}\"{meaning}\"");
        fields.iter().map(row).collect::<Vec<_>>().join("\n")
    }
    let (pool, server) = (rows(POOL_FIELDS), rows(SERVER_FIELDS));
    format!("pool stats:\n{pool}\n\nserver stats:\n{server}")
}

pub async fn answer(mut stream: TcpStream, status: Arc<Status>) {
    let line = format!("{}\n", report(&status));
    if stream.write_all(line.as_bytes()).await.is_ok() && stream.shutdown().await.is_ok() {
        // Closing over unread input, such as curl's request, would reset the connection.
        let _ = io::copy(&mut stream, &mut io::sink()).await;
    }
}

fn report(status: &Status) -> Value {
    let pools = in_twemproxy_order(status.pools());
    let (total, current) = connections(&pools);
    let host = nix::unistd::gethostname().unwrap_or_default();
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let mut report = json!({
        // Collectors know the format by this name.
        "service": "nutcracker",
        "source": host.to_string_lossy(),
        "version": env!("CARGO_PKG_VERSION"),
        "uptime": status.started.elapsed().as_secs(),
        "timestamp": now.unwrap_or_default().as_secs(),
        "total_connections": total,
        "curr_connections": current,
    });
    for (name, pool) in pools {
        let mut fields = read(POOL_FIELDS, &pool);
        for (name, shard) in in_twemproxy_order(pool.shards.live()) {
            fields.insert(name, read(SERVER_FIELDS, &shard).into());
        }
        report[name] = fields.into();
    }
    report
}

fn read<T>(fields: &[Field<T>], member: &T) -> Map<String, Value> {
    let pair = |(name, _, read): &Field<T>| ((*name).to_owned(), read(member));
    fields.iter().map(pair).collect()
}

/// Ever made, and open now. As in twemproxy, listeners and connections to servers count too.
fn connections(pools: &[(String, Arc<PoolMetrics>)]) -> (u64, i64) {
    let (mut total, mut current) = (0, 0);
    for (_, pool) in pools {
        total += 1 + pool.clients_accepted.get();
        current += 1 + pool.clients.get();
        for (_, server) in pool.shards.live().into_iter().chain(pool.masters.live()) {
            total += server.connections_opened.get();
            current += server.connections.get();
        }
    }
    (total, current)
}

fn in_twemproxy_order<T>(mut members: Vec<(String, T)>) -> Vec<(String, T)> {
    members.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
    members
}
