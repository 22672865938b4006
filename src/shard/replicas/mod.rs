//! `read_from`: plain reads go to replicas that are known to be in sync.
//!
//! `monitor` finds each shard's replicas and asks how far they have got, `sync` judges the answers,
//! and `reader` sends one client's reads by the result.

mod monitor;
mod reader;
mod sync;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use tokio::sync::watch;

use crate::command::{Route, Spec};
use crate::shard::routing::Node;
pub use monitor::monitor;
pub use reader::replica_forwarder;

/// Where each shard's reads can go now, by the name of its master. Empty unless the pool has
/// `read_from`.
#[derive(Default)]
pub struct Replicas {
    by_shard: RefCell<FxHashMap<Rc<str>, Readable>>,
    updated: watch::Sender<()>,
}

enum Readable {
    /// Each until the moment when it could be too far behind.
    Replicas(Vec<(Rc<Node>, Instant)>),
    /// Slots are on the move. Only a master knows which keys have left, and a replica would answer
    /// that they do not exist.
    MasterOnly,
}

enum Choice {
    Replica(Rc<Node>),
    Master,
    NoneInSync,
    NotKnownYet,
}

impl Replicas {
    /// A client keeps to one replica while the list stays the same.
    fn choose(&self, shard: &str, client_id: u64, now: Instant) -> Choice {
        match self.by_shard.borrow().get(shard) {
            None => Choice::NotKnownYet,
            Some(Readable::MasterOnly) => Choice::Master,
            Some(Readable::Replicas(replicas)) => {
                let mut fresh = replicas.iter().filter(|(_, until)| now < *until);
                let turn = (client_id as usize).checked_rem(fresh.clone().count());
                let chosen = turn.and_then(|turn| fresh.nth(turn));
                chosen.map_or(Choice::NoneInSync, |(node, _)| {
                    Choice::Replica(Rc::clone(node))
                })
            }
        }
    }

    /// Until the monitor next finds it in sync.
    fn leave_out(&self, shard: &str, replica: &Rc<Node>) {
        if let Some(Readable::Replicas(replicas)) = self.by_shard.borrow_mut().get_mut(shard) {
            replicas.retain(|(node, _)| !Rc::ptr_eq(node, replica));
        }
    }

    fn set(&self, shard: &Rc<str>, readable: Readable) {
        self.by_shard
            .borrow_mut()
            .insert(Rc::clone(shard), readable);
        self.updated.send_replace(());
    }
}

/// Whether a replica that is in sync answers it as the master would. Scripts and modules' commands
/// are those that may garble.
pub fn is_plain_read(spec: &Spec) -> bool {
    // Each server has its own cursors, and its own record of when a key was last used.
    let is_of_one_server =
        spec.name.ends_with("scan") || spec.name.starts_with("object|") || spec.name == "touch";
    matches!(spec.route, Route::Keyed | Route::Split(_))
        && spec.only_reads()
        && !spec.may_garble
        && !is_of_one_server
}
