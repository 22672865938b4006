//! The operations of `scripts/batch.lua`. Pure.

use std::time::Duration;

use super::answer::Ending;
use super::command::Extension;
use super::rules::millis;
use super::token::{Key, Token};

/// A place in line, held for the first of a proxy's waiters.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub arrival_us: u64,
    pub waiters: usize,
    pub lease: Duration,
}

/// In the order in which a run lists them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Release,
    Acquire { fence: u64 },
    Tombstone,
    Other,
}

/// Packed once, for all the masters that it goes to.
#[derive(Debug)]
pub struct Operation {
    pub class: Class,
    pub bucket: u32,
    packed: Packer,
    /// A release's key is listed apart from the rest of it, and ends here.
    split: usize,
}

impl Operation {
    pub fn acquire(
        key: &Key,
        token: Token,
        owner: &[u8],
        ttl: Duration,
        ticket: Option<Ticket>,
    ) -> Self {
        let fence = token.fence();
        let Some(ticket) = ticket else {
            let mut acquire = Self::on_bucket(Class::Acquire { fence }, key);
            let packed = &mut acquire.packed;
            packed.value(token, owner).fence(fence).digits(millis(ttl));
            return acquire;
        };
        Self::new(Class::Other, "wait", key, |args| {
            let (ttl, lease) = (millis(ttl), millis(ticket.lease));
            let numbers = format!("{ttl} {} {} {lease}", ticket.arrival_us, ticket.waiters);
            args.value(token, owner).fence(fence).text(numbers)
        })
    }

    /// A master that finds no key raises its mark to `fence`.
    pub fn release(key: &Key, token: Token, fence: u64) -> Self {
        let mut release = Self::on_key(Class::Release, key);
        release.split = release.packed.0.len();
        let (packed, bucket) = (&mut release.packed, release.bucket.into());
        packed.text(token.text()).number(bucket).number(fence);
        release
    }

    /// A tombstone that `lasts` no time lasts a little longer than the key does.
    pub fn bury(key: &Key, token: Token, ending: Ending, lasts: Duration) -> Self {
        let how = match ending {
            Ending::Released => "released",
            Ending::Broken => "broken",
        };
        Self::new(Class::Tombstone, "bury", key, |args| {
            args.text(token.text()).text(how).number(millis(lasts))
        })
    }

    /// Deletes a key that no proxy wrote.
    pub fn evict(key: &Key) -> Self {
        Self::bare("evict", key)
    }

    pub fn extend(key: &Key, token: Token, extension: Extension, max_ttl: Duration) -> Self {
        let (kind, time) = match extension {
            Extension::By(time) => ("add", time),
            Extension::To(time) => ("reset", time),
        };
        Self::new(Class::Other, kind, key, |args| {
            args.text(token.text())
                .number(millis(time))
                .number(millis(max_ttl))
        })
    }

    pub fn heal(key: &Key, token: Token, owner: &[u8], ttl: Duration, mark: u64) -> Self {
        Self::new(Class::Other, "heal", key, |args| {
            args.value(token, owner)
                .fence(token.fence())
                .text(format!("{} {mark:016}", millis(ttl)))
        })
    }

    pub fn leave_line(key: &Key) -> Self {
        Self::bare("leave", key)
    }

    pub fn inspect(key: &Key) -> Self {
        Self::bare("inspect", key)
    }

    /// `key` is only there to fill its place.
    pub fn list(key: &Key, cursor: u64, pattern: &[u8], page_size: usize) -> Self {
        Self::new(Class::Other, "list", key, |args| {
            args.digits(cursor).text(pattern).digits(page_size as u64)
        })
    }

    /// What ends a lock goes to every master, whatever its standing, and is safe to send twice.
    pub fn ends_a_lock(&self) -> bool {
        matches!(self.class, Class::Release | Class::Tombstone)
    }

    /// What goes in the run's list of keys, and what follows that list.
    pub fn packed(&self) -> (&[u8], &[u8]) {
        self.packed.0.split_at(self.split)
    }

    fn on_key(class: Class, key: &Key) -> Self {
        let mut packed = Packer(Vec::with_capacity(key.bytes().len() + 128));
        packed.text(key.bytes());
        Self {
            class,
            bucket: key.bucket(),
            packed,
            split: 0,
        }
    }

    fn on_bucket(class: Class, key: &Key) -> Self {
        let mut operation = Self::on_key(class, key);
        operation.packed.digits(operation.bucket.into());
        operation
    }

    fn new(
        class: Class,
        kind: &str,
        key: &Key,
        args: impl FnOnce(&mut Packer) -> &mut Packer,
    ) -> Self {
        let mut operation = Self::on_bucket(class, key);
        args(operation.packed.text(kind));
        operation
    }

    fn bare(kind: &str, key: &Key) -> Self {
        Self::new(Class::Other, kind, key, |args| {
            args.text("").number(0).number(0)
        })
    }
}

/// Writes MessagePack values. Writing to memory cannot fail.
#[derive(Debug, Default)]
pub struct Packer(pub Vec<u8>);

impl Packer {
    /// As a string, since Redis's decoder is older than the binary type.
    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.pieces(&[text.as_ref()])
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        let _ = rmp::encode::write_uint(&mut self.0, number);
        self
    }

    /// For a number that the script only passes on to a command.
    fn digits(&mut self, number: u64) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    fn fence(&mut self, fence: u64) -> &mut Self {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(fence).as_bytes();
        self.pieces(&[[b'0'; 16].get(digits.len()..).unwrap_or_default(), digits])
    }

    fn value(&mut self, token: Token, owner: &[u8]) -> &mut Self {
        self.pieces(&[&token.value_head(), owner])
    }

    fn pieces(&mut self, pieces: &[&[u8]]) -> &mut Self {
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        let _ = rmp::encode::write_str_len(&mut self.0, length as u32);
        pieces
            .iter()
            .for_each(|piece| self.0.extend_from_slice(piece));
        self
    }
}
