//! Cuts MGET, MSET, DEL and their like into one command a place, and joins the replies. Pure.

use bytes::{Bytes, BytesMut};
use rustc_hash::FxHashMap;

use crate::command::Split;
use crate::resp::{Aggregate, Request, encode};
use crate::shard::Place;
use crate::shard::merge::{self, UNEXPECTED_REPLY};

/// Room for a bulk string's length and line ends, and for an array's header.
const FRAMING_BYTES: usize = 16;

#[derive(Debug)]
pub struct Plan {
    split: Split,
    parts: Vec<Part>,
    /// For each key, in the request's order, the part that has it.
    owners: Vec<u32>,
}

#[derive(Debug)]
struct Part {
    place: Place,
    args: usize,
    bytes: usize,
}

impl Plan {
    pub fn new<E>(
        request: &Request,
        split: Split,
        locate: impl Fn(&[u8]) -> Result<Place, E>,
    ) -> Result<Self, E> {
        let width = width(split);
        let mut parts: Vec<Part> = Vec::new();
        let mut owners = Vec::with_capacity(request.count() / width);
        let mut numbers = FxHashMap::default();
        let mut owner = 0;
        for (index, arg) in request.args(1).enumerate() {
            if index & (width - 1) == 0 {
                let place = locate(arg)?;
                owner = *numbers.entry(place).or_insert_with(|| {
                    let (args, bytes) = (1, request.name().len() + 2 * FRAMING_BYTES);
                    parts.push(Part { place, args, bytes });
                    parts.len() - 1
                });
                owners.push(owner as u32);
            }
            parts[owner].args += 1;
            parts[owner].bytes += arg.len() + FRAMING_BYTES;
        }
        Ok(Self {
            split,
            parts,
            owners,
        })
    }

    /// Each part's place, and whether it has several keys.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = (Place, bool)> {
        let parts = self.parts.iter();
        parts.map(|part| (part.place, part.args > 1 + width(self.split)))
    }

    /// One command for each of `parts`.
    pub fn commands(&self, request: &Request) -> impl Iterator<Item = Bytes> + use<> {
        let start = |part: &Part| {
            let mut frame = BytesMut::with_capacity(part.bytes);
            encode::array_header(&mut frame, part.args);
            encode::bulk(&mut frame, request.name());
            frame
        };
        let mut frames: Vec<BytesMut> = self.parts.iter().map(start).collect();
        let mut args = request.args(1);
        for owner in &self.owners {
            for arg in args.by_ref().take(width(self.split)) {
                encode::bulk(&mut frames[*owner as usize], arg);
            }
        }
        frames.into_iter().map(BytesMut::freeze)
    }

    /// `replies` are in the order of `parts`. If a part failed, its error is the reply.
    pub fn join(&self, replies: &[Bytes]) -> Bytes {
        if let Some(error) = merge::first_error(replies) {
            return error;
        }
        let joined = match self.split {
            Split::Values => self.values(replies),
            Split::Count => merge::sum(replies),
            Split::Pairs => replies.first().cloned(),
        };
        joined.unwrap_or(UNEXPECTED_REPLY)
    }

    fn values(&self, replies: &[Bytes]) -> Option<Bytes> {
        let lists = replies.iter().map(|reply| Aggregate::open(reply));
        let mut lists = lists.collect::<Option<Vec<_>>>()?;
        let bytes: usize = replies.iter().map(Bytes::len).sum();
        let mut out = BytesMut::with_capacity(bytes + FRAMING_BYTES);
        encode::array_header(&mut out, self.owners.len());
        for owner in &self.owners {
            out.extend_from_slice(lists.get_mut(*owner as usize)?.next()?);
        }
        Some(out.freeze())
    }
}

/// How many arguments go with each key, itself included.
pub fn width(split: Split) -> usize {
    if split == Split::Pairs { 2 } else { 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key's place is its first byte.
    fn planned(split: Split, line: &str) -> (Plan, Vec<Bytes>) {
        let request = Request::from_args(&line.split(' ').collect::<Vec<_>>());
        let plan = Plan::new(&request, split, |key| Ok::<_, ()>(key[0].into())).unwrap();
        let commands = plan.commands(&request).collect();
        (plan, commands)
    }

    #[test]
    fn values_come_back_in_the_order_of_the_keys() {
        let (plan, commands) = planned(Split::Values, "MGET b1 a1 b2");
        assert_eq!(commands[0], encode::command(&["MGET", "b1", "b2"]));
        assert_eq!(commands[1], encode::command(&["MGET", "a1"]));
        let replies = ["*2\r\n$1\r\nx\r\n_\r\n".into(), "*1\r\n$1\r\ny\r\n".into()];
        assert_eq!(plan.join(&replies), "*3\r\n$1\r\nx\r\n$1\r\ny\r\n_\r\n");
    }

    #[test]
    fn a_value_stays_with_its_key() {
        let (_, commands) = planned(Split::Pairs, "MSET a b b a a2 c");
        assert_eq!(commands[0], encode::command(&["MSET", "a", "b", "a2", "c"]));
        assert_eq!(commands[1], encode::command(&["MSET", "b", "a"]));
    }

    #[test]
    fn a_short_or_failed_part_is_an_error() {
        let (plan, _) = planned(Split::Values, "MGET a b");
        let one = Bytes::from("*1\r\n_\r\n");
        assert_eq!(plan.join(&[one.clone(), "*0\r\n".into()]), UNEXPECTED_REPLY);
        assert_eq!(plan.join(&[one, "-OOM full\r\n".into()]), "-OOM full\r\n");
    }
}
