//! A pool's `users`: who may log in, and what each may do.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use super::endpoint::Seen;
use super::error::Result;
use super::field::{Field, Section};
use super::glob::Glob;
use super::model::Pool;
use super::{Context, credentials, keys, pool, shared_servers, times};

pub const DEFAULT_USER: &str = "default";
const MAX_NAME_BYTES: usize = 128;

/// The proxy cannot tell from a request which keys these will use.
const SCRIPTS: [&str; 6] = [
    "eval",
    "evalsha",
    "eval_ro",
    "evalsha_ro",
    "fcall",
    "fcall_ro",
];
/// These are off by default, and show or change keys that they do not name.
const WHOLE_SERVER: [&str; 9] = [
    "flushall",
    "flushdb",
    "swapdb",
    "debug",
    "slowlog",
    "commandlog",
    "hotkeys",
    "module",
    "shutdown",
];

#[derive(Debug, Clone, PartialEq)]
pub struct User {
    pub name: String,
    /// Empty only for the one user of a pool that needs no login.
    pub passwords: Vec<PasswordHash>,
    /// False for the pool's own user: that of `client_auth` or `redis_auth`, or of no login at all.
    pub is_listed: bool,
    pub is_admin: bool,
    pub has_data: bool,
    /// `None` is every name.
    pub locks: Option<Vec<Glob>>,
    /// No extension carries a grant past this age.
    pub max_hold: Option<Duration>,
    /// Besides the pool's lists.
    pub allow_commands: Vec<String>,
    pub deny_commands: Vec<String>,
    /// The prefix of the locks' keys, if `locks` is set and data commands could reach those keys.
    pub lock_keys: Option<String>,
}

/// A password's SHA-256.
#[derive(Clone, Copy)]
pub struct PasswordHash(pub [u8; 32]);

impl PasswordHash {
    pub fn of(password: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, password).as_ref());
        Self(hash)
    }
}

impl PartialEq for PasswordHash {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

impl User {
    /// With the rights that every client of a pool without `users` has.
    pub fn plain(name: &str, passwords: Vec<PasswordHash>) -> Self {
        Self {
            name: name.to_owned(),
            passwords,
            is_listed: false,
            is_admin: false,
            has_data: true,
            locks: None,
            max_hold: None,
            allow_commands: Vec::new(),
            deny_commands: Vec::new(),
            lock_keys: None,
        }
    }

    pub fn may_lock(&self, name: &[u8]) -> bool {
        let globs = self.locks.as_ref();
        globs.is_none_or(|globs| globs.iter().any(|glob| glob.matches(name)))
    }
}

/// Every user of a pool whose other settings have been read.
pub fn read(section: &Section, pool: &Pool, context: &mut Context) -> Result<Vec<Arc<User>>> {
    let own = pool.client_credentials.as_ref().map(|login| {
        let password = PasswordHash::of(login.password.expose().as_bytes());
        User::plain(
            login.user.as_deref().unwrap_or(DEFAULT_USER),
            vec![password],
        )
    });
    let Some(block) = section.get("users") else {
        let anybody = || User::plain(DEFAULT_USER, Vec::new());
        return Ok(vec![Arc::new(own.unwrap_or_else(anybody))]);
    };
    let entries = block.entries()?;
    if entries.is_empty() {
        return Err(block.error("is empty; name a user with its `passwords`, or remove the key"));
    }
    let mut users = Vec::from_iter(own);
    for (name, field) in entries {
        if users.iter().any(|other| other.name == name) {
            return Err(field.error("`client_auth` or `redis_auth` has this user already; remove that, and keep `server_auth` for the shards"));
        }
        let user = read_one(name, &field, pool, context)?;
        warn_of_ways_round(&user, &field, pool, context);
        users.push(user);
    }
    Ok(users.into_iter().map(Arc::new).collect())
}

fn read_one(name: &str, field: &Field, pool: &Pool, context: &mut Context) -> Result<User> {
    let is_plain = |letter: char| !letter.is_whitespace() && !letter.is_control() && letter != ':';
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) {
        return Err(field.error(format!(
            "a user's name has 1 to {MAX_NAME_BYTES} bytes, with no space or colon; rename it"
        )));
    }
    let section = field.section(&keys::USER)?;
    let passwords = section.read("passwords", |list| passwords(list, context))?;
    let passwords = passwords
        .filter(|list| !list.is_empty())
        .ok_or_else(|| field.error("needs a password; add `passwords: [{password_file: FILE}]`"))?;
    let locks = section.read("locks", globs)?.flatten();
    let is_among_data = locks.is_some() && shared_servers::has_locks_among_data(pool);
    let mut commands = Seen::default();
    Ok(User {
        is_listed: true,
        is_admin: section.flag("admin")?,
        has_data: section.read("data", Field::boolean)?.unwrap_or(true),
        locks,
        max_hold: times::MAX_HOLD.read(&section, context)?,
        allow_commands: pool::command_list(section.get("allow_commands"), &mut commands)?,
        deny_commands: pool::command_list(section.get("deny_commands"), &mut commands)?,
        lock_keys: is_among_data.then(|| pool.locks.prefix.clone()),
        ..User::plain(name, passwords)
    })
}

fn passwords(list: &Field, context: &Context) -> Result<Vec<PasswordHash>> {
    let one = |item: &Field| {
        if !item.is_map() {
            return Err(item.error(
                "say what each entry is, as in `- password: ...` or `- password_file: ...`",
            ));
        }
        let section = item.section(&keys::PASSWORD)?;
        let Some(field) = section.get("password_sha256") else {
            let password = credentials::password(&section, context)?;
            return Ok(PasswordHash::of(password.expose().as_bytes()));
        };
        let others = ["password", "password_env", "password_file"];
        section.refuse(
            &others,
            "an entry has one password; start another with `- `",
        )?;
        let mut hash = [0; 32];
        hex::decode_to_slice(field.text()?.trim(), &mut hash).map_err(|_| {
            field.error("write the 64 hex digits that `printf %s PASSWORD | sha256sum` prints")
        })?;
        match PasswordHash(hash) == PasswordHash::of(b"") {
            true => Err(field.error("this is the hash of an empty password; give a real one")),
            false => Ok(PasswordHash(hash)),
        }
    };
    list.items()?.iter().map(one).collect()
}

/// `None` if they cover every name.
fn globs(list: &Field) -> Result<Option<Vec<Glob>>> {
    let patterns: Result<Vec<&str>> = list.items()?.iter().map(Field::text).collect();
    let patterns = patterns?;
    let globs = patterns.iter().map(|pattern| Glob::new(pattern.as_bytes()));
    Ok((!patterns.contains(&"*")).then(|| globs.collect()))
}

fn warn_of_ways_round(user: &User, field: &Field, pool: &Pool, context: &mut Context) {
    if user.locks.is_none() || !user.has_data || shared_servers::has_no_data(pool) {
        return;
    }
    let at_risk = match user.lock_keys {
        Some(_) => "other users' locks and fence marks",
        None => "other users' fence marks",
    };
    let denied = || pool.deny_commands.iter().chain(&user.deny_commands);
    let is_denied = |command: &str| denied().any(|entry| entry == command);
    if !SCRIPTS.into_iter().all(is_denied) {
        let scripts = SCRIPTS.join(", ");
        context.warn(field, format!(
            "a script can use keys that it does not declare, so this user could read or change {at_risk}; give it `data: false`, or `deny_commands: [{scripts}]`"
        ));
    }
    let is_way_round = |entry: &&String| {
        let command = entry.split('|').next().unwrap_or_default();
        WHOLE_SERVER.contains(&command) && !is_denied(command) && !is_denied(entry)
    };
    let mut allowed = pool.allow_commands.iter().chain(&user.allow_commands);
    if let Some(command) = allowed.find(is_way_round) {
        context.warn(field, format!(
            "`{command}` is allowed, so this user could read or change {at_risk}; add it to the user's `deny_commands`"
        ));
    }
}
