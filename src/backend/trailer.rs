//! Finds where replies end that cannot be trusted to say so themselves. Pure.
//!
//! Servers leave line breaks in some errors of scripts, so one reply can read as several, or as the
//! start of a longer one. Such a command is followed by a *trailer*: a command whose reply repeats
//! a word that nobody can guess. Whatever comes before that word's reply is the script's.

use std::ops::Range;

use bytes::Bytes;
use memchr::{memchr, memmem, memrchr};

use crate::resp::{ReplyScanner, encode};

const WORD_BYTES: usize = 32;
const ECHO_HEADER: &[u8] = b"$32\r\n";
/// How much of a broken error is passed on.
const MAX_ERROR_BYTES: usize = 4096;

/// Whether the replies to some commands can be trusted to be one frame each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Trusted,
    Checked,
}

impl Framing {
    #[inline]
    pub fn checked_if(may_garble: bool) -> Self {
        if may_garble {
            Self::Checked
        } else {
            Self::Trusted
        }
    }
}

pub struct Trailer {
    word: [u8; WORD_BYTES],
    searched: usize,
    has_seen_error: bool,
}

impl Trailer {
    pub fn random() -> Self {
        let word = rand::random::<[u8; WORD_BYTES]>().map(|byte| b'a' + byte % 16);
        Self {
            word,
            searched: 0,
            has_seen_error: false,
        }
    }

    /// Leaves no trace, but a busy server or an ACL refuses it without repeating the word.
    pub fn quiet(&self) -> Bytes {
        encode::command(&[b"ECHO", &self.word[..]])
    }

    /// A syntax error, which the server counts. No state and no ACL keeps it from quoting the word.
    pub fn sure(&self) -> Bytes {
        encode::command(&[b"HELLO", &b"2"[..], &self.word])
    }

    /// Where the trailer's reply is, once it is whole. Until then, call again with the same bytes
    /// and more.
    pub fn find(&mut self, input: &[u8]) -> Option<Range<usize>> {
        let from = self.searched.saturating_sub(WORD_BYTES);
        let news = input.get(from..)?;
        let Some(word) = memmem::find(news, &self.word).map(|at| from + at) else {
            self.has_seen_error |= memmem::find(news, b"\n-").is_some();
            self.searched = input.len();
            return None;
        };
        let (before, rest) = input.split_at(word);
        let start = match before.strip_suffix(ECHO_HEADER) {
            Some(before) => before.len(),
            None => last_line(before),
        };
        Some(start..word + memchr(b'\n', rest)? + 1)
    }

    /// If so, only a sure trailer can tell whether the quiet one is still to come.
    pub fn may_be_refused(&self) -> bool {
        self.has_seen_error
    }
}

/// Where the text after the last line end starts.
pub fn last_line(text: &[u8]) -> usize {
    memrchr(b'\n', text).map_or(0, |end| end + 1)
}

/// Cuts the bytes before a trailer into `count` replies. The last takes all that is left, and
/// becomes one error unless that is exactly one frame.
///
/// Pushes answer nothing, and go to `on_push`. It gets `None` if some may be lost in such an error.
pub fn replies(
    mut rest: Bytes,
    count: usize,
    on_push: impl Fn(Option<&[u8]>),
) -> impl Iterator<Item = Bytes> {
    let take_pushes = move |rest: &mut Bytes, is_garbled: bool| {
        if is_garbled {
            return on_push(None);
        }
        while let Some(push) = first_frame(rest, b">") {
            on_push(Some(&rest.split_to(push)));
        }
    };
    (1..=count).map(move |number| {
        take_pushes(&mut rest, false);
        let is_whole = |length: &usize| number < count || is_only_pushes(&rest[*length..]);
        let length = first_frame(&rest, b"").filter(is_whole);
        let reply = match length {
            Some(length) => rest.split_to(length),
            None => cleaned(&rest),
        };
        take_pushes(&mut rest, length.is_none());
        reply
    })
}

fn first_frame(input: &[u8], kind: &[u8]) -> Option<usize> {
    let input = Some(input).filter(|input| input.starts_with(kind))?;
    ReplyScanner::default().scan(input).ok()?
}

fn is_only_pushes(mut rest: &[u8]) -> bool {
    while let Some(push) = first_frame(rest, b">") {
        rest = &rest[push..];
    }
    rest.is_empty()
}

fn cleaned(broken: &[u8]) -> Bytes {
    let text = String::from_utf8_lossy(broken.get(..MAX_ERROR_BYTES).unwrap_or(broken));
    match text.trim_end().strip_prefix('-') {
        Some(error) => encode::error(error),
        None => encode::error(format!(
            "ERR the command or transaction ran, but a line break has garbled its reply: {}",
            text.trim_end()
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trailer_is_found_however_its_bytes_arrive() {
        for (before, after) in [("$32\r\n", "\r\n"), ("-ERR Syntax error in '", "'\r\n")] {
            let mut trailer = Trailer::random();
            let script = b"-ERR bad\r\n$999\r\n";
            let input = [script, before.as_bytes(), &trailer.word, after.as_bytes()].concat();
            for end in 0..input.len() {
                assert_eq!(trailer.find(&input[..end]), None);
            }
            assert_eq!(trailer.find(&input), Some(script.len()..input.len()));
        }
    }
}
