//! What a master that lost its data must be given for one lock, going by what the others have.

use std::time::Duration;

use crate::lock::quorum::Quorum;
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{Hold, Token};

/// A hold, and the time that it has left.
pub type Timed = (Hold, Duration);

/// Takes what each source has. A master has room for one hold on a name, so where it may have lost
/// any of several, it gets one copy that stands for them all, with the token `for_several`.
pub fn copy_for(sources: &[Option<Timed>], quorum: Quorum, for_several: Token) -> Option<Timed> {
    let seen = || sources.iter().flatten();
    let covers = |hold: &Hold, token| hold.token == token || hold.token.stands_for_several();
    let longest = |token| {
        let covering = seen().filter(|(hold, _)| covers(hold, token));
        covering.map(|(_, left)| *left).max().unwrap_or_default()
    };
    // No quorum of voters lacks a valid lease.
    let may_be_valid = |token| {
        let covering = seen().filter(|(hold, _)| covers(hold, token)).count();
        sources.len() - covering < quorum.needed()
    };
    let is_confirmed = |hold: &Hold| {
        let same = seen().filter(|(other, _)| other.is_confirmed && other.token == hold.token);
        same.count() >= quorum.needed()
    };
    let holds = || seen().map(|(hold, _)| hold);
    if let Some(hold) = holds().find(|hold| hold.is_confirmed && is_confirmed(hold)) {
        return Some((hold.clone(), longest(hold.token)));
    }
    let first = holds().find(|hold| may_be_valid(hold.token))?;
    let is_rival = |hold: &Hold| hold.token != first.token && may_be_valid(hold.token);
    if !holds().any(is_rival) {
        let copy = match Rule::UnconfirmedCopies.applies() {
            true => first.unconfirmed(),
            false => first.clone(),
        };
        return Some((copy, longest(first.token)));
    }
    Branch::CopyForSeveral.reach();
    let copy = Hold {
        token: for_several,
        owner: Vec::new(),
        is_confirmed: false,
    };
    Some((copy, seen().map(|(_, left)| *left).max()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A source is `-`, or a letter and the seconds left. Capitals are confirmed, and `*` stands for
    /// several.
    fn copy(masters: usize, sources: &str) -> String {
        let for_several = Token::for_several([b'*'; 12]);
        let source = |text: &str| {
            let letter = text.as_bytes()[0];
            let token = match letter {
                b'-' => return None,
                b'*' => for_several,
                _ => Token::new(letter.to_ascii_lowercase().into(), false, [0; 12]),
            };
            let hold = Hold {
                token,
                owner: vec![letter.to_ascii_lowercase()],
                is_confirmed: letter.is_ascii_uppercase(),
            };
            Some((hold, Duration::from_secs(text[1..].parse().unwrap())))
        };
        let sources: Vec<_> = sources.split(' ').map(source).collect();
        let copy = copy_for(&sources, Quorum::of(&vec![(); masters]), for_several);
        copy.map_or("-".to_owned(), |(hold, left)| {
            let mut letter = char::from(*hold.owner.first().unwrap_or(&b'*'));
            if hold.is_confirmed {
                letter.make_ascii_uppercase();
            }
            format!("{letter}{}", left.as_secs())
        })
    }

    #[test]
    fn every_hold_that_may_be_valid_is_covered_for_its_longest_time() {
        for (masters, sources, expected) in [
            (3, "- -", "-"),
            (3, "X5 X7", "X7"),
            (3, "X5 -", "x5"),
            (3, "x9 X5", "x9"),
            (3, "X5 Y7", "*7"),
            (3, "X5 *3", "*5"),
            (3, "- *3", "*3"),
            (5, "X5 - - -", "-"),
            (5, "X5 - -", "x5"),
            (5, "X5 X5 Y9 -", "x5"),
            (5, "X5 X5 Y9 Y9", "*9"),
            (5, "X5 *8 - -", "x8"),
            (5, "Y9 X5 X6 X5", "X6"),
        ] {
            assert_eq!(copy(masters, sources), expected, "{sources}");
        }
    }
}
