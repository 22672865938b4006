//! PING, TIME, INFO and CONFIG GET: what clients ask about the server.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use bytes::{Bytes, BytesMut};

use super::permission::wrong_arity;
use super::{Session, Step};
use crate::backend::Dialect;
use crate::metrics::PoolMetrics;
use crate::resp::{self, Aggregate, Protocol, Request, encode};
use crate::shard::{Refusal, Shards, merge};

const OWN_VERSION: &str = concat!("redlock_proxy_version:", env!("CARGO_PKG_VERSION"), "\r\n");
const SERVER_HEADING: &str = "# Server\r\n";
/// The one section that is given only when it is asked for.
const COMMANDSTATS: &str = "Commandstats";

/// A shard's passwords are the proxy's to know, and not its clients'.
const SECRET_SETTINGS: [&str; 5] = [
    "requirepass",
    "masterauth",
    "primaryauth",
    "tls-key-file-pass",
    "tls-client-key-file-pass",
];

#[derive(Clone, Copy)]
enum Source {
    Always(&'static str),
    /// The value of the first shard that has one.
    First,
    /// Left out unless every shard has answered.
    Sum,
    /// 1 if it is so on any shard that has answered.
    Any,
    Clients,
    ClientsAccepted,
    Version,
}

/// The fields that mean something for a pool as a whole.
const SECTIONS: &[(&str, &[(&str, Source)])] = {
    use Source::*;
    &[
        (
            "Server",
            &[
                ("redis_version", Version),
                ("redis_mode", Always("standalone")),
                ("valkey_version", First),
            ],
        ),
        (
            "Clients",
            &[("connected_clients", Clients), ("blocked_clients", Sum)],
        ),
        (
            "Memory",
            &[
                ("used_memory", Sum),
                ("used_memory_rss", Sum),
                ("maxmemory", Sum),
                ("maxmemory_policy", First),
            ],
        ),
        (
            "Persistence",
            &[
                ("loading", Always("0")),
                ("rdb_bgsave_in_progress", Any),
                ("aof_rewrite_in_progress", Any),
            ],
        ),
        (
            "Stats",
            &[
                ("total_connections_received", ClientsAccepted),
                ("total_commands_processed", Sum),
                ("expired_keys", Sum),
                ("evicted_keys", Sum),
                ("keyspace_hits", Sum),
                ("keyspace_misses", Sum),
            ],
        ),
        ("Replication", &[("role", Always("master"))]),
        (COMMANDSTATS, &[]),
        ("Cluster", &[("cluster_enabled", Always("0"))]),
        ("Keyspace", &[]),
    ]
};

type Fields<'a> = BTreeMap<&'a str, &'a str>;

impl Session {
    pub(super) fn ping(&self, request: &Request) -> Result<Bytes, Refusal> {
        Ok(match request.arg(1) {
            _ if request.count() > 2 => return Err(wrong_arity("ping")),
            text if self.is_listening_only() => {
                encode::command(&[b"pong", text.unwrap_or_default()])
            }
            Some(text) => encode::bulk_reply(text),
            None => Bytes::from_static(b"+PONG\r\n"),
        })
    }

    /// A shard's clock, so that the clients of all proxies share one.
    pub(super) fn time(&self, request: Request) -> Step {
        let (forwarder, request) = (Rc::clone(&self.forwarder), request.detached());
        if !forwarder.shards().is_empty() {
            return Step::answer(async move { forwarder.ask_any_shard(request.frame()).await });
        }
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        Step::Reply(encode::command(&[
            now.as_secs().to_string(),
            now.subsec_micros().to_string(),
        ]))
    }

    /// Never fails for want of a shard, since some clients give up on a server whose INFO does.
    pub(super) fn info(&self, request: Request) -> Step {
        let (shards, request) = (Rc::clone(self.forwarder.shards()), request.detached());
        let metrics = Arc::clone(&self.pool.metrics);
        let gather = async move {
            let mut answers = Vec::new();
            if !shards.is_sole() {
                let question: &[&str] = match is_wanted(COMMANDSTATS, &request) {
                    true => &["INFO", "all"],
                    false => &["INFO"],
                };
                answers = shards.survey(&encode::command(question)).await;
            } else if let Some(text) = sole_info(&shards, &request).await {
                return text;
            }
            summary(&shards, &answers, &request, &metrics)
        };
        Step::later(gather, |session, text: String| {
            let text = text.replacen(SERVER_HEADING, &[SERVER_HEADING, OWN_VERSION].concat(), 1);
            Step::Reply(text_reply(text.as_bytes(), session.protocol()))
        })
    }

    pub(super) fn config_get(&self, request: Request) -> Step {
        let (shards, request) = (Rc::clone(self.forwarder.shards()), request.detached());
        let protocol = self.protocol();
        Step::answer(async move {
            let reply = match shards.is_empty() {
                true => Bytes::from_static(b"*0\r\n"),
                false => {
                    shards
                        .ask_briefly(Dialect::default(), request.frame())
                        .await?
                }
            };
            Ok(without_secrets(&reply, protocol).unwrap_or(reply))
        })
    }
}

/// Free text, which RESP3 has a type for.
pub fn text_reply(text: &[u8], protocol: Protocol) -> Bytes {
    if protocol == Protocol::Resp2 {
        return encode::bulk_reply(text);
    }
    let mut out = BytesMut::new();
    encode::line(&mut out, b'=', "txt:".len() + text.len());
    [&out[..], b"txt:", text, b"\r\n"].concat().into()
}

async fn sole_info(shards: &Shards, request: &Request) -> Option<String> {
    let reply = shards
        .ask_briefly(Dialect::default(), request.frame())
        .await
        .ok()?;
    Some(String::from_utf8_lossy(merge::text(&reply)?).into_owned())
}

fn summary(
    shards: &Shards,
    answers: &[Option<Bytes>],
    request: &Request,
    metrics: &PoolMetrics,
) -> String {
    let answers: Vec<Fields> = answers
        .iter()
        .map(|answer| fields(answer.as_ref()))
        .collect();
    let first = |field| {
        answers
            .iter()
            .find_map(|fields| Some(fields.get(field)?.to_string()))
    };
    let sum = |field| total(answers.iter().map(|fields| fields.get(field)?.parse().ok()));
    let mut sections = Vec::new();
    for (heading, fields) in SECTIONS
        .iter()
        .filter(|(heading, _)| is_wanted(heading, request))
    {
        let mut text = format!("# {heading}\r\n");
        for (field, source) in *fields {
            let value = match source {
                Source::Always(value) => Some(value.to_string()),
                Source::First => first(field),
                Source::Sum => sum(field).map(|sum| sum.to_string()),
                Source::Any => {
                    let is_so = answers.iter().any(|fields| fields.get(field) == Some(&"1"));
                    Some(u8::from(is_so).to_string())
                }
                Source::Clients => Some(metrics.clients.get().to_string()),
                Source::ClientsAccepted => Some(metrics.clients_accepted.get().to_string()),
                Source::Version => first(field).or_else(|| Some(shards.version())),
            };
            text.extend(value.map(|value| format!("{field}:{value}\r\n")));
        }
        match *heading {
            _ if answers.iter().any(BTreeMap::is_empty) => {}
            "Keyspace" => text += &keyspace(&answers),
            COMMANDSTATS => text += &commandstats(&answers),
            _ => {}
        }
        sections.push(text);
    }
    sections.join("\r\n")
}

fn is_wanted(heading: &str, request: &Request) -> bool {
    let is_default = heading != COMMANDSTATS;
    let names = [heading, "all", "everything", "default"];
    let names = &names[..names.len() - usize::from(!is_default)];
    let is_named = |arg: &[u8]| {
        names
            .iter()
            .any(|name| arg.eq_ignore_ascii_case(name.as_bytes()))
    };
    is_default && request.count() == 1 || request.args(1).any(is_named)
}

fn fields(answer: Option<&Bytes>) -> Fields<'_> {
    let text = answer.and_then(|reply| str::from_utf8(merge::text(reply)?).ok());
    text.unwrap_or_default()
        .lines()
        .filter_map(|line| line.split_once(':'))
        .collect()
}

/// `None` unless there are numbers, and all are known.
fn total(numbers: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    numbers.reduce(|sum, number| sum?.checked_add(number?))?
}

/// Adds up lines such as `db0:keys=2,expires=1,avg_ttl=900`.
fn keyspace(answers: &[Fields]) -> String {
    let names = answers.iter().flat_map(BTreeMap::keys);
    let databases: BTreeSet<u32> = names
        .filter_map(|name| name.strip_prefix("db")?.parse().ok())
        .collect();
    let mut text = String::new();
    for db in databases.into_iter().map(|db| format!("db{db}")) {
        let sum = |label| sum_of_parts(answers, &db, label);
        let _ = write!(
            text,
            "{db}:keys={},expires={},avg_ttl=0\r\n",
            sum("keys="),
            sum("expires=")
        );
    }
    text
}

/// Adds up lines such as `cmdstat_get:calls=2,usec=3,usec_per_call=1.50`.
fn commandstats(answers: &[Fields]) -> String {
    let names = answers.iter().flat_map(BTreeMap::keys);
    let commands = BTreeSet::from_iter(names.filter(|name| name.starts_with("cmdstat_")));
    let line = |command: &&str| {
        let [calls, usec, rejected, failed] =
            ["calls=", "usec=", "rejected_calls=", "failed_calls="]
                .map(|label| sum_of_parts(answers, command, label));
        let each = usec as f64 / calls.max(1) as f64;
        format!(
            "{command}:calls={calls},usec={usec},usec_per_call={each:.2},rejected_calls={rejected},failed_calls={failed}\r\n"
        )
    };
    commands.into_iter().map(line).collect()
}

fn sum_of_parts(answers: &[Fields], field: &str, label: &str) -> u64 {
    let lines = answers.iter().filter_map(|fields| fields.get(field));
    let parts = lines.flat_map(|line| line.split(','));
    let counts = parts.filter_map(|part| part.strip_prefix(label));
    total(counts.map(|count| count.parse().ok())).unwrap_or(0)
}

fn without_secrets(reply: &[u8], protocol: Protocol) -> Option<Bytes> {
    let members: Vec<&[u8]> = Aggregate::open(reply)?.collect();
    let is_secret = |name: &[u8]| {
        SECRET_SETTINGS
            .iter()
            .any(|secret| resp::is_word(name, secret))
    };
    let pairs = members
        .chunks_exact(2)
        .filter(|pair| !merge::text(pair[0]).is_some_and(is_secret));
    let mut out = BytesMut::new();
    encode::map_header(&mut out, pairs.clone().count(), protocol);
    pairs
        .flatten()
        .for_each(|member| out.extend_from_slice(member));
    Some(out.freeze())
}
