//! Asks a link's server for its role: see [`crate::backend::demotion`].

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use super::{Outcome, Recipient, ReplyTo, Shared};
use crate::backend::demotion::{self, MasterListener, ROLE_INTERVAL};

/// Of one connection.
#[derive(Default)]
pub(super) struct RoleCheck {
    /// `None` while there is no connection, a question is in flight, or the server cannot tell.
    due_at: Cell<Option<Instant>>,
    is_in_flight: Cell<bool>,
    has_other_master: Cell<bool>,
    is_demoted: Cell<bool>,
}

impl RoleCheck {
    pub fn start(&self) {
        self.due_at.set(Some(Instant::now() + ROLE_INTERVAL));
    }

    pub fn stop(&self) {
        self.due_at.set(None);
        self.has_other_master.set(false);
        self.is_demoted.set(false);
    }

    /// If so, the connection is to be closed.
    #[inline]
    pub fn is_demoted(&self) -> bool {
        self.is_demoted.get()
    }
}

impl Shared {
    #[inline]
    pub(super) fn ask_role_if_due(&self) {
        if self
            .role
            .due_at
            .get()
            .is_some_and(|at| at <= Instant::now())
        {
            self.ask_role();
        }
    }

    pub(super) fn ask_role(&self) {
        if let (Some(_), Some(this)) = (self.role.due_at.take(), self.this.upgrade()) {
            self.role.is_in_flight.set(true);
            let recipient = Rc::new(RoleReply(this));
            let question = demotion::role_question(self.dialect.protocol);
            self.queue
                .borrow_mut()
                .push_uncounted(&question, ReplyTo { recipient, tag: 0 });
        }
    }
}

impl MasterListener for Shared {
    fn master_found(&self) {
        self.ask_role();
        self.role.has_other_master.set(self.role.is_in_flight.get());
    }
}

struct RoleReply(Rc<Shared>);

impl Recipient for RoleReply {
    fn deliver(&self, _: u64, outcome: Outcome) {
        let Shared { role, backend, .. } = &*self.0;
        role.is_in_flight.set(false);
        let has_other_master = role.has_other_master.take();
        match outcome.ok().and_then(|reply| demotion::is_master(&reply)) {
            None => return,
            Some(true) => {}
            Some(false) if has_other_master => role.is_demoted.set(true),
            Some(false) => backend.found_replica(),
        }
        role.start();
    }
}
