//! What one master said to one operation.

use std::rc::Rc;
use std::time::Duration;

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
    /// Not with this token.
    NotHeld,
    Held {
        holder: u64,
        /// `None` for a key with no expiry.
        ttl: Option<Duration>,
        is_foreign: bool,
    },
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
        owner: Rc<[u8]>,
    },
    /// It does not have the key with this token, and could be healed.
    Lacks,
    /// To a release: a heal may have put a copy on a master that this release has already passed.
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
    /// The key's value, or a digest of a foreign one. `None` when there is no key.
    pub holder: Option<Vec<u8>>,
    pub ttl: Option<Duration>,
    pub waiters_elsewhere: u64,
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
            Self::Done | Self::Reserved { .. } | Self::Healed { was_held: true }
        )
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Pending | Self::Unknown(_))
    }

    pub fn holder(&self) -> Option<u64> {
        match self {
            Self::Held { holder, .. } => Some(*holder),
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
            BulkString(word) if word == b"no vote" => return Some(Self::NoVote),
            BulkString(word) if word == b"queued" => return Some(Self::Queued),
            BulkString(word) if word == b"low" => return Some(Self::LowFence),
            BulkString(word) if word == b"lacks" => return Some(Self::Lacks),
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
            (b"held", [BulkString(head)]) => Self::Held {
                holder: quick_hash(head),
                ttl,
                is_foreign: !Token::starts_a_hold(head),
            },
            (b"extended", []) => Self::Extended { ttl: ttl? },
            (b"vouched", [BulkString(owner)]) => Self::Vouched {
                ttl: ttl?,
                owner: owner[..].into(),
            },
            (b"ended", [BulkString(how)]) if how == b"released" => Self::Ended(Ending::Released),
            (b"ended", [BulkString(how)]) if how == b"lapsed" => Self::Ended(Ending::Lapsed),
            (b"ended", [_]) => Self::Ended(Ending::Broken),
            (b"failed", [BulkString(text)]) => Self::Failed(String::from_utf8_lossy(text).into()),
            (b"seen", [BulkString(holder), Integer(waiters)]) => Self::Seen(Rc::new(Sighting {
                // PTTL is -2 for a missing key.
                holder: (*number != -2).then(|| holder.clone()),
                ttl,
                waiters_elsewhere: u64::try_from(*waiters).ok()?,
            })),
            (b"changed", [Array(free), Array(lapsed), Array(behind)]) => {
                let place = |value: &Value| match value {
                    Integer(place) => usize::try_from(*place).ok(),
                    _ => None,
                };
                Self::Changed(Rc::new(Changes {
                    free: free.iter().map(place).collect::<Option<_>>()?,
                    lapsed: lapsed.iter().map(place).collect::<Option<_>>()?,
                    behind: behind.iter().map(place).collect::<Option<_>>()?,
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
