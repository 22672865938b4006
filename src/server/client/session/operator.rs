//! CLIENT KILL, CLIENT UNBLOCK and PROXY: what operators ask about this pool on this proxy.

use bytes::{Bytes, BytesMut};

use super::permission::wrong_arity;
use super::{Session, Step};
use crate::command::Proxy;
use crate::diagnosis::{Client, Hot, SlowEntry, Unblocking};
use crate::metrics::clock;
use crate::resp::{self, Request, encode, parse_integer};
use crate::shard::{Refusal, merge};
use crate::users;

const DEFAULT_COUNT: usize = 10;
const HELP: [&str; 8] = [
    "PROXY <subcommand> [<arg> ...]. Subcommands are:",
    "SLOWLOG GET [<count>] | LEN | RESET",
    "    The requests that took longer than slowlog_threshold, with their clients and shards.",
    "HOTKEYS [<count>]",
    "    The keys with the most requests in the last minute.",
    "HOTLOCKS [<count>]",
    "    The locks with the most refusals and waits in the last minute.",
    "HELP",
];

type Filter<'a> = Box<dyn Fn(&Client) -> bool + 'a>;

impl Session {
    pub(super) fn kill(&self, request: &Request) -> Result<Step, Refusal> {
        let is_old_form = request.count() == 3;
        let (filters, skips_self) = match request.arg(2).filter(|_| is_old_form) {
            Some(address) => (vec![self.kill_filter(b"addr", address)?], false),
            None => self.kill_filters(request)?,
        };
        let mut victims = self.pool.diagnosis.clients.all();
        victims.retain(|client| {
            filters.iter().all(|matches| matches(client)) && !(skips_self && client.id == self.id())
        });
        let reply = match is_old_form {
            true if victims.is_empty() => return Err(encode::error("ERR No such client")),
            true => encode::OK,
            false => encode::integer_reply(victims.len() as i64),
        };
        let (own, others): (Vec<_>, _) = victims.into_iter().partition(|it| it.id == self.id());
        let (pool, by) = (&self.settings.name, self.user_name());
        for client in others {
            tracing::info!(pool, peer = client.peer, by, "CLIENT KILL closes a client");
            client.kill();
        }
        Ok(if own.is_empty() {
            Step::Reply(reply)
        } else {
            Step::Quit(reply)
        })
    }

    fn kill_filters<'a>(&self, request: &'a Request) -> Result<(Vec<Filter<'a>>, bool), Refusal> {
        let (mut args, mut filters, mut skips_self) = (request.args(2), Vec::new(), true);
        while let Some(word) = args.next() {
            match (resp::is_word(word, "skipme"), args.next()) {
                (true, Some(value)) if resp::is_word(value, "yes") => skips_self = true,
                (true, Some(value)) if resp::is_word(value, "no") => skips_self = false,
                (false, Some(value)) => filters.push(self.kill_filter(word, value)?),
                _ => return Err(syntax_error()),
            }
        }
        Ok((filters, skips_self))
    }

    fn kill_filter<'a>(&self, word: &[u8], value: &'a [u8]) -> Result<Filter<'a>, Refusal> {
        let positive = |what: &str| {
            let number = parse_integer(value).filter(|number| *number > 0);
            let fault = || encode::error(format!("ERR {what} should be greater than 0"));
            number.map(i64::unsigned_abs).ok_or_else(fault)
        };
        Ok(match &*resp::word(word).to_ascii_lowercase() {
            b"addr" => Box::new(move |client| client.peer.as_bytes() == value),
            b"laddr" => Box::new(move |client| client.listen.as_bytes() == value),
            b"type" => Box::new(of_type(value)?),
            b"id" => {
                let id = positive("client-id")?;
                Box::new(move |client| client.id == id)
            }
            b"maxage" => {
                let seconds = positive("maxage")?;
                Box::new(move |client| client.age_seconds() >= seconds)
            }
            b"user"
                if self
                    .settings
                    .users
                    .iter()
                    .any(|it| it.name.as_bytes() == value) =>
            {
                Box::new(move |client| client.profile().user.as_bytes() == value)
            }
            b"user" => {
                let name = encode::quoted(value);
                return Err(encode::error(format!("ERR No such user {name}")));
            }
            _ => return Err(syntax_error()),
        })
    }

    pub(super) fn unblock(&self, request: &Request) -> Result<Bytes, Refusal> {
        let how = match request.arg(3) {
            _ if request.count() > 4 => return Err(wrong_arity("client|unblock")),
            Some(word) if resp::is_word(word, "error") => Unblocking::AsError,
            Some(word) if !resp::is_word(word, "timeout") => {
                return Err(encode::error(
                    "ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR",
                ));
            }
            _ => Unblocking::AsTimeout,
        };
        let id = request.arg(2).and_then(parse_integer);
        let id = id.ok_or_else(|| encode::error("ERR value is not an integer or out of range"))?;
        let client = self.pool.diagnosis.clients.get(id.cast_unsigned());
        Ok(encode::integer_reply(
            client.is_some_and(|it| it.unblock(how)).into(),
        ))
    }

    pub(super) fn diagnose(&self, verb: Proxy, request: &Request) -> Result<Bytes, Refusal> {
        let (diagnosis, user) = (&self.pool.diagnosis, &*self.user);
        let word = resp::word(request.arg(2).unwrap_or_default()).to_ascii_lowercase();
        Ok(match (verb, &*word, request.count()) {
            (Proxy::Slowlog, b"get", ..=4) => {
                let entries = diagnosis.slowlog.entries_for(user).into_iter();
                let entries = entries.take(count(request.arg(3))?);
                merge::array(&Vec::from_iter(entries.map(|entry| slow_entry(&entry))))
            }
            (Proxy::Slowlog, b"len", 3) => {
                encode::integer_reply(diagnosis.slowlog.entries_for(user).len() as i64)
            }
            (Proxy::Slowlog, b"reset", 3) => {
                diagnosis.slowlog.reset_for(user);
                encode::OK
            }
            (Proxy::HotKeys, _, ..=3) => hottest(&diagnosis.hot_keys, request, |key| {
                users::may_use_key(user, key)
            })?,
            (Proxy::HotLocks, _, ..=3) => {
                hottest(&diagnosis.hot_locks, request, |name| user.may_lock(name))?
            }
            (Proxy::Help, ..) => merge::array(&HELP.map(|line| format!("+{line}\r\n"))),
            _ => return Err(encode::error("ERR syntax error. Try PROXY HELP.")),
        })
    }
}

/// CLIENT LIST's and CLIENT KILL's TYPE.
pub fn of_type(name: &[u8]) -> Result<fn(&Client) -> bool, Refusal> {
    Ok(match &*resp::word(name).to_ascii_lowercase() {
        b"normal" => |client| client.profile().modes.subscriptions.is_none(),
        b"pubsub" => |client| client.profile().modes.subscriptions.is_some(),
        b"master" | b"replica" | b"slave" => |_| false,
        _ => {
            let name = encode::quoted(name);
            return Err(encode::error(format!("ERR Unknown client type {name}")));
        }
    })
}

fn count(argument: Option<&[u8]>) -> Result<usize, Refusal> {
    match argument.map(parse_integer) {
        None => Ok(DEFAULT_COUNT),
        Some(Some(count @ -1..)) => Ok(usize::try_from(count).unwrap_or(usize::MAX)),
        Some(_) => Err(encode::error(
            "ERR count should be greater than or equal to -1",
        )),
    }
}

fn hottest(
    hot: &Hot,
    request: &Request,
    is_shown: impl Fn(&[u8]) -> bool,
) -> Result<Bytes, Refusal> {
    let top = hot.top(count(request.arg(2))?, is_shown, clock::now_us());
    let mut out = BytesMut::new();
    encode::array_header(&mut out, top.len() * 2);
    for (name, count) in top {
        encode::bulk(&mut out, &name);
        encode::integer(&mut out, count);
    }
    Ok(out.freeze())
}

/// Redis's six members, and three more.
fn slow_entry(entry: &SlowEntry) -> Bytes {
    let mut out = BytesMut::new();
    encode::array_header(&mut out, 9);
    for number in [entry.id, entry.unix_ms / 1000, entry.took_us] {
        encode::integer(&mut out, number);
    }
    out.extend_from_slice(&encode::command(&entry.arguments));
    for text in [&entry.peer, &entry.client_name, &entry.shard, &entry.user] {
        encode::bulk(&mut out, text.as_bytes());
    }
    encode::integer(&mut out, entry.client_id);
    out.freeze()
}

fn syntax_error() -> Refusal {
    encode::error("ERR syntax error")
}
