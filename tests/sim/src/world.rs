//! What every part of one run shares.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::dice::Dice;
use crate::executor::{Executor, Micros, Thread};
use crate::history::{Broken, History, NAMES, Violation};
use crate::redis::Scripts;
use crate::scenario::Scenario;

pub struct World {
    pub scenario: Scenario,
    pub executor: Rc<Executor>,
    pub scripts: Rc<Scripts>,
    pub history: RefCell<History>,
    /// While this holds, messages are late, connections break and threads stand still.
    pub has_faults: Cell<bool>,
    /// When all that the faults have held up will have arrived.
    pub settles_at: Cell<Micros>,
    /// Those that the clients use while the faults last.
    pub names: Vec<usize>,
    /// For each master, when the first name's key runs out there. Delays are aimed at these.
    pub expiries: Vec<Cell<Micros>>,
    /// For each name, the latest that its key has been set to run out anywhere.
    pub latest_expiries: [Cell<Micros>; NAMES.len()],
    /// The lists that have ended in a pause, after which fences rest on the masters' clocks.
    pub dropped_lists: RefCell<Vec<String>>,
    pub aimed_faults: Cell<u32>,
    /// Kept only for a replay.
    pub transcript: Option<RefCell<Vec<(Micros, String)>>>,
}

impl World {
    pub fn now(&self) -> Micros {
        self.executor.now()
    }

    pub fn disturb_until(&self, end: Micros) {
        self.settles_at.update(|earlier| earlier.max(end));
    }

    /// Called by a proxy's thread in the middle of a step.
    pub fn maybe_interrupt(&self, thread: &Thread, dice: &Dice) {
        let chance = self.scenario.interrupt_chance;
        if chance > 0.0 && self.has_faults.get() && !thread.is_dead() && dice.chance(chance) {
            let length = dice.up_to(self.scenario.scale * 3);
            self.note(|| format!("  a proxy's thread stands still for {length} µs"));
            self.disturb_until(self.now() + length);
            self.executor.interrupt(thread, length);
        }
    }

    pub fn report(&self, broken: Broken, details: String) {
        let at = self.now();
        let violation = Violation {
            broken,
            at,
            details,
        };
        self.history.borrow_mut().violations.push(violation);
    }

    pub fn note(&self, line: impl FnOnce() -> String) {
        if let Some(transcript) = &self.transcript {
            transcript.borrow_mut().push((self.now(), line()));
        }
    }
}
