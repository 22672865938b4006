//! Heals the locks that were granted while only a bare quorum voted, once another master votes.
//!
//! A rejoin cannot copy a lock that is granted after it has passed that name. On a bare quorum,
//! such a lock could not be extended after the next restart.

use std::rc::Rc;

use futures::{StreamExt, stream};

use super::heal;
use crate::lock::group::Group;
use crate::lock::quorum::tally::{self, Extend};
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{Key, Token};

const AT_ONCE: usize = 32;

pub async fn heal_bare_grants(group: Rc<Group>) {
    loop {
        group.bare_grants.any().await;
        while !group.has_spare_voter() {
            group.context.reviewed.notified().await;
        }
        let grants = group.bare_grants.take().into_iter();
        let grants = stream::iter(grants.filter(|_| Rule::HealBareGrants.applies()));
        let heal_one = |(key, token)| heal_if_held(&group, key, token);
        grants.for_each_concurrent(AT_ONCE, heal_one).await;
    }
}

async fn heal_if_held(group: &Rc<Group>, key: Key, token: Token) {
    let context = &group.context;
    let now = context.host.now();
    if !context.leases.is_live(&key, token, now) {
        return;
    }
    Branch::BareGrantChecked.reach();
    let (call, deadline) = (
        group.ask_who_has(&key, token),
        now + context.rules.get().timeout,
    );
    if let Extend::Won(_) = group.verdict(&call, deadline, tally::extend).await {
        heal(Rc::clone(group), key, token, call, deadline).await;
    }
}
