//! The seeds whose clients lock through adopted keys.

use super::{ClientPlan, Scenario};
use crate::dice::Dice;

/// Seeds from this one on are of that family.
pub const FIRST_ADOPTED_SEED: u64 = 2_000_000_000;

impl Scenario {
    pub fn adopts_keys(&self) -> bool {
        self.seed >= FIRST_ADOPTED_SEED
    }

    /// Keeps the faults that were drawn. Some native clients stay, as rivals.
    pub(super) fn adopt_keys(&mut self, dice: &Dice) {
        let has_late_writes = !self.changes_list() && !self.loses_data() && dice.chance(0.5);
        if has_late_writes {
            self.invite_late_writes(dice);
        }
        for client in &mut self.clients {
            client.is_library = client.id == 0 && client.is_unlucky == 0.0 || dice.chance(0.7);
            client.breaks_locks = 0.0;
            if client.is_library {
                client.is_unlucky = dice.pick(&[0.0, 0.5]) * f64::from(has_late_writes);
            }
        }
    }

    /// Long leases, and commands that fail with their writes on the way. The client goes on through
    /// another proxy, which overtakes those.
    fn invite_late_writes(&mut self, dice: &Dice) {
        self.sharpen(dice);
        self.break_chance = dice.pick(&[0.0, 0.05, 0.2]);
        self.late_chance = dice.pick(&[0.02, 0.2, 0.4]);
        self.proxies.push(self.proxies[0].clone());
        for proxy in &mut self.proxies {
            proxy.settings.timeout = self.scale / 2;
        }
        self.clients.truncate(dice.pick(&[1, 2, 2]));
        for client in &mut self.clients {
            *client = ClientPlan {
                pace: self.scale / dice.pick(&[10, 40]),
                ttl: self.scale * 4,
                extends: dice.pick(&[0.3, 0.6, 0.9]),
                changes_proxies: 1.0,
                overstays: dice.pick(&[0.0, 0.2]),
                ..client.clone()
            };
        }
    }
}
