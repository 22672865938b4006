//! One client's CLIENT TRACKING.
//!
//! The servers do the tracking, on links that this client has to itself. The proxy passes their
//! invalidations on, and makes its own whenever a server may have missed a change.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::task::Context;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, try_join_all};
use rustc_hash::FxHashMap;

use super::inbox::{Inbox, Notice};
use super::layout::Layout;
use super::node::{Node, RoleWatch};
use crate::backend::{Dialect, InvalidationListener, Link, Tracking};
use crate::command::Spec;
use crate::resp::{Aggregate, Request, encode};
use crate::shard::{Shards, Stop, merge};

/// Which keys are tracked.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum TrackingMode {
    #[default]
    Reads,
    OptIn,
    OptOut,
    /// All that start with one of these, read or not.
    Broadcast(Vec<Vec<u8>>),
}

pub struct Tracker {
    pub mode: TrackingMode,
    pub no_loop: bool,
    /// What follows CLIENT TRACKING ON for a server.
    options: Rc<[Vec<u8>]>,
    sink: Rc<Sink>,
    /// By the node's place in memory. Those of an earlier SELECT stay, as their keys are tracked.
    links: RefCell<FxHashMap<(*const Node, Dialect), NodeLink>>,
    layout: RefCell<(Rc<Layout>, LocalBoxFuture<'static, ()>)>,
}

struct NodeLink {
    node: Rc<Node>,
    link: Rc<Link>,
    _role_watch: Rc<RoleWatch>,
}

/// Where the invalidations go.
struct Sink {
    own: Arc<Inbox>,
    /// The client's own inbox, or that of the client that it redirects to.
    target: Weak<Inbox>,
    is_on: Cell<bool>,
    has_lost_a_server: Cell<bool>,
    has_broken_redirect: Cell<bool>,
}

impl Tracker {
    pub fn new(
        mode: TrackingMode,
        no_loop: bool,
        shards: &Shards,
        own: Arc<Inbox>,
        target: Weak<Inbox>,
    ) -> Rc<Self> {
        let mut options: Vec<Vec<u8>> = Vec::new();
        match &mode {
            TrackingMode::Reads => {}
            TrackingMode::OptIn => options.push("OPTIN".into()),
            TrackingMode::OptOut => options.push("OPTOUT".into()),
            TrackingMode::Broadcast(prefixes) => {
                options.push("BCAST".into());
                if !prefixes.iter().any(Vec::is_empty) {
                    options.extend(
                        prefixes
                            .iter()
                            .flat_map(|prefix| ["PREFIX".into(), prefix.clone()]),
                    );
                }
            }
        }
        options.extend(no_loop.then(|| "NOLOOP".into()));
        let sink = Rc::new(Sink {
            own,
            target,
            is_on: Cell::new(true),
            has_lost_a_server: Cell::new(false),
            has_broken_redirect: Cell::new(false),
        });
        Rc::new(Self {
            mode,
            no_loop,
            options: options.into(),
            sink,
            links: RefCell::default(),
            layout: RefCell::new(watched(shards.layout())),
        })
    }

    /// A broadcast must reach every server from the start. Otherwise one is enough to find out that
    /// the servers allow tracking, and the others are reached with their first command.
    pub async fn connect(&self, dialect: Dialect) -> Result<(), Stop> {
        let layout = Rc::clone(&self.layout.borrow().0);
        let nodes = match self.is_broadcast() {
            true => layout.serving.iter().collect(),
            false => Vec::from_iter(layout.any_node().ok()),
        };
        let ping = encode::command(&["PING"]);
        let calls = nodes
            .into_iter()
            .map(|node| self.link(node, dialect, false).call(&ping));
        let connected = try_join_all(calls).await.inspect_err(|_| self.stop());
        connected.map(drop).map_err(Stop::before_sending)
    }

    pub fn stop(&self) {
        self.sink.is_on.set(false);
    }

    pub fn has_broken_redirect(&self) -> bool {
        self.sink.has_broken_redirect.get()
    }

    pub fn invalidate_all(&self) {
        self.sink.invalidate_all();
    }

    /// Follows the changes of the layout. False once a broadcast no longer comes from every server,
    /// upon which the client must be closed: it would go on caching keys that nobody tracks.
    pub fn is_complete(&self, cx: &mut Context<'_>, shards: &Rc<Shards>) -> bool {
        let known = &mut *self.layout.borrow_mut();
        while known.1.poll_unpin(cx).is_ready() {
            let (old, _) = std::mem::replace(known, watched(shards.newest().layout()));
            let serves = |node: &Rc<Node>| known.0.serving.iter().any(|it| Rc::ptr_eq(it, node));
            if old.serving.len() != known.0.serving.len() || !old.serving.iter().all(serves) {
                self.links.borrow_mut().retain(|_, it| serves(&it.node));
                self.sink.connection_lost();
            } else if !self.is_broadcast() {
                // No server says so when a key that does not exist moves.
                self.invalidate_all();
            }
        }
        !(self.is_broadcast() && self.sink.has_lost_a_server.get())
    }

    /// The link for one command.
    pub(super) fn link(&self, node: &Rc<Node>, dialect: Dialect, is_caching_set: bool) -> Rc<Link> {
        let open = || {
            let tracking = Tracking::new(Rc::clone(&self.options), Rc::clone(&self.sink) as _);
            let link = Link::new(
                Rc::clone(&node.backend),
                dialect,
                node.timeout,
                Some(tracking),
            );
            NodeLink {
                node: Rc::clone(node),
                link: Rc::new(link),
                _role_watch: node.watch_role(),
            }
        };
        let mut links = self.links.borrow_mut();
        let link = &links
            .entry((Rc::as_ptr(node), dialect))
            .or_insert_with(open)
            .link;
        if is_caching_set {
            let word = if self.mode == TrackingMode::OptIn {
                "YES"
            } else {
                "NO"
            };
            link.set_caching(encode::command(&["CLIENT", "CACHING", word]));
        }
        Rc::clone(link)
    }

    /// Keeps the client from caching what a command reads.
    pub(super) fn invalidate_reads(&self, spec: &Spec, request: &Request, is_caching_set: bool) {
        let would_be_tracked = match self.mode {
            TrackingMode::Reads => true,
            TrackingMode::OptIn => is_caching_set,
            TrackingMode::OptOut => !is_caching_set,
            TrackingMode::Broadcast(_) => false,
        };
        // Scripts and modules are the commands that may garble, and they may read any key.
        if would_be_tracked && spec.may_garble {
            self.invalidate_all();
        } else if would_be_tracked && spec.only_reads() {
            let keys = spec
                .keys(request)
                .into_iter()
                .filter_map(|at| request.arg(at));
            self.sink
                .invalidate(&encode::command(&keys.collect::<Vec<_>>()));
        }
    }

    fn is_broadcast(&self) -> bool {
        matches!(self.mode, TrackingMode::Broadcast(_))
    }
}

fn watched(layout: Rc<Layout>) -> (Rc<Layout>, LocalBoxFuture<'static, ()>) {
    let replaced = Box::pin(layout.replaced());
    (layout, replaced)
}

impl Sink {
    fn add(&self, notice: Notice) {
        match self.target.upgrade() {
            _ if !self.is_on.get() => {}
            Some(inbox) => inbox.add(notice),
            None => {
                self.has_broken_redirect.set(true);
                self.own.add(Notice::RedirectBroken);
            }
        }
    }
}

impl InvalidationListener for Sink {
    fn invalidate(&self, keys: &[u8]) {
        let keys = Aggregate::open(keys).into_iter().flatten();
        let keys: Vec<&[u8]> = keys.filter(|key| !merge::is_own_key(key)).collect();
        if !keys.is_empty() {
            self.add(Notice::Keys(merge::array(&keys)));
        }
    }

    fn invalidate_all(&self) {
        self.add(Notice::AllKeys);
    }

    fn connection_lost(&self) {
        self.has_lost_a_server.set(true);
        self.invalidate_all();
        self.own.wake();
    }
}
