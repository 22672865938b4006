//! What a master that lost its data must be given of one hold, going by what the others have.

use std::time::Duration;

use crate::lock::quorum::Quorum;
use crate::lock::simulation::Rule;
use crate::lock::wire::Hold;

/// A hold, and the time that it has left.
pub type Timed = (Hold, Duration);

/// Takes what each source has of one token. Rivals may each get a copy, since either may be valid.
pub fn copy_for(sources: &[Option<Timed>], quorum: Quorum) -> Option<Timed> {
    let seen = || sources.iter().flatten();
    // No quorum of voters lacks a valid lease.
    if sources.len() - seen().count() >= quorum.needed() {
        return None;
    }
    let confirmations = seen().filter(|(hold, _)| hold.is_confirmed).count();
    // Only a tenure that a quorum of masters do not exceed is true everywhere.
    let (hold, _) = seen().max_by_key(|(hold, _)| &hold.body)?;
    let copy = Hold {
        is_confirmed: confirmations >= quorum.needed() || !Rule::UnconfirmedCopies.applies(),
        ..hold.clone()
    };
    Some((copy, seen().map(|(_, left)| *left).max()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::wire::Token;

    /// A source is `-`, or a letter for the body and the seconds left. Capitals are confirmed.
    fn copy(masters: usize, sources: &str) -> String {
        let source = |text: &str| {
            let letter = Some(text.as_bytes()[0]).filter(|it| *it != b'-')?;
            let hold = Hold {
                token: Token::new(7, false, [0; 12]),
                body: vec![letter.to_ascii_lowercase()],
                is_confirmed: letter.is_ascii_uppercase(),
            };
            Some((hold, Duration::from_secs(text[1..].parse().unwrap())))
        };
        let sources: Vec<_> = sources.split(' ').map(source).collect();
        let copy = copy_for(&sources, Quorum::of(&vec![(); masters]));
        copy.map_or("-".to_owned(), |(hold, left)| {
            let mut letter = char::from(hold.body[0]);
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
            (3, "Y5 X7", "Y7"),
            (5, "X5 - - -", "-"),
            (5, "X5 - -", "x5"),
            (5, "X5 X5 - -", "x5"),
            (5, "- X5 X6 X5", "X6"),
        ] {
            assert_eq!(copy(masters, sources), expected, "{sources}");
        }
    }
}
