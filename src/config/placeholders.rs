//! Values that look as if something should have filled them in, such as `${PASSWORD}`. Nothing does.

use super::Context;
use super::field::Field;

/// Call it once the pool has been read, when each key in it is known to be a setting.
pub fn warn(pool: &Field, context: &mut Context) {
    let mut fields = vec![("", pool.clone())];
    while let Some((key, field)) = fields.pop() {
        if let Ok(entries) = field.entries() {
            fields.extend(entries.into_iter().rev());
        } else if let Ok(items) = field.items() {
            fields.extend(items.into_iter().rev().map(|item| (key, item)));
        } else if let Ok(text) = field.text()
            && has_placeholder(text)
        {
            let mend = match key {
                "password" => "to read a variable, write `password_env: NAME`",
                "redis_auth" => {
                    "to read a variable, write `password_env: NAME` under `client_auth` and `server_auth`"
                }
                _ if text.contains('@') => {
                    "to read a password from a variable, take it out of the URL, and write `password_env: NAME` under `server_auth`, `sentinel_auth` or `locks.auth`"
                }
                _ => "if that is not meant, fill it in before the proxy reads the file",
            };
            let message = format!("looks like a variable, but is used as it is written; {mend}");
            context.warn(&field, message);
        }
    }
}

/// The forms of shells, Kubernetes, Windows and the common template languages.
fn has_placeholder(text: &str) -> bool {
    let encloses = |(open, close): (&str, &str)| {
        (text.split_once(open)).is_some_and(|(_, rest)| rest.contains(close))
    };
    let is_variable = |word: &str| {
        let name = (word.strip_prefix('$')).or_else(|| word.strip_prefix('%')?.strip_suffix('%'));
        name.is_some_and(|name| {
            name.starts_with(|c: char| c.is_ascii_uppercase())
                && (name.chars()).all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
        })
    };
    let brackets = [("${", "}"), ("$(", ")"), ("{{", "}}"), ("<%", "%>")];
    brackets.into_iter().any(encloses) || text.split([':', '@', '/', ' ']).any(is_variable)
}
