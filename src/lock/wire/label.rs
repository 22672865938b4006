//! What an adopted hold stores where others have their owner.

use super::token::Token;

/// The client's value is kept on every master, and sent with every reading.
pub const MAX_VALUE_BYTES: usize = 1024;
const VERSION_DIGITS: usize = 16;
const LENGTH_DIGITS: usize = 4;

/// The version comes first, so that of two labels of one hold the later one sorts higher.
#[derive(Debug, PartialEq, Eq)]
pub struct Label<'a> {
    /// Rises with every change of the hold's expiry.
    pub version: u64,
    /// The client's. It is the right to release, so it is as secret as a token.
    pub value: &'a [u8],
    pub owner: &'a [u8],
}

impl<'a> Label<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let number = |digits| str::from_utf8(digits).ok()?.parse::<u64>().ok();
        let (version, rest) = text.split_at_checked(VERSION_DIGITS)?;
        let (length, rest) = rest.split_at_checked(LENGTH_DIGITS)?;
        let (value, owner) = rest.split_at_checked(number(length)? as usize)?;
        Some(Self {
            version: number(version)?,
            value,
            owner,
        })
    }

    /// What may be shown of the text that a hold has in its owner's place.
    pub fn owner_in(stored: &'a [u8], token: Token) -> &'a [u8] {
        match token.is_adopted() {
            true => Self::parse(stored).map_or(b"", |label| label.owner),
            false => stored,
        }
    }

    /// What every label with this version starts with.
    pub fn start(version: u64) -> [u8; VERSION_DIGITS] {
        digits(version)
    }

    pub fn text(&self) -> Vec<u8> {
        let length = digits::<LENGTH_DIGITS>(self.value.len() as u64);
        [
            &Self::start(self.version)[..],
            &length,
            self.value,
            self.owner,
        ]
        .concat()
    }
}

fn digits<const COUNT: usize>(mut number: u64) -> [u8; COUNT] {
    let mut text = [b'0'; COUNT];
    for digit in text.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Proxies of different releases share masters, so this may never change.
    #[test]
    fn the_stored_layout_is_pinned() {
        let label = Label {
            version: 12,
            value: b"a|\0",
            owner: b"web-1",
        };
        assert_eq!(label.text(), b"00000000000000120003a|\0web-1");
        assert_eq!(Label::parse(&label.text()), Some(label));
        assert_eq!(Label::parse(b"00000000000000120003a"), None);
    }
}
