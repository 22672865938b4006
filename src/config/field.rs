//! Typed reading of the YAML tree, with errors that know their line and key.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::error::{ConfigError, Result, first_word};
use super::yaml::{Node, Value};

/// The most that twemproxy takes for any number.
pub const MAX_NUMBER: u32 = i32::MAX as u32;

/// YAML reads an unquoted password with a comma or a brace in it as further keys.
const PASSWORD_KEYS: [&str; 7] = [
    "redis_auth",
    "password",
    "passwords",
    "auth",
    "client_auth",
    "server_auth",
    "sentinel_auth",
];

/// One value, and the way to it.
#[derive(Clone)]
pub struct Field<'a> {
    path: String,
    node: &'a Node,
}

/// A map whose keys are all known.
pub struct Section<'a> {
    pub field: Field<'a>,
    entries: Vec<(&'a str, Field<'a>)>,
}

/// The keys that a [`Section`] takes.
pub struct Keys {
    pub known: &'static [&'static str],
    /// The mend for a key that people expect but that does not exist here.
    pub advice: fn(&str) -> Option<&'static str>,
}

impl Keys {
    pub const fn new(known: &'static [&'static str]) -> Self {
        Self {
            known,
            advice: |_| None,
        }
    }

    fn mend(&self, key: &str) -> String {
        let word = first_word(key);
        if self.known.contains(&word) {
            return format!("write `{word}: VALUE`, with a space after the colon");
        }
        let advice = (self.advice)(key).map(str::to_owned);
        advice.unwrap_or_else(|| suggest(word, self.known))
    }
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node) -> Self {
        let path = String::new();
        Self { path, node }
    }

    pub fn line(&self) -> usize {
        self.node.line
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    pub fn has(&self, key: &str) -> bool {
        matches!(&self.node.value, Value::Map(entries) if entries.iter().any(|(k, _)| k == key))
    }

    pub fn error(&self, message: impl Into<String>) -> ConfigError {
        ConfigError::at(self.node.line, &self.path, message)
    }

    pub fn text(&self) -> Result<&'a str> {
        let problem = match &self.node.value {
            Value::Text(text) if text.starts_with(['“', '‘']) && text.ends_with(['”', '’']) => {
                "the value is in curly quotes; use straight ones"
            }
            Value::Text(text) => return Ok(text),
            Value::Null => {
                "YAML reads this as null; give a value (in quotes if it is `null` or `~`, or starts with `#`), or remove the key"
            }
            Value::List(_) => {
                "YAML reads this as a list; give one value, in quotes if it starts with `[`"
            }
            Value::Map(_) => {
                "YAML reads this as a map; give one value, in quotes if it starts with `{` or holds a `:` with a space or nothing after it"
            }
        };
        Err(self.error(problem))
    }

    /// An error that shows the value, if it is a single word.
    pub fn expected(&self, what: impl Display) -> ConfigError {
        match &self.node.value {
            Value::Text(text) if (1..=40).contains(&text.len()) && first_word(text) == text => {
                self.error(format!("`{text}` is not valid; {what}"))
            }
            _ => self.error(format!("the value is not valid; {what}")),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        match self.text()?.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(self.expected("write true or false")),
        }
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> Result<u32> {
        let number = digits(self.text()?.trim()).filter(|number| range.contains(number));
        let (least, most) = range.into_inner();
        number.ok_or_else(|| {
            self.expected(format_args!("write a whole number from {least} to {most}"))
        })
    }

    /// One of `options`, in any case.
    pub fn choice<T: Copy>(&self, options: &[(&str, T)]) -> Result<T> {
        let text = self.text()?.trim();
        let chosen = options
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text));
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<&str> = options.iter().map(|&(name, _)| name).collect();
            self.expected(suggest(text, &names))
        })
    }

    pub fn items(&self) -> Result<Vec<Field<'a>>> {
        let Value::List(items) = &self.node.value else {
            return Err(self.error("must be a list; put each entry on its own line, after `- `"));
        };
        let path = || self.path.clone();
        Ok(items
            .iter()
            .map(|node| Field { path: path(), node })
            .collect())
    }

    /// A map whose keys the user chooses.
    pub fn entries(&self) -> Result<Vec<(&'a str, Field<'a>)>> {
        let Value::Map(entries) = &self.node.value else {
            return Err(self.error("must be a map; put indented `key: value` lines under it"));
        };
        let child = |(key, node): &'a (String, Node)| (key.as_str(), self.child(key, node));
        Ok(entries.iter().map(child).collect())
    }

    pub fn section(&self, keys: &Keys) -> Result<Section<'a>> {
        let entries = self.entries()?;
        match entries.iter().find(|(key, _)| !keys.known.contains(key)) {
            None => Ok(Section {
                field: self.clone(),
                entries,
            }),
            Some((key, unknown)) => {
                let is_password = |key: &str| PASSWORD_KEYS.contains(&key);
                let follows_password = (entries.iter()).any(|(other, at)| {
                    other != key && is_password(other) && at.line() == unknown.line()
                });
                let is_in_password = self.path.rsplit('.').next().is_some_and(is_password);
                let shown = match follows_password || is_in_password {
                    true => "",
                    false => first_word(key),
                };
                let message = format!("unknown key; {}", keys.mend(key));
                Err(self.child(shown, unknown.node).error(message))
            }
        }
    }

    fn child(&self, key: &str, node: &'a Node) -> Self {
        // A URL in the wrong place reads as a key, and its password follows a colon.
        let key = key.split(':').next().unwrap_or_default();
        let dot = if self.path.is_empty() || key.is_empty() {
            ""
        } else {
            "."
        };
        let path = format!("{}{dot}{}", self.path, key.escape_debug());
        Self { path, node }
    }
}

impl<'a> Section<'a> {
    pub fn get(&self, key: &str) -> Option<&Field<'a>> {
        let entry = self.entries.iter().find(|(name, _)| *name == key);
        entry.map(|(_, field)| field)
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// False when absent.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.read(key, Field::boolean)?.unwrap_or(false))
    }

    pub fn number(&self, key: &str, range: RangeInclusive<u32>, default: u32) -> Result<u32> {
        Ok(self
            .read(key, |field| field.number(range))?
            .unwrap_or(default))
    }

    /// Fails on the first of `keys` that is present.
    pub fn refuse(&self, keys: &[&str], message: &str) -> Result<()> {
        match keys.iter().find_map(|key| self.get(key)) {
            Some(field) => Err(field.error(message)),
            None => Ok(()),
        }
    }
}

/// Decimal digits alone, as twemproxy reads numbers: `0400` is four hundred.
pub fn digits<T: FromStr>(text: &str) -> Option<T> {
    let plain = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| plain)
}

/// A pool's or a group's name ends up in logs and metrics.
pub fn check_name(name: &str, field: &Field) -> Result<()> {
    if name.is_empty() || name.contains(char::is_control) {
        return Err(field.error("a name cannot be empty or hold control characters; rename it"));
    }
    Ok(())
}

fn suggest(wrong: &str, options: &[&str]) -> String {
    let wrong = wrong.to_ascii_lowercase();
    let scored = options
        .iter()
        .map(|option| (strsim::jaro_winkler(&wrong, option), option));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, nearest)) if score > 0.8 => format!("did you mean `{nearest}`?"),
        _ => format!("use one of: {}", options.join(", ")),
    }
}
