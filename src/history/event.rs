//! One thing that happened to a lock, and its stored form. Pure.

use std::convert::Infallible;

use rmp::decode::{read_bin_len, read_int};
use rmp::encode::{ByteBuf, ValueWriteError, write_bin, write_uint};

/// The numbers are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    Granted = 1,
    /// By EXTEND or KEEPALIVE.
    Extended = 2,
    Released = 3,
    Broken = 4,
    /// KEEPALIVE could not renew it.
    Lost = 5,
    /// A shard refused a FENCED command.
    Stale = 6,
    /// Written by a later release.
    #[default]
    Unknown = 0,
}

/// What does not apply to its kind is zero or empty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Event<'a> {
    pub kind: Kind,
    pub name: &'a [u8],
    pub unix_ms: u64,
    /// Tells a lock's holds apart, and gives no token away.
    pub hold: u64,
    /// The same for the holds of one ID.
    pub id_tag: u64,
    pub fence: u64,
    /// From this event to the lease's end.
    pub lease_ms: u64,
    pub waited_ms: u64,
    pub no_quorum_ms: u64,
    pub client: u64,
    pub user: &'a [u8],
    pub owner: &'a [u8],
}

impl Kind {
    const KNOWN: [Self; 6] = [
        Self::Granted,
        Self::Extended,
        Self::Released,
        Self::Broken,
        Self::Lost,
        Self::Stale,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Granted => "granted",
            Self::Extended => "extended",
            Self::Released => "released",
            Self::Broken => "broken",
            Self::Lost => "lost",
            Self::Stale => "stale",
            Self::Unknown => "unknown",
        }
    }
}

impl<'a> Event<'a> {
    /// As twelve MessagePack values in a row.
    pub fn write(&self, out: &mut Vec<u8>) {
        let numbers = [
            self.kind as u64,
            self.unix_ms,
            self.hold,
            self.id_tag,
            self.fence,
            self.lease_ms,
            self.waited_ms,
            self.no_quorum_ms,
            self.client,
        ];
        let mut buffer = ByteBuf::from_vec(std::mem::take(out));
        let mut write = || -> Result<(), ValueWriteError<Infallible>> {
            for text in [self.name, self.user, self.owner] {
                write_bin(&mut buffer, text)?;
            }
            numbers
                .into_iter()
                .try_for_each(|number| write_uint(&mut buffer, number).map(drop))
        };
        // Writing to memory cannot fail.
        let _ = write();
        *out = buffer.into_vec();
    }

    /// Each event with its own bytes, up to the first that is damaged.
    pub fn read_all(mut input: &'a [u8]) -> impl Iterator<Item = (Self, &'a [u8])> {
        std::iter::from_fn(move || {
            let start = input;
            let event = Self::read(&mut input)?;
            Some((event, &start[..start.len() - input.len()]))
        })
    }

    fn read(input: &mut &'a [u8]) -> Option<Self> {
        let mut text = || {
            let length = read_bin_len(input).ok()?;
            input.split_off(..length as usize)
        };
        let (name, user, owner) = (text()?, text()?, text()?);
        let mut number = || read_int::<u64, _>(input).ok();
        let kind = number()?;
        Some(Self {
            kind: (Kind::KNOWN.into_iter().find(|it| *it as u64 == kind)).unwrap_or_default(),
            name,
            user,
            owner,
            unix_ms: number()?,
            hold: number()?,
            id_tag: number()?,
            fence: number()?,
            lease_ms: number()?,
            waited_ms: number()?,
            no_quorum_ms: number()?,
            client: number()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Proxies of different releases share a history, so this may never change.
    #[test]
    fn the_stored_form_is_pinned_and_damage_only_ends_the_reading() {
        let event = Event {
            kind: Kind::Granted,
            name: b"n",
            user: b"u",
            owner: b"\xff",
            unix_ms: 256,
            hold: 3,
            id_tag: 4,
            fence: 5,
            lease_ms: 6,
            waited_ms: 7,
            no_quorum_ms: 8,
            client: 9,
        };
        let mut stored = Vec::new();
        event.write(&mut stored);
        assert_eq!(
            hex::encode(&stored),
            "c4016ec40175c401ff01cd010003040506070809"
        );
        let twice = stored.repeat(2);
        for length in 0..=twice.len() {
            let read = Vec::from_iter(Event::read_all(&twice[..length]));
            assert_eq!(read, vec![(event, &stored[..]); length / stored.len()]);
        }
    }
}
