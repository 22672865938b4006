//! The masters and proxies of one run, and what each fault does to them.

use std::rc::Rc;

use crate::master::Master;
use crate::proxy::Proxy;
use crate::scenario::{Clock, Fault};
use crate::world::World;

pub struct Fleet {
    pub world: Rc<World>,
    pub masters: Vec<Rc<Master>>,
    pub proxies: Vec<Rc<Proxy>>,
}

impl Fleet {
    pub fn start(world: Rc<World>) -> Rc<Self> {
        let masters = (0..world.scenario.masters.len()).map(|index| Master::new(&world, index));
        let masters: Vec<_> = masters.collect();
        let proxies = 0..world.scenario.proxies.len();
        Rc::new(Self {
            proxies: proxies
                .map(|index| Proxy::start(&world, index, &masters))
                .collect(),
            masters,
            world,
        })
    }

    pub fn apply(&self, fault: Fault) {
        let (world, proxies, masters) = (&self.world, &self.proxies, &self.masters);
        if matches!(fault, Fault::LoseData { .. }) && !self.is_max_ttl_on_record() {
            return;
        }
        world.note(|| format!("FAULT {fault:?}"));
        let end_after = |length| {
            world.disturb_until(world.now() + length);
            world.now() + length
        };
        let stepped = |clock: Clock, by_us: i64| Clock {
            offset_us: clock.offset_us + by_us,
            ..clock
        };
        match fault {
            Fault::Stall {
                proxy,
                master,
                length,
            } => {
                let stalled_until = &proxies[proxy].routes[master].stalled_until;
                stalled_until.update(|earlier| earlier.max(end_after(length)));
            }
            Fault::Cut {
                proxy,
                master,
                length,
            } => {
                proxies[proxy].routes[master].cut_until(end_after(length));
            }
            Fault::PauseProxy { proxy, length } => proxies[proxy].pause_until(end_after(length)),
            Fault::RestartProxy { proxy, settings } => proxies[proxy].restart(settings),
            Fault::Reload { proxy, settings } => proxies[proxy].reload(settings),
            Fault::StepProxyClock { proxy, by_us } => {
                proxies[proxy].clock.update(|clock| stepped(clock, by_us));
            }
            Fault::FreezeMaster { master, length } => {
                masters[master]
                    .frozen_until
                    .update(|earlier| earlier.max(end_after(length)));
            }
            Fault::FlushScripts { master } => masters[master].flush_scripts(),
            Fault::Snapshot { master } => masters[master].take_snapshot(),
            Fault::LoseData { master, loss } => masters[master].lose_data(loss),
            Fault::StepMasterClock { master, by_us } => {
                masters[master].clock.update(|clock| stepped(clock, by_us));
            }
        }
    }

    /// The guard's condition for proxies that differ in `max_ttl`.
    fn is_max_ttl_on_record(&self) -> bool {
        let first = self.masters[0].longest_wait();
        self.world.scenario.has_one_max_ttl()
            || self.masters.iter().all(|it| it.longest_wait() == first)
    }

    /// Its parts refer to each other, so they are not freed without this.
    pub fn shut_down(&self) {
        self.proxies.iter().for_each(|proxy| proxy.kill());
        for master in &self.masters {
            master.restart();
            master.observer.take();
        }
        self.world.executor.shut_down();
    }
}
