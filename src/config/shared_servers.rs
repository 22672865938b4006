//! Warnings about pools of one file that use the same servers and get in each other's way.

use std::collections::HashMap;
use std::sync::Arc;

use super::model::{Address, Pool, Source};

/// A server's address, and a database on it.
type Database = (String, u32);

pub fn warnings(pools: &[Arc<Pool>]) -> Vec<String> {
    let mut warnings = compare(pools, data_databases, fence_marks_warning);
    warnings.extend(compare(pools, lock_databases, prefix_warning));
    warnings
}

pub fn has_no_data(pool: &Pool) -> bool {
    data_databases(pool).is_empty()
}

/// Whether a server has both locks and data, as far as addresses tell. SELECT reaches any database.
pub fn has_locks_among_data(pool: &Pool) -> bool {
    let data = data_databases(pool);
    let has_data = |(server, _): &Database| data.iter().any(|(other, _)| other == server);
    pool.locks.is_enabled && lock_databases(pool).iter().any(has_data)
}

/// At most one warning for each pool, about an earlier pool with which it shares a database.
fn compare(
    pools: &[Arc<Pool>],
    databases: fn(&Pool) -> Vec<Database>,
    warning: fn(&Pool, &Pool) -> Option<String>,
) -> Vec<String> {
    let mut users: HashMap<Database, Vec<&Pool>> = HashMap::new();
    let mut warnings = Vec::new();
    for pool in pools {
        let mut found = None;
        for database in databases(pool) {
            let earlier = users.entry(database).or_default();
            found = found.or_else(|| earlier.iter().find_map(|other| warning(other, pool)));
            earlier.push(pool);
        }
        let named = |text| format!("{}.locks: {text}", pool.name);
        warnings.extend(found.map(named));
    }
    warnings
}

fn fence_marks_warning(other: &Pool, pool: &Pool) -> Option<String> {
    let namespaces = (&other.locks.fence_namespace, &pool.locks.fence_namespace);
    let has_own_marks = matches!(namespaces, (Some(first), Some(second)) if first != second);
    let has_same_prefix = other.locks.prefix == pool.locks.prefix;
    if !has_same_prefix && !has_own_marks {
        return Some(format!(
            "pool {} has the same shards and another `prefix`, so FENCED under one lock name in both makes them STALE for each other; give each its own `fence_namespace`",
            other.name
        ));
    }
    let has_same_locks = || has_same_prefix && lock_databases(other) == lock_databases(pool);
    (has_own_marks && has_same_locks()).then(|| {
        format!(
            "pool {} has the same shards and locks but another `fence_namespace`, so FENCED in one does not stop an old holder in the other; give both the same",
            other.name
        )
    })
}

fn prefix_warning(other: &Pool, pool: &Pool) -> Option<String> {
    let (theirs, ours) = (&other.locks.prefix, &pool.locks.prefix);
    let overlap = theirs != ours && (theirs.starts_with(ours) || ours.starts_with(theirs));
    overlap.then(|| {
        format!(
            "`prefix` {ours:?} overlaps {theirs:?} of pool {}, whose locks are on the same servers, so two lock names can mean one key; choose prefixes of which neither starts with the other",
            other.name
        )
    })
}

fn data_databases(pool: &Pool) -> Vec<Database> {
    let db = pool.data.db.unwrap_or(0);
    match &pool.data.source {
        Source::Servers(servers) => databases(servers.iter().map(|s| &s.endpoint.address), db),
        Source::Cluster(seeds) => databases(seeds.iter().map(|seed| &seed.address), db),
    }
}

fn lock_databases(pool: &Pool) -> Vec<Database> {
    if pool.locks.groups.is_empty() && matches!(pool.data.source, Source::Servers(_)) {
        return data_databases(pool);
    }
    let masters = pool.locks.groups.iter().flat_map(|group| &group.masters);
    databases(masters.map(|master| &master.endpoint.address), 0)
}

fn databases<'a>(addresses: impl Iterator<Item = &'a Address>, db: u32) -> Vec<Database> {
    let names = addresses.flat_map(|address| match address {
        Address::Sentinel { sentinels, .. } => sentinels
            .iter()
            .map(|sentinel| format!("{address} at {}", sentinel.address))
            .collect(),
        _ => vec![address.to_string()],
    });
    let mut databases: Vec<_> = names.map(|name| (name, db)).collect();
    databases.sort();
    databases.dedup();
    databases
}
