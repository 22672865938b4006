//! Lets one of a worker's LOCKs for a name go to the masters at a time.
//!
//! Rival attempts split the vote, and with enough of them nobody wins. So the others wait here,
//! and mostly learn their answer from the one that went.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use super::signal::Signal;
use super::token::Key;

/// The value is made only once somebody waits.
#[derive(Default)]
pub struct Turnstile(RefCell<HashMap<Key, Option<Rc<Awaited>>>>);

#[derive(Default)]
struct Awaited {
    result: Cell<Option<Turn>>,
    is_over: Signal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Granted,
    Refused,
}

/// The right to go to the masters. Those who wait are told when it is dropped.
pub struct Pass<'a> {
    turnstile: Option<&'a Turnstile>,
    key: &'a Key,
    pub result: Option<Turn>,
}

impl Turnstile {
    /// `None` when the lock is known to have been taken at some moment during this call.
    pub async fn enter<'a>(&'a self, key: &'a Key) -> Option<Pass<'a>> {
        // The first LOCK ahead may have been refused before this one came, and the lock released
        // since. The second began later.
        for began_later in [false, true] {
            let ahead = match self.0.borrow_mut().entry(key.clone()) {
                Entry::Occupied(ahead) => Rc::clone(ahead.into_mut().get_or_insert_default()),
                Entry::Vacant(free) => {
                    free.insert(None);
                    return Some(Pass {
                        turnstile: Some(self),
                        key,
                        result: None,
                    });
                }
            };
            ahead.is_over.raised().await;
            match ahead.result.get() {
                Some(Turn::Granted) => return None,
                Some(Turn::Refused) if began_later => return None,
                _ => {}
            }
        }
        // The masters are in trouble, and a queue here would only add up the timeouts.
        Some(Pass {
            turnstile: None,
            key,
            result: None,
        })
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let awaited = self
            .turnstile
            .and_then(|turnstile| turnstile.0.borrow_mut().remove(self.key));
        if let Some(Some(awaited)) = awaited {
            awaited.result.set(self.result);
            awaited.is_over.raise();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_a_refusal_from_after_its_arrival_answers_for_a_waiting_lock() {
        let (turnstile, key) = (Turnstile::default(), Key::new(b"", b"a"));
        let mut first = turnstile.enter(&key).now_or_never().unwrap().unwrap();
        let (mut second, mut third) = (pin!(turnstile.enter(&key)), pin!(turnstile.enter(&key)));
        assert!((&mut second).now_or_never().is_none() && (&mut third).now_or_never().is_none());

        first.result = Some(Turn::Refused);
        drop(first);
        let mut second = second.now_or_never().unwrap().unwrap();
        assert!((&mut third).now_or_never().is_none());
        second.result = Some(Turn::Refused);
        drop(second);
        assert!(third.now_or_never().unwrap().is_none());
    }
}
