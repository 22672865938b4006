//! The one table of Redis commands: how many arguments each takes, where its keys are, and how it
//! is routed. Pure.

mod index;
mod keys;
mod learned;
mod manual;
mod route;
mod row;
mod table;
#[cfg(test)]
mod tests;

pub use index::{lookup, named};
pub use keys::KeyIndexes;
pub use learned::Learned;
pub use manual::{MANUAL, Page};
pub use route::{
    Catalog, Client, Local, Merge, Proxy, Route, Split, Subscription, Topic, Tracking, Transaction,
};

use crate::resp::Request;
use keys::{Keys, Writes};

/// What the names of the proxy's own keys start with.
pub const OWN_KEY_PREFIX: &str = "redlock-proxy:";

/// Every row. A command that was learned from a shard is not among them.
#[inline]
pub fn all() -> &'static [Spec] {
    table::TABLE
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Spec {
    /// In lower case; a subcommand is written `config|set`.
    pub name: &'static str,
    /// As Redis counts it: with the name, and negative for "at least".
    arity: i16,
    keys: Keys,
    writes: Writes,
    pub route: Route,
    /// Refused unless the pool lists it in `allow_commands`.
    pub guarded: bool,
    /// Its reply comes out of a Lua script as it went in, in RESP2 and RESP3 alike.
    pub survives_lua: bool,
    /// A server may leave line breaks in its reply, which then reads as something else.
    pub may_garble: bool,
}

impl Spec {
    /// Whether a request may have `count` arguments, the name included.
    #[inline]
    pub fn accepts(&self, count: usize) -> bool {
        let arity = usize::from(self.arity.unsigned_abs());
        count == arity || (self.arity < 0 && count > arity)
    }

    /// The index of the key, for the many commands that always have exactly one.
    #[inline]
    pub fn only_key(&self) -> Option<usize> {
        match self.keys {
            Keys::One(index) => Some(usize::from(index)),
            _ => None,
        }
    }

    /// Which arguments are keys. A request that Redis will call malformed may have none.
    #[inline]
    pub fn keys(&self, request: &Request) -> KeyIndexes {
        self.keys.find(request)
    }

    /// Whether it is one of the proxy's own commands for locks.
    pub fn is_about_locks(&self) -> bool {
        matches!(
            self.route,
            Route::Lock | Route::Fenced | Route::Local(Local::LockHistory)
        )
    }

    /// Which arguments are the names of locks. A malformed request may have none.
    pub fn lock_names(&self, request: &Request) -> KeyIndexes {
        let names = match self.name {
            "lockscan" => Keys::None,
            "lockall" => Keys::Counted(1, 1),
            "fencedall" => Keys::Counted(1, 2),
            _ if self.is_about_locks() => Keys::One(1),
            _ => Keys::None,
        };
        names.find(request)
    }

    /// Whether it changes none of the keys that it names.
    #[inline]
    pub fn only_reads(&self) -> bool {
        self.writes == Writes::NoKey
    }

    /// A key of the proxy's own that the request names and could change.
    #[inline]
    pub fn own_key_written<'a>(&self, request: &'a Request) -> Option<&'a [u8]> {
        let is_own = |key: &&[u8]| key.starts_with(OWN_KEY_PREFIX.as_bytes());
        if self.only_reads() {
            return None;
        }
        if let Some(index) = self.only_key() {
            return request.arg(index).filter(is_own);
        }
        // This is cheaper than finding the keys, and nearly always settles it.
        request.args(1).find(is_own)?;
        let (skipped, taken) = match self.writes {
            Writes::FirstKey => (0, 1),
            Writes::LaterKeys => (1, usize::MAX),
            _ => (0, usize::MAX),
        };
        let written = self.keys(request).into_iter().skip(skipped).take(taken);
        written.filter_map(|index| request.arg(index)).find(is_own)
    }

    /// Which arguments are patterns that name further keys, as SORT's BY and GET do.
    pub fn key_patterns(&self, request: &Request) -> KeyIndexes {
        self.keys.find_patterns(request)
    }

    /// Whether the shard may hold this request's reply back.
    pub fn blocks(&self, request: &Request) -> bool {
        self.route == Route::Blocking && self.keys.may_block(request)
    }
}
