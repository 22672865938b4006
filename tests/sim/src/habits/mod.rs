//! What the clients do while faults happen.

mod terms;

use std::cell::Cell;
use std::rc::Rc;

use futures::future::{Either, join, select};

use crate::client::Client;
use crate::dice::Dice;
use crate::executor::{MS, Micros};
use crate::fleet::Fleet;
use crate::proxy::Connection;
use crate::scenario::{ClientPlan, Fault};

/// A client with the habits of its plan, careless ones too.
pub struct User {
    client: Client,
    plan: ClientPlan,
    dice: Dice,
    proxy: Cell<usize>,
}

impl User {
    pub async fn work(fleet: Rc<Fleet>, plan: ClientPlan) {
        let (title, name) = (format!("client {}", plan.id), plan.name);
        let user = Self {
            dice: Dice::new(fleet.world.scenario.seed, "client", plan.id),
            client: Client { fleet, title, name },
            proxy: Cell::new(plan.proxy),
            plan,
        };
        for round in 0..user.plan.rounds {
            user.pause(user.plan.pace).await;
            if user.is_time_up() {
                return;
            }
            user.round(round).await;
        }
    }

    async fn round(&self, round: usize) {
        let (world, dice, plan) = (&self.client.fleet.world, &self.dice, &self.plan);
        let (via, scale) = (self.connect(), world.scenario.scale);
        if dice.chance(plan.breaks_locks) {
            return self.client.break_lock(&via).await;
        }
        let mut options = String::new();
        if dice.chance(plan.waits) {
            options += &format!(" WAIT {}", dice.up_to(scale * 4) / MS);
        }
        let is_kept_alive = dice.chance(plan.keeps_alive);
        if is_kept_alive {
            options += " KEEPALIVE 0";
        }
        if let Some(ways) = &plan.ways {
            return self.round_with_terms(ways, round, &options).await;
        }
        let patience = if dice.chance(plan.hangs_up) {
            dice.up_to(scale)
        } else {
            scale * 1000
        };
        let asking = Box::pin(self.client.lock(&via, self.ttl(&via), &options));
        let hold = match select(asking, world.executor.sleep(patience)).await {
            Either::Left((Ok(hold), _)) => hold,
            Either::Left(_) => return,
            Either::Right(_) => return world.note(|| format!("{} hangs up", self.client.title)),
        };
        if is_kept_alive {
            self.rely_on_renewal(&via, hold).await;
        }
        if dice.chance(plan.abandons) {
            return;
        } else if dice.chance(plan.is_unlucky) {
            return self.leave_behind(hold).await;
        }
        self.hold(hold).await;
        if dice.chance(plan.forgets_heartbeat) {
            while !self.is_time_up() {
                self.pause(scale / 2).await;
                self.extend(hold).await;
            }
        }
    }

    /// Its UNLOCK misses a minority, and its heartbeat then keeps the hold there. Each time, the
    /// proxy dies before it can clean up.
    async fn leave_behind(&self, hold: usize) {
        let (fleet, proxy) = (&self.client.fleet, self.proxy.get());
        let (world, settings) = (&fleet.world, || fleet.proxies[proxy].settings.get());
        self.pause(self.plan.pace).await;
        for master in (0..(fleet.masters.len() - 1) / 2).filter(|_| !self.is_time_up()) {
            let length = world.scenario.scale / 2;
            fleet.apply(Fault::Cut {
                proxy,
                master,
                length,
            });
        }
        let connect = || Connection::to(&fleet.proxies[proxy].workers()[0]);
        self.client.unlock(&connect(), hold).await;
        while !self.is_time_up() {
            let settings = settings();
            fleet.apply(Fault::RestartProxy { proxy, settings });
            world.executor.sleep(settings.max_ttl / 3).await;
            (self
                .client
                .extend(&connect(), hold, settings.max_ttl, " RESET"))
            .await;
        }
    }

    /// The open connection is the promise, unless its proxy stands still or dies.
    async fn rely_on_renewal(&self, via: &Connection, hold: usize) {
        let (world, scenario) = (&self.client.fleet.world, &self.client.fleet.world.scenario);
        let working = world.executor.sleep(self.dice.up_to(scenario.scale * 4));
        select(via.closed(), working).await;
        let is_pause = |it: &Fault| matches!(it, Fault::PauseProxy { .. });
        if scenario.interrupt_chance == 0.0 && !scenario.has(is_pause) && !scenario.kills_proxies()
        {
            self.client
                .with(hold, |hold| hold.end = hold.end.max(world.now()));
        }
    }

    async fn hold(&self, hold: usize) {
        let (world, dice, plan) = (&self.client.fleet.world, &self.dice, &self.plan);
        let mut refusals = 0;
        while refusals < 3 && !self.is_time_up() && dice.chance(plan.extends) {
            self.dawdle(hold).await;
            let is_extended = match dice.chance(0.1) {
                true => join(self.extend(hold), self.extend_later(hold)).await.0,
                false => self.extend(hold).await,
            };
            refusals += usize::from(!is_extended);
            if !is_extended && dice.chance(0.4) {
                return;
            }
        }
        self.dawdle(hold).await;
        let via = self.connect();
        let unlock = self.client.unlock(&via, hold);
        match dice.up_to(if plan.extends > 0.0 { 15 } else { 0 }) {
            1 => drop(join(unlock, self.extend(hold)).await),
            2 => {
                unlock.await;
                self.pause(world.scenario.scale).await;
                self.extend(hold).await;
            }
            _ => unlock.await,
        }
    }

    async fn extend(&self, hold: usize) -> bool {
        let via = self.connect();
        let option = self.dice.pick(&["", " RESET", " RESET"]);
        self.client.extend(&via, hold, self.ttl(&via), option).await
    }

    async fn extend_later(&self, hold: usize) {
        self.pause(self.client.fleet.world.scenario.scale).await;
        self.extend(hold).await;
    }

    /// A short pause, or one that ends near the end of the lease.
    async fn dawdle(&self, hold: usize) {
        let (world, scale) = (
            &self.client.fleet.world,
            self.client.fleet.world.scenario.scale,
        );
        if !self.dice.chance(self.plan.overstays) {
            return self
                .pause(self.plan.pace * u64::from(!self.plan.works_briefly))
                .await;
        }
        let left = self
            .client
            .with(hold, |hold| hold.end)
            .saturating_sub(world.now());
        let near_end = left.min(scale * 3).saturating_sub(scale / 4) + self.dice.up_to(scale / 2);
        world.executor.sleep(near_end).await;
    }

    fn ttl(&self, via: &Connection) -> Micros {
        match self.dice.chance(self.plan.asks_long_ttls) {
            true => via.proxy().settings.get().max_ttl,
            false => self.dice.between(self.plan.ttl / 2..=self.plan.ttl),
        }
    }

    fn connect(&self) -> Connection {
        let proxies = &self.client.fleet.proxies;
        if self.dice.chance(self.plan.changes_proxies) {
            self.proxy.set(self.dice.index(proxies.len()));
        }
        let workers = proxies[self.proxy.get()].workers();
        Connection::to(&workers[self.dice.index(workers.len())])
    }

    async fn pause(&self, usual: Micros) {
        let length = self.dice.up_to(usual * 2);
        self.client.fleet.world.executor.sleep(length).await;
    }

    fn is_time_up(&self) -> bool {
        !self.client.fleet.world.has_faults.get()
    }
}
