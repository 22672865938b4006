//! Inline commands: a line of words, as typed into telnet, with Redis's quoting.

/// `None` when a quote is left open, or is not followed by a space.
pub(super) fn split(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Some(words);
        }
        let ends_bare = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, b'"' | b'\'');
        let (bare, rest) = line.split_at(line.iter().position(ends_bare).unwrap_or(line.len()));
        let mut word = bare.to_vec();
        line = match rest {
            [quote @ (b'"' | b'\''), rest @ ..] => quoted(*quote, rest, &mut word)?,
            _ => rest,
        };
        words.push(word);
    }
}

/// Appends the text up to the closing quote to `word`, and returns what follows that.
fn quoted<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, rest) = match text {
            [] => return None,
            [b'\\', escape @ ..] if quote == b'"' => unescape(escape)?,
            [b'\\', b'\'', rest @ ..] => (b'\'', rest),
            [byte, rest @ ..] if *byte == quote => {
                return rest
                    .first()
                    .is_none_or(u8::is_ascii_whitespace)
                    .then_some(rest);
            }
            [byte, rest @ ..] => (*byte, rest),
        };
        word.push(byte);
        text = rest;
    }
}

fn unescape(text: &[u8]) -> Option<(u8, &[u8])> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    if let [b'x', high, low, rest @ ..] = text
        && let (Some(high), Some(low)) = (digit(high), digit(low))
    {
        return Some(((high * 16 + low) as u8, rest));
    }
    let (letter, rest) = text.split_first()?;
    let byte = match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => *other,
    };
    Some((byte, rest))
}
