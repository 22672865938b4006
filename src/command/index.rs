//! Finds a command's row by name, in a hash table that the compiler builds.

use super::Spec;
use super::table::TABLE;
use super::{Catalog, Local, Route};
use crate::resp::Request;

/// A power of two, and several times the number of rows, so that most probes hit at once.
const SLOTS: usize = 4096;
const EMPTY: u16 = u16::MAX;
const LONGEST_WORD_BYTES: usize = 32;

static ROWS: [u16; SLOTS] = build();

/// The request's row: its subcommand's, if the table has that, or else its command's.
#[inline]
pub fn lookup(request: &Request) -> Option<&'static Spec> {
    let name = request.name();
    if name.len() > LONGEST_WORD_BYTES {
        return None;
    }
    let command = probe(hash(0, name), |row| is_word(name, row))?;
    match command.route {
        Route::Container | Route::Local(Local::Command(Catalog::All)) => {
            let found = request.arg(1).and_then(|word| subcommand(command, word));
            found.or(Some(command))
        }
        _ => Some(command),
    }
}

/// The row with this name, such as `get` or `config|set`.
pub fn named(name: &[u8]) -> Option<&'static Spec> {
    probe(hash(0, name), |row| name.eq_ignore_ascii_case(row))
}

/// `config|set` as one word is no command.
#[inline]
fn is_word(name: &[u8], row: &[u8]) -> bool {
    let is_same =
        |(given, known): (&u8, &u8)| given.to_ascii_lowercase() == *known && *known != b'|';
    name.len() == row.len() && name.iter().zip(row).all(is_same)
}

fn subcommand(command: &Spec, word: &[u8]) -> Option<&'static Spec> {
    if word.len() > LONGEST_WORD_BYTES {
        return None;
    }
    let name = command.name.as_bytes();
    probe(
        hash(hash(hash(0, name), b"|"), word),
        |row| matches!(row.strip_prefix(name), Some([b'|', rest @ ..]) if rest.eq_ignore_ascii_case(word)),
    )
}

#[inline]
fn probe(hash: u32, is_wanted: impl Fn(&[u8]) -> bool) -> Option<&'static Spec> {
    let mut slot = first_slot(hash);
    loop {
        let spec = TABLE.get(usize::from(ROWS[slot]))?;
        if is_wanted(spec.name.as_bytes()) {
            return Some(spec);
        }
        slot = (slot + 1) % SLOTS;
    }
}

/// Blind to case, and resumable.
#[inline]
const fn hash(mut state: u32, mut text: &[u8]) -> u32 {
    while let [byte, rest @ ..] = text {
        state = state.wrapping_mul(33) ^ (*byte | 0x20) as u32;
        text = rest;
    }
    state
}

#[inline]
const fn first_slot(hash: u32) -> usize {
    (hash.wrapping_mul(0x9e37_79b1) >> (u32::BITS - SLOTS.ilog2())) as usize
}

const fn build() -> [u16; SLOTS] {
    let mut rows = [EMPTY; SLOTS];
    let mut row = 0;
    while row < TABLE.len() {
        let mut slot = first_slot(hash(0, TABLE[row].name.as_bytes()));
        while rows[slot] != EMPTY {
            slot = (slot + 1) % SLOTS;
        }
        rows[slot] = row as u16;
        row += 1;
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(words: &[&str]) -> Option<&'static str> {
        lookup(&Request::from_args(words)).map(|spec| spec.name)
    }

    #[test]
    fn every_row_is_found_in_any_case() {
        for spec in TABLE {
            let shouted = spec.name.to_uppercase();
            let request = Request::from_args(&shouted.split('|').collect::<Vec<_>>());
            assert_eq!(lookup(&request), Some(spec));
            assert_eq!(named(spec.name.as_bytes()), Some(spec));
        }
    }

    #[test]
    fn near_misses_are_not_found() {
        assert_eq!(found(&["ge"]), None);
        assert_eq!(found(&[""]), None);
        assert_eq!(found(&["config|set", "a", "b"]), None);
        assert_eq!(found(&["config", "sett"]), Some("config"));
        assert_eq!(found(&["get", "encoding"]), Some("get"));
    }
}
