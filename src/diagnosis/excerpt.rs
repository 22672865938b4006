//! What the slow log shows of a request, from the start of its frame. Pure.

use crate::command::{Route, Spec};
use crate::resp::{Request, parse_integer};

/// Redis's own limits.
const MAX_ARGUMENTS: usize = 32;
const MAX_ARGUMENT_BYTES: usize = 128;
/// These may have a password among their arguments.
const SECRETIVE: [&str; 5] = ["auth", "hello", "migrate", "config|set", "acl|setuser"];

pub fn arguments(spec: &Spec, mut excerpt: &[u8], hides_values: bool) -> Vec<Vec<u8>> {
    let count = take_length(&mut excerpt).unwrap_or(0);
    let mut shown = Vec::new();
    while shown.len() < count.min(MAX_ARGUMENTS - usize::from(count > MAX_ARGUMENTS))
        && let Some(length) = take_length(&mut excerpt)
    {
        let mut argument = excerpt[..length.min(excerpt.len()).min(MAX_ARGUMENT_BYTES)].to_vec();
        if argument.len() < length {
            argument.extend(format!("... ({} more bytes)", length - argument.len()).bytes());
        }
        shown.push(argument);
        excerpt = excerpt.get(length + 2..).unwrap_or_default();
    }
    let mut public = count_without_secrets(spec, &shown);
    if hides_values {
        let keys = spec.keys(&Request::from_args(&shown));
        public = public.min(keys.first().map_or(2, |at| at + 1));
    }
    if public < shown.len() {
        shown.truncate(public);
        shown.push(b"(redacted)".to_vec());
    } else if shown.len() < count {
        shown.push(format!("... ({} more arguments)", count - shown.len()).into());
    }
    shown
}

fn count_without_secrets(spec: &Spec, shown: &[Vec<u8>]) -> usize {
    let is_migrate = |argument: &Vec<u8>| argument.eq_ignore_ascii_case(b"migrate");
    match spec.route {
        // Tokens and ids follow the names.
        Route::Lock => (spec.lock_names(&Request::from_args(shown)).last()).map_or(2, |at| at + 1),
        Route::Fenced => shown
            .iter()
            .position(is_migrate)
            .map_or(usize::MAX, |at| at + 1),
        _ if SECRETIVE.contains(&spec.name) => spec.name.split('|').count(),
        _ => usize::MAX,
    }
}

/// Reads a line such as `$5`.
fn take_length(excerpt: &mut &[u8]) -> Option<usize> {
    let (line, rest) = excerpt.split_at(memchr::memchr(b'\n', excerpt)? + 1);
    *excerpt = rest;
    parse_integer(line.get(1..)?.strip_suffix(b"\r\n")?)?
        .try_into()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::lookup;

    fn shown(line: &str, excerpt_bytes: usize) -> String {
        let request = Request::from_args(&Vec::from_iter(line.split(' ')));
        let excerpt = &request.frame()[..excerpt_bytes.min(request.frame().len())];
        String::from_utf8(arguments(lookup(&request).unwrap(), excerpt, false).join(&b' ')).unwrap()
    }

    #[test]
    fn secrets_are_left_out() {
        for (line, public) in [
            ("UNLOCK orders secret", "UNLOCK orders"),
            ("lock orders 1000 ID secret", "lock orders"),
            ("AUTH secret", "AUTH"),
            ("HELLO 3 AUTH app secret", "HELLO"),
            ("CONFIG SET requirepass secret", "CONFIG SET"),
            (
                "FENCED a 1 migrate h 1 k 0 1 AUTH secret",
                "FENCED a 1 migrate",
            ),
        ] {
            assert_eq!(shown(line, 512), format!("{public} (redacted)"));
            assert!(
                (0..80).all(|bytes| !shown(line, bytes).contains("sec")),
                "{line}"
            );
        }
    }

    #[test]
    fn what_is_cut_off_is_counted() {
        assert_eq!(shown("SET key value", 512), "SET key value");
        assert_eq!(
            shown("SET key value", 18),
            "SET k... (2 more bytes) ... (1 more arguments)"
        );
        let long = shown(&format!("SET k {}", "v".repeat(200)), 512);
        assert!(long.ends_with("v... (72 more bytes)"), "{long}");
        let many = shown(&format!("MGET{}", " k".repeat(40)), 512);
        assert!(many.ends_with("k ... (10 more arguments)"), "{many}");
    }
}
