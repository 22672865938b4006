//! Makes one reply out of every shard's. Pure.

use std::cmp::Reverse;

use bytes::{Bytes, BytesMut};
use rustc_hash::FxHashSet;

use crate::command::{Merge, OWN_KEY_PREFIX};
use crate::resp::{Aggregate, encode, parse_integer};

pub const UNEXPECTED_REPLY: Bytes = Bytes::from_static(
    b"-ERR a shard's reply has not the shape that this command's should have\r\n",
);

pub fn merge(how: Merge, replies: &[Bytes]) -> Bytes {
    if how != Merge::AnySuccess
        && let Some(error) = first_error(replies)
    {
        return error;
    }
    let merged = match how {
        Merge::First => replies.first().cloned(),
        Merge::AnySuccess => any_success(replies),
        Merge::Sum => sum(replies),
        Merge::Least => by_position(replies, i64::min),
        Merge::Most => by_position(replies, i64::max),
        Merge::Keys => members(replies, |key| !is_own_key(key)),
        Merge::Union => {
            let mut seen = FxHashSet::default();
            members(replies, |name| seen.insert(name))
        }
        Merge::RandomKey => random_key(replies),
        Merge::Newest => newest(replies),
    };
    merged.unwrap_or(UNEXPECTED_REPLY)
}

pub fn is_error(reply: &[u8]) -> bool {
    matches!(reply.first(), Some(b'-' | b'!'))
}

pub fn first_error(replies: &[Bytes]) -> Option<Bytes> {
    replies.iter().find(|reply| is_error(reply)).cloned()
}

pub fn integer(reply: &[u8]) -> Option<i64> {
    parse_integer(reply.strip_prefix(b":")?.strip_suffix(b"\r\n")?)
}

/// The contents of a bulk or verbatim string.
pub fn text(reply: &[u8]) -> Option<&[u8]> {
    let body = reply.get(memchr::memchr(b'\n', reply)? + 1..)?;
    let body = body.strip_suffix(b"\r\n")?;
    match reply.first()? {
        b'$' => Some(body),
        b'=' => body.get("txt:".len()..),
        _ => None,
    }
}

/// The proxy's own keys are left out of listings, so that a clean-up by SCAN and DEL meets none.
pub fn is_own_key(reply: &[u8]) -> bool {
    text(reply).is_some_and(|key| key.starts_with(OWN_KEY_PREFIX.as_bytes()))
}

pub fn sum(replies: &[Bytes]) -> Option<Bytes> {
    let add = |sum: i64, reply: &Bytes| sum.checked_add(integer(reply)?);
    replies.iter().try_fold(0, add).map(encode::integer_reply)
}

pub fn array<F: AsRef<[u8]>>(members: &[F]) -> Bytes {
    let mut out = BytesMut::new();
    encode::array_header(&mut out, members.len());
    for member in members {
        out.extend_from_slice(member.as_ref());
    }
    out.freeze()
}

/// Failing a success, the error that says most: NOTBUSY is what idle shards answer to a KILL.
fn any_success(replies: &[Bytes]) -> Option<Bytes> {
    let rank = |reply: &&Bytes| (is_error(reply), reply.starts_with(b"-NOTBUSY"));
    replies.iter().min_by_key(rank).cloned()
}

fn members<'a>(replies: &'a [Bytes], mut keep: impl FnMut(&'a [u8]) -> bool) -> Option<Bytes> {
    let mut kept = Vec::new();
    for reply in replies {
        kept.extend(Aggregate::open(reply)?.filter(|member| keep(member)));
    }
    Some(array(&kept))
}

/// SLOWLOG's entries have their Unix time second.
fn newest(replies: &[Bytes]) -> Option<Bytes> {
    let all = members(replies, |_| true)?;
    let mut entries = Vec::from_iter(Aggregate::open(&all)?);
    if replies.len() > 1 {
        entries.sort_by_cached_key(|entry| {
            Reverse(Aggregate::open(entry).and_then(|mut it| integer(it.nth(1)?)))
        });
    }
    Some(array(&entries))
}

/// Picks among integers. Members of other kinds, such as channel names, are the first reply's.
fn by_position(replies: &[Bytes], pick: fn(i64, i64) -> i64) -> Option<Bytes> {
    let choose = |ours: &mut Bytes, theirs: &[u8]| {
        if let (Some(a), Some(b)) = (integer(ours), integer(theirs)) {
            *ours = encode::integer_reply(pick(a, b));
        }
    };
    let (first, rest) = replies.split_first()?;
    let Some(members) = Aggregate::open(first) else {
        let mut chosen = first.clone();
        rest.iter().for_each(|reply| choose(&mut chosen, reply));
        return Some(chosen);
    };
    let mut chosen: Vec<Bytes> = members.map(|member| first.slice_ref(member)).collect();
    for reply in rest {
        for (ours, theirs) in chosen.iter_mut().zip(Aggregate::open(reply)?) {
            choose(ours, theirs);
        }
    }
    Some(array(&chosen))
}

/// A user's key if any shard gave one, else one of the proxy's, else nil.
fn random_key(replies: &[Bytes]) -> Option<Bytes> {
    let rank = |reply: &&Bytes| {
        (
            text(reply).is_none(),
            is_own_key(reply),
            rand::random::<u32>(),
        )
    };
    replies.iter().min_by_key(rank).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(how: Merge, replies: &[&'static str]) -> Bytes {
        merge(
            how,
            &replies.iter().copied().map(Bytes::from).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn a_script_exists_only_if_it_does_everywhere() {
        let replies = ["*2\r\n:1\r\n:1\r\n", "*2\r\n:0\r\n:1\r\n"];
        assert_eq!(merged(Merge::Least, &replies), "*2\r\n:0\r\n:1\r\n");
    }

    #[test]
    fn a_kill_reports_the_busy_shard() {
        let idle = "-NOTBUSY none\r\n";
        assert_eq!(merged(Merge::AnySuccess, &[idle, "+OK\r\n"]), "+OK\r\n");
        let stuck = "-UNKILLABLE wrote\r\n";
        assert_eq!(merged(Merge::AnySuccess, &[idle, stuck]), stuck);
    }

    #[test]
    fn one_failure_is_never_hidden_in_a_partial_answer() {
        for how in [Merge::First, Merge::Sum, Merge::Keys, Merge::RandomKey] {
            assert_eq!(merged(how, &[":1\r\n", "-ERR down\r\n"]), "-ERR down\r\n");
        }
    }
}
