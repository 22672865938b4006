//! All that a seed decides before a run: the machines, the links, the clients and the faults.

mod adoption;
mod draw;
mod maintenance;
mod terms;

use std::ops::Range;

use crate::executor::Micros;
pub use adoption::FIRST_ADOPTED_SEED;

/// In these, clients also take the other kinds of lock.
pub const SEEDS_WITH_TERMS: Range<u64> = 1_000_000_000..2_000_000_000;

/// As a multiple of the scale: longer than a run.
const LONG_TTL: u64 = 100;

#[derive(Debug, Clone, PartialEq)]
pub struct Scenario {
    pub seed: u64,
    pub guard: &'static str,
    pub rejoins: bool,
    /// The setting. A master that ever restarts from a snapshot says that it is not.
    pub is_durable: bool,
    pub masters: Vec<Clock>,
    pub proxies: Vec<ProxyPlan>,
    pub clients: Vec<ClientPlan>,
    pub faults: Vec<(Micros, Fault)>,
    /// The clients work, and faults happen, for this long.
    pub length: Micros,
    /// Whether the checks of litter and progress follow.
    pub has_calm: bool,
    /// How many operations a worker may have with the masters at once, if not the usual number.
    pub window: Option<usize>,
    /// What timeouts, ttls and delays are all near to.
    pub scale: Micros,
    /// The chance that a message is late by up to about `scale`.
    pub late_chance: f64,
    /// The chance that a link is slow in one direction, by up to `scale`, while the faults last.
    pub slow_chance: f64,
    /// The chance that a connection breaks at a request, which may still land later.
    pub break_chance: f64,
    /// The chance that a proxy's thread stands still just as it reads its clock or writes.
    pub interrupt_chance: f64,
    /// Whether faults also come just after a vote, or a step of a repair.
    pub has_aimed_faults: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Clock {
    pub offset_us: i64,
    pub fast_ppm: u64,
}

impl Clock {
    pub fn elapsed(self, true_time: Micros) -> Micros {
        true_time + true_time * self.fast_ppm / 1_000_000
    }

    /// The first true time at which this much has elapsed.
    pub fn true_time(self, elapsed: Micros) -> Micros {
        let time = (elapsed * 1_000_000).div_ceil(1_000_000 + self.fast_ppm);
        time + u64::from(self.elapsed(time) < elapsed)
    }

    pub fn unix_us(self, true_time: Micros) -> u64 {
        (1_800_000_000_000_000 + self.elapsed(true_time)).saturating_add_signed(self.offset_us)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ProxyPlan {
    pub threads: usize,
    pub clock: Clock,
    pub settings: Settings,
    /// For each master, the usual delay of requests and that of replies.
    pub delays: Vec<[Micros; 2]>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Settings {
    pub timeout: Micros,
    pub max_ttl: Micros,
    /// A bit for each master that is not in the list.
    pub left_out: u8,
}

impl Settings {
    pub fn lists(&self, master: usize) -> bool {
        self.left_out >> master & 1 == 0
    }
}

/// Each `f64` is the chance of doing that.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClientPlan {
    pub id: usize,
    pub name: usize,
    pub proxy: usize,
    pub rounds: usize,
    /// It locks through an adopted key.
    pub is_library: bool,
    /// The usual pause between its commands.
    pub pace: Micros,
    /// It makes no such pause while it has the lock.
    pub works_briefly: bool,
    pub changes_proxies: f64,
    /// Its usual ttl, for LOCK and for EXTEND, is from half of this to all of it.
    pub ttl: Micros,
    pub asks_long_ttls: f64,
    pub waits: f64,
    pub keeps_alive: f64,
    pub extends: f64,
    pub overstays: f64,
    /// Goes on extending a lock that it has released.
    pub forgets_heartbeat: f64,
    /// Never releases the lock.
    pub abandons: f64,
    /// Leaves a released hold on a minority, and keeps it there.
    pub is_unlucky: f64,
    pub hangs_up: f64,
    pub breaks_locks: f64,
    /// `None` if it takes only plain locks.
    pub ways: Option<Ways>,
}

/// Each `f64` is the chance of that in a LOCK.
#[derive(Debug, Clone, PartialEq)]
pub struct Ways {
    pub has_id: f64,
    pub has_holder: f64,
    pub shares: f64,
    pub takes_permit: f64,
    pub permits: usize,
    pub takes_both_names: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// Messages on the link wait, and then all arrive.
    Stall {
        proxy: usize,
        master: usize,
        length: Micros,
    },
    /// The link's connections break, and no new one can be made.
    Cut {
        proxy: usize,
        master: usize,
        length: Micros,
    },
    PauseProxy {
        proxy: usize,
        length: Micros,
    },
    RestartProxy {
        proxy: usize,
        settings: Settings,
    },
    Reload {
        proxy: usize,
        settings: Settings,
    },
    StepProxyClock {
        proxy: usize,
        by_us: i64,
    },
    FreezeMaster {
        master: usize,
        length: Micros,
    },
    FlushScripts {
        master: usize,
    },
    Snapshot {
        master: usize,
    },
    LoseData {
        master: usize,
        loss: Loss,
    },
    StepMasterClock {
        master: usize,
        by_us: i64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loss {
    RestartEmpty,
    RestartFromSnapshot,
    /// Nothing is lost, but the proxies cannot know that.
    RestartWithData,
    FlushAll,
}

impl Scenario {
    /// Whether a master's clock jumps, which leaves only the promises about fences.
    pub fn clocks_jump(&self) -> bool {
        self.has(|fault| matches!(fault, Fault::StepMasterClock { .. }))
    }

    pub fn has_skewed_clocks(&self) -> bool {
        let mut clocks = self
            .proxies
            .iter()
            .map(|proxy| &proxy.clock)
            .chain(&self.masters);
        clocks.any(|clock| *clock != Clock::default())
    }

    pub fn has_one_max_ttl(&self) -> bool {
        self.all_settings()
            .all(|it| it.max_ttl == self.proxies[0].settings.max_ttl)
    }

    pub fn has_long_max_ttl(&self) -> bool {
        self.all_settings()
            .any(|settings| settings.max_ttl == self.scale * LONG_TTL)
    }

    pub fn is_faultless(&self) -> bool {
        let chances = [
            self.late_chance,
            self.slow_chance,
            self.break_chance,
            self.interrupt_chance,
        ];
        chances == [0.0; 4] && self.faults.is_empty() && !self.kills_proxies()
    }

    pub fn loses_data(&self) -> bool {
        self.has(|fault| matches!(fault, Fault::LoseData { .. }))
    }

    pub fn kills_proxies(&self) -> bool {
        self.has(|fault| matches!(fault, Fault::RestartProxy { .. }))
            || self.has_aimed_faults
            || self.clients.iter().any(|client| client.is_unlucky > 0.0)
    }

    pub fn changes_list(&self) -> bool {
        let first = self.proxies[0].settings.left_out;
        self.all_settings().any(|it| it.left_out != first)
    }

    pub fn has(&self, test: impl Fn(&Fault) -> bool) -> bool {
        self.faults.iter().any(|(_, fault)| test(fault))
    }

    /// Those that any proxy has at any time.
    pub fn all_settings(&self) -> impl Iterator<Item = Settings> {
        let later = self.faults.iter().filter_map(|(_, fault)| match fault {
            Fault::RestartProxy { settings, .. } | Fault::Reload { settings, .. } => {
                Some(*settings)
            }
            _ => None,
        });
        self.proxies.iter().map(|proxy| proxy.settings).chain(later)
    }
}
