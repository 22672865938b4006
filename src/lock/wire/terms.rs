//! What a hold may stand beside: its kind, and the ID and HOLDER that it was asked for with.

use std::fmt;

use sha1::{Digest, Sha1};
use smallvec::SmallVec;

pub const MAX_PERMITS: u16 = 10_000;
pub(super) const TAG_LENGTH: usize = 24;
pub(super) const TENURE_LENGTH: usize = 16;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum HoldKind {
    #[default]
    Exclusive,
    Shared,
    Permit,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Terms {
    pub kind: HoldKind,
    /// How many there are, for a permit.
    pub permits: u16,
    pub id: Option<Id>,
    pub holder: Option<Tag>,
    /// It came through an adopted key, and has a label in place of its owner.
    pub is_adopted: bool,
}

/// Stands for an ID or a HOLDER on the masters. It gives no right to a lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tag([u8; TAG_LENGTH / 2]);

/// A hash of an ID, which its tokens end with.
#[derive(Clone, Copy)]
pub struct Id {
    secret: [u8; TAG_LENGTH / 2],
    pub tag: Tag,
}

impl Terms {
    /// Holds of one party may stand together.
    pub fn party(&self) -> Option<Tag> {
        self.holder.or(self.id.map(|id| id.tag))
    }

    pub fn is_plain(&self) -> bool {
        self.kind == HoldKind::Exclusive && self.party().is_none()
    }

    /// What a hold's value has before its owner. Each master fills in the tenure.
    pub fn stored(&self) -> SmallVec<[u8; 2 * TAG_LENGTH + TENURE_LENGTH]> {
        let mut stored = SmallVec::new();
        if let Some(holder) = self.holder {
            stored.extend_from_slice(&holder.text());
            stored.extend_from_slice(&[b'0'; TENURE_LENGTH]);
        }
        if let Some(id) = self.id {
            stored.extend_from_slice(&id.tag.text());
        }
        stored
    }
}

impl Tag {
    pub fn of_holder(holder: &[u8]) -> Self {
        Self(hash(b"holder ", holder))
    }

    pub fn text(&self) -> [u8; TAG_LENGTH] {
        in_hex(self.0)
    }
}

impl Id {
    pub fn of(id: &[u8]) -> Self {
        Self::with_secret(hash(b"id ", id))
    }

    /// Takes the end of a token.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut secret = [0; TAG_LENGTH / 2];
        hex::decode_to_slice(text, &mut secret).ok()?;
        Some(Self::with_secret(secret))
    }

    pub fn text(&self) -> [u8; TAG_LENGTH] {
        in_hex(self.secret)
    }

    /// Hashed again, since proxies of the first release show a tag as part of the owner.
    fn with_secret(secret: [u8; TAG_LENGTH / 2]) -> Self {
        let tag = Tag(hash(b"tag ", &secret));
        Self { secret, tag }
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tag.fmt(f)
    }
}

fn hash(purpose: &[u8], text: &[u8]) -> [u8; TAG_LENGTH / 2] {
    let digest = Sha1::new_with_prefix(purpose).chain_update(text).finalize();
    std::array::from_fn(|index| digest[index])
}

pub(super) fn in_hex(bytes: [u8; 12]) -> [u8; 24] {
    let mut text = [0; 24];
    // The lengths match, so this cannot fail.
    let _ = hex::encode_to_slice(bytes, &mut text);
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Proxies of different releases must agree on these.
    #[test]
    fn the_hashes_are_pinned() {
        let terms = Terms {
            id: Some(Id::of(b"a")),
            holder: Some(Tag::of_holder(b"a")),
            ..Terms::default()
        };
        assert_eq!(&Id::of(b"a").text(), b"d954a2ac85c6640fba8365e9");
        assert_eq!(
            &terms.stored()[..],
            b"e6fef8537c51a760dd29130600000000000000008dedbb82151abf2d34f9c7e6"
        );
    }
}
