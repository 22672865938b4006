//! The locks that one connection holds, which a drain waits for.
//!
//! A lock can end with no word to its connection: it runs out, or a pooled client releases it on
//! another. So the list may have too many, and is held against the process's record of leases.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::lock::group::Group;
use crate::lock::load::Claim;
use crate::lock::quorum::tally::{self, Extend};
use crate::lock::wire::{Key, Token};

const LEAST_BETWEEN_SWEEPS: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct HeldLocks {
    list: RefCell<Vec<HeldLock>>,
    /// How many more changes may pass before the locks that have ended are dropped.
    until_sweep: Cell<usize>,
}

#[derive(Clone)]
struct HeldLock {
    group: Rc<Group>,
    key: Key,
    token: Token,
}

impl HeldLock {
    fn is_live(&self) -> bool {
        let context = &self.group.context;
        (context.leases).is_live(&self.key, self.token, context.host.now())
    }
}

impl HeldLocks {
    pub fn add(&self, group: &Rc<Group>, key: &Key, token: Token) {
        let mut list = self.list.borrow_mut();
        if !list.is_empty() {
            self.sweep_if_due(&mut list);
        }
        let (group, key) = (Rc::clone(group), key.clone());
        list.push(HeldLock { group, key, token });
    }

    /// Drops it at once if it is the latest, as it nearly always is.
    pub fn remove(&self, key: &Key, token: Token) {
        let mut list = self.list.borrow_mut();
        let is_it = |held: &mut HeldLock| held.token == token && held.key == *key;
        if list.pop_if(is_it).is_none() {
            self.sweep_if_due(&mut list);
        }
    }

    /// Of the live ones whose names pass the test.
    pub fn tokens(&self, test: impl Fn(&[u8]) -> bool) -> Vec<Token> {
        let list = self.list.borrow();
        let chosen = list
            .iter()
            .filter(|held| test(held.group.context.name_of(&held.key)) && held.is_live());
        chosen.map(|held| held.token).collect()
    }

    /// As far as this process knows.
    pub fn any_live(&self) -> bool {
        self.latest_live().is_some()
    }

    /// Returns when none is live. It asks the masters, which alone know of releases through other
    /// proxies.
    pub async fn all_ended(&self, claim: impl Fn(&Key) -> Claim) {
        let mut pause = FIRST_PAUSE;
        while let Some(HeldLock { group, key, token }) = self.latest_live() {
            let (group, context) = (group.latest(), &group.context);
            let ask = async || {
                let deadline = context.host.now() + context.rules.get().timeout;
                let call = group.ask_who_has(&key, token);
                Ok(group.verdict(&call, deadline, tally::extend).await)
            };
            if group.in_turn(claim(&key), ask).await == Ok(Extend::NotHeld) {
                self.remove(&key, token);
            } else {
                context.host.sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }

    fn latest_live(&self) -> Option<HeldLock> {
        let mut list = self.list.borrow_mut();
        while list.pop_if(|held| !held.is_live()).is_some() {}
        list.last().cloned()
    }

    fn sweep_if_due(&self, list: &mut Vec<HeldLock>) {
        if self.until_sweep.get() == 0 {
            // A lock that is taken over again and again is added each time.
            let mut seen = FxHashSet::default();
            list.retain(|held| held.is_live() && seen.insert(held.token));
            list.shrink_to(2 * list.len() + LEAST_BETWEEN_SWEEPS);
            self.until_sweep.set(LEAST_BETWEEN_SWEEPS.max(list.len()));
        }
        self.until_sweep.update(|count| count - 1);
    }
}
