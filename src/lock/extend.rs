//! Lengthens a lease.

use std::rc::Rc;
use std::time::Instant;

use super::answer::Ending;
use super::command::Extension;
use super::group::{Group, NoQuorum};
use super::heal::Healing;
use super::operation::Operation;
use super::rules::Lease;
use super::tally::{self, Extend};
use super::token::{Key, Token};

pub struct Extended {
    /// `None` when the lock is not held with this token.
    pub outcome: Result<Option<Lease>, NoQuorum>,
    /// What a tombstone said, on any master.
    pub ending: Option<Ending>,
}

pub async fn extend(group: &Rc<Group>, key: &Key, token: Token, extension: Extension) -> Extended {
    let rules = group.context.rules.get();
    let asked = match group.gather(rules.timeout).await {
        Ok(asked) => asked,
        Err(no_quorum) => {
            return Extended {
                outcome: Err(no_quorum),
                ending: None,
            };
        }
    };
    let call = group.ask(Operation::extend(key, token, extension, rules.max_ttl));
    let healing = Healing::begin(group, key, token, &call);
    let verdict = call.verdict(asked + rules.timeout, tally::extend).await;
    let ending = Ending::among(&call.answers());
    let outcome = match verdict {
        Extend::Won(_) if group.context.retired.is_raised() => Err(NoQuorum::locks_moved()),
        Extend::Won(ttl) => {
            // A key that outlives `max_ttl` is not covered by the restart guard.
            let ttl = ttl.min(rules.max_ttl);
            let lease = rules.lease(ttl, asked, Instant::now());
            if let Some(lease) = lease {
                group.context.leases.record(key, token.fence(), asked + ttl);
                tokio::task::spawn_local(healing.run(lease, asked + ttl));
            }
            Ok(lease)
        }
        Extend::NotHeld => Ok(None),
        Extend::NoQuorum => Err(group.no_quorum(&call.answers())),
    };
    Extended { outcome, ending }
}
