//! Slots, and what a Cluster's nodes say about them. Pure.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use crate::resp::{Value, error_text};
use crate::shard::Place;

pub const SLOTS: usize = 16_384;

/// Scripts can return errors too, so only Redis's very words count.
const TRY_AGAIN: &str = "TRYAGAIN Multiple keys request during rehashing of slot";

#[inline]
pub fn slot_of(key: &[u8]) -> Place {
    redis_protocol::redis_keyslot(key).into()
}

/// The smallest number whose decimal text hashes to `slot`. Stored keys are named by it.
pub fn tag_of(slot: Place) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let (mut tags, mut missing) = (vec![None; SLOTS], SLOTS);
        for number in 0.. {
            let tag = &mut tags[slot_of(itoa::Buffer::new().format(number).as_bytes())];
            missing -= usize::from(tag.is_none());
            tag.get_or_insert(number);
            if missing == 0 {
                break;
            }
        }
        tags.into_iter().flatten().collect()
    });
    TAGS[slot % SLOTS]
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostPort {
    pub host: String,
    pub port: u16,
}

impl HostPort {
    /// A node that gives no host means the one that it was reached at. The host `?` is kept: it
    /// means a node with no known address, and a connection to it fails with that reason.
    fn new(host: &str, port: u16, replying_host: &str) -> Self {
        let host = if host.is_empty() { replying_host } else { host };
        let host = host.trim_matches(['[', ']']).to_owned();
        Self { host, port }
    }

    /// Whether the text of CLUSTER NODES has a line for this node.
    pub fn is_listed_in(&self, nodes: &str) -> bool {
        let is_this = |line: &str| {
            // As in `ip:port@bus-port,hostname`.
            let (address, more) = line.split(' ').nth(1)?.split_once('@')?;
            let (ip, port) = address.rsplit_once(':')?;
            let has_host = ip == self.host || more.split(',').nth(1) == Some(&self.host);
            Some(has_host && port.parse() == Ok(self.port))
        };
        nodes.lines().any(|line| is_this(line) == Some(true))
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Redirection {
    Moved(Place, HostPort),
    Ask(Place, HostPort),
    TryAgain,
}

impl Redirection {
    /// `replying_host` is the host of the node that gave the reply.
    #[inline]
    pub fn parse(reply: &[u8], replying_host: &str) -> Option<Self> {
        let text = str::from_utf8(error_text(reply)?).ok()?;
        if text == TRY_AGAIN {
            return Some(Self::TryAgain);
        }
        let (kind, rest) = text.split_once(' ')?;
        let (slot, address) = rest.split_once(' ')?;
        let (host, port) = address.rsplit_once(':')?;
        let (slot, target) = (
            slot.parse().ok()?,
            HostPort::new(host, port.parse().ok()?, replying_host),
        );
        match kind {
            "MOVED" => Some(Self::Moved(slot, target)),
            "ASK" => Some(Self::Ask(slot, target)),
            _ => None,
        }
    }
}

#[inline]
pub fn is_redirection(reply: &[u8]) -> bool {
    Redirection::parse(reply, "").is_some()
}

/// One member of the reply to CLUSTER SLOTS.
#[derive(Debug, PartialEq, Eq)]
pub struct Range {
    pub slots: RangeInclusive<Place>,
    pub master: HostPort,
    pub replicas: Vec<HostPort>,
}

pub fn ranges(reply: &Value, replying_host: &str) -> Option<Vec<Range>> {
    members(reply)?
        .iter()
        .map(|member| range(member, replying_host))
        .collect()
}

fn range(value: &Value, replying_host: &str) -> Option<Range> {
    let [
        Value::Integer(first),
        Value::Integer(last),
        master,
        replicas @ ..,
    ] = members(value)?
    else {
        return None;
    };
    Some(Range {
        slots: Place::try_from(*first).ok()?..=Place::try_from(*last).ok()?,
        master: node(master, replying_host)?,
        replicas: replicas
            .iter()
            .filter_map(|replica| node(replica, replying_host))
            .collect(),
    })
}

fn node(value: &Value, replying_host: &str) -> Option<HostPort> {
    let [host, Value::Integer(port), ..] = members(value)? else {
        return None;
    };
    let host = match host {
        Value::BulkString(host) => str::from_utf8(host).ok()?,
        _ => "",
    };
    Some(HostPort::new(
        host,
        u16::try_from(*port).ok()?,
        replying_host,
    ))
}

fn members(value: &Value) -> Option<&[Value]> {
    match value {
        Value::Array(members) => Some(members),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag_that_never_changes() {
        for slot in 0..SLOTS {
            assert_eq!(slot_of(format!("x{{{}}}y", tag_of(slot)).as_bytes()), slot);
        }
        assert_eq!([0, 1, 16_383].map(tag_of), [3560, 22179, 39296]);
    }

    #[test]
    fn redirections_name_a_slot_and_a_node() {
        let at = |host: &str| HostPort {
            host: host.to_owned(),
            port: 7000,
        };
        let parse = |reply: &str| Redirection::parse(reply.as_bytes(), "asked");
        assert_eq!(
            parse("-MOVED 7 ::1:7000\r\n"),
            Some(Redirection::Moved(7, at("::1")))
        );
        assert_eq!(
            parse("-ASK 7 :7000\r\n"),
            Some(Redirection::Ask(7, at("asked")))
        );
        assert_eq!(parse("-TRYAGAIN later\r\n"), None);
        assert_eq!(parse("+MOVED 7 a:7000\r\n"), None);
    }

    #[test]
    fn a_node_is_listed_by_its_address_or_its_host_name() {
        let nodes = "07c3 10.0.0.1:7000@17000,redis-a master - 0 0 1 connected\n";
        let is_listed = |host: &str, port| HostPort::new(host, port, "").is_listed_in(nodes);
        assert!(is_listed("10.0.0.1", 7000) && is_listed("redis-a", 7000));
        assert!(!is_listed("10.0.0.1", 17000) && !is_listed("10.0.0.2", 7000));
    }
}
