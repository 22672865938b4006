//! What one master said to one operation.

use std::rc::Rc;
use std::time::Duration;

use super::hold::{Hold, SEVERAL_HOLDS};
use super::token::{Token, quick_hash};
use crate::resp::Value;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Pending,
    /// It did nothing, and has no say. Its standing tells why.
    NoVote,
    /// It may have carried the operation out, or may yet.
    Unknown(Rc<str>),
    /// It could not write, as when its memory is full.
    Failed(Rc<str>),
    /// Granted, deleted or healed.
    Done,
    /// Granted, with the tenure of its HOLDER's exclusive hold.
    Nested {
        fence: u64,
    },
    /// Not with this token.
    NotHeld,
    /// To a release: the hold is here, with a higher version than it named.
    Newer,
    Held {
        holder: u64,
        /// `None` for a key with no expiry.
        ttl: Option<Duration>,
        is_foreign: bool,
    },
    SeatTaken(Rc<Seats>),
    /// The lock has as many holds as it can.
    Full,
    /// Free, but someone is ahead in line.
    Queued,
    LowFence,
    /// With the mark that a fence must be above.
    Reserved {
        mark: u64,
    },
    Extended {
        ttl: Duration,
    },
    Vouched {
        ttl: Duration,
        body: Rc<[u8]>,
    },
    /// It does not have the key with this token, and could be healed.
    Lacks,
    /// To a release: a heal may have put a hold on a master that this release has already passed.
    /// An id's other holds count as healed, since the release cannot know of their heals.
    Healed {
        was_held: bool,
    },
    /// It found the token's tombstone.
    Ended(Ending),
    Changed(Rc<Changes>),
    Seen(Rc<Sighting>),
    Page(Rc<Page>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Released,
    Broken,
    /// An extension was refused, and its proxy is ending what is left of the lease.
    Lapsed,
}

impl Ending {
    /// What a client did to end the lease.
    pub fn among(answers: &[Answer]) -> Option<Self> {
        let is_found = |ending: &Self| answers.contains(&Answer::Ended(*ending));
        [Self::Broken, Self::Released].into_iter().find(is_found)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Sighting {
    /// The value of the hold with the highest fence, or `#` and a digest of a foreign key.
    pub holder: Option<Vec<u8>>,
    pub ttl: Option<Duration>,
    pub waiters_elsewhere: u64,
    pub holds: u64,
    /// Whether any of several holds is exclusive.
    pub has_exclusive: bool,
    /// If they were asked for, and there are several.
    pub all: Vec<(Hold, Duration)>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Seats {
    /// Some that are free, or else those that the party has already.
    pub offered: Vec<u16>,
    pub first_to_end: u16,
    pub ends_in: Duration,
}

/// Places in a list of keys, in rising order.
#[derive(Debug, PartialEq, Eq)]
pub struct Changes {
    pub free: Vec<usize>,
    /// Where the worker's ticket is gone.
    pub lapsed: Vec<usize>,
    /// Where its long ticket is not the first in line.
    pub behind: Vec<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Page {
    pub cursor: u64,
    pub keys: Vec<Vec<u8>>,
}

impl Answer {
    /// Whether the master had its say, for or against.
    pub fn is_vote(&self) -> bool {
        !matches!(
            self,
            Self::Pending | Self::NoVote | Self::Unknown(_) | Self::Failed(_)
        )
    }

    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending)
    }

    pub fn is_done(&self) -> bool {
        matches!(
            self,
            Self::Done
                | Self::Nested { .. }
                | Self::Reserved { .. }
                | Self::Healed { was_held: true }
        )
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Pending | Self::Unknown(_))
    }

    pub fn holder(&self) -> Option<u64> {
        match self {
            Self::Held { holder, .. } => Some(*holder),
            Self::SeatTaken(_) => Some(quick_hash(SEVERAL_HOLDS)),
            _ => None,
        }
    }

    pub fn extended_to(&self) -> Option<Duration> {
        match self {
            Self::Extended { ttl } | Self::Vouched { ttl, .. } => Some(*ttl),
            _ => None,
        }
    }

    pub fn may_have_granted(&self) -> bool {
        self.is_done() || self.is_unknown()
    }

    /// A word alone, or a list of a word, a number and more.
    pub fn decode(value: &Value) -> Option<Self> {
        use Value::{Array, BulkString, Integer};
        let parts = match value {
            BulkString(word) if word == b"not held" => return Some(Self::NotHeld),
            BulkString(word) if word == b"newer" => return Some(Self::Newer),
            BulkString(word) if word == b"no vote" => return Some(Self::NoVote),
            BulkString(word) if word == b"queued" => return Some(Self::Queued),
            BulkString(word) if word == b"low" => return Some(Self::LowFence),
            BulkString(word) if word == b"lacks" => return Some(Self::Lacks),
            BulkString(word) if word == b"full" => return Some(Self::Full),
            Array(parts) => parts,
            _ => return None,
        };
        let [BulkString(word), Integer(number), rest @ ..] = &parts[..] else {
            return None;
        };
        let ttl = u64::try_from(*number).ok().map(Duration::from_millis);
        Some(match (&word[..], rest) {
            (b"reserved", [BulkString(mark)]) => Self::Reserved {
                mark: mark_in(mark),
            },
            (b"healed", []) => Self::Healed {
                was_held: *number == 1,
            },
            (b"nested", [BulkString(fence)]) => Self::Nested {
                fence: mark_in(fence),
            },
            (b"seats", [Array(offered), Integer(first_to_end)]) => {
                Self::SeatTaken(Rc::new(Seats {
                    offered: numbers_in(offered)?,
                    first_to_end: u16::try_from(*first_to_end).ok()?,
                    ends_in: ttl?,
                }))
            }
            (b"held", [BulkString(head)]) if head.starts_with(SEVERAL_HOLDS) => Self::Held {
                holder: quick_hash(SEVERAL_HOLDS),
                ttl,
                is_foreign: false,
            },
            (b"held", [BulkString(head)]) => Self::Held {
                holder: quick_hash(head),
                ttl,
                is_foreign: !Token::starts_a_hold(head),
            },
            (b"extended", []) => Self::Extended { ttl: ttl? },
            (b"vouched", [BulkString(body)]) => Self::Vouched {
                ttl: ttl?,
                body: body[..].into(),
            },
            (b"ended", [BulkString(how)]) if how == b"released" => Self::Ended(Ending::Released),
            (b"ended", [BulkString(how)]) if how == b"lapsed" => Self::Ended(Ending::Lapsed),
            (b"ended", [_]) => Self::Ended(Ending::Broken),
            (b"failed", [BulkString(text)]) => Self::Failed(String::from_utf8_lossy(text).into()),
            (
                b"seen",
                [
                    BulkString(holder),
                    Integer(waiters),
                    Integer(holds),
                    Integer(exclusive),
                    Array(all),
                ],
            ) => Self::Seen(Rc::new(Sighting {
                // PTTL is -2 for a missing key.
                holder: (*number != -2).then(|| holder.clone()),
                ttl,
                waiters_elsewhere: u64::try_from(*waiters).ok()?,
                holds: u64::try_from(*holds).ok()?,
                has_exclusive: *exclusive == 1,
                all: holds_in(all).collect(),
            })),
            (b"changed", [Array(free), Array(lapsed), Array(behind)]) => {
                Self::Changed(Rc::new(Changes {
                    free: numbers_in(free)?,
                    lapsed: numbers_in(lapsed)?,
                    behind: numbers_in(behind)?,
                }))
            }
            (b"page", [BulkString(cursor), Array(keys)]) => {
                let keys = keys.iter().filter_map(|key| match key {
                    BulkString(key) => Some(key.clone()),
                    _ => None,
                });
                let cursor = str::from_utf8(cursor).ok()?.parse().ok()?;
                Self::Page(Rc::new(Page {
                    cursor,
                    keys: keys.collect(),
                }))
            }
            _ => return None,
        })
    }
}

/// What is not a number counts as the highest, so that no master is trusted with it.
pub fn mark_in(text: &[u8]) -> u64 {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.unwrap_or(u64::MAX)
}

fn numbers_in<T: TryFrom<i64>>(values: &[Value]) -> Option<Vec<T>> {
    let number = |value: &Value| match value {
        Value::Integer(number) => T::try_from(*number).ok(),
        _ => None,
    };
    values.iter().map(number).collect()
}

/// Takes values and times left in turn, and passes over reservations.
pub fn holds_in(values: &[Value]) -> impl Iterator<Item = (Hold, Duration)> {
    values.chunks(2).filter_map(|pair| match pair {
        [Value::BulkString(value), Value::Integer(left)] => {
            let left = u32::try_from(*left).ok()?;
            Some((Hold::parse(value)?, Duration::from_millis(left.into())))
        }
        _ => None,
    })
}
