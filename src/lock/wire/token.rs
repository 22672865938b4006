//! A lock's key and token, as they are stored on the masters.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use super::terms::{HoldKind, Id, TAG_LENGTH, TENURE_LENGTH, Terms};

/// The proxy's own keys start with this, so no lock's may.
pub const RESERVED_PREFIX: &[u8] = b"redlock-proxy:";
/// Part of the stored layout: every proxy must put a key in the same bucket.
pub const BUCKETS: u32 = 4096;
const TOKEN_BYTES: usize = 40;
const OWNER_SEPARATOR: u8 = b'|';
/// In place of that, in a hold that blocks rivals but cannot be extended.
const UNCONFIRMED: u8 = b'?';
const KEEPALIVE_FLAG: u8 = 1;
const ID_FLAG: u8 = 2;
const HOLDER_FLAG: u8 = 4;
const SHARED_FLAG: u8 = 0x10;
const PERMIT_FLAG: u8 = 0x20;
const ADOPTED_FLAG: u8 = 0x40;

/// `<prefix><name>`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Rc<[u8]>);

impl Key {
    pub fn new(prefix: &[u8], name: &[u8]) -> Self {
        Self(prefix.iter().chain(name).copied().collect())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_reserved(&self) -> bool {
        self.0.starts_with(RESERVED_PREFIX)
    }

    /// Which of a master's marks covers this lock.
    pub fn bucket(&self) -> u32 {
        crc32fast::hash(&self.0) % BUCKETS
    }
}

/// A quick hash for use inside this process, where a collision costs only time.
pub fn quick_hash(value: impl Hash) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(value)
}

/// In hex: a byte of flags, the fence in seven bytes, and twelve random ones. A permit has its seat
/// in the first two of those.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Token([u8; TOKEN_BYTES / 2]);

impl Token {
    /// No hold has it.
    pub const NOBODY: Self = Self([0; TOKEN_BYTES / 2]);

    pub fn new(fence: u64, keepalive: bool, random: [u8; 12]) -> Self {
        let mut bytes = [0; TOKEN_BYTES / 2];
        bytes[..8].copy_from_slice(&fence.to_be_bytes());
        bytes[0] = if keepalive { KEEPALIVE_FLAG } else { 0 };
        bytes[8..].copy_from_slice(&random);
        Self(bytes)
    }

    /// `seat` counts only for a permit.
    pub fn on_terms(mut self, terms: &Terms, seat: u16) -> Self {
        self.0[0] |= terms.id.map_or(0, |_| ID_FLAG) | terms.holder.map_or(0, |_| HOLDER_FLAG);
        self.0[0] |= if terms.is_adopted { ADOPTED_FLAG } else { 0 };
        match terms.kind {
            HoldKind::Exclusive => {}
            HoldKind::Shared => self.0[0] |= SHARED_FLAG,
            HoldKind::Permit => {
                self.0[0] |= PERMIT_FLAG;
                self.0[8..10].copy_from_slice(&seat.to_be_bytes());
            }
        }
        self
    }

    pub fn with_fence(mut self, fence: u64) -> Self {
        self.0[1..8].copy_from_slice(&fence.to_be_bytes()[1..]);
        self
    }

    /// Takes a token as clients have it: one that was granted for an ID ends with that.
    pub fn parse_with_id(text: &[u8]) -> Option<(Self, Option<Id>)> {
        let (token, id) = text.split_at_checked(TOKEN_BYTES)?;
        let token = Self::parse(token)?;
        match id {
            [] => Some((token, None)),
            _ => Some((token, Some(Id::parse(id).filter(|_| token.has(ID_FLAG))?))),
        }
    }

    /// `None` for text that no proxy could have given out.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut token = Self([0; TOKEN_BYTES / 2]);
        hex::decode_to_slice(text, &mut token.0).ok()?;
        (!text.iter().any(u8::is_ascii_uppercase)).then_some(token)
    }

    /// Whether a value that starts so is a proxy's, confirmed or not.
    pub fn starts_a_hold(value: &[u8]) -> bool {
        matches!(
            value.split_at_checked(TOKEN_BYTES),
            Some((token, [OWNER_SEPARATOR | UNCONFIRMED, ..])) if Self::parse(token).is_some()
        )
    }

    /// A lock key's value is this, followed by the terms and the owner.
    pub fn value_head(&self) -> [u8; TOKEN_BYTES + 1] {
        let mut head = [OWNER_SEPARATOR; TOKEN_BYTES + 1];
        head[..TOKEN_BYTES].copy_from_slice(&self.text());
        head
    }

    pub fn text(&self) -> [u8; TOKEN_BYTES] {
        let mut text = [0; TOKEN_BYTES];
        // The lengths match, so this cannot fail.
        let _ = hex::encode_to_slice(self.0, &mut text);
        text
    }

    pub fn fence(&self) -> u64 {
        self.0[1..8]
            .iter()
            .fold(0, |fence, byte| fence << 8 | u64::from(*byte))
    }

    pub fn is_keepalive(&self) -> bool {
        self.has(KEEPALIVE_FLAG)
    }

    pub fn has_holder(&self) -> bool {
        self.has(HOLDER_FLAG)
    }

    pub fn is_adopted(&self) -> bool {
        self.has(ADOPTED_FLAG)
    }

    /// Whether its hold stands beside no other.
    pub fn is_plain(&self) -> bool {
        !self.has(!(KEEPALIVE_FLAG | ADOPTED_FLAG))
    }

    pub fn kind(&self) -> HoldKind {
        match (self.has(PERMIT_FLAG), self.has(SHARED_FLAG)) {
            (true, _) => HoldKind::Permit,
            (false, true) => HoldKind::Shared,
            (false, false) => HoldKind::Exclusive,
        }
    }

    pub fn seat(&self) -> Option<u16> {
        (self.has(PERMIT_FLAG)).then(|| u16::from_be_bytes([self.0[8], self.0[9]]))
    }

    /// Of what its hold has before the owner.
    pub fn terms_length(&self) -> usize {
        usize::from(self.has(HOLDER_FLAG)) * (TAG_LENGTH + TENURE_LENGTH)
            + usize::from(self.has(ID_FLAG)) * TAG_LENGTH
    }

    pub(super) fn random(&self) -> [u8; 12] {
        std::array::from_fn(|index| self.0[8 + index])
    }

    fn has(&self, flags: u8) -> bool {
        self.0[0] & flags != 0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "(token of fence {})", self.fence())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Proxies of different releases share masters, so none of these values may ever change.
    #[test]
    fn the_stored_layout_is_pinned() {
        let token = Token::new(1_798_171_377_000_123, true, *b"abcdefghijkl");
        let text = b"0106636d662bdebb6162636465666768696a6b6c";
        assert_eq!(
            token.text().escape_ascii().to_string(),
            text.escape_ascii().to_string()
        );
        assert_eq!(
            (token.fence(), token.is_keepalive()),
            (1_798_171_377_000_123, true)
        );
        assert_eq!(token.value_head()[40], b'|');
        let terms = |kind| Terms {
            kind,
            id: Some(Id::of(b"a")),
            ..Terms::default()
        };
        let (shared, permit) = (terms(HoldKind::Shared), terms(HoldKind::Permit));
        assert!(
            token
                .on_terms(&shared, 258)
                .text()
                .starts_with(b"1306636d662bdebb6162")
        );
        assert!(
            token
                .on_terms(&permit, 258)
                .text()
                .starts_with(b"2306636d662bdebb0102")
        );
        assert_eq!(Key::new(b"1234", b"56789").bucket(), 0xcbf4_3926 % 4096);
    }
}
