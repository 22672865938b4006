//! Hot names, the slow log and the clients, for an admin.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::{Value, json};

use super::query::{name, text};
use crate::admin::PoolView;
use crate::config::User;
use crate::diagnosis::{Client, Hot, SlowEntry};
use crate::metrics::clock;
use crate::users;

const HOT_NAMES: usize = 20;
const MAX_ROWS: usize = 200;

pub fn hot(pool: &PoolView, user: &User) -> Value {
    let top = |hot: &Hot, is_shown: &dyn Fn(&[u8]) -> bool| {
        let top = hot.top(HOT_NAMES, is_shown, clock::now_us()).into_iter();
        Vec::from_iter(top.map(|(bytes, count)| json!({ "name": name(&bytes), "count": count })))
    };
    json!({
        "locks": top(&pool.diagnosis.hot_locks, &|lock| user.may_lock(lock)),
        "keys": top(&pool.diagnosis.hot_keys, &|key| users::may_use_key(user, key)),
    })
}

pub fn slowlog(pool: &PoolView, user: &User) -> Value {
    let entry = |entry: &Arc<SlowEntry>| {
        json!({
            "at": entry.unix_ms,
            "took": entry.took_us as f64 / 1e3,
            "arguments": Vec::from_iter(entry.arguments.iter().map(|it| text(it))),
            "address": entry.peer,
            "name": entry.client_name,
            "client": entry.client_id,
            "user": entry.user,
            "shard": entry.shard,
        })
    };
    let entries = pool.diagnosis.slowlog.entries_for(user);
    json!({
        "threshold": pool.settings.slowlog_threshold.as_millis() as u64,
        "count": entries.len(),
        "entries": Vec::from_iter(entries.iter().take(MAX_ROWS).map(entry)),
    })
}

/// If there are too many, those that hold the most memory come first.
pub fn clients(pool: &PoolView) -> Value {
    let bytes = |client: &Client| {
        let buffers = client.buffers();
        buffers.input_bytes + buffers.unanswered_bytes + buffers.output_bytes
    };
    let row = |client: &Arc<Client>| {
        let profile = client.profile();
        json!({
            "id": client.id,
            "address": client.peer,
            "name": profile.name,
            "user": profile.user,
            "age": client.age_seconds() * 1000,
            "idle": client.idle_seconds() * 1000,
            "command": client.last_command(),
            "blocked": client.is_blocked(),
            "bytes": bytes(client),
        })
    };
    let mut clients = pool.diagnosis.clients.all();
    if clients.len() > MAX_ROWS {
        clients.sort_by_cached_key(|client| Reverse(bytes(client)));
    }
    json!({ "count": clients.len(), "clients": Vec::from_iter(clients.iter().take(MAX_ROWS).map(row)) })
}
