//! Puts an extended lock back on the masters that lack it, so that restarts do not wear it away.

use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::lock::group::Group;
use crate::lock::master::Call;
use crate::lock::names::OpenName;
use crate::lock::quorum::tally::{self, Extend, complete};
use crate::lock::quorum::{MasterId, by_master};
use crate::lock::rules::Lease;
use crate::lock::wire::{Answer, Ending, Extension, Key, Operation, Token};

/// Each of a rival's failed attempts moves the mark, and so spoils a try.
const TRIES: usize = 8;

pub struct Healing {
    group: Rc<Group>,
    name: OpenName,
    token: Token,
    extension: Rc<Call>,
}

impl Healing {
    /// Call it as the extension is sent, so that any release from then on calls it off.
    pub fn begin(group: &Rc<Group>, key: &Key, token: Token, extension: &Rc<Call>) -> Self {
        let name = group.names.open(key);
        name.heals.borrow_mut().push(token);
        Self {
            group: Rc::clone(group),
            name,
            token,
            extension: Rc::clone(extension),
        }
    }

    /// For an extension that gave `lease`, with keys that last until `expiry`.
    pub async fn run(self, lease: Lease, expiry: Instant) {
        let deadline = lease.from + self.group.context.rules.get().timeout;
        let (mut tended, extension) = (Vec::new(), &self.extension);
        loop {
            let untended = |answers: &[Answer]| {
                let lacking = by_master(answers).find_map(|(master, answer)| match answer {
                    Answer::Lacks { mark } if !tended.contains(&master) => Some((master, *mark)),
                    _ => None,
                });
                lacking.map(Some).or(complete(answers).map(|()| None))
            };
            let Some((master, mark)) = self.group.verdict(extension, deadline, untended).await
            else {
                return;
            };
            tended.push(master);
            self.heal(master, mark, lease, expiry).await;
        }
    }

    async fn heal(&self, master: MasterId, mut mark: u64, lease: Lease, expiry: Instant) {
        let (group, (key, token)) = (&self.group, (&self.name.key, &self.token));
        let mut pass = None;
        for _ in 0..TRIES {
            let now = self.group.context.host.now();
            // A mark that was read after the lease may be that of another holder.
            let Some(owner) = self.owner().filter(|_| now < lease.end()) else {
                return;
            };
            let ttl = (expiry - now).max(Duration::from_millis(1));
            let call = group.ask_one(master, Operation::heal(key, *token, &owner, ttl, mark));
            self.group
                .verdict(&call, now + group.context.rules.get().timeout, complete)
                .await;
            match call.answer_of(master) {
                Answer::Lacks { .. } => {}
                Answer::Done => return group.context.metrics.locks.heals.increment(),
                _ => return,
            }
            // This worker's own rivals can wait for a moment.
            if pass.is_none() && self.name.waiters.get() == 0 {
                pass = group
                    .context
                    .host
                    .until(lease.end(), self.name.turn.lock())
                    .await;
            }
            match self.mark_while_held(master).await {
                Some(moved) => mark = moved,
                None => return,
            }
        }
    }

    /// Reads a master's mark anew. A holder may have moved it, so a quorum must confirm the lock.
    async fn mark_while_held(&self, master: MasterId) -> Option<u64> {
        let (rules, (key, token)) = (
            self.group.context.rules.get(),
            (&self.name.key, &self.token),
        );
        let nothing = Extension::By(Duration::ZERO);
        let call = self
            .group
            .ask(Operation::extend(key, *token, nothing, rules.max_ttl));
        let mark = |answers: &[Answer]| match (tally::extend(answers)?, &answers[master.0]) {
            (Extend::Won(_), Answer::Pending) => None,
            (Extend::Won(_), Answer::Lacks { mark }) => Some(Some(*mark)),
            _ => Some(None),
        };
        self.group
            .verdict(&call, self.group.context.host.now() + rules.timeout, mark)
            .await
    }

    /// `None` once the lock is known to have ended.
    fn owner(&self) -> Option<Rc<[u8]>> {
        let answers = self.extension.answers();
        let is_held =
            self.name.heals.borrow().contains(&self.token) && Ending::among(&answers).is_none();
        answers
            .iter()
            .filter(|_| is_held)
            .find_map(|answer| match answer {
                Answer::Extended { owner, .. } => Some(Rc::clone(owner)),
                _ => None,
            })
    }
}

impl Drop for Healing {
    fn drop(&mut self) {
        self.name.heals.borrow_mut().retain(|it| *it != self.token);
    }
}
