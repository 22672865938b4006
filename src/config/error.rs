//! Why a settings file was refused.

use std::fmt;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, ConfigError>;

/// Shown as `FILE: line N: KEY: cause; mend`. It never quotes a line, which may hold a password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigError {
    file: Option<PathBuf>,
    line: Option<usize>,
    key: String,
    message: String,
}

impl ConfigError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self {
            file: None,
            line: None,
            key: String::new(),
            message: message.into(),
        }
    }

    pub(super) fn at(line: usize, key: &str, message: impl Into<String>) -> Self {
        Self {
            line: Some(line),
            key: key.to_owned(),
            ..Self::new(message)
        }
    }

    pub(super) fn into_message(self) -> String {
        self.message
    }

    /// `may_show` is given the key and its line.
    pub(super) fn hide_key_unless(mut self, may_show: impl Fn(&str, usize) -> bool) -> Self {
        if !may_show(&self.key, self.line.unwrap_or(1)) {
            self.key.clear();
        }
        self
    }

    pub(super) fn in_file(self, path: &Path) -> Self {
        Self {
            file: Some(path.to_owned()),
            ..self
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}: ", file.display())?;
        }
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for ConfigError {}

/// The word that `text` starts with. What follows it may be a password that a slip joined to it,
/// as in `password:secret`.
pub fn first_word(text: &str) -> &str {
    let in_word = |c: char| c.is_alphanumeric() || "_-.+".contains(c);
    text.split(|c| !in_word(c)).next().unwrap_or_default()
}
