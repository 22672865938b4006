//! Patterns as Redis's KEYS reads them: `*`, `?`, `[a-z]`, `[^a]`, and `\` before any of those.

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Glob(Box<[u8]>);

impl Glob {
    pub fn new(pattern: &[u8]) -> Self {
        Self(pattern.into())
    }

    pub fn matches(&self, mut text: &[u8]) -> bool {
        let mut pattern = &self.0[..];
        // What follows the last star, and the text that is left if that star takes no more.
        let mut last_star = None;
        while let [byte, rest @ ..] = text {
            if let [b'*', after @ ..] = pattern {
                if after.is_empty() {
                    return true;
                }
                (pattern, last_star) = (after, Some((after, text)));
            } else if let Some(after) = take_one(pattern, *byte) {
                (pattern, text) = (after, rest);
            } else if let Some((after, [_, shorter @ ..])) = last_star {
                (pattern, text, last_star) = (after, shorter, Some((after, shorter)));
            } else {
                return false;
            }
        }
        pattern.iter().all(|byte| *byte == b'*')
    }
}

/// The rest of the pattern, if its first element matches this byte.
fn take_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', members @ ..] => {
            let (is_member, rest) = take_set(members, byte);
            (!is_member, rest)
        }
        [b'[', members @ ..] => take_set(members, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    is_match.then_some(rest)
}

fn take_set(mut members: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (first, last, rest) = match members {
            [] => return (is_member, members),
            [b']', rest @ ..] => return (is_member, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [first, b'-', last, rest @ ..] => (first.min(last), first.max(last), rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        is_member |= (*first..=*last).contains(&byte);
        members = rest;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use testbed::Redis;

    use super::Glob;

    /// Every text of one to `longest` of these letters.
    fn words(letters: &str, longest: usize) -> Vec<String> {
        let (mut all, mut last) = (Vec::new(), vec![String::new()]);
        for _ in 0..longest {
            let longer =
                |word: &String| Vec::from_iter(letters.chars().map(|c| format!("{word}{c}")));
            last = last.iter().flat_map(longer).collect();
            all.extend(last.clone());
        }
        all
    }

    #[test]
    fn every_short_pattern_matches_what_it_does_in_redis() {
        let (redis, keys) = (Redis::start(), words("ab-]", 3));
        let mut client = redis.client();
        client.pipeline(&Vec::from_iter(
            keys.iter().map(|key| format!("SET {key} x")),
        ));
        let mut patterns = words(r"ab*?[]^-\", 3);
        patterns
            .extend(["[a-b]*", "[^a-b]?", "*a*b", "[b-a]-", r"[\]]a", "a*[ab]*"].map(String::from));
        for pattern in patterns {
            let (theirs, glob) = (
                client.call_args(&["KEYS", &pattern]),
                Glob::new(pattern.as_bytes()),
            );
            let ours = keys
                .iter()
                .map(String::as_str)
                .filter(|key| glob.matches(key.as_bytes()));
            assert_eq!(
                BTreeSet::from_iter(ours),
                BTreeSet::from_iter(theirs.texts()),
                "{pattern}"
            );
        }
    }
}
