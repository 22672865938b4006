//! One SCAN cursor over many shards. Pure.

use bytes::Bytes;

use crate::resp::{Aggregate, encode};
use crate::shard::merge;

/// How many layouts a cursor can tell apart. More would make cursors too long for JavaScript.
const STAMPS: u64 = 251;

/// The shards that a scan walks through, in turn.
#[derive(Debug, Clone, Copy)]
pub struct Walk {
    pub shards: u64,
    /// Changes when keys move between the shards, since a scan could then miss some.
    pub layout: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub shard: u64,
    pub cursor: u64,
}

impl Walk {
    /// `None` for a cursor of another layout.
    pub fn position(self, cursor: u64) -> Option<Position> {
        if self.shards < 2 || cursor == 0 {
            return Some(Position { shard: 0, cursor });
        }
        (cursor % STAMPS == self.layout % STAMPS).then_some(Position {
            shard: cursor / STAMPS % self.shards,
            cursor: cursor / STAMPS / self.shards,
        })
    }

    /// Turns the reply of shard number `shard` into the client's.
    pub fn page(self, shard: u64, reply: &[u8]) -> Option<Bytes> {
        let mut members = Aggregate::open(reply)?;
        let cursor = self.next_cursor(shard, parse(merge::text(members.next()?)?)?)?;
        let keys = Aggregate::open(members.next()?)?.filter(|key| !merge::is_own_key(key));
        let cursor = encode::bulk_reply(cursor.to_string().as_bytes());
        Some(merge::array(&[
            cursor,
            merge::array(&keys.collect::<Vec<_>>()),
        ]))
    }

    fn next_cursor(self, shard: u64, cursor: u64) -> Option<u64> {
        let shard = if cursor == 0 { shard + 1 } else { shard };
        if self.shards < 2 || shard == self.shards {
            return Some(cursor);
        }
        let position = cursor.checked_mul(self.shards)?.checked_add(shard)?;
        position
            .checked_mul(STAMPS)?
            .checked_add(self.layout % STAMPS)
    }
}

pub fn parse(cursor: &[u8]) -> Option<u64> {
    str::from_utf8(cursor).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREE: Walk = Walk {
        shards: 3,
        layout: 7,
    };

    #[test]
    fn a_walk_goes_through_each_shard_and_ends() {
        let after = |shard, cursor| THREE.position(THREE.next_cursor(shard, cursor).unwrap());
        assert_eq!(
            after(0, 12),
            Some(Position {
                shard: 0,
                cursor: 12
            })
        );
        assert_eq!(
            after(0, 0),
            Some(Position {
                shard: 1,
                cursor: 0
            })
        );
        assert_eq!(
            after(2, 5),
            Some(Position {
                shard: 2,
                cursor: 5
            })
        );
        assert_eq!(THREE.next_cursor(2, 0), Some(0));
    }

    #[test]
    fn a_cursor_of_another_layout_is_refused() {
        let cursor = THREE.next_cursor(1, 9).unwrap();
        assert_eq!(Walk { layout: 8, ..THREE }.position(cursor), None);
    }
}
