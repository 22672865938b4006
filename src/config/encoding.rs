//! Text from bytes, however an editor saved them.

use super::error::{ConfigError, Result};

/// UTF-8 or UTF-16, with or without a byte-order mark. Every line of the result ends in `\n`.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes),
        _ => utf8(bytes),
    };
    let clean = |text: &str| {
        let text = text.trim_start_matches('\u{feff}');
        text.replace("\r\n", "\n").replace('\r', "\n")
    };
    text.map(|text| clean(&text)).map_err(|good| {
        let line = clean(&good).matches('\n').count() + 1;
        let message = "this is neither UTF-8 nor UTF-16 text; save the file as UTF-8";
        ConfigError::at(line, "", message)
    })
}

/// The whole text, or else as much of it as was good.
type Decoded = std::result::Result<String, String>;

fn utf8(bytes: &[u8]) -> Decoded {
    match bytes.utf8_chunks().next() {
        Some(chunk) if !chunk.invalid().is_empty() => Err(chunk.valid().to_owned()),
        chunk => Ok(chunk.map_or("", |chunk| chunk.valid()).to_owned()),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Decoded {
    let (pairs, odd_byte) = bytes.as_chunks::<2>();
    let mut text = String::new();
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        match decoded {
            Ok(character) => text.push(character),
            Err(_) => return Err(text),
        }
    }
    if odd_byte.is_empty() {
        Ok(text)
    } else {
        Err(text)
    }
}
