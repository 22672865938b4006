//! A lock that is handed to a waiter must survive the loss of one master.

use std::rc::Rc;

use futures::future::join;

use super::{client, listed};
use crate::executor::{MS, Micros};
use crate::fleet::Fleet;
use crate::history::{Broken, UNWANTED};
use crate::proxy::Connection;
use crate::scenario::Fault;

/// The holder's release is late on the third master, for longer than the first heal tries. The first
/// master is lost just before that release lands, just after, or once heals have had their time.
pub async fn check_extension(fleet: &Rc<Fleet>, round_trip: Micros, timeout: Micros) {
    let (world, masters) = (&fleet.world, listed(fleet));
    let (pause, stall) = (20 * MS + 6 * round_trip, 60 * MS + 20 * round_trip);
    let ttls = fleet.proxies.iter().map(|it| it.settings.get().max_ttl);
    let ttl = ttls.min().unwrap();
    let are_three = masters.len() == 3 && fleet.masters.len() == 3;
    let all_vote = masters.iter().all(|it| it.votes());
    if !are_three || !all_vote || fleet.proxies.len() < 2 || ttl < 2 * (stall + pause) {
        return;
    }
    let [holder, waiter] = ["the holder", "the waiter"].map(|it| client(fleet, it, UNWANTED));
    let [near, far] = [0, 1].map(|proxy| Connection::to(&fleet.proxies[proxy].workers()[0]));
    let Ok(first) = holder.lock(&near, ttl, "").await else {
        return;
    };
    let is_hasty = world.scenario.seed % 3 == 1 && timeout > 16 * round_trip + 40 * MS;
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
        let wait = if is_hasty {
            stall - 3 * MS
        } else {
            stall + pause
        };
        world.executor.sleep_until(stalled + wait).await;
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
    let is_patient = !is_hasty && world.scenario.seed.is_multiple_of(2) && stall < 400 * MS;
    if is_patient && waiter.with(hold, |it| it.is_valid_at(healed_by + pause)) {
        world.executor.sleep_until(healed_by).await;
        if masters[2].holds(UNWANTED).is_empty() {
            world.report(Broken::LeftOnBareQuorum, waiter.with(hold, |it| it.title()));
        }
    }
    let (proxy, master, length) = (1, 0, 3 * timeout + 2 * pause);
    fleet.apply(match is_hasty {
        true => Fault::Cut {
            proxy,
            master,
            length,
        },
        false => Fault::FreezeMaster { master, length },
    });
    // The first try may meet the reservation of a heal, for which a frozen master cannot vouch.
    let mut tries = 0..if is_hasty { 1 } else { 2 };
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
