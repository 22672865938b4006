//! What a server that holds locks must offer, beyond what the lock service's own probe shows.
//! `docs/servers.md` lists it all. Nothing here writes to a server.

use super::info::Info;
use crate::backend::{Backend, Connection, Dialect, Error};
use crate::command::OWN_KEY_PREFIX;
use crate::config::{Locks, RestartGuard, Server};
use crate::lock::DURABLE_SETTINGS;
use crate::resp::Value;

const ACL_SCRIPT: &str = include_str!("acl.lua");
const LOWEST_VERSION: (u32, u32) = (6, 2);

/// Examples of what the lock service runs. `LOCK` stands for a lock's key, and `OWN` for a key or
/// channel of the proxy's own.
const NEEDED: [&str; 21] = [
    "EVALSHA 0 0",
    "GET LOCK",
    "GET OWN",
    "MGET LOCK",
    "SET LOCK 0",
    "SET OWN 0",
    "DEL LOCK",
    "DEL OWN",
    "EXISTS OWN",
    "PTTL LOCK",
    "PTTL OWN",
    "PEXPIRE LOCK 1",
    "PEXPIRE OWN 1",
    "HMGET OWN 0",
    "HSET OWN 0 0",
    "HDEL OWN 0",
    "ZADD OWN 0 0",
    "ZREM OWN 0",
    "ZRANGE OWN 0 0",
    "ZRANGEBYSCORE OWN 0 0",
    "ZREMRANGEBYSCORE OWN 0 0",
];
/// Locks are granted without these. Each comes with what is lost.
const WANTED: [(&str, &str); 3] = [
    ("SUBSCRIBE OWN", "waiters poll, and are woken late"),
    ("PUBLISH OWN 0", "waiters poll, and are woken late"),
    (
        "SCAN 0",
        "LOCKSCAN fails, no master can rejoin, and no change of the list can finish",
    ),
];

#[derive(Default)]
pub struct Findings {
    /// Why it cannot hold locks, and what to do about it.
    pub objection: Option<String>,
    pub remarks: Vec<String>,
}

pub async fn examine(locks: &Locks, server: &Server) -> Result<Findings, Error> {
    let backend = Backend::unpooled(&server.name, &server.endpoint);
    let mut connection = backend.connect(Dialect::default()).await?;
    let info = Info::ask(&mut connection).await?;
    let (name, is_guarded) = (&server.name, locks.restart_guard != RestartGuard::Off);
    let mut findings = judge_info(name, &info, is_guarded);
    match forbidden(&mut connection, &locks.prefix).await? {
        Some(forbidden) => findings.add_forbidden(name, &forbidden),
        None => findings.remarks.push(format!(
            "Not verified: whether the ACL of {name} allows all that locks need. Only Redis 7 and \
             later can tell."
        )),
    }
    if is_guarded && allows_debug(&mut connection).await? {
        findings.remarks.push(format!(
            "Note: {name} takes the DEBUG command. DEBUG RELOAD NOSAVE loses locks in a way that \
             the restart guard cannot see, so never run it there."
        ));
    }
    if is_guarded && locks.durable {
        let lack = lack_of_durability(&mut connection).await?;
        findings.remarks.extend(lack.map(|lack| {
            format!("Note: locks.durable will not trust {name} after a restart, since {lack}.")
        }));
    }
    Ok(findings)
}

async fn lack_of_durability(connection: &mut Connection) -> Result<Option<String>, Error> {
    for (name, needed) in DURABLE_SETTINGS {
        let question = ["CONFIG", "GET", name].map(str::as_bytes);
        let Value::Array(pair) = connection.call(&question).await? else {
            return Ok(Some(
                "it forbids CONFIG GET to the proxy; allow +config|get".to_owned(),
            ));
        };
        if pair.last() != Some(&Value::BulkString(needed.into())) {
            return Ok(Some(format!("it lacks `{name} {needed}`")));
        }
    }
    Ok(None)
}

fn judge_info(name: &str, info: &Info, is_guarded: bool) -> Findings {
    let mut findings = Findings::default();
    if info.eviction().is_none() {
        findings.remarks.push(format!(
            "Not verified: whether {name} can evict a held lock, which can give two holders. It \
             hides that part of INFO. Allow INFO, or make sure that its maxmemory-policy is noeviction."
        ));
    }
    if info.field("role").is_none() {
        findings.remarks.push(format!(
            "Not verified: whether {name} is a master, and of which version. It hides that part of INFO."
        ));
    }
    if let Some((major, minor)) = info.redis_version().filter(|it| *it < LOWEST_VERSION) {
        let (least_major, least_minor) = LOWEST_VERSION;
        let text =
            format!("is Redis {major}.{minor}; upgrade it to {least_major}.{least_minor} or later");
        match is_guarded {
            true => findings.objection = Some(format!("it {text}, which the restart guard needs")),
            false => (findings.remarks).push(format!("Not tested: {name} {text}.")),
        }
    }
    findings
}

impl Findings {
    fn add_forbidden(&mut self, name: &str, forbidden: &[&str]) {
        let verb = |example: &'static str| example.split(' ').next().unwrap_or_default();
        let needed = NEEDED.into_iter().filter(|it| forbidden.contains(it));
        let mut verbs: Vec<&str> = needed.map(verb).collect();
        verbs.dedup();
        if !verbs.is_empty() {
            self.objection = Some(format!(
                "it forbids {} to the proxy, or the keys that those need; docs/servers.md has the least ACL",
                verbs.join(", ")
            ));
        }
        let wanted = WANTED.into_iter().filter(|(it, _)| forbidden.contains(it));
        self.remarks.extend(wanted.map(|(example, loss)| {
            format!(
                "Note: {name} forbids {} to the proxy, so {loss}.",
                verb(example)
            )
        }));
    }
}

/// The examples that the server would refuse, or `None` if it cannot tell.
async fn forbidden(
    connection: &mut Connection,
    prefix: &str,
) -> Result<Option<Vec<&'static str>>, Error> {
    let examples = NEEDED.into_iter().chain(WANTED.map(|(example, _)| example));
    let as_json = |example: &str| {
        let words = example.split(' ').map(|word| match word {
            "LOCK" => format!("{prefix}name"),
            "OWN" => format!("{OWN_KEY_PREFIX}v1:state"),
            other => other.to_owned(),
        });
        words.collect::<serde_json::Value>().to_string()
    };
    let arguments: Vec<String> = examples.clone().map(as_json).collect();
    let mut request = vec![b"EVAL", ACL_SCRIPT.as_bytes(), b"0"];
    request.extend(arguments.iter().map(String::as_bytes));
    let Value::Array(answers) = connection.call(&request).await? else {
        return Ok(None);
    };
    let is_refused = |(_, answer): &(&str, Value)| *answer == Value::Integer(0);
    let refused = examples.zip(answers).filter(is_refused);
    Ok(Some(refused.map(|(example, _)| example).collect()))
}

/// False too if the proxy's user may not ask.
async fn allows_debug(connection: &mut Connection) -> Result<bool, Error> {
    let question: [&[u8]; 3] = [b"CONFIG", b"GET", b"enable-debug-command"];
    Ok(match connection.call(&question).await? {
        // Before Redis 7 there is no such setting, and DEBUG is on.
        Value::Array(pair) => !matches!(&pair[..], [_, Value::BulkString(is)] if is[..] == *b"no"),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings(version: &str, memory: &str, is_guarded: bool) -> Findings {
        let info = Info(format!(
            "redis_version:{version}\r\nrole:master\r\n{memory}\r\n"
        ));
        judge_info("A", &info, is_guarded)
    }

    #[test]
    fn the_guard_needs_redis_6_2() {
        for version in ["6.2.0", "7.0.15", "10.0.0"] {
            let found = findings(version, "maxmemory:0", true);
            assert!(found.objection.is_none() && found.remarks.is_empty());
        }
        let objection = findings("6.0.20", "maxmemory:0", true).objection;
        assert!(objection.unwrap().contains("upgrade it to 6.2"));
        let unguarded = findings("5.0.7", "maxmemory:0", false);
        assert!(unguarded.objection.is_none() && unguarded.remarks[0].contains("Redis 5.0"));
    }

    #[test]
    fn eviction_is_verified_only_by_fields_that_settle_it() {
        let is_verified = |memory| findings("7.0.0", memory, false).remarks.is_empty();
        assert!(is_verified("maxmemory:0") && is_verified("maxmemory_policy:noeviction"));
        assert!(is_verified("maxmemory:1\r\nmaxmemory_policy:allkeys-lru"));
        assert!(!is_verified("") && !is_verified("maxmemory:1"));
        assert!(!is_verified("maxmemory_policy:allkeys-lru"));
    }
}
