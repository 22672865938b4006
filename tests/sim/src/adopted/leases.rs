//! Holds what libraries were told against what one Redis would promise them.
//!
//! There, a command that does not tell one holder from another can end anybody's lease, if it is
//! sent too late. The leases that such a command may have met are excused.

use crate::executor::{MS, Micros};
use crate::fleet::Fleet;
use crate::history::{Broken, History, NAMES, Violation};
use crate::scenario::Scenario;

#[derive(Debug, Default)]
pub struct Leases {
    /// One for each reply that promised time.
    pub all: Vec<Lease>,
    pub blind_commands: Vec<BlindCommand>,
}

#[derive(Debug, Clone)]
pub struct Lease {
    pub name: usize,
    pub client: usize,
    pub asked: Micros,
    pub granted: Micros,
    /// It comes sooner when its client sends a release, or a shorter ttl.
    pub end: Micros,
    /// When a quorum of masters had nothing that would last until its end.
    pub unprotected_at: Option<Micros>,
}

#[derive(Debug)]
pub struct BlindCommand {
    pub lease: usize,
    /// As it was before this command.
    pub lease_end: Micros,
    pub sent: Micros,
    pub answered: Micros,
}

impl Leases {
    /// Looks at the masters, since a client sees harm only if a rival happens to come just then.
    pub fn look_for_opening(fleet: &Fleet, lease: usize) {
        let (world, scenario) = (&fleet.world, &fleet.world.scenario);
        let lease = &mut world.history.borrow_mut().leases.all[lease];
        let is_listed = |index: &usize| scenario.proxies[0].settings.lists(*index);
        let listed = (0..fleet.masters.len()).filter(is_listed);
        let voters = (listed.clone().map(|index| &fleet.masters[index]))
            .filter(|it| !scenario.loses_data() || it.votes());
        let lacking = voters.filter(|master| {
            let left = |expiry_ms: u64| ((expiry_ms + 1) * MS).saturating_sub(master.unix_us());
            let end = |expiry_ms| world.now() + master.clock.get().true_time(left(expiry_ms));
            (master.holds(lease.name).iter()).all(|(_, expiry_ms)| end(*expiry_ms) < lease.end)
        });
        if world.now() < lease.end
            && !scenario.changes_list()
            && lacking.count() > listed.count() / 2
        {
            lease.unprotected_at.get_or_insert(world.now());
        }
    }

    fn excused(&self) -> Vec<bool> {
        let mut is_excused = vec![false; self.all.len()];
        loop {
            let before = is_excused.clone();
            let is_late = |it: &&BlindCommand| it.answered >= it.lease_end || before[it.lease];
            for command in self.blind_commands.iter().filter(is_late) {
                for (lease, is_excused) in self.all.iter().zip(&mut is_excused) {
                    *is_excused |= lease.name == self.all[command.lease].name
                        && lease.asked <= command.answered
                        && command.sent <= lease.end.max(lease.granted);
                }
            }
            if is_excused == before {
                return is_excused;
            }
        }
    }
}

pub fn check(scenario: &Scenario, history: &History) -> Vec<Violation> {
    let (mut found, leases) = (Vec::new(), &history.leases);
    let judged = leases.all.iter().zip(leases.excused());
    let judged = judged.filter(|(_, is_excused)| !is_excused && !scenario.clocks_jump());
    let judged: Vec<_> = judged.map(|(lease, _)| lease).collect();
    for lease in &judged {
        let title = format!(
            "{} of client {}, from {} µs",
            NAMES[lease.name].name, lease.client, lease.granted
        );
        let mut report = |broken, at, rival: &str| {
            let details = format!("{title}{rival}");
            found.push(Violation {
                broken,
                at,
                details,
            });
        };
        let others = judged
            .iter()
            .filter(|it| it.name == lease.name && it.client != lease.client);
        let natives = history.holds.iter().filter(|it| it.name == lease.name);
        let spans = (others.map(|it| (it.granted, it.end)))
            .chain(natives.map(|it| (it.granted, it.end.min(it.given_up.unwrap_or(it.end)))));
        for (granted, end) in spans {
            let from = granted.max(lease.granted);
            if from < end.min(lease.end) {
                report(
                    Broken::TwoHolders,
                    from,
                    &format!(", and another from {granted} µs"),
                );
            }
        }
        if let Some(at) = lease.unprotected_at {
            report(Broken::LeaseUnprotected, at, "");
        }
    }
    found
}
