//! Gives a scenario's clients ids, holders, shared locks, permits and several names.

use super::{Scenario, Ways};
use crate::dice::Dice;
use crate::history::FIRST_OF_CROWD;

impl Scenario {
    pub(super) fn add_terms(&mut self) {
        let dice = Dice::new(self.seed, "terms", 0);
        if self.clients[0].name >= FIRST_OF_CROWD {
            return;
        }
        let habit = || dice.pick(&[0.0, 0.0, 0.3, 0.9]);
        let ways = Ways {
            has_id: habit(),
            has_holder: habit(),
            shares: habit(),
            takes_permit: habit(),
            permits: dice.pick(&[1, 2, 2, 3]),
            takes_both_names: habit() / 2.0,
        };
        let (count, least) = (self.clients.len(), dice.pick(&[2, 3, 3, 4]));
        for id in count..least {
            let mut client = self.clients[id % count].clone();
            (client.id, client.proxy) = (id, id % self.proxies.len());
            client.rounds = client.rounds.min(60);
            self.clients.push(client);
        }
        for client in self.clients.iter_mut().filter(|_| dice.chance(0.9)) {
            client.ways = Some(ways.clone());
        }
    }

    pub fn has_terms(&self) -> bool {
        self.clients.iter().any(|client| client.ways.is_some())
    }

    pub fn uses_name(&self, name: usize) -> bool {
        let takes_both = |ways: &Ways| ways.takes_both_names > 0.0 && name < 2;
        (self.clients.iter()).any(|it| it.name == name || it.ways.as_ref().is_some_and(takes_both))
    }
}
