//! One data server, and this worker's connections to it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::backend::{Backend, Dialect, Link, WatchedConnection};
use crate::config::Address;

/// Which of a node's shared connections a client uses. Keeping to one keeps its commands in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct LinkKey {
    pub dialect: Dialect,
    /// Below `server_connections`.
    pub number: usize,
}

pub struct Node {
    pub backend: Rc<Backend>,
    pub address: Address,
    pub timeout: Option<Duration>,
    pub is_ejected: Cell<bool>,
    /// Whether the log has said that CLIENT UNBLOCK failed here.
    pub has_refused_unblock: Cell<bool>,
    /// When it was last seen to accept MULTI.
    pub took_multi_at: Cell<Option<Instant>>,
    /// Private connections that nobody is using.
    pub idle: RefCell<Vec<WatchedConnection>>,
    links: RefCell<FxHashMap<LinkKey, Rc<Link>>>,
}

impl Node {
    pub fn new(backend: Rc<Backend>, address: Address, timeout: Option<Duration>) -> Rc<Self> {
        Rc::new(Self {
            backend,
            address,
            timeout,
            is_ejected: Cell::new(false),
            has_refused_unblock: Cell::new(false),
            took_multi_at: Cell::new(None),
            idle: RefCell::default(),
            links: RefCell::default(),
        })
    }

    #[inline]
    pub fn link(&self, link_key: LinkKey) -> Rc<Link> {
        let open = || {
            Rc::new(Link::new(
                Rc::clone(&self.backend),
                link_key.dialect,
                self.timeout,
            ))
        };
        Rc::clone(self.links.borrow_mut().entry(link_key).or_insert_with(open))
    }

    pub fn is_up(&self) -> bool {
        self.backend.metrics.up.get()
    }
}
