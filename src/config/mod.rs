//! The settings file: its schema, loading and validation.
//!
//! Bytes become text (`encoding`), then a tree of text with line numbers (`yaml`), which `pool`
//! and the modules beside it read through `field` into the checked [`Config`].

mod address;
mod adopt;
mod credentials;
mod data;
mod encoding;
mod endpoint;
mod error;
mod field;
mod flags;
mod glob;
mod history;
mod keys;
mod listen;
mod locks;
mod model;
mod placeholders;
mod pool;
mod redis_url;
mod shared_servers;
mod sizes;
mod sources;
#[cfg(test)]
mod tests;
mod times;
mod tls;
mod users;
mod yaml;

use std::path::Path;

pub use adopt::Pattern;
pub use error::ConfigError;
pub use flags::{endpoint_from_url, server_tls_from_files};
pub use glob::Glob;
pub use history::History;
pub use model::*;
pub use sizes::parse_size;
pub use sources::Sources;
pub use times::parse_duration;
pub use users::{DEFAULT_USER, PasswordHash, User};

use error::Result;

/// Reads and checks a settings file, and the certificates and passwords that it refers to.
pub fn load(path: &Path) -> Result<Config> {
    let machine = sources::Machine::beside(path);
    sources::read_bounded(path)
        .map_err(|error| ConfigError::new(format!("cannot read the settings file: {error}")))
        .and_then(|bytes| parse(&bytes, &machine))
        .map_err(|error| error.in_file(path))
}

/// [`load`] for a file's contents. All else that it needs comes from `sources`.
pub fn parse(bytes: &[u8], sources: &dyn Sources) -> Result<Config> {
    let text = encoding::decode(bytes)?;
    // YAML may have read part of a password as a key.
    let is_no_secret = |key: &str, line: usize| {
        let line = text.lines().nth(line.saturating_sub(1));
        keys::is_setting(key) || line.is_some_and(|line| line.starts_with(key))
    };
    let document = yaml::parse(&text).map_err(|error| error.hide_key_unless(is_no_secret))?;
    let mut context = Context {
        sources,
        warnings: Vec::new(),
    };
    let pools = pool::read_all(&document, &mut context)?;
    context.warnings.extend(shared_servers::warnings(&pools));
    Ok(Config {
        pools,
        warnings: context.warnings,
    })
}

/// What the readers of each part of a pool share.
struct Context<'a> {
    sources: &'a dyn Sources,
    warnings: Vec<String>,
}

impl Context<'_> {
    fn warn(&mut self, field: &field::Field, message: impl Into<String>) {
        self.warnings.push(field.error(message).to_string());
    }
}
