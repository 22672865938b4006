//! What the clients were told, by true time.

use crate::executor::Micros;

pub struct Name {
    pub name: &'static str,
    pub key: &'static str,
}

const fn name(key: &'static str) -> Name {
    let name = key.split_at("lock:".len()).1;
    Name { name, key }
}

/// The first four are in one bucket, so that they share a mark. Two of those are for the calm at the
/// end, and the rest are for crowds.
pub const NAMES: [Name; 16] = [
    name("lock:a"),
    name("lock:b2511"),
    name("lock:c634"),
    name("lock:d7550"),
    name("lock:e"),
    name("lock:f"),
    name("lock:g"),
    name("lock:h"),
    name("lock:i"),
    name("lock:j"),
    name("lock:k"),
    name("lock:l"),
    name("lock:m"),
    name("lock:n"),
    name("lock:o"),
    name("lock:p"),
];
pub const BUSY_NEIGHBOUR: usize = 2;
pub const UNWANTED: usize = 3;
pub const FIRST_OF_CROWD: usize = 4;

#[derive(Debug, Default)]
pub struct History {
    pub holds: Vec<Hold>,
    /// The name, and when each LOCKBREAK was sent and was over.
    pub breaks: Vec<(usize, Micros, Micros)>,
    /// Those that were plain to see as they happened.
    pub violations: Vec<Violation>,
}

#[derive(Debug, Default, Clone)]
pub struct Hold {
    pub name: usize,
    pub token: String,
    pub fence: u64,
    pub asked: Micros,
    pub granted: Micros,
    /// The deadline that LOCK gave.
    pub first_end: Micros,
    /// The latest that any reply, or an open KEEPALIVE connection, gave.
    pub end: Micros,
    /// When the last EXTEND with a positive reply was sent.
    pub extended: Option<Micros>,
    /// When the last EXTEND was sent, if its reply was 0.
    pub refused: Option<Micros>,
    /// When the first UNLOCK was sent.
    pub given_up: Option<Micros>,
    /// When a master first deleted its key.
    pub deleted: Option<Micros>,
    /// Whether an UNLOCK was answered with 1.
    pub is_released: bool,
}

impl Hold {
    pub fn is_valid_at(&self, time: Micros) -> bool {
        time < self.end.min(self.given_up.unwrap_or(self.end))
    }

    pub fn title(&self) -> String {
        format!("{} = {}", NAMES[self.name].name, &self.token[34..])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Broken {
    TwoHolders,
    ExtendSpansGrant,
    FallingFence,
    /// Far enough ahead of the masters' clocks that a loss of data could make it fall.
    FenceAhead,
    /// A grant or an extension was decided after its timeout.
    LateVote,
    /// A master that lost a valid lease's key gave that lock to another, or lengthened a key
    /// that a snapshot had brought back.
    EarlyVote,
    /// A quorum of masters that vote have nothing that would keep a rival from a valid lease.
    LeaseUnprotected,
    /// A quorum of masters that vote would extend a lease whose lock has been another's since.
    OldLeaseHasQuorum,
    /// A quorum of masters that vote would take a fence below one that was granted.
    MarkLost,
    /// A copy outlasts every hold that it could stand for.
    CopyTooLong,
    /// A proxy deleted a key of a lease that was valid, and that nobody had given up.
    ValidKeyDeleted,
    /// A lock that was granted during a rejoin has not reached that master.
    LeftOnBareQuorum,
    ReleasedLockLeft,
    RefusedExtendLeft,
    AttemptLeft,
    NoProgress,
    /// The masters keep more than the proxies' fixed keys when all has expired.
    KeysLeft,
    IllegalReply,
    Panic,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Violation {
    pub broken: Broken,
    pub at: Micros,
    pub details: String,
}
