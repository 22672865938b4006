//! The operations of `batch.lua`, `lines.lua` and `holds.lua`.

use std::time::Duration;

use super::answer::Ending;
use super::millis;
use super::token::{Key, Token};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extension {
    By(Duration),
    To(Duration),
}

/// A place in line, held for the first of a worker's waiters.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub arrival_us: u64,
    pub waiters: usize,
    pub lease: Duration,
}

/// Tells one unconfirmed hold from any other, even with the same token.
#[derive(Debug, Clone, Copy)]
pub struct Revision([u8; 24]);

impl Revision {
    pub fn new(random: [u8; 12]) -> Self {
        let mut text = [0; 24];
        // The lengths match, so this cannot fail.
        let _ = hex::encode_to_slice(random, &mut text);
        Self(text)
    }
}

/// How a reservation stands to the line.
#[derive(Debug, Clone, Copy)]
pub enum Place {
    None,
    Ticket,
    /// It is for the holder, and passes the line.
    Any,
}

#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    NewHold,
    Heal,
}

/// No proxy waits longer than this for a release's answers: it is the highest `locks.timeout`.
const HEAL_NOTE_LIFE: Duration = Duration::from_secs(60);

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
    /// What "done" means from an extension, which spares most of them an answer of their own.
    pub extends_to: Option<Duration>,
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
            packed.hold(token, owner).fence(fence).digits(millis(ttl));
            return acquire;
        };
        let args = [
            Arg::Hold(token, owner),
            Arg::Fence(fence),
            Arg::Digits(millis(ttl)),
            Arg::Digits(ticket.arrival_us),
            Arg::Digits(ticket.waiters as u64),
            Arg::Digits(millis(ticket.lease)),
        ];
        Self::named("acquire_in_line", key, &args)
    }

    /// Takes or renews a place in line and no more, since no mark is below its fence.
    pub fn take_ticket(key: &Key, ticket: Ticket) -> Self {
        let nobody = Token::new(0, false, [0; 12]);
        Self::acquire(key, nobody, b"", ticket.lease, Some(ticket))
    }

    /// A master that finds no key raises its mark to `fence`.
    pub fn release(key: &Key, token: Token, fence: u64) -> Self {
        let mut release = Self::on_key(Class::Release, key);
        release.split = release.packed.0.len();
        let (packed, bucket) = (&mut release.packed, release.bucket.into());
        packed.text(token.value_head()).number(bucket).number(fence);
        release
    }

    /// One that `lasts` no time is written only beside its hold, and lasts a little longer.
    pub fn write_tombstone(key: &Key, token: Token, ending: Ending, lasts: Duration) -> Self {
        let how: &[u8] = match ending {
            Ending::Released => b"released",
            Ending::Broken => b"broken",
            Ending::Lapsed => b"lapsed",
        };
        let args = [Arg::Token(token), Arg::Text(how), Arg::Millis(lasts)];
        Self {
            class: Class::Tombstone,
            ..Self::named("write_tombstone", key, &args)
        }
    }

    pub fn delete_foreign(key: &Key, digest: &[u8]) -> Self {
        Self::named("delete_foreign", key, &[Arg::Text(digest)])
    }

    pub fn extend(key: &Key, token: Token, extension: Extension, max_ttl: Duration) -> Self {
        let (more, at_least) = match extension {
            Extension::By(time) => (time, Duration::ZERO),
            Extension::To(time) => (Duration::ZERO, time),
        };
        let args = [
            Arg::Token(token),
            Arg::Millis(more),
            Arg::Millis(at_least),
            Arg::Millis(max_ttl),
        ];
        Self {
            extends_to: Some(at_least),
            ..Self::named("extend", key, &args)
        }
    }

    pub fn reserve(
        key: &Key,
        token: Token,
        revision: Revision,
        life: Duration,
        place: Place,
    ) -> Self {
        let place: &[u8] = match place {
            Place::None => b"none",
            Place::Ticket => b"ticket",
            Place::Any => b"any",
        };
        let args = [
            Arg::Token(token),
            Arg::Text(&revision.0),
            Arg::Millis(life),
            Arg::Text(place),
        ];
        Self::named("reserve", key, &args)
    }

    pub fn confirm(
        key: &Key,
        token: Token,
        owner: &[u8],
        ttl: Duration,
        revision: Revision,
        purpose: Purpose,
    ) -> Self {
        let args = [
            Arg::Hold(token, owner),
            Arg::Fence(token.fence()),
            Arg::Millis(ttl),
            Arg::Text(&revision.0),
            Arg::Text(match purpose {
                Purpose::NewHold => b"new",
                Purpose::Heal => b"heal",
            }),
        ];
        Self::named("confirm", key, &args)
    }

    pub fn withdraw(key: &Key, revision: Revision) -> Self {
        Self::named("withdraw", key, &[Arg::Text(&revision.0)])
    }

    pub fn vouch(key: &Key, token: Token) -> Self {
        Self::named(
            "vouch",
            key,
            &[Arg::Token(token), Arg::Millis(HEAL_NOTE_LIFE)],
        )
    }

    pub fn rule_out(key: &Key, token: Token, life: Duration) -> Self {
        let args = [
            Arg::Token(token),
            Arg::Fence(token.fence()),
            Arg::Millis(life),
        ];
        Self::named("rule_out", key, &args)
    }

    /// Only the first `due` keys have their tickets renewed.
    pub fn keep_tickets(keys: &[Key], due: usize, lease: Duration, long: Option<Duration>) -> Self {
        let digits = |time| Arg::Digits(millis(time));
        let mut args = vec![digits(lease), Arg::Keys(keys), Arg::Digits(due as u64)];
        args.extend(long.map(digits));
        Self::named("keep_tickets", &Key::new(b"", b""), &args)
    }

    pub fn leave_line(key: &Key) -> Self {
        Self::named("leave_line", key, &[])
    }

    pub fn inspect(key: &Key) -> Self {
        Self::named("inspect", key, &[])
    }

    pub fn list(cursor: u64, pattern: &[u8], page_size: usize) -> Self {
        let page_size = Arg::Digits(page_size as u64);
        let args = [Arg::Digits(cursor), Arg::Text(pattern), page_size];
        Self::named("list", &Key::new(b"", b""), &args)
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
            extends_to: None,
            packed,
            split: 0,
        }
    }

    fn on_bucket(class: Class, key: &Key) -> Self {
        let mut operation = Self::on_key(class, key);
        operation.packed.digits(operation.bucket.into());
        operation
    }

    /// A call of the function of that name in `lines.lua` or `holds.lua`.
    fn named(name: &str, key: &Key, args: &[Arg<'_>]) -> Self {
        let mut operation = Self::on_bucket(Class::Other, key);
        let packed = operation.packed.text(name).number(args.len() as u64);
        for arg in args {
            match *arg {
                Arg::Text(text) => packed.text(text),
                Arg::Keys(keys) => packed.keys(keys),
                Arg::Digits(number) => packed.digits(number),
                Arg::Millis(time) => packed.number(millis(time)),
                Arg::Fence(fence) => packed.fence(fence),
                Arg::Token(token) => packed.text(token.text()),
                Arg::Hold(token, owner) => packed.hold(token, owner),
            };
        }
        operation
    }
}

#[derive(Clone, Copy)]
enum Arg<'a> {
    Text(&'a [u8]),
    Keys(&'a [Key]),
    Digits(u64),
    Millis(Duration),
    Fence(u64),
    Token(Token),
    /// The value of a lock's key.
    Hold(Token, &'a [u8]),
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

    fn keys(&mut self, keys: &[Key]) -> &mut Self {
        let _ = rmp::encode::write_array_len(&mut self.0, keys.len() as u32);
        keys.iter()
            .fold(self, |packer, key| packer.text(key.bytes()))
    }

    fn fence(&mut self, fence: u64) -> &mut Self {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(fence).as_bytes();
        self.pieces(&[[b'0'; 16].get(digits.len()..).unwrap_or_default(), digits])
    }

    fn hold(&mut self, token: Token, owner: &[u8]) -> &mut Self {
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
