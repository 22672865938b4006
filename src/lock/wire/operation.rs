//! The operations of `batch.lua`, `lines.lua` and `holds.lua`.

use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::answer::Ending;
use super::label::Label;
use super::millis;
use super::packer::Packer;
use super::terms::{HoldKind, Id, in_hex};
use super::token::{Key, Token};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extension {
    By(Duration),
    To(Duration),
    /// For an adopted hold, whose version it raises. Above `shortens_up_to` it only lengthens.
    Versioned {
        life: Duration,
        version: u64,
        shortens_up_to: Option<u64>,
    },
}

/// A place in line, held for the first of a worker's waiters.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub arrival_us: u64,
    pub waiters: usize,
    pub lease: Duration,
    /// This attempt passes the tickets that are earlier by less than this.
    pub head_start: Option<Duration>,
}

/// Tells one unconfirmed hold from any other, even with the same token.
#[derive(Debug, Clone, Copy)]
pub struct Revision([u8; 24]);

impl Revision {
    pub fn new(random: [u8; 12]) -> Self {
        Self(in_hex(random))
    }

    /// For an attempt's reservation, since no two attempts share a token.
    pub fn of(token: Token) -> Self {
        Self::new(token.random())
    }
}

/// How a hold that is asked for stands to the line. A party that has a hold passes any line.
#[derive(Debug, Clone, Copy)]
pub enum Place {
    /// Behind whoever is in it.
    None,
    Ticket(Ticket),
    /// Behind other workers' tickets up to this time, in microseconds.
    Arrival(u64),
    /// Behind even an empty line.
    Last,
    /// Ahead of all.
    Any,
}

#[derive(Clone, Copy)]
pub struct NewHold<'a> {
    pub token: Token,
    /// As they are stored.
    pub terms: &'a [u8],
    pub owner: &'a [u8],
    /// How many there are, for a permit.
    pub permits: u16,
}

impl<'a> NewHold<'a> {
    pub fn bare(token: Token) -> Self {
        Self::with_body(token, b"")
    }

    pub fn with_body(token: Token, body: &'a [u8]) -> Self {
        let (terms, owner) = body.split_at(token.terms_length().min(body.len()));
        Self {
            token,
            terms,
            owner,
            permits: 0,
        }
    }
}

/// Which of a lock's holds an inspection shows.
#[derive(Debug, Clone, Copy)]
pub enum Scope {
    Highest,
    All,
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
    ReleaseOfId,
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
    /// A release's key, or the tombstone of an acquire's id, is listed apart, and ends here.
    split: usize,
}

impl Operation {
    pub fn acquire(key: &Key, hold: NewHold<'_>, ttl: Duration, place: Place) -> Self {
        let (token, fence) = (hold.token, hold.token.fence());
        if matches!(place, Place::None)
            && token.kind() == HoldKind::Exclusive
            && !token.has_holder()
        {
            let mut acquire = Self::empty(Class::Acquire { fence }, key);
            if !hold.terms.is_empty() {
                acquire.packed.id_tombstone(hold.terms, key);
                acquire.split = acquire.packed.0.len();
            }
            let packed = acquire
                .packed
                .text(key.bytes())
                .digits(acquire.bucket.into());
            packed.hold(hold).fence(fence).digits(millis(ttl));
            return acquire;
        }
        let mut args: SmallVec<[_; 8]> = smallvec![
            Arg::Hold(hold),
            Arg::Fence(fence),
            Arg::Digits(millis(ttl)),
            Arg::Number(hold.permits.into()),
        ];
        let Place::Ticket(ticket) = place else {
            args.push(Arg::place(place));
            return Self::named("acquire", key, &args);
        };
        let behind_us = |lead: Duration| ticket.arrival_us.saturating_sub(lead.as_micros() as u64);
        let behind_us = ticket.head_start.map(behind_us);
        let ticket = [
            ticket.arrival_us,
            ticket.waiters as u64,
            millis(ticket.lease),
        ];
        args.extend(ticket.into_iter().chain(behind_us).map(Arg::Digits));
        Self::named("acquire_in_line", key, &args)
    }

    /// Takes or renews a place in line and no more, since no mark is below its fence.
    pub fn take_ticket(key: &Key, ticket: Ticket) -> Self {
        let nobody = NewHold::bare(Token::NOBODY);
        Self::acquire(key, nobody, ticket.lease, Place::Ticket(ticket))
    }

    /// A master that finds no key raises its mark to `fence`.
    pub fn release(key: &Key, token: Token, fence: u64) -> Self {
        Self::release_if(key, token, fence, b"")
    }

    /// Spares an adopted hold whose version is higher.
    pub fn release_up_to(key: &Key, token: Token, fence: u64, version: u64) -> Self {
        Self::release_if(key, token, fence, &Label::start(version))
    }

    fn release_if(key: &Key, token: Token, fence: u64, version: &[u8]) -> Self {
        let mut release = Self::empty(Class::Release, key);
        release.split = release.packed.text(key.bytes()).0.len();
        let (packed, bucket) = (&mut release.packed, release.bucket.into());
        packed
            .pieces(&[&token.value_head(), version])
            .number(bucket)
            .number(fence);
        release
    }

    /// Also ends the id's other holds, and refuses its attempts for `life`.
    pub fn release_id(key: &Key, token: Token, fence: u64, id: Id, life: Duration) -> Self {
        let mut release = Self::release(key, token, fence);
        release.class = Class::ReleaseOfId;
        (release.packed.id_tombstone(&id.tag.text(), key)).digits(millis(life).max(1));
        release
    }

    pub fn end_renewals(key: &Key, id: Id) -> Self {
        Self {
            class: Class::Tombstone,
            ..Self::named("end_renewals", key, &[Arg::Text(&id.tag.text())])
        }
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
            Extension::To(time) | Extension::Versioned { life: time, .. } => (Duration::ZERO, time),
        };
        let mut args: SmallVec<[_; 6]> = smallvec![
            Arg::Token(token),
            Arg::Millis(more),
            Arg::Millis(at_least),
            Arg::Millis(max_ttl),
        ];
        if let Extension::Versioned {
            version,
            shortens_up_to,
            ..
        } = extension
        {
            // Versions are written as fences are.
            args.extend([version].into_iter().chain(shortens_up_to).map(Arg::Fence));
        }
        Self {
            extends_to: Some(at_least),
            ..Self::named("extend", key, &args)
        }
    }

    pub fn reserve(
        key: &Key,
        hold: NewHold<'_>,
        revision: Revision,
        life: Duration,
        place: Place,
    ) -> Self {
        let args = [
            Arg::Token(hold.token),
            Arg::Text(hold.terms),
            Arg::Text(&revision.0),
            Arg::Millis(life),
            Arg::Number(hold.permits.into()),
            Arg::place(place),
        ];
        Self::named("reserve", key, &args)
    }

    pub fn confirm(
        key: &Key,
        hold: NewHold<'_>,
        ttl: Duration,
        revision: Revision,
        purpose: Purpose,
    ) -> Self {
        let args = [
            Arg::Hold(hold),
            Arg::Fence(hold.token.fence()),
            Arg::Millis(ttl),
            Arg::Text(&revision.0),
            Arg::Text(match purpose {
                Purpose::NewHold => b"new",
                Purpose::Heal => b"heal",
            }),
        ];
        Self::named("confirm", key, &args)
    }

    pub fn set_tenure(key: &Key, token: Token, tenure: u64) -> Self {
        Self::named("set_tenure", key, &[Arg::Token(token), Arg::Fence(tenure)])
    }

    pub fn withdraw(key: &Key, token: Token, revision: Revision) -> Self {
        Self::named(
            "withdraw",
            key,
            &[Arg::Token(token), Arg::Text(&revision.0)],
        )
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

    /// For `watch_life`, the masters then publish the lock's changes.
    pub fn inspect(key: &Key, scope: Scope, watch_life: Duration) -> Self {
        let scope: &[u8] = match scope {
            Scope::Highest => b"highest",
            Scope::All => b"all",
        };
        Self::named("inspect", key, &[Arg::Text(scope), Arg::Millis(watch_life)])
    }

    pub fn list(cursor: u64, pattern: &[u8], page_size: usize) -> Self {
        let page_size = Arg::Digits(page_size as u64);
        let args = [Arg::Digits(cursor), Arg::Text(pattern), page_size];
        Self::named("list", &Key::new(b"", b""), &args)
    }

    /// What ends a lock goes to every master, whatever its standing, and is safe to send twice.
    pub fn ends_a_lock(&self) -> bool {
        matches!(
            self.class,
            Class::ReleaseOfId | Class::Release | Class::Tombstone
        )
    }

    /// What goes in the run's list of keys, and what follows that list.
    pub fn packed(&self) -> (&[u8], &[u8]) {
        self.packed.0.split_at(self.split)
    }

    fn empty(class: Class, key: &Key) -> Self {
        let packed = Packer(Vec::with_capacity(2 * key.bytes().len() + 192));
        Self {
            class,
            bucket: key.bucket(),
            extends_to: None,
            packed,
            split: 0,
        }
    }

    /// A call of the function of that name in `lines.lua` or `holds.lua`.
    fn named(name: &str, key: &Key, args: &[Arg<'_>]) -> Self {
        let mut operation = Self::empty(Class::Other, key);
        let packed = operation.packed.text(key.bytes());
        packed
            .digits(operation.bucket.into())
            .text(name)
            .number(args.len() as u64);
        for arg in args {
            match *arg {
                Arg::Text(text) => packed.text(text),
                Arg::Keys(keys) => packed.keys(keys),
                Arg::Digits(number) => packed.digits(number),
                Arg::Number(number) => packed.number(number),
                Arg::Millis(time) => packed.number(millis(time)),
                Arg::Fence(fence) => packed.fence(fence),
                Arg::Token(token) => packed.text(token.text()),
                Arg::Hold(hold) => packed.hold(hold),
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
    Number(u64),
    Millis(Duration),
    Fence(u64),
    Token(Token),
    /// The value of a lock's key.
    Hold(NewHold<'a>),
}

impl Arg<'_> {
    fn place(place: Place) -> Self {
        match place {
            Place::None => Self::Text(b"none"),
            Place::Ticket(_) => Self::Text(b"ticket"),
            Place::Arrival(time_us) => Self::Digits(time_us),
            Place::Last => Self::Text(b"last"),
            Place::Any => Self::Text(b"any"),
        }
    }
}

impl Packer {
    fn hold(&mut self, hold: NewHold<'_>) -> &mut Self {
        self.pieces(&[&hold.token.value_head(), hold.terms, hold.owner])
    }

    fn id_tombstone(&mut self, tag: &[u8], key: &Key) -> &mut Self {
        self.pieces(&[b"redlock-proxy:v2:ended:", tag, b":", key.bytes()])
    }
}
