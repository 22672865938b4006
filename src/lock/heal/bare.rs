//! Heals the locks that were granted on a bare quorum, once another master votes.
//!
//! After the next restart, such a lock could not be extended. A rejoin cannot copy one that is granted
//! after it has passed that name, and holds that stand together can overtake each other.

use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::heal_lacking;
use crate::lock::bare_grants::BareGrant;
use crate::lock::group::Group;
use crate::lock::load::{Claim, Class};
use crate::lock::quorum::tally::{self, Extend};
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::quick_hash;

const AT_ONCE: usize = 32;
/// In this time brief locks end, and the later masters answer.
const PAUSE: Duration = Duration::from_millis(30);

pub async fn heal_bare_grants(group: Rc<Group>) {
    loop {
        group.bare_grants.any().await;
        while !group.has_spare_voter() {
            group.context.reviewed.notified().await;
        }
        let grants = group.bare_grants.take().into_iter();
        group.context.host.sleep(PAUSE).await;
        let grants = stream::iter(grants.filter(|_| Rule::HealBareGrants.applies()));
        let heal_one = |grant| heal_if_held(&group, grant);
        grants.for_each_concurrent(AT_ONCE, heal_one).await;
    }
}

async fn heal_if_held(group: &Group, (key, token, granting): BareGrant) {
    let context = &group.context;
    if !group.reaches_bare_quorum(&granting, false)
        || !context.leases.is_live(&key, token, context.host.now())
    {
        return;
    }
    Branch::BareGrantChecked.reach();
    let (class, name) = (Class::Inspection, quick_hash(&key));
    // All of them together get one client's share.
    let claim = Claim::Client {
        id: usize::MAX,
        class,
        name,
    };
    let heal = async || {
        let deadline = context.host.now() + context.rules.get().timeout;
        let call = group.ask_who_has(&key, token);
        if let Extend::Won(_) = group.verdict(&call, deadline, tally::extend).await {
            heal_lacking(group, &key, token, &call, deadline, || Some(())).await;
        }
        Ok(())
    };
    let _ = group.in_turn(claim, heal).await;
}
