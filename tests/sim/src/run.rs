//! One run of a scenario: faults and clients first, then calm, then the verdict.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use futures::future::join_all;
use redlock_proxy::lock::simulation;

use crate::adopted::{self, Library};
use crate::aim::aim;
use crate::dice::Dice;
use crate::executor::{Executor, Micros};
use crate::fleet::Fleet;
use crate::habits::User;
use crate::history::{Broken, NAMES, Violation};
use crate::master::Event;
use crate::mutations::{Change, Mutation};
use crate::redis::Scripts;
use crate::scenario::{ClientPlan, Scenario};
use crate::world::World;
use crate::{calm, invariants, safety};

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub grants: usize,
    /// The earliest of each kind.
    pub violations: Vec<Violation>,
    pub transcript: Vec<(Micros, String)>,
    /// The scripts that the first master was sent. Like the transcript, only for a replay.
    pub requests: Vec<Vec<Vec<u8>>>,
}

/// Runs scenarios on this thread, with or without a mutation.
pub struct Simulator {
    scripts: Rc<Scripts>,
    mutation: Option<Change>,
}

impl Simulator {
    pub fn new(mutation: Option<&Mutation>) -> Self {
        let mutation = mutation.map(|mutation| mutation.change);
        let patch = match mutation {
            Some(Change::Lua(rule, replacement) | Change::Both(_, rule, replacement)) => {
                Some((rule, replacement))
            }
            _ => None,
        };
        let scripts = Rc::new(Scripts::new(patch));
        Self { scripts, mutation }
    }

    pub fn run(&self, scenario: &Scenario) -> Outcome {
        self.play(scenario, false)
    }

    pub fn replay(&self, scenario: &Scenario) -> Outcome {
        self.play(scenario, true)
    }

    fn play(&self, scenario: &Scenario, keeps_transcript: bool) -> Outcome {
        simulation::leave_out(match self.mutation {
            Some(Change::Rust(rule) | Change::Both(rule, ..)) => Some(rule),
            _ => None,
        });
        simulation::narrow_to(scenario.window);
        let is_used = |name: &usize| scenario.uses_name(*name);
        let executor = Rc::<Executor>::default();
        let world = Rc::new(World {
            scenario: scenario.clone(),
            executor: Rc::clone(&executor),
            scripts: Rc::clone(&self.scripts),
            history: RefCell::default(),
            has_faults: Cell::new(true),
            expiries: vec![Cell::default(); scenario.masters.len()],
            names: (0..NAMES.len()).filter(is_used).collect(),
            latest_expiries: Default::default(),
            dropped_lists: RefCell::default(),
            aimed_faults: Cell::default(),
            settles_at: Cell::default(),
            transcript: keeps_transcript.then(RefCell::default),
        });
        let (fleet, is_over) = (Fleet::start(Rc::clone(&world)), Rc::new(Cell::new(false)));
        executor.spawn(
            &Rc::default(),
            Box::pin(direct(Rc::clone(&fleet), Rc::clone(&is_over))),
        );
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| executor.run(|| is_over.get()))) {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            world.report(Broken::Panic, text.unwrap_or_default().to_owned());
        }
        world.has_faults.set(false);
        fleet.shut_down();

        let mut history = world.history.take();
        let mut violations = safety::check(scenario, &history);
        violations.extend(adopted::check(scenario, &history));
        violations.append(&mut history.violations);
        violations.sort_by_key(|violation| (violation.broken, violation.at));
        violations.dedup_by_key(|violation| violation.broken);
        Outcome {
            grants: history.holds.len() + history.leases.all.len(),
            violations,
            transcript: world
                .transcript
                .as_ref()
                .map(RefCell::take)
                .unwrap_or_default(),
            requests: fleet.masters[0].requests.take(),
        }
    }
}

async fn direct(fleet: Rc<Fleet>, is_over: Rc<Cell<bool>>) {
    let (world, scenario) = (&fleet.world, &fleet.world.scenario);
    for (at, fault) in scenario.faults.iter().copied() {
        let fleet = Rc::clone(&fleet);
        world.executor.at(at, move || fleet.apply(fault));
    }
    let calmed = Rc::clone(world);
    world.executor.at(scenario.length, move || {
        calmed.note(|| "The faults stop.".to_owned());
        calmed.has_faults.set(false);
    });
    world.disturb_until(scenario.length);
    if invariants::are_at_risk(scenario) {
        observe_masters(&fleet);
        let watch = invariants::watch(Rc::clone(&fleet));
        world.executor.spawn(&Rc::default(), Box::pin(watch));
    }
    let clients = scenario.clients.iter().cloned();
    let work = async |plan: ClientPlan| match plan.is_library {
        true => Library::work(Rc::clone(&fleet), plan).await,
        false => User::work(Rc::clone(&fleet), plan).await,
    };
    join_all(clients.map(work)).await;
    world.executor.sleep_until(scenario.length + 1).await;
    if scenario.has_calm {
        calm::check(&fleet).await;
    }
    is_over.set(true);
}

fn observe_masters(fleet: &Rc<Fleet>) {
    for (index, master) in fleet.masters.iter().enumerate() {
        let (fleet, written) = (Rc::clone(fleet), RefCell::default());
        let dice = Dice::new(fleet.world.scenario.seed, "aim", index);
        master
            .observer
            .replace(Some(Box::new(move |event: Event<'_>| {
                if let Some(step) = event.step {
                    invariants::after_step(&fleet, index, step, &mut written.borrow_mut());
                }
                aim(&fleet, &dice, index, event);
            })));
    }
}
