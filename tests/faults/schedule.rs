//! The seeded schedule of faults. Pure: one seed always gives the same rounds.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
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
}

pub struct Schedule {
    rng: StdRng,
    groups: usize,
    /// `auto` promises nothing once all of a group's masters have lost their data, if a new proxy
    /// reaches them first. Under it, the first master of each group keeps its data.
    spare_first_master: bool,
    /// Dealt in turn, so that even a short run meets them all.
    deck: Vec<Harm>,
    rounds: usize,
}

impl Schedule {
    pub fn new(seed: u64, groups: usize, guard: Guard) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            groups,
            spare_first_master: guard == Guard::Auto,
            deck: Vec::new(),
            rounds: 0,
        }
    }

    /// A few overlapping faults in one group, all ended by the last step.
    pub fn next_round(&mut self) -> Vec<Step> {
        self.rounds += 1;
        let mut faults = match self.rounds % 8 {
            3 => self.break_a_bare_quorum(),
            6 => self.wipe_a_majority(),
            _ => self.mix(),
        };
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
    let mut schedule = Schedule::new(seed, 2, guard);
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
