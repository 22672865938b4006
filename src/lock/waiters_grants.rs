//! The locks that one worker granted to waiters, with what it takes to ask the masters again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::master::Call;
use super::wire::{Key, Terms, Token};

/// Beyond this many live ones, a grant relies on heals alone.
const MOST: usize = 16 * 1024;
const LEAST_BETWEEN_SWEEPS: usize = 16;

#[derive(Clone)]
pub struct WaitersGrant {
    pub call: Rc<Call>,
    pub terms: Terms,
    pub owner: Rc<[u8]>,
    pub until: Instant,
}

#[derive(Default)]
pub struct WaitersGrants {
    grants: RefCell<FxHashMap<(Key, Token), WaitersGrant>>,
    /// How many more may come before those that have ended are dropped.
    until_sweep: Cell<usize>,
}

impl WaitersGrants {
    pub fn add(
        &self,
        key: &Key,
        token: Token,
        grant: WaitersGrant,
        is_live: impl Fn(&Key, Token) -> bool,
    ) {
        let mut grants = self.grants.borrow_mut();
        if self.until_sweep.get() == 0 {
            grants.retain(|(key, token), _| is_live(key, *token));
            let until_sweep = grants.len().max(LEAST_BETWEEN_SWEEPS);
            grants.shrink_to(2 * until_sweep);
            self.until_sweep.set(until_sweep);
        }
        self.until_sweep.update(|count| count - 1);
        if grants.len() < MOST {
            grants.insert((key.clone(), token), grant);
        }
    }

    pub fn get(&self, key: &Key, token: Token) -> Option<WaitersGrant> {
        self.grants.borrow().get(&(key.clone(), token)).cloned()
    }

    pub fn forget(&self, key: &Key, token: Token) {
        self.grants.borrow_mut().remove(&(key.clone(), token));
    }
}
