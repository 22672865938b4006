//! Keeps a user that has `locks` away from all other locks, and from what the proxy stores about
//! them. Pure.

use crate::command::{Local, OWN_KEY_PREFIX, Route, Spec, Subscription, Topic, Tracking};
use crate::config::User;
use crate::resp::{self, Request, encode::quoted};

/// Channels on which a server that has locks may name them: the proxy's own, and keyspace events.
const TELLING_CHANNELS: [&str; 2] = [OWN_KEY_PREFIX, "__key"];

/// The error's text, if the request goes beyond the user's `locks`.
pub fn trespass(user: &User, spec: &Spec, request: &Request) -> Option<String> {
    user.locks.as_ref()?;
    let find = |indexes: &[usize], is_barred: &dyn Fn(&[u8]) -> bool| {
        let mut args = indexes.iter().filter_map(|at| request.arg(*at));
        args.find(|arg| is_barred(arg))
    };
    let is_outside = |name: &[u8]| !user.may_lock(name);
    let cause = if let Some(name) = find(&spec.lock_names(request), &is_outside) {
        format!("the lock {}, which is outside its `locks`", quoted(name))
    } else {
        let key = find(&spec.keys(request), &|key| !may_use_key(user, key));
        let is_too_wide = |pattern: &[u8]| covers_others_keys(user, fixed_start(pattern));
        let pattern = || find(&spec.key_patterns(request), &is_too_wide);
        let barred = key
            .or_else(pattern)
            .or_else(|| overheard(user, spec, request))?;
        format!(
            "{}, which could show or change locks outside its `locks`",
            quoted(barred)
        )
    };
    Some(format!("NOPERM user {} may not use {cause}", user.name))
}

pub fn may_use_key(user: &User, key: &[u8]) -> bool {
    let lock = (user.lock_keys.as_ref()).and_then(|prefix| key.strip_prefix(prefix.as_bytes()));
    user.locks.is_none()
        || !key.starts_with(OWN_KEY_PREFIX.as_bytes()) && lock.is_none_or(|it| user.may_lock(it))
}

/// Whether a key that starts so could be one that the user may not use.
fn covers_others_keys(user: &User, start: &[u8]) -> bool {
    let mut prefixes = user
        .lock_keys
        .as_deref()
        .into_iter()
        .chain([OWN_KEY_PREFIX]);
    prefixes.any(|prefix| overlaps(start, prefix))
}

/// A channel or a tracked prefix through which the user would hear of other locks.
fn overheard<'a>(user: &User, spec: &Spec, request: &'a Request) -> Option<&'a [u8]> {
    user.lock_keys.as_ref()?;
    let is_telling = |name: &&[u8]| {
        TELLING_CHANNELS
            .iter()
            .any(|it| name.starts_with(it.as_bytes()))
    };
    match spec.route {
        Route::Publish(_) => request.arg(1).filter(is_telling),
        Route::Subscription(Subscription::Add(Topic::Pattern)) => request.args(1).find(|glob| {
            TELLING_CHANNELS
                .iter()
                .any(|it| overlaps(fixed_start(glob), it))
        }),
        Route::Subscription(Subscription::Add(_)) => request.args(1).find(is_telling),
        Route::Local(Local::Tracking(Tracking::Switch)) => {
            let (mut args, mut broadcast, mut prefixes) = (request.args(3), None, Vec::new());
            while let Some(option) = args.next() {
                if resp::is_word(option, "prefix") {
                    prefixes.extend(args.next());
                } else if resp::is_word(option, "bcast") {
                    broadcast = Some(option);
                }
            }
            let too_wide = prefixes
                .iter()
                .find(|start| covers_others_keys(user, start));
            too_wide
                .copied()
                .or(broadcast.filter(|_| prefixes.is_empty()))
        }
        _ => None,
    }
}

fn fixed_start(pattern: &[u8]) -> &[u8] {
    let mut parts = pattern.split(|byte| b"*?[\\\0".contains(byte));
    parts.next().unwrap_or_default()
}

fn overlaps(start: &[u8], prefix: &str) -> bool {
    start.starts_with(prefix.as_bytes()) || prefix.as_bytes().starts_with(start)
}
