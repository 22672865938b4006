//! A lock that is handed to a waiter must survive the loss of one master.

use std::rc::Rc;

use futures::future::join;

use super::{client, listed};
use crate::executor::{MS, Micros};
use crate::fleet::Fleet;
use crate::history::{Broken, UNWANTED};
use crate::proxy::Connection;
use crate::scenario::Fault;

/// The holder's release is late on the third master, for longer than the first heal tries. Then the
/// first master freezes: at once, or when the waiter's lock has had time to reach the third unasked.
pub async fn check_extension(fleet: &Rc<Fleet>, round_trip: Micros, timeout: Micros) {
    let (world, masters) = (&fleet.world, listed(fleet));
    let (pause, stall) = (20 * MS + 6 * round_trip, 60 * MS + 20 * round_trip);
    let ttls = fleet.proxies.iter().map(|it| it.settings.get().max_ttl);
    let ttl = ttls.min().unwrap();
    let are_three = masters.len() == 3 && fleet.masters.len() == 3;
    if !are_three || !masters.iter().all(|it| it.votes()) || fleet.proxies.len() < 2 {
        return;
    } else if ttl < 2 * (stall + pause) {
        return;
    }
    let [holder, waiter] = ["the holder", "the waiter"].map(|it| client(fleet, it, UNWANTED));
    let [near, far] = [0, 1].map(|proxy| Connection::to(&fleet.proxies[proxy].workers()[0]));
    let Ok(first) = holder.lock(&near, ttl, "").await else {
        return;
    };
    let hand_over = async {
        world.executor.sleep(pause).await;
        let (proxy, master, length) = (0, 2, stall);
        fleet.apply(Fault::Stall {
            proxy,
            master,
            length,
        });
        let stalled = world.now();
        holder.unlock(&near, first).await;
        world.executor.sleep_until(stalled + stall + pause).await;
    };
    let options = format!(" WAIT {}", (stall + pause) / MS);
    let waiting = async {
        // By then the holder's acquire has reached every master.
        world.executor.sleep(pause / 2).await;
        waiter.lock(&far, ttl, &options).await
    };
    let (Ok(hold), ()) = join(waiting, hand_over).await else {
        return;
    };
    let healed_by = world.now() + 500 * MS + 2 * stall;
    let is_patient = world.scenario.seed.is_multiple_of(2) && stall < 400 * MS;
    if is_patient && waiter.with(hold, |it| it.is_valid_at(healed_by + pause)) {
        world.executor.sleep_until(healed_by).await;
        if masters[2].holds(UNWANTED).is_empty() {
            world.report(Broken::LeftOnBareQuorum, waiter.with(hold, |it| it.title()));
        }
    }
    let (master, length) = (0, 3 * timeout + 2 * pause);
    fleet.apply(Fault::FreezeMaster { master, length });
    // The first try may meet the reservation of a heal, for which the frozen master cannot vouch.
    let mut tries = 0..2;
    while waiter.with(hold, |it| it.is_valid_at(world.now() + pause)) {
        if tries.next().is_none() {
            world.report(Broken::LeftOnBareQuorum, waiter.with(hold, |it| it.title()));
            break;
        } else if waiter.extend(&far, hold, ttl / 2, "").await {
            break;
        }
        world.executor.sleep(pause).await;
    }
    waiter.unlock(&far, hold).await;
}
