//! LOCKWATCH: waits until a lock's fence differs from the one that the client knows.

use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::inspect::{Holding, holding_in, look};
use super::request::WatchRequest;
use crate::lock::group::Group;
use crate::lock::load::Claim;
use crate::lock::names::NoQuorum;
use crate::lock::simulation::Branch;
use crate::lock::watches::{Look, Watch};
use crate::lock::wire::{Key, Operation, Scope};

/// For changes that come with no notice, as those by proxies of the first release.
const LOOK_INTERVAL: Duration = Duration::from_secs(3);
/// For a foreign holder, masters that send no notices, or no quorum.
const SHORT_INTERVAL: Duration = Duration::from_millis(100);
/// How long after a look the masters publish the lock's changes.
const WATCH_LIFE: Duration = Duration::from_secs(8);
const MILLISECOND: Duration = Duration::from_millis(1);

pub async fn watch(
    group: &Rc<Group>,
    key: &Key,
    request: &WatchRequest,
    claim: Claim,
) -> Result<Option<Holding>, NoQuorum> {
    let (host, watch) = (&group.context.host, group.names.watches.open(key));
    let (deadline, mut since) = (request.received + request.wait, request.received);
    loop {
        let (group, changed) = (group.latest(), pin!(watch.changed.notified()));
        let look = recent_look(group, key, &watch, since, claim).await;
        let asked = look.as_ref().map_or_else(|_| host.now(), |look| look.asked);
        let holding = look.map(|look| holding_in(group, key, &look.call));
        let fence = |holding: &Option<Holding>| holding.as_ref().map_or(0, Holding::fence);
        if holding.as_ref().is_ok_and(|it| fence(it) != request.fence) || since >= deadline {
            return holding;
        }
        let due = deadline.min(asked + pause_after(group, &holding));
        match host.until(due, changed).await {
            Some(()) => Branch::WatcherTold.reach(),
            None => since = due,
        }
    }
}

/// One that was begun after `since`, and after every notice so far.
async fn recent_look(
    group: &Group,
    key: &Key,
    watch: &Watch,
    since: Instant,
    claim: Claim,
) -> Result<Look, NoQuorum> {
    let needed = watch.version.get();
    let mut latest = watch.latest.lock().await;
    if let Some(look) = (latest.as_ref()).filter(|it| it.version >= needed && it.asked >= since) {
        return Ok(look.clone());
    }
    let (version, asked) = (watch.version.get(), group.context.host.now());
    let inspect = Operation::inspect(key, Scope::Highest, WATCH_LIFE);
    let call = look(group, inspect, claim).await?;
    let look = Look {
        version,
        asked,
        call,
    };
    Ok(latest.insert(look).clone())
}

fn pause_after(group: &Group, holding: &Result<Option<Holding>, NoQuorum>) -> Duration {
    match holding {
        Ok(None) if !group.lacks_notices() => LOOK_INTERVAL,
        Ok(Some(holding)) if holding.hold.is_some() && !group.lacks_notices() => {
            (holding.ttl).map_or(LOOK_INTERVAL, |ttl| LOOK_INTERVAL.min(ttl + MILLISECOND))
        }
        _ => SHORT_INTERVAL,
    }
}
