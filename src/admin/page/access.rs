//! Who may see names: an admin user of the pool, by its password or by a token that stands for it.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{HeaderMap, StatusCode};
use ring::hmac;
use serde_json::json;
use subtle::ConstantTimeEq;

use super::Problem;
use crate::admin::PoolView;
use crate::config::{DEFAULT_USER, PasswordHash, User};
use crate::history::unix_ms;
use crate::users;

const TOKEN_LIFE_MS: u64 = 12 * 3600 * 1000;

/// Tokens end with the process, so nothing is stored for them.
static KEY: LazyLock<hmac::Key> =
    LazyLock::new(|| hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>()));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    ByLogin,
    /// For `dev`. Every request must pass [`is_addressed_to_loopback`].
    Open,
}

/// Another site can point its own name at 127.0.0.1, but the browser then sends that name.
pub fn is_addressed_to_loopback(headers: &HeaderMap) -> bool {
    let host = headers
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    let has_port = |(_, port): &(&str, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
    let name = host
        .rsplit_once(':')
        .filter(has_port)
        .map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(name))
}

impl Access {
    /// With the password that it has just given, if it has.
    pub(super) fn admin(
        self,
        headers: &HeaderMap,
        peer: &str,
        pool: &PoolView,
    ) -> Result<(Arc<User>, Option<PasswordHash>), Problem> {
        if self == Self::Open {
            return Ok((Arc::new(User::plain(DEFAULT_USER, Vec::new())), None));
        }
        let refusal = |text: &str| Problem(StatusCode::UNAUTHORIZED, text.to_owned());
        let given = headers
            .get(AUTHORIZATION)
            .and_then(|it| it.to_str().ok()?.split_once(' '));
        let (user, password) = match given {
            Some((scheme, login)) if scheme.eq_ignore_ascii_case("basic") => {
                let (user, password) =
                    log_in(login, peer, pool).ok_or_else(|| refusal("wrong user or password"))?;
                (user, Some(password))
            }
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => (
                bearer(token, pool).ok_or_else(|| refusal("your session has ended"))?,
                None,
            ),
            _ => return Err(refusal("log in as an admin user of this pool")),
        };
        match user.is_admin {
            true => Ok((user, password)),
            false => Err(refusal("this user does not have `admin: true`")),
        }
    }
}

fn log_in(login: &str, peer: &str, pool: &PoolView) -> Option<(Arc<User>, PasswordHash)> {
    let login = BASE64_STANDARD.decode(login.trim()).ok()?;
    let colon = memchr::memchr(b':', &login)?;
    let (name, password) = (&login[..colon], &login[colon + 1..]);
    let user = users::log_in(&pool.settings, &pool.metrics, peer, (name, password))?;
    Some((user, PasswordHash::of(password)))
}

/// So that the browser need not keep the password. It ends when that is removed.
pub fn token(pool: &PoolView, user: &User, password: PasswordHash) -> String {
    signed(pool, user, password, unix_ms() + TOKEN_LIFE_MS)
}

fn signed(pool: &PoolView, user: &User, password: PasswordHash, until_ms: u64) -> String {
    let claim = json!([pool.settings.name, user.name, password.0, until_ms]).to_string();
    let signature = hex::encode(hmac::sign(&KEY, claim.as_bytes()));
    format!("{}.{until_ms}.{signature}", hex::encode(&user.name))
}

fn bearer(token: &str, pool: &PoolView) -> Option<Arc<User>> {
    let mut parts = token.split('.');
    let name = hex::decode(parts.next()?).ok()?;
    let until_ms = parts
        .next()?
        .parse()
        .ok()
        .filter(|until| *until > unix_ms())?;
    let user = pool
        .settings
        .users
        .iter()
        .find(|user| user.name.as_bytes() == name)?;
    let mut valid = user
        .passwords
        .iter()
        .map(|it| signed(pool, user, *it, until_ms));
    valid
        .any(|it| it.as_bytes().ct_eq(token.as_bytes()).into())
        .then(|| Arc::clone(user))
}
