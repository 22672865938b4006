//! EXTEND with KEEPALIVE: this connection renews the lock from now on.

use std::rc::Rc;
use std::time::Duration;

use super::attempt::Grant;
use super::caller::CallerState;
use super::lock::check_lease;
use super::renew::keep_alive;
use crate::lock::group::Group;
use crate::lock::wire::{Extension, Key};

/// What the renewals will set the lease to. The error names the rule that it breaks.
pub fn renewal_ttl(group: &Group, extension: Extension) -> Result<Duration, String> {
    let (Extension::By(ttl) | Extension::To(ttl) | Extension::Versioned { life: ttl, .. }) =
        extension;
    let ttl = ttl.min(group.context.rules.get().max_ttl);
    check_lease(ttl, true, &group.context).map(|()| ttl)
}

/// Call it once the extension has won. A renewal on another worker or proxy goes on beside this
/// one until its own connection ends, which is harmless: no extension shortens a lease.
pub fn take_over(
    group: &Rc<Group>,
    key: &Key,
    grant: Grant,
    ttl: Duration,
    limit: Duration,
    caller: Rc<CallerState>,
) {
    group.names.with(key, |name| name.stop_renewal(grant.token));
    caller.held.add(group, key, grant.token);
    caller.has_taken_over.set(true);
    keep_alive(group, key, grant, ttl, limit, caller);
}
