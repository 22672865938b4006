//! The forms of `listen` and of a server's line. Errors quote neither: a line may hold a password.

use std::net::Ipv6Addr;
use std::path::PathBuf;

use super::field::{MAX_NUMBER, digits};
use super::model::{Address, Credentials, Listen};
use super::redis_url::{self, BAD_URL};

type Result<T> = std::result::Result<T, &'static str>;

/// twemproxy leaves this port out of a server's name, for libmemcached's sake.
const MEMCACHED_PORT: u16 = 11211;
const MAX_SOCKET_PATH_BYTES: usize = 107;

const BAD_LINE: &str = "not an address; write host:port, host:port:weight, /path:weight or a redis:// URL, then a name with no spaces if you want one";
const BAD_HOST: &str = "the host is not a name or an IP address; write one such as redis.example.com, 10.0.0.1 or \"[::1]\" (credentials need a redis:// URL)";

/// One entry of `servers`, `masters`, `cluster` or `sentinels`.
pub struct Line {
    pub address: Address,
    pub weight: u32,
    /// As given, or else as twemproxy derives it. It decides where keys go.
    pub name: String,
    pub is_named: bool,
    pub credentials: Option<Credentials>,
    pub wants_tls: bool,
    /// A URL that ends in `/0`.
    pub wants_db_zero: bool,
}

impl Line {
    pub fn new(address: Address, name: String, weight: u32) -> Self {
        Self {
            address,
            weight,
            name,
            is_named: false,
            credentials: None,
            wants_tls: false,
            wants_db_zero: false,
        }
    }

    /// The name keeps `port` as it was typed.
    fn tcp(host: &str, port: &str, weight: u32) -> Result<Self> {
        let (host, number) = (parse_host(host)?.to_owned(), parse_port(port)?);
        let name = match number {
            MEMCACHED_PORT => host.clone(),
            _ => format!("{host}:{port}"),
        };
        Ok(Self::new(Address::Tcp { host, port: number }, name, weight))
    }
}

pub fn parse_listen(text: &str) -> Result<Listen> {
    let text = text.trim();
    if text.starts_with('/') {
        let (path, mode) = split_last_word(text);
        let mode = mode.map(parse_mode).transpose()?;
        let path = parse_socket_path(path)?;
        return Ok(Listen::Unix { path, mode });
    }
    let (host, port) = text
        .rsplit_once(':')
        .filter(|(host, _)| !host.is_empty() && *host != "*")
        .ok_or("needs a host and a port; write 127.0.0.1:22121, 0.0.0.0:22121 for every interface, or a socket's /path")?;
    Ok(Listen::Tcp {
        host: parse_host(host)?.to_owned(),
        port: parse_port(port)?,
    })
}

pub fn parse_line(text: &str) -> Result<Line> {
    let (address, name) = split_last_word(text.trim_ascii());
    let mut line = match name {
        _ if text.contains(|c: char| c.is_control() && c != '\t') => return Err(BAD_LINE),
        // The rest of a password with a space in it must not become a name.
        Some(name) if name.contains("://") => return Err(BAD_LINE),
        Some(name) if address.contains("://") && name.contains('@') => return Err(BAD_URL),
        _ if address.starts_with('/') => parse_socket(address, name)?,
        _ if address.contains(char::is_whitespace) => return Err(BAD_LINE),
        _ if address.contains("://") => parse_url(address)?,
        _ => parse_tcp(address)?,
    };
    if let Some(name) = name {
        (line.name, line.is_named) = (name.to_owned(), true);
    }
    Ok(line)
}

fn split_last_word(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once([' ', '\t']) {
        Some((start, word)) => (start.trim_end(), Some(word)),
        None => (text, None),
    }
}

/// Where an IPv6 address with no brackets can be read both ways, twemproxy's reading wins.
fn parse_tcp(address: &str) -> Result<Line> {
    let (rest, last) = address.rsplit_once(':').ok_or(BAD_LINE)?;
    match rest.rsplit_once(':') {
        Some((host, port)) if parse_host(host).is_ok() => {
            Line::tcp(host, port, parse_weight(last)?)
        }
        _ => Line::tcp(rest, last, 1),
    }
}

fn parse_socket(address: &str, name: Option<&str>) -> Result<Line> {
    let (path, weight) = match address.rsplit_once(':') {
        Some((path, weight)) => (path, parse_weight(weight)?),
        // Only a weight shows where a path with spaces ends.
        None if address.contains(' ') || name.is_some_and(|name| name.contains('/')) => {
            return Err(BAD_LINE);
        }
        None => (address, 1),
    };
    // The colon is twemproxy's slip, and it is hashed.
    let name = format!("{path}:");
    Ok(Line::new(
        Address::Unix(parse_socket_path(path)?),
        name,
        weight,
    ))
}

fn parse_url(text: &str) -> Result<Line> {
    let url = redis_url::parse(text)?;
    Ok(Line {
        credentials: url.credentials,
        wants_tls: url.wants_tls,
        wants_db_zero: url.wants_db_zero,
        ..Line::tcp(&url.host, &url.port.to_string(), 1)?
    })
}

/// The host without its brackets. Names are not looked up: they may not resolve yet.
fn parse_host(text: &str) -> Result<&str> {
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
    };
    let bracketed = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let host = bracketed.unwrap_or(text);
    let (address, zone) = host.split_once('%').unwrap_or((host, "none"));
    let is_ipv6 = address.parse::<Ipv6Addr>().is_ok() && is_name(zone);
    if is_ipv6 || is_name(text) {
        Ok(host)
    } else {
        Err(BAD_HOST)
    }
}

fn parse_port(text: &str) -> Result<u16> {
    let port = digits(text).filter(|&port| port > 0);
    port.ok_or("the port is not valid; write a number from 1 to 65535")
}

fn parse_weight(text: &str) -> Result<u32> {
    let weight = digits(text).filter(|weight| (1..=MAX_NUMBER).contains(weight));
    weight.ok_or("the weight is not valid; write a number from 1 to 2147483647, and put a name with no spaces after a space")
}

fn parse_mode(text: &str) -> Result<u32> {
    let mode = digits::<u32>(text).and_then(|_| u32::from_str_radix(text, 8).ok());
    mode.filter(|&mode| mode <= 0o777)
        .ok_or("the text after the last space is not a file mode; write an octal one, such as 0660")
}

fn parse_socket_path(text: &str) -> Result<PathBuf> {
    if text.len() > MAX_SOCKET_PATH_BYTES || text.contains(char::is_control) {
        return Err(
            "a socket's path takes at most 107 bytes, and no control characters; choose another",
        );
    }
    Ok(text.into())
}
