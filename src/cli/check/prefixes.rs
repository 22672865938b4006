//! Finds proxies that use the same masters under a prefix that the file does not have. Their locks
//! and ours do not exclude each other, which is right only if they are meant to be apart.

use std::collections::BTreeSet;

use futures::future::join_all;
use tokio::time::timeout;

use super::PATIENCE;
use crate::backend::{Backend, Dialect};
use crate::config::{Config, Pool, Server};
use crate::lock::{GroupSurvey, PLACEMENT_RECORDS};
use crate::resp::Value;
use crate::resp::encode::quoted;

/// A page keeps a master busy for a millisecond or two.
const PAGE_KEYS: &[u8] = b"2000";

pub async fn warnings(config: &Config, pool: &Pool, groups: &[GroupSurvey]) -> Vec<String> {
    // Shards hold data, which can be far too much to scan.
    if pool.locks.groups.is_empty() {
        return Vec::new();
    }
    let masters = groups.iter().flat_map(|group| &group.masters);
    let reachable = masters.filter(|vote| vote.objection.is_none() || vote.only_waits);
    let scans = join_all(reachable.map(async |vote| {
        let mut found = BTreeSet::new();
        let scanned = timeout(PATIENCE, scan(&vote.server, &mut found)).await;
        (found, scanned == Ok(Some(())))
    }))
    .await;
    let found: BTreeSet<_> = scans.iter().flat_map(|(found, _)| found).collect();
    let is_foreign = |prefix: &&Vec<u8>| {
        let mut with_locks = config.pools.iter().filter(|pool| pool.locks.is_enabled);
        !with_locks.any(|pool| pool.locks.prefix.as_bytes() == &prefix[..])
    };
    let warn = |prefix: &Vec<u8>| {
        format!(
            "Warning: these masters also serve the prefix {}, which no pool in this file has. Its \
             locks and this pool's do not exclude each other. If they are meant to, grant nothing \
             here until its proxies have stopped and this warning has gone.",
            quoted(prefix)
        )
    };
    let mut warnings: Vec<String> = found.into_iter().filter(is_foreign).map(warn).collect();
    if !scans.is_empty() && !scans.iter().any(|(_, is_whole)| *is_whole) {
        warnings.push(
            "Note: no master could be scanned to its end, so other prefixes may be in use unseen."
                .to_owned(),
        );
    }
    warnings
}

/// `None` if the scan did not reach its end.
async fn scan(master: &Server, prefixes: &mut BTreeSet<Vec<u8>>) -> Option<()> {
    let backend = Backend::unpooled(&master.name, &master.endpoint);
    let mut connection = backend.connect(Dialect::default()).await.ok()?;
    let (pattern, mut cursor) = (format!("{PLACEMENT_RECORDS}*"), b"0".to_vec());
    loop {
        let request = [
            b"SCAN",
            &cursor[..],
            b"MATCH",
            pattern.as_bytes(),
            b"COUNT",
            PAGE_KEYS,
        ];
        let Value::Array(page) = connection.call(&request).await.ok()? else {
            return None;
        };
        let [Value::BulkString(next), Value::Array(keys)] = &page[..] else {
            return None;
        };
        prefixes.extend(keys.iter().filter_map(|key| match key {
            Value::BulkString(key) => {
                Some(key.strip_prefix(PLACEMENT_RECORDS.as_bytes())?.to_vec())
            }
            _ => None,
        }));
        if next == b"0" {
            return Some(());
        }
        cursor.clone_from(next);
    }
}
