//! Draws a scenario from a seed.
//!
//! Each seed turns on its own subset of the faults, since all at once they hide one another. No
//! scenario breaks a condition in the promises table, unless it says so in `clocks_jump`.

use super::{
    ClientPlan, Clock, Fault, LONG_TTL, Loss, ProxyPlan, SEEDS_WITH_TERMS, Scenario, Settings,
};
use crate::dice::Dice;
use crate::executor::{MS, Micros};
use crate::history::{FIRST_OF_CROWD, NAMES};

/// No clock ticks faster than the slowest by more than this: the default `clock_drift_factor`.
const MAX_DRIFT_PPM: u64 = 10_000;
pub const LOSSES: [Loss; 3] = [
    Loss::RestartEmpty,
    Loss::RestartFromSnapshot,
    Loss::FlushAll,
];

impl Scenario {
    pub fn from_seed(seed: u64) -> Self {
        let dice = &Dice::new(seed, "scenario", 0);
        let scale = dice.pick(&[40, 40, 40, 40, 40, 80, 80, 250]) * MS;
        let sometimes = |chances: &[f64]| {
            if dice.chance(0.5) {
                dice.pick(chances)
            } else {
                0.0
            }
        };
        let mut scenario = Self {
            seed,
            guard: dice.pick(&["auto", "auto", "auto", "strict", "off"]),
            rejoins: dice.chance(0.6),
            is_durable: false,
            masters: vec![Clock::default(); dice.pick(&[1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5])],
            proxies: Vec::new(),
            clients: Vec::new(),
            faults: Vec::new(),
            length: scale * dice.between(4..=10),
            has_calm: true,
            window: dice.pick(&[None, None, None, None, Some(1), Some(2)]),
            scale,
            late_chance: dice.pick(&[0.0, 0.01, 0.04, 0.1, 0.2, 0.3]),
            slow_chance: dice.pick(&[0.0, 0.0, 0.15, 0.3, 0.5]),
            break_chance: sometimes(&[0.0, 0.005, 0.03, 0.1]),
            interrupt_chance: sometimes(&[0.0, 0.0, 0.0005, 0.003]),
            has_aimed_faults: false,
        };
        scenario.add_proxies(dice);
        scenario.add_clients(dice);
        scenario.add_faults(dice);
        scenario.skew_clocks(dice);
        match dice.up_to(99) {
            0..4 => scenario.crowd(dice),
            4..6 => scenario.hurry(),
            6..17 if scale < 100 * MS => scenario.sharpen(dice),
            17..23 if scenario.masters.len() > 2 => scenario.forget(dice),
            23..30 if scenario.masters.len() > 2 => scenario.restart_masters(dice),
            30..33 if scenario.masters.len() > 2 && scale < 100 * MS => scenario.change_list(dice),
            _ => {}
        }
        if scenario.adopts_keys() {
            scenario.adopt_keys(dice);
        }
        // The guard's probes are most of a run's cost, and matter little where nothing is lost.
        if !scenario.loses_data() && !scenario.changes_list() && dice.chance(0.9) {
            scenario.guard = "off";
        }
        if SEEDS_WITH_TERMS.contains(&seed) {
            scenario.add_terms();
        }
        scenario
    }

    fn add_proxies(&mut self, dice: &Dice) {
        let (scale, is_unequal) = (self.scale, dice.chance(0.25));
        // Only a long `max_ttl` keeps litter from expiring before it is seen.
        let max_ttl = scale
            * if self.guard == "strict" {
                3
            } else {
                dice.pick(&[2, 3, 5, LONG_TTL, LONG_TTL])
            };
        let farthest = dice.pick(&[MS / 4, scale / 20, scale / 8, scale / 3]);
        for _ in 0..dice.pick(&[1, 2, 2, 2, 2, 3]) {
            let distance = dice.pick(&[farthest / 20, farthest]);
            let delay = || 20 + dice.up_to(dice.pick(&[distance / 10, distance, distance]));
            self.proxies.push(ProxyPlan {
                threads: dice.pick(&[1, 1, 1, 1, 1, 2]),
                clock: Clock::default(),
                settings: Settings {
                    timeout: if is_unequal {
                        scale * dice.between(1..=2)
                    } else {
                        scale
                    },
                    max_ttl: if is_unequal {
                        dice.pick(&[max_ttl, scale * 2])
                    } else {
                        max_ttl
                    },
                    left_out: 0,
                },
                delays: self.masters.iter().map(|_| [delay(), delay()]).collect(),
            });
        }
    }

    fn add_clients(&mut self, dice: &Dice) {
        let names = dice.pick(&[1, 1, 1, 2]);
        let habit = || dice.pick(&[0.0, 0.0, 0.2, 0.9]);
        let (changes_proxies, asks_long_ttls, waits) =
            (habit(), dice.pick(&[0.0, 0.0, 0.4, 1.0]), habit());
        let (keeps_alive, hangs_up) = (habit() / 2.0, habit() / 4.0);
        let breaks_locks = if dice.chance(0.05) { 0.1 } else { 0.0 };
        for id in 0..dice.pick(&[1, 2, 2, 2, 3, 3, 4]) {
            self.clients.push(ClientPlan {
                id,
                name: dice.index(names),
                proxy: id % self.proxies.len(),
                rounds: 60,
                is_library: false,
                pace: self.scale / dice.pick(&[3, 10, 40, 200]),
                works_briefly: dice.chance(0.3),
                changes_proxies,
                ttl: self.scale * dice.pick(&[1, 2, 2, 4, 8, 8]) / 4,
                asks_long_ttls,
                waits,
                keeps_alive,
                extends: dice.pick(&[0.0, 0.0, 0.5, 0.8, 0.95]),
                overstays: dice.pick(&[0.0, 0.0, 0.2, 0.7]),
                forgets_heartbeat: 0.0,
                abandons: 0.0,
                is_unlucky: 0.0,
                hangs_up,
                breaks_locks,
                ways: None,
            });
        }
    }

    fn add_faults(&mut self, dice: &Dice) {
        let (masters, is_calm) = (self.masters.len(), dice.chance(0.25));
        let kinds: Vec<u8> = (0..9).filter(|_| !is_calm && dice.chance(0.25)).collect();
        let changes_max_ttl = dice.chance(0.3);
        let has_one_max_ttl = !changes_max_ttl && self.has_one_max_ttl();
        // How many masters may lose data, by the conditions of each guard.
        let losers = match self.guard {
            "off" => 0,
            _ if !has_one_max_ttl => (masters - 1) / 2,
            "auto" => masters - 1,
            _ => masters,
        };
        for kind in kinds.iter().flat_map(|kind| vec![*kind; dice.index(4) + 1]) {
            let (proxy, master) = (dice.index(self.proxies.len()), dice.index(masters));
            let (at, length) = (dice.up_to(self.length), dice.up_to(self.scale * 4));
            let mut settings = self.proxies[proxy].settings;
            if changes_max_ttl {
                settings.max_ttl = self.scale * dice.pick(&[2, 5, 12]);
            }
            let by_us = dice.pick(&[-1, 1]) * dice.pick(&[length, 60_000 * MS]) as i64;
            let fault = match kind {
                0 => Fault::Stall {
                    proxy,
                    master,
                    length,
                },
                1 => Fault::Cut {
                    proxy,
                    master,
                    length,
                },
                2 => Fault::PauseProxy { proxy, length },
                3 => Fault::RestartProxy { proxy, settings },
                4 => Fault::Reload { proxy, settings },
                5 => Fault::StepProxyClock { proxy, by_us },
                6 => Fault::FreezeMaster { master, length },
                7 => Fault::FlushScripts { master },
                _ if losers > 0 => {
                    let master = dice.index(losers);
                    let loss = dice.pick(&LOSSES);
                    if loss == Loss::RestartFromSnapshot {
                        let before = at.saturating_sub(length);
                        self.faults.push((before, Fault::Snapshot { master }));
                    }
                    Fault::LoseData { master, loss }
                }
                _ => continue,
            };
            self.faults.push((at, fault));
        }
        if losers == masters && dice.chance(0.3) {
            let (at, loss) = (dice.up_to(self.length / 2), Loss::RestartEmpty);
            let all = (0..masters).map(|master| (at, Fault::LoseData { master, loss }));
            self.faults.extend(all);
        }
        if !self.loses_data() && dice.chance(0.04) {
            let by_us = dice.pick(&[-1, 1]) * dice.up_to(self.scale * 4) as i64;
            let master = dice.index(masters);
            let step = Fault::StepMasterClock { master, by_us };
            self.faults.push((dice.up_to(self.length), step));
        }
        self.faults.sort_by_key(|(at, _)| *at);
    }

    /// Near masters and brisk clients: many grants, with races that are microseconds wide.
    fn hurry(&mut self) {
        (self.late_chance, self.slow_chance) = (self.late_chance / 200.0, 0.0);
        self.break_chance /= 20.0;
        self.interrupt_chance /= 20.0;
        let delays = self.proxies.iter_mut().flat_map(|proxy| &mut proxy.delays);
        delays
            .flatten()
            .for_each(|delay| *delay = 20 + *delay % 200);
        self.length = self.length.max(600 * MS);
        let rounds = 380 / self.clients.len();
        for client in &mut self.clients {
            (client.rounds, client.pace, client.overstays) = (rounds, MS, 0.0);
            (client.extends, client.keeps_alive) = (client.extends / 10.0, 0.0);
            client.hangs_up /= 10.0;
            client.waits = client.waits.max(0.5);
        }
    }

    /// Many names at once, so that operations share their batches.
    fn crowd(&mut self, dice: &Dice) {
        self.keep_three_masters();
        self.faults.clear();
        self.clients
            .resize(NAMES.len() - FIRST_OF_CROWD, self.clients[0].clone());
        self.hurry();
        self.window = None;
        self.proxies.iter_mut().for_each(|proxy| proxy.threads = 1);
        let changes_proxies = dice.pick(&[0.0, 0.0, 0.02]);
        for (id, client) in self.clients.iter_mut().enumerate() {
            *client = ClientPlan {
                id,
                name: FIRST_OF_CROWD + id,
                rounds: 85,
                ttl: self.scale * 2,
                extends: client.extends / 4.0,
                changes_proxies,
                ..ClientPlan::default()
            };
        }
    }

    /// Few parts and many late messages, for races that need several delays at once. Some clients
    /// live on short extensions, and the others snatch the lock and give it back.
    pub(super) fn sharpen(&mut self, dice: &Dice) {
        self.faults.clear();
        self.keep_three_masters();
        self.guard = "off";
        (self.length, self.late_chance) = (self.scale * 40, dice.pick(&[0.1, 0.2, 0.3]));
        (self.slow_chance, self.interrupt_chance) = (dice.pick(&[0.0, 0.0, 0.2]), 0.0);
        self.break_chance /= 5.0;
        self.proxies.resize(2, self.proxies[0].clone());
        for proxy in &mut self.proxies {
            proxy
                .delays
                .iter_mut()
                .flatten()
                .for_each(|delay| *delay = 20 + *delay % 200);
            proxy.settings.timeout = self.scale * 2;
            proxy.settings.max_ttl = proxy.settings.max_ttl.max(self.scale * 4);
        }
        self.clients.resize(2, self.clients[0].clone());
        for (id, client) in self.clients.iter_mut().enumerate() {
            let is_brief = id == 1;
            *client = ClientPlan {
                id,
                name: 0,
                proxy: id,
                rounds: 100,
                pace: self.scale / if is_brief { 4 } else { dice.pick(&[10, 30]) },
                ttl: self.scale * if is_brief { 16 } else { dice.between(1..=3) } / 4,
                extends: if is_brief { 0.0 } else { 0.9 },
                overstays: if is_brief {
                    0.0
                } else {
                    dice.pick(&[0.0, 0.1, 0.5])
                },
                asks_long_ttls: dice.pick(&[0.0, 0.0, 0.2]),
                works_briefly: is_brief,
                changes_proxies: client.changes_proxies / 2.0,
                ..ClientPlan::default()
            };
        }
    }

    /// Masters that lose their data again and again, from the very start, under long leases.
    fn forget(&mut self, dice: &Dice) {
        self.faults.clear();
        self.keep_three_masters();
        (self.guard, self.rejoins) = ("auto", dice.chance(0.2));
        (self.length, self.slow_chance) = (self.scale * 16, dice.pick(&[0.0, 0.3]));
        self.late_chance /= 4.0;
        self.proxies.resize(2, self.proxies[0].clone());
        for proxy in &mut self.proxies {
            let (timeout, max_ttl) = (self.scale * 2, self.scale * 4);
            proxy.settings = Settings {
                timeout,
                max_ttl,
                left_out: 0,
            };
        }
        self.clients.resize(2, self.clients[0].clone());
        for (id, client) in self.clients.iter_mut().enumerate() {
            (client.id, client.name, client.proxy) = (id, 0, id);
            (client.asks_long_ttls, client.pace) = (1.0, self.scale / 4);
            client.extends = dice.pick(&[0.0, 0.5, 0.95]);
            client.forgets_heartbeat = if id == 0 { dice.pick(&[0.0, 1.0]) } else { 0.0 };
            client.hangs_up = 0.0;
        }
        let mut losers = dice.pick(&[1, 2]);
        if dice.chance(0.3) {
            self.proxies[1].settings.max_ttl /= 2;
            losers = 1;
        }
        let at = dice.up_to(self.scale * dice.pick(&[1, 2, 6]));
        let (before, loss) = (
            at.saturating_sub(dice.up_to(self.scale * 2)),
            dice.pick(&LOSSES),
        );
        for master in 0..losers {
            self.faults.push((before, Fault::Snapshot { master }));
            self.faults.push((at, Fault::LoseData { master, loss }));
        }
        // A proxy that sees the loss at once leaves little to go wrong.
        for proxy in 0..2 {
            let (master, from) = (0, dice.pick(&[0, at, at, self.length]));
            let length = at.saturating_sub(from) + dice.up_to(self.scale * dice.pick(&[1, 4]));
            if from < self.length {
                self.faults.push((
                    from,
                    Fault::Cut {
                        proxy,
                        master,
                        length,
                    },
                ));
            }
        }
        self.faults.sort_by_key(|(at, _)| *at);
        self.masters
            .iter_mut()
            .for_each(|clock| clock.offset_us %= self.scale as i64);
    }

    pub(super) fn keep_three_masters(&mut self) {
        self.masters.truncate(3);
        self.proxies
            .iter_mut()
            .for_each(|proxy| proxy.delays.truncate(3));
    }

    fn skew_clocks(&mut self, dice: &Dice) {
        let (drifts, proxies_differ) = (dice.chance(0.5), dice.pick(&[0, 5 * MS, 100_000 * MS]));
        // Fences outlive a loss of data only if the masters' clocks are within `max_ttl`.
        let most = if self.loses_data() {
            self.scale
        } else {
            100_000 * MS
        };
        let masters_differ = dice.pick(&[0, 0, MS, most]);
        let clock = |spread: Micros| Clock {
            offset_us: dice.up_to(spread) as i64 - spread as i64 / 2,
            fast_ppm: if drifts {
                dice.pick(&[0, 100, MAX_DRIFT_PPM])
            } else {
                0
            },
        };
        self.masters.fill_with(|| clock(masters_differ));
        for proxy in &mut self.proxies {
            proxy.clock = clock(proxies_differ);
        }
    }
}
