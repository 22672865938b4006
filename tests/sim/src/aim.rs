//! Faults that come just after a master has done something, since a rejoin's races are too narrow for
//! faults at random times.

use std::rc::Rc;

use crate::dice::Dice;
use crate::executor::MS;
use crate::fleet::Fleet;
use crate::master::Event;
use crate::scenario::{Fault, Loss};

/// More would leave no quorum for the rest of the run.
const MOST: u32 = 3;

pub fn aim(fleet: &Rc<Fleet>, dice: &Dice, master: usize, event: Event<'_>) {
    let (world, scenario) = (&fleet.world, &fleet.world.scenario);
    // The last master keeps its data, or else they may all look new.
    let (losers, proxy) = (fleet.masters.len() - 1, event.proxy);
    let chance = match event.step {
        None if master < losers && fleet.masters.iter().all(|it| it.votes()) => 0.3,
        // Copies are on their way.
        Some(b"times" | b"time" | b"write" | b"records") => 0.2,
        Some(_) => 0.04,
        None => return,
    };
    let is_due = scenario.has_aimed_faults && world.aimed_faults.get() < MOST;
    if !is_due || !world.has_faults.get() || !dice.chance(chance) {
        return;
    }
    world.aimed_faults.update(|count| count + 1);
    let loss = dice.pick(&[Loss::RestartEmpty, Loss::FlushAll]);
    let (fault, delay) = match (event.step, dice.up_to(5)) {
        (None, _) => {
            let reply_takes = scenario.proxies[proxy].delays[master][1] * 9 / 8;
            (
                Fault::LoseData { master, loss },
                reply_takes + dice.up_to(MS),
            )
        }
        (_, 0) => {
            let settings = fleet.proxies[proxy].settings.get();
            (Fault::RestartProxy { proxy, settings }, 0)
        }
        (_, 1 | 2) => {
            let (master, loss) = (dice.index(losers), dice.pick(&[loss, Loss::FlushAll]));
            (Fault::LoseData { master, loss }, 0)
        }
        _ => {
            let length = dice.between(scenario.scale * 2..=scenario.scale * 7);
            (Fault::PauseProxy { proxy, length }, 0)
        }
    };
    let (fleet, at) = (Rc::clone(fleet), world.now() + delay);
    if at < scenario.length {
        world.executor.at(at, move || fleet.apply(fault));
    }
}
