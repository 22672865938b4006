//! Scenarios in which masters restart, and lists change, under long leases.

use super::draw::LOSSES;
use super::{ClientPlan, Fault, Loss, Scenario, Settings};
use crate::dice::Dice;
use crate::executor::{MS, Micros};

/// About how much longer than `max_ttl` a change of the list takes to be finished.
const SETTLING: Micros = 1900 * MS;

impl Scenario {
    /// Masters lose their data in turn or together, while the proxies that copy to them stall and die.
    pub(super) fn restart_masters(&mut self, dice: &Dice) {
        if dice.chance(0.7) {
            self.keep_three_masters();
        }
        let max_ttl = self.scale * dice.pick(&[3, 12, 30, 30, 30]);
        self.prepare(dice, max_ttl, self.scale * 20);
        (self.rejoins, self.is_durable) = (dice.chance(0.95), dice.chance(0.15));
        self.has_aimed_faults = dice.chance(0.7);
        match dice.up_to(5) {
            0 => self.clients[0].is_unlucky = 0.7,
            1 => self.lock_on_a_bare_quorum(dice),
            2 => {
                // The other proxy can then finish a rejoin while this one's votes are on their way.
                let delays = self.proxies[1].delays.iter_mut().enumerate();
                let there = |master| self.scale / 16 * if master == 0 { 1 } else { 12 };
                delays.for_each(|(master, it)| *it = [there(master), 50]);
                self.proxies[0].delays.fill([50, 50]);
                self.clients.truncate(1);
                (self.slow_chance, self.has_aimed_faults) = (0.0, true);
                (self.clients[0].abandons, self.clients[0].asks_long_ttls) = (0.0, 1.0);
            }
            3 => {
                // Two copiers that start together are then a few steps apart.
                let (near, eighths) = (self.proxies[0].delays.clone(), dice.between(9..=20));
                let further = |delays: [Micros; 2]| delays.map(|it| it * eighths / 8);
                self.proxies[1].delays = near.into_iter().map(further).collect();
            }
            4 if dice.chance(0.3) => return self.release_after_a_snapshot(),
            _ => {}
        }
        // One master keeps its data, or else they may all look new.
        let (keeper, mut at) = (self.masters.len() - 1, self.scale * 3);
        for _ in 0..dice.pick(&[1, 1, 2, 3]) {
            at += dice.up_to(self.scale * 4);
            self.lose_data(dice, dice.index(keeper), at);
            if self.is_durable && dice.chance(0.7) {
                let loss = Loss::RestartWithData;
                let others = (1..=keeper).map(|master| (at, Fault::LoseData { master, loss }));
                self.faults.extend(others);
            }
            for _ in 0..dice.pick(&[0, 0, 1, 2]) {
                self.disturb(dice, at - self.scale * 2 + dice.up_to(self.scale * 4), None);
            }
            at += self.scale * dice.pick(&[0, 2, 2]);
        }
        self.faults.sort_by_key(|(at, _)| *at);
    }

    /// With no later hold on that name to take the old one's place.
    fn release_after_a_snapshot(&mut self) {
        self.has_aimed_faults = false;
        self.clients.truncate(1);
        let client = &mut self.clients[0];
        (client.rounds, client.pace, client.asks_long_ttls) = (1, self.scale * 2, 1.0);
        (client.abandons, client.extends, client.overstays) = (0.0, 0.0, 0.0);
        let (master, loss) = (0, Loss::RestartFromSnapshot);
        let at = self.scale * 3;
        self.faults.push((at, Fault::Snapshot { master }));
        (self.faults).push((at * 2, Fault::LoseData { master, loss }));
    }

    /// The last master misses the grant, and the lease is extended only after the losses.
    fn lock_on_a_bare_quorum(&mut self, dice: &Dice) {
        let (master, length) = (self.masters.len() - 1, self.scale * 2);
        for proxy in 0..2 {
            self.faults.push((
                self.scale / 2,
                Fault::Cut {
                    proxy,
                    master,
                    length,
                },
            ));
        }
        for client in &mut self.clients {
            (client.pace, client.extends) = (self.scale * dice.pick(&[1, 4]), 0.9);
            (client.overstays, client.asks_long_ttls, client.keeps_alive) = (1.0, 1.0, 0.0);
        }
    }

    /// An operator, patient or not, adds and removes masters.
    pub(super) fn change_list(&mut self, dice: &Dice) {
        let (all, is_patient) = (self.masters.len(), dice.chance(0.6));
        let max_ttl = self.scale * dice.pick(if is_patient { &[4, 12] } else { &[12, 60] });
        let step_length = if is_patient {
            max_ttl + SETTLING
        } else {
            self.scale * dice.pick(&[5, 18])
        };
        let first_at = self.scale * 8;
        self.prepare(dice, max_ttl, first_at + step_length + self.scale * 20);
        self.rejoins = dice.chance(0.9);
        // The first master is in every list, so that each proxy can see every other's.
        let toggled = |left_out: u8| left_out ^ 1 << dice.between(1..=all as u64 - 1);
        let shrinks = dice.chance(0.6);
        let mut lists = vec![if shrinks { 0 } else { toggled(toggled(0)) }];
        for step in 0..2 {
            lists.push(match shrinks {
                true => lists[step] | 1 << (all - 1 - step),
                false => toggled(lists[step]),
            });
        }
        // Two new masters are a quorum of three, and could not know of one that they never reach.
        if all - lists[0].count_ones() as usize == 1 && all - lists[2].count_ones() as usize == 3 {
            lists[2] = lists[1];
        }
        if dice.chance(0.15) {
            lists[1] = lists[2];
        }
        let usual = self.proxies[0].settings;
        let with = |left_out| Settings { left_out, ..usual };
        self.proxies
            .iter_mut()
            .for_each(|it| it.settings = with(lists[0]));
        for _ in 0..3 {
            self.disturb(dice, dice.up_to(first_at), Some(with(lists[0])));
        }
        for proxy in 0..self.proxies.len() {
            let is_late = proxy > 0 && dice.chance(0.15);
            let at = |step| match is_late {
                true => self.length - 1,
                false => first_at + step_length * step + dice.up_to(self.scale * 3),
            };
            let steps = [(at(0), with(lists[1])), (at(1), with(lists[2]))];
            self.faults
                .extend(steps.map(|(at, settings)| match dice.chance(0.5) {
                    true => (at, Fault::Reload { proxy, settings }),
                    false => (at, Fault::RestartProxy { proxy, settings }),
                }));
        }
        for _ in 0..dice.pick(&[0, 0, 1, 2]) {
            let at = first_at + dice.pick(&[0, step_length]) + dice.up_to(self.scale * 6);
            self.lose_data(dice, 1 + dice.index(all - 1), at);
            self.disturb_links(dice, at + dice.up_to(self.scale * 2));
        }
        for client in &mut self.clients {
            (client.rounds, client.pace) = (dice.pick(&[3, 6, 12, 60]), self.scale);
        }
        match dice.up_to(3) {
            0 => self.clients[0].is_unlucky = 1.0,
            1 => self.lock_without_the_first_masters(first_at),
            _ => {}
        }
        self.faults.sort_by_key(|(at, _)| *at);
    }

    /// The last lease, and the last fence, are then known only to masters that may be removed.
    fn lock_without_the_first_masters(&mut self, until: Micros) {
        for (proxy, master) in
            (0..2).flat_map(|proxy| (0..(self.masters.len() - 1) / 2).map(move |it| (proxy, it)))
        {
            let length = until - self.scale;
            self.faults.push((
                self.scale,
                Fault::Cut {
                    proxy,
                    master,
                    length,
                },
            ));
        }
        for client in &mut self.clients {
            (client.rounds, client.pace) = (1, self.scale * 3);
            (client.abandons, client.asks_long_ttls) = (1.0, 1.0);
        }
    }

    /// Two proxies, the first of them near to every master, and a client on each.
    fn prepare(&mut self, dice: &Dice, max_ttl: Micros, length: Micros) {
        self.faults.clear();
        (self.guard, self.length, self.window) = ("auto", length, None);
        self.late_chance /= 8.0;
        self.break_chance /= 10.0;
        self.interrupt_chance /= 3.0;
        self.slow_chance = dice.pick(&[0.0, 0.15, 0.3]);
        self.proxies.resize(2, self.proxies[0].clone());
        for (index, proxy) in self.proxies.iter_mut().enumerate() {
            (proxy.settings.timeout, proxy.settings.max_ttl) = (self.scale, max_ttl);
            proxy.threads = 1;
            for delay in proxy.delays.iter_mut().flatten().filter(|_| index == 0) {
                *delay = 20 + *delay % 500;
            }
        }
        self.clients.resize(2, self.clients[0].clone());
        for (id, client) in self.clients.iter_mut().enumerate() {
            *client = ClientPlan {
                id,
                proxy: 1 - id,
                rounds: 60,
                pace: self.scale / dice.pick(&[1, 2, 6]),
                ttl: self.scale * 2,
                asks_long_ttls: dice.pick(&[0.5, 1.0, 1.0]),
                extends: dice.pick(&[0.0, 0.5, 0.9]),
                overstays: dice.pick(&[0.0, 0.3, 0.8]),
                abandons: dice.pick(&[0.0, 0.1, 0.5]),
                changes_proxies: client.changes_proxies / 2.0,
                waits: client.waits / 2.0,
                keeps_alive: client.keeps_alive,
                ..ClientPlan::default()
            };
        }
        for clock in &mut self.masters {
            clock.offset_us %= self.scale as i64 / 2;
        }
    }

    fn lose_data(&mut self, dice: &Dice, master: usize, at: Micros) {
        let loss = dice.pick(&LOSSES);
        if loss == Loss::RestartFromSnapshot {
            let before = at.saturating_sub(dice.up_to(self.scale * 4));
            self.faults.push((before, Fault::Snapshot { master }));
        }
        self.faults.push((at, Fault::LoseData { master, loss }));
    }

    fn disturb(&mut self, dice: &Dice, at: Micros, settings: Option<Settings>) {
        let (proxy, length) = (dice.index(2), dice.up_to(self.scale * 5));
        let settings = settings.unwrap_or(self.proxies[proxy].settings);
        match dice.up_to(5) {
            0 => self.faults.push((at, Fault::PauseProxy { proxy, length })),
            1 => self
                .faults
                .push((at, Fault::RestartProxy { proxy, settings })),
            _ => self.disturb_links(dice, at),
        }
    }

    fn disturb_links(&mut self, dice: &Dice, at: Micros) {
        let (proxy, master) = (dice.index(2), dice.index(self.masters.len()));
        let length = dice.up_to(self.scale * 8);
        self.faults.push(match dice.chance(0.4) {
            true => (
                at,
                Fault::Stall {
                    proxy,
                    master,
                    length,
                },
            ),
            false => (
                at,
                Fault::Cut {
                    proxy,
                    master,
                    length,
                },
            ),
        });
    }
}
