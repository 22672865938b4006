//! One data server, and this worker's connections to it.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::links::Links;
use crate::backend::{Backend, Dialect, Link, NO_CLIENT, WatchedConnection};
use crate::config::Address;

const ROLE_WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// While one is held, its node is asked for its role although no command may be going there.
pub struct RoleWatch;

/// Which of a node's shared connections a client uses.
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
    links: RefCell<FxHashMap<LinkKey, Links>>,
    role_watch: RefCell<Weak<RoleWatch>>,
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
            role_watch: RefCell::default(),
        })
    }

    /// For a small question of the proxy's own.
    pub fn link(&self, key: LinkKey) -> Rc<Link> {
        self.link_for(key, NO_CLIENT, false)
    }

    #[inline]
    pub fn link_for(&self, key: LinkKey, client: u64, is_large: bool) -> Rc<Link> {
        let open = || {
            Rc::new(Link::new(
                Rc::clone(&self.backend),
                key.dialect,
                self.timeout,
                None,
            ))
        };
        let mut links = self.links.borrow_mut();
        let links = links.entry(key).or_insert_with(|| Links::new(open()));
        match is_large {
            true => links.choose_for_large(client, open),
            false => links.choose(client, open),
        }
    }

    pub fn watch_role(self: &Rc<Self>) -> Rc<RoleWatch> {
        if let Some(watch) = self.role_watch.borrow().upgrade() {
            return watch;
        }
        let watch = Rc::new(RoleWatch);
        self.role_watch.replace(Rc::downgrade(&watch));
        if self.backend.needs_role_checks() {
            let (link, watch) = (self.link(LinkKey::default()), Rc::downgrade(&watch));
            tokio::task::spawn_local(async move {
                while watch.strong_count() > 0 {
                    link.check_role();
                    tokio::time::sleep(ROLE_WATCH_INTERVAL).await;
                }
            });
        }
        watch
    }

    pub fn is_up(&self) -> bool {
        self.backend.metrics.up.get()
    }
}
