//! The waiters of one worker, in a line for each lock.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::{Mutex, Notify};

use super::signal::Signal;

#[derive(Default)]
pub struct Lines {
    by_key: RefCell<HashMap<Box<[u8]>, Rc<Line>>>,
    /// Raised by the first waiter, so that pools without any subscribe to nothing.
    pub needs_notices: Signal,
}

#[derive(Default)]
pub struct Line {
    /// Held by the head, the only one that talks to the masters. It is handed on in order.
    pub turn: Mutex<()>,
    /// Keeps one wake-up for a head that is in the middle of an attempt.
    pub wake_up: Notify,
    pub length: Cell<usize>,
    pub has_ticket: Cell<bool>,
    /// The NOQUORUM text that the head last met, for those who time out behind it.
    pub trouble: RefCell<Option<String>>,
}

impl Lines {
    pub fn join(&self, key: &[u8]) -> Rc<Line> {
        let line = Rc::clone(self.by_key.borrow_mut().entry(key.into()).or_default());
        line.length.update(|length| length + 1);
        line
    }

    /// Tells whether that was the last waiter.
    pub fn leave(&self, key: &[u8], line: &Line) -> bool {
        line.length.update(|length| length - 1);
        line.length.get() == 0 && self.by_key.borrow_mut().remove(key).is_some()
    }

    pub fn length(&self, key: &[u8]) -> usize {
        self.by_key
            .borrow()
            .get(key)
            .map_or(0, |line| line.length.get())
    }

    pub fn wake(&self, key: &[u8]) {
        if let Some(line) = self.by_key.borrow().get(key) {
            line.wake_up.notify_one();
        }
    }

    pub fn wake_all(&self) {
        self.by_key
            .borrow()
            .values()
            .for_each(|line| line.wake_up.notify_one());
    }
}
