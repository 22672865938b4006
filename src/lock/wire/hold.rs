//! A hold as one master stores it.

use super::label::Label;
use super::terms::{TAG_LENGTH, TENURE_LENGTH};
use super::token::Token;

const TOKEN_LENGTH: usize = 40;
const REVISION_LENGTH: usize = 24;
/// A lock's key has this and a number while the name has several holds, as in `several.lua`.
pub const SEVERAL_HOLDS: &[u8] = b"redlock-proxy:holds:";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    pub token: Token,
    /// Its terms, and then its owner. Masters' copies differ only in the tenure or a label's
    /// version, so the greatest has the highest of those.
    pub body: Vec<u8>,
    /// Otherwise it is a copy, which blocks rivals but cannot be extended.
    pub is_confirmed: bool,
}

impl Hold {
    /// `None` for a foreign value, and for a reservation, which is nobody's lock.
    pub fn parse(value: &[u8]) -> Option<Self> {
        let (token, body, is_confirmed) = Self::split(value)?;
        let body = body.to_vec();
        Some(Self {
            token,
            body,
            is_confirmed,
        })
    }

    /// The same, with nothing copied.
    pub fn split(value: &[u8]) -> Option<(Token, &[u8], bool)> {
        let (token, rest) = value.split_at_checked(TOKEN_LENGTH)?;
        let after_revision = rest.strip_prefix(b"?").map(|it| it.get(REVISION_LENGTH..));
        let body = after_revision.unwrap_or(Some(rest))?.strip_prefix(b"|")?;
        Some((Token::parse(token)?, body, after_revision.is_none()))
    }

    pub fn value(&self) -> Vec<u8> {
        let mut value = self.token.text().to_vec();
        if !self.is_confirmed {
            // A heal puts its own revision here.
            value.push(b'?');
            value.extend([b'0'; REVISION_LENGTH]);
        }
        value.push(b'|');
        value.extend(&self.body);
        value
    }

    pub fn unconfirmed(&self) -> Self {
        Self {
            is_confirmed: false,
            ..self.clone()
        }
    }

    pub fn owner(&self) -> &[u8] {
        let stored = self.body.get(self.token.terms_length()..);
        Label::owner_in(stored.unwrap_or_default(), self.token)
    }

    /// The fence that it has inherited on this master, or else its own.
    pub fn fence(&self) -> u64 {
        let tenure = self.body.get(TAG_LENGTH..TAG_LENGTH + TENURE_LENGTH);
        let tenure = tenure.filter(|_| self.token.has_holder());
        let tenure = tenure.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        tenure.unwrap_or(self.token.fence())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_and_copies_are_told_from_reservations() {
        let (token, revision) = ("01".repeat(20), "0".repeat(24));
        let parse = |rest: &str| Hold::parse(format!("{token}{rest}").as_bytes());
        let hold = parse("|a|b").unwrap();
        assert!(hold.is_confirmed && hold.owner() == b"a|b");
        assert_eq!(hold.value(), format!("{token}|a|b").as_bytes());
        let copy = format!("{token}?{revision}|a|b");
        assert_eq!(hold.unconfirmed().value(), copy.as_bytes());
        assert_eq!(Hold::parse(copy.as_bytes()), Some(hold.unconfirmed()));
        for other in ["", "?", "?|", &format!("?{revision}0000000000000001")] {
            assert_eq!(parse(other), None);
        }
    }
}
