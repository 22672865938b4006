//! Who a client is.

use std::sync::Arc;

use crate::config::{PasswordHash, Pool, User};
use crate::metrics::PoolMetrics;

/// The user that a client is before it logs in, in a pool that needs no login.
pub fn anybody(pool: &Pool) -> Option<Arc<User>> {
    let mut users = pool.users.iter();
    users.find(|user| user.passwords.is_empty()).cloned()
}

/// Counts and logs a failure. The log sums up lines that repeat.
pub fn log_in(
    pool: &Pool,
    metrics: &PoolMetrics,
    peer: &str,
    (name, password): (&[u8], &[u8]),
) -> Option<Arc<User>> {
    // Hashed first, so that the time taken does not tell which users there are.
    let hash = PasswordHash::of(password);
    let named = pool.users.iter().find(|user| user.name.as_bytes() == name);
    let user = named.filter(|user| user.passwords.is_empty() || user.passwords.contains(&hash));
    if user.is_none() {
        metrics.login_failures.increment();
        // Any other name may be a password in the wrong place.
        let user = named.map_or("(unknown)", |user| &user.name);
        tracing::warn!(pool = pool.name, user, peer, "a login failed");
    }
    user.cloned()
}

/// Who a client is after a reload, or `None` if its user has gone. One that never gave a password
/// does not become a listed user, whose rights may be wider.
pub fn successor(pool: &Pool, old: &User, has_given_password: bool) -> Option<Arc<User>> {
    let named = (pool.users.iter()).find(|user| has_given_password && user.name == old.name);
    let pools_own = || (pool.users.iter()).find(|user| !user.is_listed && !old.is_listed);
    named.or_else(pools_own).cloned()
}
