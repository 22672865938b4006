//! Lengthens a lease.

use std::rc::Rc;

use super::heal::Healing;
use crate::lock::group::{Group, locks_moved};
use crate::lock::names::NoQuorum;
use crate::lock::quorum::tally::{self, Extend};
use crate::lock::rules::Lease;
use crate::lock::wire::{Ending, Extension, Key, Operation, Token};

pub struct Extended {
    /// `None` when the lock is not held with this token.
    pub lease: Result<Option<Lease>, NoQuorum>,
    /// What a tombstone said, on any master.
    pub ending: Option<Ending>,
}

pub async fn extend(group: &Rc<Group>, key: &Key, token: Token, extension: Extension) -> Extended {
    let rules = group.context.rules.get();
    let asked = match group.await_quorum(rules.timeout).await {
        Ok(asked) => asked,
        Err(no_quorum) => {
            return Extended {
                lease: Err(no_quorum),
                ending: None,
            };
        }
    };
    let call = group.ask(Operation::extend(key, token, extension, rules.max_ttl));
    let healing = Healing::begin(group, key, token, &call);
    let verdict = group
        .verdict(&call, asked + rules.timeout, tally::extend)
        .await;
    let ending = Ending::among(&call.answers());
    let lease = match verdict {
        Extend::Won(_) if group.context.retired.is_raised() => Err(locks_moved()),
        Extend::Won(ttl) => {
            // A key that outlives `max_ttl` is not covered by the restart guard.
            let ttl = ttl.min(rules.max_ttl);
            let lease = rules.lease(ttl, asked, group.context.host.now());
            if let Some(lease) = lease {
                group.context.leases.record(key, token.fence(), asked + ttl);
                group
                    .context
                    .host
                    .spawn(Box::pin(healing.run(lease, asked + ttl)));
            }
            Ok(lease)
        }
        Extend::NotHeld => Ok(None),
        Extend::NoQuorum => Err(group.no_quorum(&call.answers())),
    };
    Extended { lease, ending }
}
