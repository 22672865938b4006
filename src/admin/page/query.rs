//! Names may hold any bytes. They come in a query's parameters, and go out as text. Pure.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::{Value, json};

pub struct Query<'a>(pub &'a str);

impl Query<'_> {
    pub fn bytes(&self, key: &str) -> Option<Vec<u8>> {
        let mut pairs = self.0.split('&').filter_map(|pair| pair.split_once('='));
        let (_, value) = pairs.find(|(other, _)| *other == key)?;
        Some(percent_decode_str(value).collect())
    }
}

/// To show, and to ask for it by.
pub fn name(bytes: &[u8]) -> Value {
    json!({ "text": text(bytes), "id": percent_encode(bytes, NON_ALPHANUMERIC).to_string() })
}

/// What is no UTF-8, cannot be seen, or would reorder the text around it, is written as an escape.
pub fn text(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            let is_unseen = matches!(letter, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
            match letter.is_control() || is_unseen {
                true => text.extend(letter.escape_default()),
                false => text.push(letter),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}
