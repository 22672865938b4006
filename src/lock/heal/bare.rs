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
use crate::lock::wire::{Answer, quick_hash};

const AT_ONCE: usize = 32;
/// In this time brief locks end, and the later masters answer.
const PAUSE: Duration = Duration::from_millis(30);
/// The last holder's key may still be in the way.
const PAUSES_TO_TRY_AGAIN: [Duration; 3] = [
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_millis(1600),
];

pub async fn heal_bare_grants(group: Rc<Group>) {
    loop {
        group.bare_grants.any().await;
        while !group.has_spare_voter() {
            group.context.reviewed.notified().await;
        }
        let grants = group.bare_grants.take();
        let lacked = heal_after(&group, PAUSE, grants).await;
        if !lacked.is_empty() && Rule::HealAgain.applies() {
            (group.context.host).spawn(Box::pin(try_again(Rc::clone(&group), lacked)));
        }
    }
}

async fn try_again(group: Rc<Group>, mut grants: Vec<BareGrant>) {
    for pause in PAUSES_TO_TRY_AGAIN {
        grants = heal_after(&group, pause, grants).await;
    }
}

/// Returns those that a master lacked, whether or not it has them now.
async fn heal_after(group: &Group, pause: Duration, grants: Vec<BareGrant>) -> Vec<BareGrant> {
    group.context.host.sleep(pause).await;
    stream::iter(
        grants
            .into_iter()
            .filter(|_| Rule::HealBareGrants.applies()),
    )
    .map(|grant| async { heal_if_held(group, &grant).await.then_some(grant) })
    .buffer_unordered(AT_ONCE)
    .filter_map(std::future::ready)
    .collect()
    .await
}

/// Tells whether it is held, and a master lacked it.
async fn heal_if_held(group: &Group, (key, token, granting): &BareGrant) -> bool {
    let (context, token) = (&group.context, *token);
    if !group.reaches_bare_quorum(granting, false)
        || !context.leases.is_live(key, token, context.host.now())
    {
        return false;
    }
    Branch::BareGrantChecked.reach();
    let (class, name) = (Class::Inspection, quick_hash(key));
    // All of them together get one client's share.
    let claim = Claim::Client {
        id: usize::MAX,
        class,
        name,
    };
    let heal = async || {
        let deadline = context.host.now() + context.rules.get().timeout;
        let call = group.ask_who_has(key, token);
        let Extend::Won(_) = group.verdict(&call, deadline, tally::extend).await else {
            return Ok(false);
        };
        heal_lacking(group, key, token, &call, deadline, || Some(())).await;
        Ok(call.answers().contains(&Answer::Lacks))
    };
    group.in_turn(claim, heal).await == Ok(true)
}
