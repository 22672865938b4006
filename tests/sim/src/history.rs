//! What the clients were told, by true time.

use crate::adopted::Leases;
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
    /// What libraries were promised, through adopted keys.
    pub leases: Leases,
    /// The name, and when each LOCKBREAK was sent and was over.
    pub breaks: Vec<(usize, Micros, Micros)>,
    pub ended_ids: Vec<EndedId>,
    /// Those that were plain to see as they happened.
    pub violations: Vec<Violation>,
}

/// An UNLOCK that was meant to end an id.
#[derive(Debug)]
pub struct EndedId {
    pub name: usize,
    pub id: usize,
    pub sent: Micros,
    /// When it was answered with 1 or 0, and whether with 1.
    pub answered: Option<(Micros, bool)>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Exclusive,
    Shared,
    Permit(usize),
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Terms {
    pub kind: Kind,
    pub id: Option<usize>,
    pub holder: Option<usize>,
}

impl Terms {
    pub fn is_same_party(&self, other: &Self) -> bool {
        self.id.is_some() && self.id == other.id
            || self.holder.is_some() && self.holder == other.holder
    }

    /// Permits are counted apart.
    pub fn excludes(&self, other: &Self) -> bool {
        !self.is_same_party(other) && (self.kind != other.kind || self.kind == Kind::Exclusive)
    }
}

#[derive(Debug, Default, Clone)]
pub struct Hold {
    pub name: usize,
    /// As the masters have it.
    pub token: String,
    /// As its client has it.
    pub whole_token: String,
    pub terms: Terms,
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
    TooManyPermits,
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
    NestedFenceDiffers,
    /// An id was granted after its UNLOCK, or a repeat of that UNLOCK was answered with 0.
    EndedIdForgotten,
    WatcherNotTold,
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
