//! The locks that a worker's clients are watching. Those who watch one name share their looks at it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;
use std::time::Instant;

use tokio::sync::{Mutex, Notify};

use super::master::Call;
use super::signal::Signal;
use super::wire::Key;

#[derive(Default)]
pub struct Watches {
    by_key: RefCell<BTreeMap<Key, Rc<Watch>>>,
    /// Raised by the first watch, so that pools where nobody watches subscribe to nothing.
    pub needs_notices: Signal,
}

#[derive(Default)]
pub struct Watch {
    /// Counts notices and new watchers: each makes the looks from before it too old.
    pub version: Cell<u64>,
    pub changed: Notify,
    /// Held by the watcher that is looking.
    pub latest: Mutex<Option<Look>>,
}

#[derive(Clone)]
pub struct Look {
    pub version: u64,
    pub asked: Instant,
    pub call: Rc<Call>,
}

/// The watch lasts for as long as any of these.
pub struct OpenWatch<'a> {
    watches: &'a Watches,
    key: &'a Key,
    watch: Rc<Watch>,
}

impl Watches {
    pub fn open<'a>(&'a self, key: &'a Key) -> OpenWatch<'a> {
        self.needs_notices.raise();
        let watch = Rc::clone(self.by_key.borrow_mut().entry(key.clone()).or_default());
        watch.version.update(|version| version + 1);
        OpenWatch {
            watches: self,
            key,
            watch,
        }
    }

    pub fn note_change(&self, key: &Key) {
        self.by_key.borrow().get(key).inspect(|it| it.note_change());
    }

    pub fn note_unknown_changes(&self) {
        (self.by_key.borrow().values()).for_each(|watch| watch.note_change());
    }
}

impl Watch {
    fn note_change(&self) {
        self.version.update(|version| version + 1);
        self.changed.notify_waiters();
    }
}

impl Deref for OpenWatch<'_> {
    type Target = Watch;

    fn deref(&self) -> &Watch {
        &self.watch
    }
}

impl Drop for OpenWatch<'_> {
    fn drop(&mut self) {
        // This one and the map's.
        if Rc::strong_count(&self.watch) == 2 {
            self.watches.by_key.borrow_mut().remove(self.key);
        }
    }
}
