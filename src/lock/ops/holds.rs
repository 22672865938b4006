//! LOCKINFO with FULL: every hold of a lock, as far as the masters know it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use super::inspect::{Holding, holding_in, look};
use super::witness::hold_number;
use crate::lock::group::Group;
use crate::lock::load::Claim;
use crate::lock::names::NoQuorum;
use crate::lock::quorum::Quorum;
use crate::lock::wire::{Answer, Hold, Key, Operation, Scope};

pub struct HoldReport {
    /// As the history and [`super::CallerState::holds_of`] know it.
    pub number: u64,
    pub owner: Vec<u8>,
    pub fence: u64,
    pub ttl: Duration,
    pub age: Duration,
}

/// The holds come newest first. A foreign key has none.
pub async fn list_holds(
    group: &Group,
    key: &Key,
    claim: Claim,
) -> Result<(Option<Holding>, Vec<HoldReport>), NoQuorum> {
    let call = look(
        group,
        Operation::inspect(key, Scope::All, Duration::ZERO),
        claim,
    )
    .await?;
    let (mut copies, mut answered) = (HashMap::<_, Vec<(Hold, Duration)>>::new(), 0);
    for answer in call.answers().iter() {
        let Answer::Seen(seen) = answer else { continue };
        let only = seen.holder.as_deref().filter(|_| seen.all.is_empty());
        let only = only.and_then(Hold::parse).zip(seen.ttl);
        for (hold, ttl) in seen.all.iter().cloned().chain(only) {
            copies.entry(hold.token).or_default().push((hold, ttl));
        }
        answered += 1;
    }
    let (context, needed) = (&group.context, Quorum::of(&group.masters).needed());
    let report = |mut copies: Vec<(Hold, Duration)>| {
        // As in LOCKINFO, a hold has ended when a quorum lacks it.
        let is_live = answered - copies.len() < needed;
        copies.sort_by_key(|(_, ttl)| Reverse(*ttl));
        copies.truncate(needed);
        let (hold, ttl) = copies.pop().filter(|_| is_live)?;
        Some(HoldReport {
            number: hold_number(hold.token),
            owner: hold.owner().to_vec(),
            fence: hold.fence(),
            ttl,
            age: context.age_of(hold.token.fence()),
        })
    };
    let mut holds = Vec::from_iter(copies.into_values().filter_map(report));
    holds.sort_by_key(|hold| hold.age);
    Ok((holding_in(group, key, &call), holds))
}
