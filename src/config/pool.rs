//! The file's top level, and the keys of a pool that face its clients.

use std::sync::Arc;
use std::time::Duration;

use super::endpoint::Seen;
use super::error::{ConfigError, Result};
use super::field::{self, Field, MAX_NUMBER, Section};
use super::listen::Listeners;
use super::model::{Pool, Source};
use super::yaml::Document;
use super::{Context, credentials, data, keys, locks, placeholders, times, tls, users};

const SLOWLOG_THRESHOLD: Duration = Duration::from_millis(100);

pub fn read_all(document: &Document, context: &mut Context) -> Result<Vec<Arc<Pool>>> {
    let entries = Field::root(&document.root).entries().unwrap_or_default();
    let (mut pools, mut listeners) = (Vec::new(), Listeners::default());
    for (name, field) in entries {
        if field.has("listen") {
            pools.push(Arc::new(read(name, &field, &mut listeners, context)?));
        } else if !document.templates.contains(name) {
            return Err(why_no_pool(name, &field));
        }
    }
    if pools.is_empty() {
        let message = "the file has no pools; write a name such as `main:`, with `listen` and the other settings indented under it";
        return Err(ConfigError::at(1, "", message));
    }
    Ok(pools)
}

fn why_no_pool(name: &str, field: &Field) -> ConfigError {
    if keys::POOL.known.contains(&name) && (!field.is_map() || name == "locks") {
        return field
            .error("this setting is in no pool; indent it under a pool's name, such as `main:`");
    }
    match field.section(&keys::POOL) {
        Ok(_) => {
            field.error("the pool has no `listen`; add one, such as `listen: 127.0.0.1:22121`")
        }
        Err(error) => error,
    }
}

fn read(
    name: &str,
    field: &Field,
    listeners: &mut Listeners,
    context: &mut Context,
) -> Result<Pool> {
    field::check_name(name, field)?;
    let section = field.section(&keys::POOL)?;
    refuse_memcached(&section)?;
    if section.get("client_auth").is_some() && section.get("server_auth").is_some() {
        section.refuse(
            &["redis_auth"],
            "`client_auth` and `server_auth` replace it; remove it",
        )?;
    }
    let listen = section.read("listen", |field| listeners.read(field))?;
    let client_limit = section.number("client_connections", 0..=MAX_NUMBER, 0)?;
    let mut commands = Seen::default();
    let slowlog_threshold = times::SLOWLOG_THRESHOLD.read(&section, context)?;
    let mut pool = Pool {
        name: name.to_owned(),
        listen: listen.ok_or_else(|| why_no_pool(name, field))?,
        backlog: section.number("backlog", 0..=MAX_NUMBER, 512)?,
        reuse_port: section.flag("reuseport")?,
        tcp_keepalive: section.flag("tcpkeepalive")?,
        client_limit: (client_limit > 0).then_some(client_limit as usize),
        client_credentials: credentials::or_redis_auth(&section, "client_auth", context)?,
        users: Vec::new(),
        client_tls: section.read("client_tls", |block| tls::inbound(block, context))?,
        allow_commands: command_list(section.get("allow_commands"), &mut commands)?,
        deny_commands: command_list(section.get("deny_commands"), &mut commands)?,
        slowlog_threshold: slowlog_threshold.unwrap_or(SLOWLOG_THRESHOLD),
        data: data::read(&section, context)?,
        locks: locks::read(section.get("locks"), context)?,
    };
    if pool.locks.groups.is_empty() && pool.data.source == Source::Servers(Vec::new()) {
        return Err(field
            .error("the pool has nothing to serve; list `servers`, `cluster` or `locks.masters`"));
    }
    pool.users = users::read(&section, &pool, context)?;
    placeholders::warn(field, context);
    Ok(pool)
}

fn refuse_memcached(pool: &Section) -> Result<()> {
    const MEND: &str =
        "this proxy speaks only Redis, so write `redis: true` or leave the pool with twemproxy";
    let plainly_redis = ["locks", "cluster", "sentinels"]
        .iter()
        .any(|key| pool.get(key).is_some());
    match pool.get("redis") {
        Some(field) if !field.boolean()? => {
            Err(field.error(format!("this is a memcached pool; {MEND}")))
        }
        None if !plainly_redis => Err(pool.field.error(format!(
            "with no `redis` key, twemproxy takes this for a memcached pool; {MEND}"
        ))),
        _ => Ok(()),
    }
}

/// `seen` is shared by both lists, so that no command is allowed and denied at once.
pub fn command_list(list: Option<&Field>, seen: &mut Seen) -> Result<Vec<String>> {
    let Some(list) = list.filter(|list| !list.is_null()) else {
        return Ok(Vec::new());
    };
    let mut commands: Vec<String> = Vec::new();
    for item in list.items()? {
        let command = command_name(item.text()?).ok_or_else(|| {
            item.expected(
                "write one command or subcommand for each entry, such as FLUSHALL or CONFIG SET",
            )
        })?;
        if !commands.contains(&command) {
            seen.once(format!("the command `{command}`"), &item)?;
            commands.push(command);
        }
    }
    Ok(commands)
}

fn command_name(text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase().replace('|', " ");
    let words: Vec<&str> = text.split_whitespace().collect();
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte);
    let valid = matches!(words.len(), 1 | 2) && words.concat().bytes().all(in_name);
    valid.then(|| words.join("|"))
}
