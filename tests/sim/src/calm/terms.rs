//! Once all is calm: repeats and nested locks pass the line, watchers are told, and in a crowd of
//! every kind nobody starves or deadlocks.

use std::rc::Rc;

use futures::future::{join, join_all, select};
use redlock_proxy::resp::Value;

use super::client;
use crate::client::{Client, shown};
use crate::dice::Dice;
use crate::executor::{MS, Micros};
use crate::fleet::Fleet;
use crate::history::{BUSY_NEIGHBOUR, Broken, FIRST_OF_CROWD, Kind, NAMES, Terms, UNWANTED};
use crate::proxy::Connection;

struct Witness {
    client: Client,
    dice: Dice,
    round_trip: Micros,
}

pub async fn check(fleet: &Rc<Fleet>, round_trip: Micros) {
    let witness = Witness {
        client: client(fleet, "the witness", UNWANTED),
        dice: Dice::new(fleet.world.scenario.seed, "witness", 0),
        round_trip,
    };
    match witness.dice.up_to(5) {
        0 => witness.check_nesting().await,
        1 if round_trip < fleet.world.scenario.scale / 3 => witness.check_watch().await,
        2 => witness.check_crowd().await,
        _ => {}
    }
}

impl Witness {
    async fn check_nesting(&self) {
        let (world, client, dice) = (&self.client.fleet.world, &self.client, &self.dice);
        let has_holder = dice.chance(0.6);
        let terms = Terms {
            kind: dice.pick(&[
                Kind::Exclusive,
                Kind::Exclusive,
                Kind::Shared,
                Kind::Permit(2),
            ]),
            id: (!has_holder).then_some(usize::MAX),
            holder: has_holder.then_some(usize::MAX),
        };
        let lock = async |options| {
            self.lock(&[UNWANTED], &terms, options)
                .await
                .map(|it| it[0])
        };
        let Ok(mut outer) = lock("").await else {
            return;
        };
        let nest = async {
            world.executor.sleep(self.round_trip * 2).await;
            for _ in 0..3 {
                let due = world.now() + self.round_trip * 8 + 30 * MS;
                let inner = lock(dice.pick(&["", " WAIT 5000"])).await;
                let (is_valid, fence) =
                    client.with(outer, |it| (it.is_valid_at(world.now()), it.fence));
                let inherits = has_holder && terms.kind == Kind::Exclusive;
                if world.now() > due && client.with(outer, |it| it.is_valid_at(due)) {
                    world.report(Broken::NoProgress, "a repeat had to wait".to_owned());
                }
                match inner {
                    Ok(inner)
                        if is_valid && inherits && client.with(inner, |it| it.fence) != fence =>
                    {
                        world.report(
                            Broken::NestedFenceDiffers,
                            client.with(inner, |it| it.title()),
                        );
                    }
                    Ok(inner) if has_holder => {
                        client
                            .unlock(&self.connect(), std::mem::replace(&mut outer, inner))
                            .await;
                    }
                    Ok(inner) => outer = inner,
                    Err(reply) if is_valid => self.report_refusal("a repeat", reply),
                    Err(_) => {}
                }
            }
            client.unlock(&self.connect(), outer).await;
        };
        join(nest, self.demand(&[UNWANTED], Kind::Exclusive)).await;
    }

    async fn check_watch(&self) {
        let (world, via) = (&self.client.fleet.world, self.connect());
        let watch = async {
            let reply = via
                .call(&format!("LOCKWATCH {} 0 2000", NAMES[UNWANTED].name))
                .await;
            (reply, world.now())
        };
        let change = async {
            world.executor.sleep(self.round_trip * 8 + 20 * MS).await;
            self.lock(&[UNWANTED], &Terms::default(), "").await
        };
        if let ((reply, at), Ok(holds)) = join(watch, change).await {
            let (fence, granted) = self.client.with(holds[0], |it| (it.fence, it.granted));
            let is_in_time = at < granted + self.round_trip * 4 + 30 * MS;
            if !is_in_time || !shown(reply.as_ref()).contains(&format!("fence, {fence}")) {
                world.report(Broken::WatcherNotTold, shown(reply.as_ref()));
            }
            self.client.unlock(&self.connect(), holds[0]).await;
        }
    }

    async fn check_crowd(&self) {
        let (dice, names) = (&self.dice, [UNWANTED, BUSY_NEIGHBOUR, FIRST_OF_CROWD]);
        let member = async || {
            for _ in 0..2 {
                let (first, step) = (dice.index(3), dice.pick(&[1, 2]));
                let some =
                    (0..dice.pick(&[1, 1, 2, 2, 3])).map(|it| names[(first + it * step) % 3]);
                let some: Vec<_> = some.collect();
                let permit = if some.len() == 1 {
                    Kind::Permit(2)
                } else {
                    Kind::Exclusive
                };
                let kind = dice.pick(&[Kind::Exclusive, Kind::Exclusive, Kind::Shared, permit]);
                self.demand(&some, kind).await;
            }
        };
        // Their holds overlap, so the lock is never free by chance.
        let reader = async || {
            loop {
                self.demand(&[UNWANTED], Kind::Shared).await;
            }
        };
        let readers = Box::pin(join(reader(), reader()));
        select(join_all((0..6).map(|_| member())), readers).await;
    }

    async fn demand(&self, names: &[usize], kind: Kind) {
        let world = &self.client.fleet.world;
        let terms = Terms {
            kind,
            ..Terms::default()
        };
        let patience = 60 * (world.scenario.scale + 6 * self.round_trip);
        match self
            .lock(names, &terms, &format!(" WAIT {}", patience / MS))
            .await
        {
            Ok(holds) => {
                world
                    .executor
                    .sleep(self.dice.up_to(world.scenario.scale / 2))
                    .await;
                let via = self.connect();
                join_all(holds.into_iter().map(|hold| self.client.unlock(&via, hold))).await;
            }
            Err(reply) => self.report_refusal("a waiter", reply),
        }
    }

    async fn lock(
        &self,
        names: &[usize],
        terms: &Terms,
        options: &str,
    ) -> Result<Vec<usize>, Option<Value>> {
        let (via, scale) = (self.connect(), self.client.fleet.world.scenario.scale);
        let ttl = via.proxy().settings.get().max_ttl.min(scale * 12);
        self.client.lock_all(&via, names, ttl, terms, options).await
    }

    fn connect(&self) -> Connection {
        let proxies = &self.client.fleet.proxies;
        let workers = proxies[self.dice.index(proxies.len())].workers();
        Connection::to(&workers[self.dice.index(workers.len())])
    }

    fn report_refusal(&self, who: &str, reply: Option<Value>) {
        let details = format!("{who} gets {}", shown(reply.as_ref()));
        self.client.fleet.world.report(Broken::NoProgress, details);
    }
}
