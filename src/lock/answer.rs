//! What one master said to one operation. Pure.

use std::rc::Rc;
use std::time::Duration;

use super::token::{Token, quick_hash};
use crate::resp::{self, Malformed, Value};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Pending,
    /// It did nothing, and has no say. Its standing tells why.
    NoVote,
    /// It may have carried the operation out, or may yet.
    Unknown(Rc<str>),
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
    LowFence {
        mark: u64,
    },
    Extended {
        ttl: Duration,
        owner: Rc<[u8]>,
    },
    Absent {
        mark: u64,
    },
    /// It found the token's tombstone.
    Ended(Ending),
    Seen(Rc<Sighting>),
    Page(Rc<Page>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Released,
    Broken,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Sighting {
    /// The key's value, or a digest of a foreign one. `None` when there is no key.
    pub holder: Option<Vec<u8>>,
    pub ttl: Option<Duration>,
    pub waiters_elsewhere: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Page {
    pub cursor: u64,
    pub keys: Vec<Vec<u8>>,
}

impl Answer {
    #[inline]
    pub fn decode(frame: &[u8]) -> Result<Self, Malformed> {
        match frame {
            b":1\r\n" => Ok(Self::Done),
            b":0\r\n" => Ok(Self::NotHeld),
            b":-1\r\n" => Ok(Self::NoVote),
            b":-2\r\n" => Ok(Self::Queued),
            _ => Self::detailed(&resp::decode(frame)?).ok_or(Malformed),
        }
    }

    /// Whether the master had its say, for or against.
    pub fn is_vote(&self) -> bool {
        !matches!(self, Self::Pending | Self::NoVote | Self::Unknown(_))
    }

    pub fn may_have_granted(&self) -> bool {
        matches!(self, Self::Pending | Self::Unknown(_) | Self::Done)
    }

    /// A word, a number, and for some a text and more.
    fn detailed(value: &Value) -> Option<Self> {
        use Value::{Array, BulkString, Integer};
        let Array(parts) = value else { return None };
        let [BulkString(word), Integer(number), rest @ ..] = &parts[..] else {
            return None;
        };
        let amount = u64::try_from(*number).ok();
        let ttl = amount.map(Duration::from_millis);
        Some(match (&word[..], rest) {
            (b"low", []) => Self::LowFence { mark: amount? },
            (b"absent", []) => Self::Absent { mark: amount? },
            (b"held", [BulkString(head)]) => Self::Held {
                holder: quick_hash(head),
                ttl,
                is_foreign: Token::from_value(head).is_none(),
            },
            (b"extended", [BulkString(value)]) => Self::Extended {
                ttl: ttl?,
                owner: Token::from_value(value)
                    .map_or(&[][..], |(_, owner)| owner)
                    .into(),
            },
            (b"ended", [BulkString(how)]) if how == b"released" => Self::Ended(Ending::Released),
            (b"ended", [_]) => Self::Ended(Ending::Broken),
            (b"failed", [BulkString(text)]) => Self::Unknown(String::from_utf8_lossy(text).into()),
            (b"seen", [BulkString(holder), Integer(waiters)]) => Self::Seen(Rc::new(Sighting {
                // PTTL is -2 for a missing key.
                holder: (*number != -2).then(|| holder.clone()),
                ttl,
                waiters_elsewhere: u64::try_from(*waiters).ok()?,
            })),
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
