//! One call of `batch.lua`, and its reply.

use std::ops::Deref;
use std::sync::LazyLock;

use bytes::BytesMut;
use sha1::{Digest, Sha1};
use smallvec::SmallVec;

use super::answer::{Answer, mark_in};
use super::operation::{Class, Operation};
use super::packer::Packer;
use super::token::BUCKETS;
use crate::resp::{self, Malformed, Value, encode};

/// Lua makes a closure each time it passes a function, so the operations that most batches do not
/// need are wrapped in functions that load them.
const SCRIPT: &str = concat!(
    "local function load_lines(...) ",
    include_str!("lines.lua"),
    "end\nlocal function load_holds(...) ",
    include_str!("holds.lua"),
    "end\nlocal function load_several(...) ",
    include_str!("several.lua"),
    "end\nlocal function load_sharing(...) ",
    include_str!("sharing.lua"),
    "end\n",
    include_str!("batch.lua"),
);
static SCRIPT_SHA: LazyLock<String> = LazyLock::new(|| hex::encode(Sha1::digest(SCRIPT)));

pub struct Batch<'a> {
    pub serial: u64,
    /// Sends the script itself, so that the batch does not depend on the master's cache.
    pub with_script: bool,
    /// The field of the master's state that shows that it votes.
    pub voter: &'a str,
    pub worker_id: &'a str,
}

impl Batch<'_> {
    /// Leaves the calls in the order in which they are answered.
    pub fn encode(&self, out: &mut BytesMut, calls: &mut [impl Deref<Target: AsRef<Operation>>]) {
        let runs = runs(calls);
        let (command, script) = match self.with_script {
            true => ("EVAL", SCRIPT),
            false => ("EVALSHA", SCRIPT_SHA.as_str()),
        };
        encode::array_header(out, 4 + runs.len());
        for arg in [command, script, "0"] {
            encode::bulk(out, arg.as_bytes());
        }
        encode::bulk_number(out, self.serial);
        runs.into_iter().for_each(|run| self.encode_run(out, run));
    }

    fn encode_run(&self, out: &mut BytesMut, run: &mut [impl Deref<Target: AsRef<Operation>>]) {
        run.sort_by_key(|call| call.as_ref().class);
        let before = |class| run.partition_point(|call| call.as_ref().class < class);
        let releases = before(Class::Acquire { fence: 0 });
        let others = before(Class::Tombstone);
        let keys = run[..others].iter().map(|call| call.as_ref().packed().0);
        let ids = keys.clone().skip(releases).filter(|key| !key.is_empty());
        let mut head = Packer(Vec::with_capacity(80));
        head.text(self.voter).text(self.worker_id);
        for count in [
            releases,
            before(Class::Release),
            others - releases,
            ids.count(),
        ] {
            head.number(count as u64);
        }
        let rest = run.iter().map(|call| call.as_ref().packed().1);
        let pieces = [&head.0[..]].into_iter().chain(keys).chain(rest);
        let length = pieces.clone().map(<[u8]>::len).sum();
        encode::line(out, b'$', length);
        out.reserve(length);
        pieces.for_each(|piece| out.extend_from_slice(piece));
        out.extend_from_slice(b"\r\n");
    }
}

/// Cuts the calls wherever a bucket comes up again.
fn runs<T: Deref<Target: AsRef<Operation>>>(mut rest: &mut [T]) -> SmallVec<[&mut [T]; 4]> {
    let mut runs = SmallVec::new();
    while !rest.is_empty() {
        let mut seen = [0_u64; BUCKETS as usize / 64];
        let is_first = |bucket: &u32| {
            let (word, bit) = (&mut seen[*bucket as usize / 64], 1 << (bucket % 64));
            let is_first = *word & bit == 0;
            *word |= bit;
            is_first
        };
        let buckets = rest.iter().map(|call| call.as_ref().bucket);
        let length = buckets.take_while(is_first).count();
        let (run, later) = rest.split_at_mut(length);
        runs.push(run);
        rest = later;
    }
    runs
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct BatchReply {
    pub top_mark: u64,
    /// By index, in order. Every other operation was done.
    exceptions: Vec<(i64, Answer)>,
}

impl BatchReply {
    /// Checks that the reply is this very batch's: another's grants would make two holders.
    pub fn read(frame: &[u8], serial: u64) -> Result<Self, Malformed> {
        let mut digits = itoa::Buffer::new();
        let serial = digits.format(serial).as_bytes();
        let mut lines = frame.split(|byte| *byte == b'\n').skip(1);
        if frame.starts_with(b"$")
            && lines.next().and_then(|line| line.strip_suffix(b"\r")) == Some(serial)
        {
            return Ok(Self::default());
        }
        let Value::Array(parts) = resp::decode(frame)? else {
            return Err(Malformed);
        };
        let exception = |pair: &[Value]| match pair {
            [Value::Integer(index), answer] => Some((*index, Answer::decode(answer)?)),
            _ => None,
        };
        match &parts[..] {
            [Value::BulkString(echo), Value::BulkString(top), rest @ ..] if echo == serial => {
                Ok(Self {
                    top_mark: mark_in(top),
                    exceptions: rest
                        .chunks(2)
                        .map(exception)
                        .collect::<Option<_>>()
                        .ok_or(Malformed)?,
                })
            }
            _ => Err(Malformed),
        }
    }

    pub fn has_abstained(&self) -> bool {
        self.exceptions
            .iter()
            .any(|(_, answer)| *answer == Answer::NoVote)
    }

    /// Each operation's answer in turn, without end.
    pub fn answers(self) -> impl Iterator<Item = Answer> {
        let mut exceptions = self.exceptions.into_iter().peekable();
        (0..).map(
            move |index| match exceptions.next_if(|(at, _)| *at == index) {
                Some((_, answer)) => answer,
                None => Answer::Done,
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::time::Duration;

    use super::*;
    use crate::lock::wire::{Key, NewHold, Place, Token};

    #[test]
    fn calls_are_reordered_only_until_a_bucket_repeats() {
        let call = |(name, fence, is_release): (&str, u64, bool)| {
            let (key, token) = (
                Key::new(b"", name.as_bytes()),
                Token::new(fence, false, [0; 12]),
            );
            let operation = match is_release {
                true => Operation::release(&key, token, fence),
                false => {
                    Operation::acquire(&key, NewHold::bare(token), Duration::ZERO, Place::None)
                }
            };
            Rc::new(Box::new(operation))
        };
        let (acquire, release) = (false, true);
        let given = [
            ("a", 3, acquire),
            ("b", 2, acquire),
            ("c", 1, release),
            ("d", 4, acquire),
            ("a", 3, release),
            ("e", 6, acquire),
            ("b", 2, release),
        ]
        .map(call);
        let mut sent = given.clone();
        let batch = Batch {
            serial: 1,
            with_script: false,
            voter: "",
            worker_id: "",
        };
        batch.encode(&mut BytesMut::new(), &mut sent);
        let places = sent.map(|call| given.iter().position(|other| Rc::ptr_eq(other, &call)));
        assert_eq!(places, [2, 1, 0, 3, 4, 6, 5].map(Some));
    }

    #[test]
    fn a_reply_counts_only_for_its_own_batch() {
        let answers = |frame: &[u8]| {
            BatchReply::read(frame, 17).map(|reply| reply.answers().take(3).collect())
        };
        assert_eq!(answers(b"$2\r\n17\r\n"), Ok(vec![Answer::Done; 3]));
        let detailed = b"*4\r\n$2\r\n17\r\n$1\r\n0\r\n:1\r\n$6\r\nqueued\r\n";
        assert_eq!(
            answers(detailed),
            Ok(vec![Answer::Done, Answer::Queued, Answer::Done])
        );
        for foreign in [
            &b"$2\r\n16\r\n"[..],
            b"+OK\r\n",
            b"*2\r\n$1\r\n7\r\n$1\r\n0\r\n",
        ] {
            assert_eq!(answers(foreign), Err(Malformed));
        }
    }
}
