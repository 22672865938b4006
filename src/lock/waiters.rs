//! The LOCKs with WAIT that one worker has for one name, in the order of their arrival.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::Notify;

use super::wire::{HoldKind, Tag, Terms};

#[derive(Default)]
pub struct Waiters(RefCell<BTreeMap<u64, Rc<Waiting>>>);

pub struct Waiting {
    number: u64,
    is_reader: bool,
    party: Option<Tag>,
    id: Option<Tag>,
    /// Tells it to make an attempt out of turn.
    pub called: Notify,
    /// Only readers were ahead of it here, and the first of those has been granted.
    pub may_join_readers: Cell<bool>,
}

impl Waiting {
    pub fn new(number: u64, terms: &Terms) -> Rc<Self> {
        Rc::new(Self {
            number,
            is_reader: terms.kind == HoldKind::Shared,
            party: terms.party(),
            id: terms.id.map(|id| id.tag),
            called: Notify::new(),
            may_join_readers: Cell::new(false),
        })
    }
}

impl Waiters {
    pub fn add(&self, waiting: &Rc<Waiting>) {
        (self.0.borrow_mut()).insert(waiting.number, Rc::clone(waiting));
    }

    pub fn remove(&self, waiting: &Waiting) {
        self.0.borrow_mut().remove(&waiting.number);
    }

    pub fn count(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn is_first(&self, waiting: &Waiting) -> bool {
        self.0.borrow().keys().next() == Some(&waiting.number)
    }

    /// After a grant to the head: calls the readers that are next to it, and its own party.
    pub fn call_companions(&self, head: &Waiting) {
        let waiters = self.0.borrow();
        let others = || waiters.values().filter(|it| it.number != head.number);
        for reader in others().take_while(|it| head.is_reader && it.is_reader) {
            reader.may_join_readers.set(true);
            reader.called.notify_one();
        }
        if head.party.is_some() {
            let own = others().filter(|it| it.party == head.party);
            own.for_each(|it| it.called.notify_one());
        }
    }

    /// Has those with this id find out that it has ended.
    pub fn call_id(&self, id: Tag) {
        let waiters = self.0.borrow();
        let own = waiters.values().filter(|it| it.id == Some(id));
        own.for_each(|it| it.called.notify_one());
    }
}
