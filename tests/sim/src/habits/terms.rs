//! What a client does that has shared locks, permits, ids, a holder or several names.

use futures::future::{Either, join3, select};

use super::User;
use crate::history::{Kind, Terms};
use crate::proxy::Connection;
use crate::scenario::Ways;

impl User {
    pub(super) async fn round_with_terms(&self, ways: &Ways, round: usize, options: &str) {
        let (dice, scale) = (&self.dice, self.client.fleet.world.scenario.scale);
        let (names, mut terms) = self.draw_terms(ways, round);
        let (first, second) = (self.connect(), self.connect());
        let has_id = terms.id.is_some();
        let (repeats, cancels) = (has_id && dice.chance(0.4), has_id && dice.chance(0.1));
        let repeat = async {
            if !repeats {
                return Vec::new();
            }
            self.pause(scale / dice.pick(&[2, 20, 400])).await;
            self.ask(&second, &names, &terms, options, false).await
        };
        let cancel = async {
            if cancels {
                self.pause(scale / 2).await;
                self.client.cancel(&self.connect(), names[0], &terms).await;
            }
        };
        let hangs_up = dice.chance(if repeats { 0.5 } else { self.plan.hangs_up });
        let asking = self.ask(&first, &names, &terms, options, hangs_up);
        let (mut holds, repeated, ()) = join3(asking, repeat, cancel).await;
        holds.extend(repeated);

        // Hand over hand, so that the first hold is long gone when the last is granted.
        while terms.holder.is_some() && !self.is_time_up() && dice.chance(0.6) {
            terms = Terms {
                id: None,
                kind: dice.pick(&[terms.kind, terms.kind, self.draw_kind(ways, names.len())]),
                ..terms
            };
            self.pause(self.plan.pace / 2).await;
            let nested = self.ask(&self.connect(), &names, &terms, "", false).await;
            for hold in std::mem::replace(&mut holds, nested) {
                if !dice.chance(0.1) {
                    self.client.unlock(&self.connect(), hold).await;
                }
            }
        }
        while let Some(hold) = holds.pop().filter(|_| !dice.chance(self.plan.abandons)) {
            self.hold(hold).await;
        }
        if terms.id.is_some() && !self.is_time_up() && dice.chance(0.2) {
            // As when a repeat has been on its way all this time.
            for hold in self.ask(&second, &names, &terms, "", false).await {
                self.client.unlock(&second, hold).await;
            }
        }
    }

    async fn ask(
        &self,
        via: &Connection,
        names: &[usize],
        terms: &Terms,
        options: &str,
        hangs_up: bool,
    ) -> Vec<usize> {
        let world = &self.client.fleet.world;
        let patience = match hangs_up {
            true => (self.dice).up_to(world.scenario.scale / self.dice.pick(&[1, 10])),
            false => world.scenario.scale * 1000,
        };
        let asking = Box::pin(
            self.client
                .lock_all(via, names, self.ttl(via), terms, options),
        );
        match select(asking, world.executor.sleep(patience)).await {
            Either::Left((holds, _)) => holds.unwrap_or_default(),
            Either::Right(_) => {
                world.note(|| format!("{} hangs up", self.client.title));
                Vec::new()
            }
        }
    }

    fn draw_terms(&self, ways: &Ways, round: usize) -> (Vec<usize>, Terms) {
        let (dice, own) = (&self.dice, self.client.name);
        let names = match dice.chance(ways.takes_both_names) {
            true => vec![own, 1 - own],
            false => vec![own],
        };
        let terms = Terms {
            kind: self.draw_kind(ways, names.len()),
            id: (dice.chance(ways.has_id)).then_some(self.plan.id * 1000 + round),
            holder: (dice.chance(ways.has_holder)).then_some(self.plan.id % 3),
        };
        (names, terms)
    }

    fn draw_kind(&self, ways: &Ways, names: usize) -> Kind {
        if names == 1 && self.dice.chance(ways.takes_permit) {
            Kind::Permit(ways.permits)
        } else if self.dice.chance(ways.shares) {
            Kind::Shared
        } else {
            Kind::Exclusive
        }
    }
}
