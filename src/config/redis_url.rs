//! A `redis://` or `rediss://` URL, read by the WHATWG URL standard's rules.
//!
//! The `url` crate does that too, but builds some twenty crates for international host names,
//! which a Redis URL cannot have. `tests/urls.rs` holds this reader against it.

use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;

use super::field::digits;
use super::model::{Credentials, Secret};

type Result<T> = std::result::Result<T, &'static str>;

const REDIS_PORT: u16 = 6379;

pub const BAD_URL: &str = "not a usable URL; write redis://user:password@host:port, and percent-encode spaces and any of @ / ? # % in the password";

pub struct RedisUrl {
    /// An IPv6 address is in its shortest form, with no brackets. A name is not checked.
    pub host: String,
    pub port: u16,
    pub credentials: Option<Credentials>,
    pub wants_tls: bool,
    pub wants_db_zero: bool,
}

pub fn parse(text: &str) -> Result<RedisUrl> {
    let (scheme, rest) = text.split_once("://").ok_or(BAD_URL)?;
    let wants_tls = scheme.eq_ignore_ascii_case("rediss");
    if !wants_tls && !scheme.eq_ignore_ascii_case("redis") {
        return Err("only redis:// and rediss:// URLs are known; write a Unix socket as its /path");
    }
    if rest.contains(['?', '#']) {
        return Err(BAD_URL);
    }
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (host, port) = host_and_port(address).ok_or(BAD_URL)?;
    Ok(RedisUrl {
        host,
        port,
        wants_db_zero: names_db_zero(path)?,
        credentials: credentials(login)?,
        wants_tls,
    })
}

fn host_and_port(address: &str) -> Option<(String, u16)> {
    let (host, rest) = match address.strip_prefix('[') {
        Some(bracketed) => {
            let (ip, rest) = bracketed.split_once(']')?;
            (ip.parse::<Ipv6Addr>().ok()?.to_string(), rest)
        }
        None => {
            let (name, rest) = address.split_at(address.find(':').unwrap_or(address.len()));
            (name.to_owned(), rest)
        }
    };
    let port = match rest {
        "" | ":" => REDIS_PORT,
        _ => digits(rest.strip_prefix(':')?)?,
    };
    (!host.is_empty()).then_some((host, port))
}

fn names_db_zero(path: &str) -> Result<bool> {
    let mut segments = Vec::new();
    // A path that ends in dots names a folder, as if a slash followed.
    let mut ends_in_dots = false;
    for segment in path.split('/') {
        let dots = segment.to_ascii_lowercase().replace("%2e", ".");
        ends_in_dots = matches!(dots.as_str(), "." | "..");
        if dots == ".." {
            segments.pop();
        } else if !ends_in_dots {
            segments.push(segment);
        }
    }
    segments.extend(ends_in_dots.then_some(""));
    match segments.join("/").trim_start_matches('/') {
        "" => Ok(false),
        "0" => Ok(true),
        path if digits::<u32>(path).is_some() => Err(
            "a URL cannot choose a database; remove the number, and set `db` if these are shards",
        ),
        _ => Err(BAD_URL),
    }
}

fn credentials(login: &str) -> Result<Option<Credentials>> {
    let decode = |text| percent_decode_str(text).decode_utf8().map_err(|_| BAD_URL);
    match login.split_once(':').unwrap_or((login, "")) {
        ("", "") => Ok(None),
        // Some clients take a lone word for the user, and others for the password.
        (_, "") => Err(
            "the URL has one word before `@`; write user:password@, or :password@ for the default user",
        ),
        (user, password) => {
            let password = Secret::new(decode(password)?.into_owned());
            Ok(Some(Credentials::of(&decode(user)?, password)))
        }
    }
}
