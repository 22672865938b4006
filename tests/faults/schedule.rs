//! The seeded schedule of faults. Pure: one seed always gives the same rounds.

use std::str::FromStr;

use rand::rngs::StdRng;
use rand::seq::{IteratorRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use testbed::Direction::{self, Replies, Requests};

use crate::history::Millis;
use crate::rig::{GROUP_SIZE, Guard, PROXIES};
use crate::workload::MAX_TTL;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    /// Down for a while, then back empty.
    Crash,
    /// Back empty at once.
    Restart,
    /// Restarts, at the fault's end, from a snapshot taken at its beginning.
    RollBack,
    FlushAll,
    ScriptFlush,
    Freeze,
    Cut,
    Delay(Direction, Millis),
    Stall(Direction),
    Discard(Direction),
    /// The link breaks, and requests that were on it arrive after those on its successor.
    Strand,
    KillProxy,
    FreezeProxy,
}

const HARMS: [Harm; 16] = [
    Harm::Crash,
    Harm::Restart,
    Harm::RollBack,
    Harm::FlushAll,
    Harm::ScriptFlush,
    Harm::Freeze,
    Harm::Cut,
    Harm::Delay(Requests, 30),
    Harm::Delay(Replies, 120),
    Harm::Stall(Requests),
    Harm::Stall(Replies),
    Harm::Discard(Requests),
    Harm::Discard(Replies),
    Harm::Strand,
    Harm::KillProxy,
    Harm::FreezeProxy,
];

impl Harm {
    fn loses_data(self) -> bool {
        use Harm::{Crash, FlushAll, Restart, RollBack};
        matches!(self, Crash | Restart | RollBack | FlushAll)
    }

    fn needs_proxy_to_itself(self) -> bool {
        matches!(self, Self::KillProxy | Self::FreezeProxy)
    }
}

/// A harm to the master, to the proxy, or to the link between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub harm: Harm,
    pub master: usize,
    pub proxy: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Begin(Fault),
    End(Fault),
    Pause(Millis),
    /// Gives one proxy a file that lists these masters, by a reload or a restart.
    Relist {
        proxy: usize,
        listed: Listed,
        restarts: bool,
    },
    /// Waits for `check --settled`.
    Settle,
}

/// Which masters of a group are in the file.
pub type Listed = [bool; GROUP_SIZE];
const FEWEST_LISTED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    /// Every harm, on a list that stays.
    Mixed,
    /// A minority loses its data, and must rejoin, since `max_ttl` outlasts the run.
    Rejoin,
    /// As `Mixed`, while one master after another is added or removed.
    Changes,
}

impl FromStr for Scenario {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        match name {
            "mixed" => Ok(Self::Mixed),
            "rejoin" => Ok(Self::Rejoin),
            "changes" => Ok(Self::Changes),
            _ => Err(()),
        }
    }
}

pub struct Schedule {
    rng: StdRng,
    scenario: Scenario,
    listed: Listed,
    groups: usize,
    /// `auto` promises nothing once all of a group's masters have lost their data, if a new proxy
    /// reaches them first. Under it, the first master of each group keeps its data.
    spare_first_master: bool,
    /// Dealt in turn, so that even a short run meets them all.
    deck: Vec<Harm>,
    rounds: usize,
}

impl Schedule {
    pub fn new(seed: u64, scenario: Scenario, groups: usize, guard: Guard) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            scenario,
            listed: [true; GROUP_SIZE],
            groups,
            spare_first_master: guard == Guard::Auto && scenario != Scenario::Rejoin,
            deck: Vec::new(),
            rounds: 0,
        }
    }

    /// A few overlapping faults in one group, all ended by the last step.
    pub fn next_round(&mut self) -> Vec<Step> {
        self.rounds += 1;
        if self.scenario == Scenario::Rejoin {
            let faults = self.disturb_a_rejoin();
            return [self.overlap(faults), vec![Step::Settle]].concat();
        }
        let faults = match self.rounds % 8 {
            3 => self.break_a_bare_quorum(),
            6 => self.wipe_a_majority(),
            _ => self.mix(),
        };
        let steps = self.overlap(faults);
        match self.scenario {
            Scenario::Changes => self.change_the_list_during(steps),
            _ => steps,
        }
    }

    fn overlap(&mut self, mut faults: Vec<Fault>) -> Vec<Step> {
        let mut steps = Vec::new();
        for &fault in &faults {
            steps.extend([Step::Begin(fault), self.pause(MAX_TTL / 5)]);
        }
        steps.push(self.pause(MAX_TTL * 5 / 4));
        faults.shuffle(&mut self.rng);
        for &fault in &faults {
            steps.extend([Step::End(fault), self.pause(MAX_TTL / 10)]);
        }
        steps.push(self.pause(MAX_TTL * 3 / 2));
        steps
    }

    /// Two masters lose their data. A third, and the proxy that may be copying, are then harmed.
    fn disturb_a_rejoin(&mut self) -> Vec<Fault> {
        let losses = HARMS.into_iter().filter(|harm| harm.loses_data());
        let mut harms = losses.choose_multiple(&mut self.rng, 2);
        let is_mild = |harm: &Harm| !harm.loses_data() && !harm.needs_proxy_to_itself();
        harms.extend(HARMS.into_iter().filter(is_mild).choose(&mut self.rng));
        harms.push([Harm::FreezeProxy, Harm::KillProxy][self.rounds % 2]);
        self.aim(&harms, |rng| rng.random_range(0..PROXIES))
    }

    /// Each proxy hears of the change at a moment of its own, and one dies before it has settled.
    fn change_the_list_during(&mut self, mut steps: Vec<Step>) -> Vec<Step> {
        let count = self.listed.iter().filter(|is_listed| **is_listed).count();
        let adds = count == FEWEST_LISTED || count < GROUP_SIZE && self.rng.random();
        // The first stays, since it may be the one that keeps its data.
        let candidates = (1..GROUP_SIZE).filter(|&master| self.listed[master] != adds);
        let master = candidates
            .choose(&mut self.rng)
            .expect("a master to change");
        self.listed[master] = adds;
        for proxy in 0..PROXIES {
            let (listed, restarts) = (self.listed, self.rng.random_bool(0.3));
            let position = self.rng.random_range(0..=steps.len());
            steps.insert(
                position,
                Step::Relist {
                    proxy,
                    listed,
                    restarts,
                },
            );
        }
        let proxy = self.rng.random_range(0..PROXIES);
        let at_once = |harm| {
            let fault = Fault {
                harm,
                master,
                proxy,
            };
            [Step::Begin(fault), Step::End(fault)]
        };
        if adds {
            // A master that was removed is stopped, so it comes back empty.
            steps.splice(0..0, at_once(Harm::Restart));
        }
        steps.push(self.pause(MAX_TTL * 5 / 2));
        steps.extend(at_once(Harm::KillProxy));
        // A change that comes too early may cost a pause, but never a second holder.
        if self.rounds % 4 != 2 {
            steps.push(Step::Settle);
        }
        steps
    }

    /// One proxy's clients win on three masters only, and then one of the three forgets.
    fn break_a_bare_quorum(&mut self) -> Vec<Fault> {
        let proxy = self.rng.random_range(0..PROXIES);
        let harms = [Harm::Cut, Harm::Cut, self.wipe()];
        self.aim(&harms, |_| proxy)
    }

    fn wipe_a_majority(&mut self) -> Vec<Fault> {
        let most = GROUP_SIZE - usize::from(self.spare_first_master);
        let count = self.rng.random_range(GROUP_SIZE / 2 + 1..=most);
        let harms: Vec<Harm> = (0..count).map(|_| self.wipe()).collect();
        self.aim(&harms, |_| 0)
    }

    fn mix(&mut self) -> Vec<Fault> {
        let mut harms = Vec::new();
        for _ in 0..self.rng.random_range(2..GROUP_SIZE) {
            let harm = self.deal();
            harms.push(harm);
            if harm.needs_proxy_to_itself() {
                break;
            }
        }
        self.aim(&harms, |rng| rng.random_range(0..PROXIES))
    }

    /// Gives each harm a different master of one group.
    fn aim(&mut self, harms: &[Harm], proxy: impl Fn(&mut StdRng) -> usize) -> Vec<Fault> {
        let first = self.rng.random_range(0..self.groups) * GROUP_SIZE;
        let mut masters: Vec<usize> = (first..first + GROUP_SIZE).collect();
        let hits_the_spared = |masters: &[usize]| {
            let mut pairs = harms.iter().zip(masters);
            pairs.any(|(harm, &master)| harm.loses_data() && master == first)
        };
        masters.shuffle(&mut self.rng);
        while self.spare_first_master && hits_the_spared(&masters) {
            masters.shuffle(&mut self.rng);
        }
        (harms.iter().zip(masters))
            .map(|(&harm, master)| Fault {
                harm,
                master,
                proxy: proxy(&mut self.rng),
            })
            .collect()
    }

    fn deal(&mut self) -> Harm {
        if self.deck.is_empty() {
            self.deck = HARMS.to_vec();
            self.deck.shuffle(&mut self.rng);
        }
        self.deck.remove(0)
    }

    fn wipe(&mut self) -> Harm {
        match self.rng.random() {
            true => Harm::Restart,
            false => Harm::FlushAll,
        }
    }

    fn pause(&mut self, longest: Millis) -> Step {
        Step::Pause(self.rng.random_range(0..=longest))
    }
}

fn first_faults(seed: u64, guard: Guard) -> impl Iterator<Item = Fault> {
    let mut schedule = Schedule::new(seed, Scenario::Mixed, 2, guard);
    std::iter::repeat_with(move || schedule.next_round())
        .flatten()
        .filter_map(|step| match step {
            Step::Begin(fault) => Some(fault),
            _ => None,
        })
}

#[test]
fn a_seed_fixes_the_schedule() {
    let faults = |seed| first_faults(seed, Guard::Auto).take(50).collect::<Vec<_>>();
    assert_eq!(faults(7), faults(7));
    assert_ne!(faults(7), faults(8));
}

#[test]
fn a_short_run_meets_every_harm() {
    for seed in 0..100 {
        let faults = first_faults(seed, Guard::Strict).take(crate::SHORT.faults as usize);
        let met: Vec<Harm> = faults.map(|fault| fault.harm).collect();
        assert!(HARMS.iter().all(|harm| met.contains(harm)), "seed {seed}");
    }
}

#[test]
fn only_the_auto_guard_has_a_master_that_keeps_its_data() {
    let wipes_a_first_master = |guard| {
        let mut faults = first_faults(1, guard).take(2_000);
        faults.any(|fault| fault.harm.loses_data() && fault.master % GROUP_SIZE == 0)
    };
    assert!(!wipes_a_first_master(Guard::Auto));
    assert!(wipes_a_first_master(Guard::Strict));
}

#[test]
fn the_list_changes_by_one_master_and_takes_every_size() {
    let mut schedule = Schedule::new(1, Scenario::Changes, 1, Guard::Auto);
    let steps = std::iter::repeat_with(|| schedule.next_round())
        .take(20)
        .flatten();
    let lists = steps.filter_map(|step| match step {
        Step::Relist {
            proxy: 0, listed, ..
        } => Some(listed),
        _ => None,
    });
    let (mut before, mut sizes) = ([true; GROUP_SIZE], std::collections::BTreeSet::new());
    for listed in lists {
        assert_eq!(
            (0..GROUP_SIZE)
                .filter(|&it| listed[it] != before[it])
                .count(),
            1
        );
        sizes.insert(listed.iter().filter(|is_listed| **is_listed).count());
        before = listed;
    }
    assert_eq!(Vec::from_iter(sizes), [3, 4, 5]);
}
