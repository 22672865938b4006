//! The keys of a pool that say where its data lives.

use std::time::Duration;

use super::address::Line;
use super::endpoint::{self, Access, Seen};
use super::error::Result;
use super::field::{Field, MAX_NUMBER, Section};
use super::model::{Address, CrossShard, Data, Eject, Endpoint, ReadFrom, Server, Source};
use super::{Context, credentials, times};
use crate::placement::{Distribution, Hash, Scheme};

const MAX_SERVER_CONNECTIONS: u32 = 1024;
/// Each shard carries a copy of the list.
const MAX_SENTINELS: usize = 64;
const CROSS_SHARD: [(&str, CrossShard); 2] = [
    ("refuse", CrossShard::Refuse),
    ("first_key", CrossShard::FirstKey),
];
const READ_FROM: [(&str, ReadFrom); 3] = [
    ("master", ReadFrom::Master),
    ("prefer_replica", ReadFrom::PreferReplica),
    ("replica", ReadFrom::Replica),
];

pub fn read(pool: &Section, context: &mut Context) -> Result<Data> {
    let (scheme, eject) = (scheme(pool, context)?, eject(pool, context)?);
    let source = source(pool, context)?;
    let timeout = times::SHARD_TIMEOUT.read(pool, context)?;
    let cross_shard = pool.read("cross_shard", |field| field.choice(&CROSS_SHARD))?;
    Ok(Data {
        scheme,
        timeout: timeout.filter(|timeout| !timeout.is_zero()),
        db: database(pool, &source)?,
        preconnect: pool.flag("preconnect")?,
        server_connections: server_connections(pool, context)?,
        eject: eject.filter(|_| matches!(source, Source::Servers(_))),
        cross_shard: cross_shard.unwrap_or(CrossShard::Refuse),
        read_from: read_from(pool)?,
        source,
    })
}

fn read_from(pool: &Section) -> Result<ReadFrom> {
    let chosen = pool.read("read_from", |field| field.choice(&READ_FROM))?;
    let chosen = chosen.unwrap_or(ReadFrom::Master);
    if chosen != ReadFrom::Master && pool.get("cluster").or(pool.get("sentinels")).is_none() {
        pool.refuse(
            &["read_from"],
            "only a pool with `cluster` or `sentinels` can find its replicas; add one of those, or remove this key",
        )?;
    }
    Ok(chosen)
}

fn server_connections(pool: &Section, context: &mut Context) -> Result<usize> {
    let Some(field) = pool.get("server_connections") else {
        return Ok(1);
    };
    let wanted = field.number(1..=MAX_NUMBER)?;
    if wanted > MAX_SERVER_CONNECTIONS {
        context.warn(field, format!(
            "{wanted} is over the limit, so {MAX_SERVER_CONNECTIONS} is used; lower it, since 1 is usually fastest"
        ));
    }
    Ok(wanted.min(MAX_SERVER_CONNECTIONS) as usize)
}

fn scheme(pool: &Section, context: &mut Context) -> Result<Scheme> {
    let hashes = Hash::ALL.map(|hash| (hash.name(), hash));
    let distributions = Distribution::ALL.map(|distribution| (distribution.name(), distribution));
    let scheme = Scheme {
        hash: pool
            .read("hash", |field| field.choice(&hashes))?
            .unwrap_or_default(),
        distribution: pool
            .read("distribution", |field| field.choice(&distributions))?
            .unwrap_or_default(),
        hash_tag: pool.read("hash_tag", hash_tag)?,
    };
    if let (Hash::Crc32, Distribution::Ketama, Some(field)) =
        (scheme.hash, scheme.distribution, pool.get("hash"))
    {
        context.warn(field, "crc32 with ketama puts nearly every key on one shard, as in twemproxy; a new pool should use crc32a");
    }
    Ok(scheme)
}

fn hash_tag(field: &Field) -> Result<[u8; 2]> {
    let tag = field
        .text()
        .ok()
        .and_then(|text| text.as_bytes().try_into().ok());
    tag.ok_or_else(|| {
        field.error(
            "must be two characters, an opener and a closer; put them in quotes, as in \"{}\"",
        )
    })
}

fn eject(pool: &Section, context: &mut Context) -> Result<Option<Eject>> {
    let eject = Eject {
        // twemproxy takes 0, and ejects at the first failure.
        failure_limit: pool
            .number("server_failure_limit", 0..=MAX_NUMBER, 2)?
            .max(1),
        retry_after: (times::SERVER_RETRY_TIMEOUT.read(pool, context)?)
            .unwrap_or(Duration::from_secs(30)),
    };
    Ok(pool.flag("auto_eject_hosts")?.then_some(eject))
}

fn source(pool: &Section, context: &mut Context) -> Result<Source> {
    let credentials = credentials::or_redis_auth(pool, "server_auth", context)?;
    let mut access = Access::new(credentials, pool.get("server_tls"), context)?;
    if pool.get("cluster").is_some() {
        pool.refuse(
            &["servers", "sentinels"],
            "a pool with `cluster` finds its own shards; remove one of the two keys",
        )?;
    }
    let sentinels = sentinels(pool, context)?;
    if let Some(seeds) = pool.get("cluster") {
        let unused = ["hash", "distribution", "hash_tag", "auto_eject_hosts"];
        warn_unused(pool, &unused, "Redis Cluster places the keys", context);
        return discovery_list(seeds, &mut access, context).map(Source::Cluster);
    }
    match pool.get("servers") {
        Some(list) => {
            shards(list, pool, &mut access, sentinels.as_deref(), context).map(Source::Servers)
        }
        None => {
            pool.refuse(
                &["sentinels"],
                "no shard follows them; list the master names under `servers`",
            )?;
            warn_unused(
                pool,
                &["server_auth", "server_tls"],
                "the pool has no shards (masters take `locks.auth` and `locks.tls`)",
                context,
            );
            Ok(Source::Servers(Vec::new()))
        }
    }
}

fn warn_unused(pool: &Section, keys: &[&str], reason: &str, context: &mut Context) {
    for field in keys.iter().filter_map(|key| pool.get(key)) {
        context.warn(field, format!("has no effect, since {reason}; remove it"));
    }
}

fn sentinels(pool: &Section, context: &mut Context) -> Result<Option<Vec<Endpoint>>> {
    let Some(list) = pool.get("sentinels") else {
        pool.refuse(
            &["sentinel_auth", "sentinel_tls"],
            "the pool has no `sentinels`; list them, or remove this key",
        )?;
        return Ok(None);
    };
    if list.items()?.len() > MAX_SENTINELS {
        return Err(list.error(format!("too many Sentinels; list at most {MAX_SENTINELS}")));
    }
    let credentials = pool.read("sentinel_auth", |block| credentials::read(block, context))?;
    let mut access = Access::new(credentials, pool.get("sentinel_tls"), context)?;
    discovery_list(list, &mut access, context).map(Some)
}

fn discovery_list(list: &Field, access: &mut Access, context: &Context) -> Result<Vec<Endpoint>> {
    let servers = access.unweighted(list, &mut Seen::default(), context)?;
    Ok(servers.into_iter().map(|server| server.endpoint).collect())
}

fn shards(
    list: &Field,
    pool: &Section,
    access: &mut Access,
    sentinels: Option<&[Endpoint]>,
    context: &Context,
) -> Result<Vec<Server>> {
    let other_db = matches!(chosen_database(pool)?, Some(1..));
    let (mut servers, mut seen) = (Vec::new(), Seen::default());
    for item in list.items()? {
        let line = match sentinels {
            Some(sentinels) => sentinel_line(&item, sentinels)?,
            None => endpoint::parse_line(&item)?,
        };
        if line.wants_db_zero && other_db {
            return Err(
                item.error("the URL names database 0, but the pool names another; remove the `/0`")
            );
        }
        seen.name(&line.name, &item)?;
        servers.push(access.server(line, &item, context)?);
    }
    endpoint::sort_by_name(&mut servers);
    Ok(servers)
}

/// A name alone, or a full line, whose address the Sentinels then overrule.
fn sentinel_line(item: &Field, sentinels: &[Endpoint]) -> Result<Line> {
    let address = |name: &str| Address::Sentinel {
        master_name: name.to_owned(),
        sentinels: sentinels.to_vec(),
    };
    let text = item.text()?.trim();
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || ":/@".contains(c);
    if !text.is_empty() && !text.contains(is_odd) {
        return Ok(Line::new(address(text), text.to_owned(), 1));
    }
    let mut line = endpoint::parse_line(item)?;
    if !line.is_named {
        return Err(item.error("with `sentinels`, a shard needs its Sentinel master name; write the name alone, or host:port:weight name"));
    }
    line.address = address(&line.name);
    Ok(line)
}

fn chosen_database(pool: &Section) -> Result<Option<u32>> {
    let read = |key| pool.read(key, |field| field.number(0..=MAX_NUMBER));
    let (db, redis_db) = (read("db")?, read("redis_db")?);
    if db.is_some() && db != redis_db {
        pool.refuse(
            &["redis_db"],
            "`db` names another database; remove one of the two",
        )?;
    }
    Ok(db.or(redis_db))
}

fn database(pool: &Section, source: &Source) -> Result<Option<u32>> {
    let chosen = chosen_database(pool)?;
    let Some(number @ 1..) = chosen else {
        return Ok(chosen);
    };
    let on_socket = |server: &Server| matches!(server.endpoint.address, Address::Unix(_));
    let trap = match source {
        Source::Cluster(_) => {
            pool.refuse(
                &["db", "redis_db"],
                "Redis Cluster has only database 0; remove this key",
            )?;
            None
        }
        _ if pool.get("db").is_some() => None,
        _ if pool.get("redis_auth").is_some() => Some("`redis_auth`"),
        Source::Servers(servers) => servers
            .iter()
            .any(on_socket)
            .then_some("a Unix-socket server"),
    };
    if let Some(trap) = trap {
        pool.refuse(&["redis_db"], &format!(
            "with {trap}, twemproxy ignored this and silently used db 0; replace it with `db: 0` to keep the data that twemproxy wrote, or with `db: {number}` to use that database"
        ))?;
    }
    Ok(chosen)
}
