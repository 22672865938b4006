//! Lengthens a lease, and puts its key back on the masters that have lost it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::answer::{Answer, Ending};
use super::call::Call;
use super::command::Extension;
use super::group::{Group, NoQuorum};
use super::operation::Operation;
use super::rules::Lease;
use super::tally::{self, Extend};
use super::token::{Key, Token};

pub struct Extended {
    /// `None` when the lock is not held with this token.
    pub outcome: Result<Option<Lease>, NoQuorum>,
    /// What a tombstone said, on any master.
    pub ending: Option<Ending>,
}

pub async fn extend(group: &Rc<Group>, key: &Key, token: Token, extension: Extension) -> Extended {
    let rules = group.context.rules.get();
    let asked = match group.gather(rules.timeout).await {
        Ok(asked) => asked,
        Err(no_quorum) => {
            return Extended {
                outcome: Err(no_quorum),
                ending: None,
            };
        }
    };
    let call = group.ask(Operation::extend(key, token, extension, rules.max_ttl));
    let healing = Healing::begin(group, key, token, &call);
    let verdict = call.verdict(asked + rules.timeout, tally::extend).await;
    let ending = ending(&call.answers());
    let outcome = match verdict {
        Extend::Won(_) if group.context.retired.is_raised() => Err(NoQuorum::locks_moved()),
        Extend::Won(ttl) => {
            // A key that outlives `max_ttl` is not covered by the restart guard.
            let ttl = ttl.min(rules.max_ttl);
            let lease = rules.lease(ttl, asked, Instant::now());
            if let Some(lease) = lease {
                group.context.leases.record(key, token.fence(), asked + ttl);
                if ending.is_none() {
                    tokio::task::spawn_local(healing.run(lease, asked + ttl));
                }
            }
            Ok(lease)
        }
        Extend::NotHeld => Ok(None),
        Extend::NoQuorum => Err(group.no_quorum(&call.answers())),
    };
    Extended { outcome, ending }
}

fn ending(answers: &[Answer]) -> Option<Ending> {
    let found = |ending| answers.contains(&Answer::Ended(ending));
    [Ending::Broken, Ending::Released]
        .into_iter()
        .find(|ending| found(*ending))
}

struct Healing {
    group: Rc<Group>,
    key: Key,
    token: Token,
    extension: Rc<Call>,
}

impl Healing {
    fn begin(group: &Rc<Group>, key: &Key, token: Token, extension: &Rc<Call>) -> Self {
        group.healable.borrow_mut().insert(token);
        Self {
            group: Rc::clone(group),
            key: key.clone(),
            token,
            extension: Rc::clone(extension),
        }
    }

    /// Heals what is known to be absent now, then what the stragglers report.
    async fn run(self, lease: Lease, expiry: Instant) {
        let mut heals = Vec::new();
        self.heal(lease, expiry, &mut heals);
        let timeout = self.group.context.rules.get().timeout;
        self.extension
            .verdict(lease.from + timeout, tally::complete)
            .await;
        self.heal(lease, expiry, &mut heals);
        let group = Rc::clone(&self.group);
        drop(self);
        for (master, heal) in heals {
            heal.verdict(Instant::now() + timeout, tally::complete)
                .await;
            if heal.answers()[master] == Answer::Done {
                group.context.metrics.locks.heals.increment();
            }
        }
    }

    fn heal(&self, lease: Lease, expiry: Instant, heals: &mut Vec<(usize, Rc<Call>)>) {
        let (now, answers) = (Instant::now(), self.extension.answers());
        // An "absent" from after the lease may have come after another holder.
        let is_held = now < lease.end() && self.group.healable.borrow().contains(&self.token);
        let owner = answers.iter().find_map(|answer| match answer {
            Answer::Extended { owner, .. } => Some(owner),
            _ => None,
        });
        let Some(owner) = owner.filter(|_| is_held && ending(&answers).is_none()) else {
            return;
        };
        let ttl = (expiry - now).max(Duration::from_millis(1));
        for (master, answer) in answers.iter().enumerate() {
            if let Answer::Absent { mark } = answer
                && heals.iter().all(|(healed, _)| *healed != master)
            {
                let heal = Operation::heal(&self.key, self.token, owner, ttl, *mark);
                heals.push((master, self.group.ask_one(master, heal)));
            }
        }
    }
}

impl Drop for Healing {
    fn drop(&mut self) {
        self.group.healable.borrow_mut().remove(&self.token);
    }
}
