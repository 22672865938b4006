//! Servers and certificates that are named on the command line, read as the settings file's are.

use std::path::Path;

use super::endpoint::{self, Access};
use super::error::Result;
use super::field::Field;
use super::model::{Endpoint, Tls};
use super::sources::Machine;
use super::yaml::{Node, Value};
use super::{ConfigError, Context, tls};

/// `url` is `host:port`, a socket's path or a URL. Any of the files turns TLS on.
/// The error never quotes the password.
pub fn endpoint_from_url(
    url: &str,
    ca_file: Option<&Path>,
    cert_file: Option<&Path>,
    key_file: Option<&Path>,
) -> std::result::Result<Endpoint, String> {
    let files = [
        ("ca_file", ca_file),
        ("cert_file", cert_file),
        ("key_file", key_file),
    ];
    let entry = |(key, path): (&str, Option<&Path>)| {
        Some((
            key.to_owned(),
            node(Value::Text(path?.display().to_string())),
        ))
    };
    let entries: Vec<_> = files.into_iter().filter_map(entry).collect();
    let tls = (!entries.is_empty()).then(|| node(Value::Map(entries)));
    read(&node(Value::Text(url.to_owned())), tls.as_ref()).map_err(ConfigError::into_message)
}

/// For a port of the proxy's own. The warnings come with it.
pub fn server_tls_from_files(
    cert_file: &Path,
    key_file: &Path,
) -> std::result::Result<(Tls<rustls::ServerConfig>, Vec<String>), String> {
    let entry = |(key, path): (&str, &Path)| {
        (
            key.to_owned(),
            node(Value::Text(path.display().to_string())),
        )
    };
    let block = node(Value::Map(
        [("cert_file", cert_file), ("key_file", key_file)]
            .map(entry)
            .into(),
    ));
    let mut context = Context {
        sources: &Machine::default(),
        warnings: Vec::new(),
    };
    let tls =
        tls::inbound(&Field::root(&block), &mut context).map_err(ConfigError::into_message)?;
    Ok((tls, context.warnings))
}

fn node(value: Value) -> Node {
    Node { line: 1, value }
}

fn read(url: &Node, tls: Option<&Node>) -> Result<Endpoint> {
    let mut context = Context {
        sources: &Machine::default(),
        warnings: Vec::new(),
    };
    let url = Field::root(url);
    let line = endpoint::parse_line(&url)?;
    let mut access = Access::new(None, tls.map(Field::root).as_ref(), &mut context)?;
    Ok(access.server(line, &url, &context)?.endpoint)
}
