//! Held locks, and one lock's past and present, for an admin. These are the lock commands' replies.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::StatusCode;
use serde_json::{Map, Value, json};

use super::Problem;
use super::query::{Query, name, text};
use crate::admin::PoolView;
use crate::config::User;
use crate::history::unix_ms;
use crate::resp::{self, Aggregate, Request};
use crate::shard::merge;

const PAGE_LOCKS: usize = 25;
/// LOCKSCAN's COUNT grows to this while it finds little.
const MAX_SCAN_COUNT: usize = 1000;
/// After this a search hands back its cursor, and the page asks again.
const SCAN_TIME: Duration = Duration::from_secs(1);
const GRANTS: &[u8] = b"30";
const TEXT_FIELDS: [&str; 7] = [
    "owner",
    "user",
    "proxy",
    "kind",
    "ended",
    "broken_by",
    "fence",
];

/// Takes `match`, a glob, and `cursor`.
pub async fn held(pool: &PoolView, user: &User, query: &Query<'_>) -> Result<Value, Problem> {
    let pattern = query.bytes("match").unwrap_or(b"*".into());
    let mut cursor = query.bytes("cursor").unwrap_or(b"0".into());
    let (began, mut names, mut count) = (Instant::now(), BTreeSet::new(), PAGE_LOCKS);
    loop {
        let page_size = count.to_string();
        let page = ask(
            pool,
            &[
                b"LOCKSCAN",
                &cursor,
                b"MATCH",
                &pattern,
                b"COUNT",
                page_size.as_bytes(),
            ],
        )
        .await?;
        let mut members = Aggregate::open(&page).into_iter().flatten();
        cursor = members
            .next()
            .and_then(merge::text)
            .unwrap_or(b"0")
            .to_vec();
        let found = Vec::from_iter(
            members
                .flat_map(Aggregate::open)
                .flatten()
                .filter_map(merge::text),
        );
        if found.len() < PAGE_LOCKS {
            count = MAX_SCAN_COUNT.min(count * 4);
        }
        names.extend(
            found
                .into_iter()
                .filter(|it| user.may_lock(it))
                .map(<[u8]>::to_vec),
        );
        if cursor == b"0" || names.len() >= PAGE_LOCKS || began.elapsed() > SCAN_TIME {
            break;
        }
    }
    let questions = names
        .iter()
        .map(|name| Request::from_args(&[b"LOCKINFO", &name[..]]));
    let replies = pool
        .inspector
        .run(questions.collect())
        .await
        .ok_or_else(too_busy)?;
    let mut locks = Vec::new();
    for (lock, reply) in names.iter().zip(replies) {
        if let Value::Object(mut fields) = fields(&unless_error(reply)?) {
            fields.insert("name".to_owned(), name(lock));
            locks.push(fields);
        }
    }
    Ok(json!({ "cursor": text(&cursor), "locks": locks }))
}

/// Takes `name`, and `until` in Unix milliseconds. Either half may fail without the other.
pub async fn one(pool: &PoolView, user: &User, query: &Query<'_>) -> Result<Value, Problem> {
    let lock = query.bytes("name").unwrap_or_default();
    if !user.may_lock(&lock) {
        let refusal = "this lock is outside your user's `locks`".to_owned();
        return Err(Problem(StatusCode::FORBIDDEN, refusal));
    }
    let until = query
        .bytes("until")
        .unwrap_or_else(|| i64::MAX.to_string().into());
    let info: [&[u8]; 3] = [b"LOCKINFO", &lock, b"FULL"];
    let history: [&[u8]; 6] = [b"LOCKHISTORY", &lock, b"COUNT", GRANTS, b"UNTIL", &until];
    let (info, history) = tokio::join!(ask(pool, &info), ask(pool, &history));
    let outcome = |reply: Result<Bytes, Problem>, convert: fn(&[u8]) -> Value| match reply {
        Ok(reply) => json!({ "value": convert(&reply) }),
        Err(Problem(_, error)) => json!({ "error": error }),
    };
    Ok(json!({
        "name": name(&lock),
        "now": unix_ms(),
        "info": outcome(info, fields),
        "history": pool.settings.locks.history.as_ref().map(|_| outcome(history, list)),
    }))
}

async fn ask(pool: &PoolView, command: &[&[u8]]) -> Result<Bytes, Problem> {
    let replies = pool.inspector.run(vec![Request::from_args(command)]).await;
    unless_error(replies.and_then(|mut it| it.pop()).ok_or_else(too_busy)?)
}

fn unless_error(reply: Bytes) -> Result<Bytes, Problem> {
    match resp::error_text(&reply) {
        Some(error) => Err(Problem(
            StatusCode::SERVICE_UNAVAILABLE,
            text(error.strip_prefix(b"ERR ").unwrap_or(error)),
        )),
        None => Ok(reply),
    }
}

fn too_busy() -> Problem {
    Problem(
        StatusCode::SERVICE_UNAVAILABLE,
        "the proxy did not get an answer in time".to_owned(),
    )
}

/// A reply with LOCKINFO's shape as an object, or null. The proxy made it, and it nests two deep.
fn fields(reply: &[u8]) -> Value {
    let Some(mut members) = Aggregate::open(reply) else {
        return Value::Null;
    };
    let mut fields = Map::new();
    while let Some((key, member)) = members.next().and_then(merge::text).zip(members.next()) {
        let key = text(key);
        let value = match merge::text(member) {
            Some(bytes) if TEXT_FIELDS.contains(&&*key) => text(bytes).into(),
            Some(bytes) => resp::parse_integer(bytes).into(),
            None => list(member),
        };
        fields.insert(key, value);
    }
    fields.into()
}

fn list(reply: &[u8]) -> Value {
    Aggregate::open(reply)
        .into_iter()
        .flatten()
        .map(fields)
        .collect()
}
