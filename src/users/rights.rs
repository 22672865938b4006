//! Which commands a user may give. Pure.

use crate::command::{Client, Local, Route, Spec};
use crate::config::{Pool, User};

/// Whether it may give every command that is on by default, with any arguments.
pub fn is_unrestricted(pool: &Pool, user: &User) -> bool {
    let denies_nothing = pool.deny_commands.is_empty() && user.deny_commands.is_empty();
    denies_nothing && user.has_data && user.locks.is_none()
}

/// The error's text, if the user may not give this command.
pub fn objection(pool: &Pool, user: &User, spec: &Spec) -> Option<String> {
    let name = spec.name;
    let is_allowed = || {
        user.is_admin && is_for_admins(spec)
            || is_listed(&pool.allow_commands, name)
            || is_listed(&user.allow_commands, name)
    };
    let cause = if is_listed(&pool.deny_commands, name) {
        return Some(format!(
            "ERR '{name}' is disabled by this pool's deny_commands"
        ));
    } else if is_listed(&user.deny_commands, name) && !is_login(spec) {
        "it is in the user's deny_commands"
    } else if !user.has_data && uses_data(spec) {
        "it has `data: false`"
    } else if !spec.guarded || is_allowed() {
        return None;
    } else if !user.is_listed {
        return Some(format!(
            "ERR '{name}' is disabled; list it in this pool's allow_commands to use it"
        ));
    } else if is_for_admins(spec) {
        "give it `admin: true`, or list the command in its allow_commands"
    } else {
        "list the command in its allow_commands"
    };
    Some(format!(
        "NOPERM user {} may not run '{name}': {cause}",
        user.name
    ))
}

/// A command's name stands for all its subcommands.
fn is_listed(list: &[String], name: &str) -> bool {
    let command = name.split('|').next().unwrap_or(name);
    list.iter().any(|entry| entry == name || entry == command)
}

fn is_login(spec: &Spec) -> bool {
    use Local::{Auth, Hello, Quit, Reset};
    matches!(spec.route, Route::Local(Auth | Hello | Quit | Reset))
}

fn is_for_admins(spec: &Spec) -> bool {
    matches!(
        spec.route,
        Route::Lock | Route::Local(Local::Proxy(_) | Local::Client(Client::Kill | Client::Unblock))
    )
}

/// The rest are the lock commands, and what client libraries send as they connect.
fn uses_data(spec: &Spec) -> bool {
    match spec.route {
        Route::Lock => false,
        Route::Local(verb) => matches!(verb, Local::ConfigGet | Local::Tracking(_)),
        _ => true,
    }
}

/// What a reload may have taken from a user.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Narrowing {
    pub of_commands: bool,
    pub of_locks: bool,
    /// Its keys may have moved between the shards and the masters, or been paused.
    pub of_keys: bool,
}

impl Narrowing {
    pub fn between(old: &User, new: &User) -> Self {
        fn has_all<T: PartialEq>(list: &[T], of: &[T]) -> bool {
            of.iter().all(|entry| list.contains(entry))
        }
        let of_locks = match (&old.locks, &new.locks) {
            (_, None) => false,
            (None, Some(_)) => true,
            (Some(old), Some(new)) => !has_all(new, old),
        };
        let of_commands = old.has_data && !new.has_data
            || !has_all(&old.deny_commands, &new.deny_commands)
            || !has_all(&new.allow_commands, &old.allow_commands)
            || new.lock_keys.is_some() && (of_locks || old.lock_keys != new.lock_keys);
        Self {
            of_commands,
            of_locks,
            of_keys: false,
        }
    }
}
