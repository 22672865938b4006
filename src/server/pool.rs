//! One pool as one worker runs it: its settings, shards, locks and clients.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;

use super::errands::Errands;
use crate::config;
use crate::diagnosis::{Client, Diagnosis, Sampler};
use crate::history::History;
use crate::lock::{CallerState, Locks};
use crate::metrics::PoolMetrics;
use crate::shard::Shards;

/// Stays with a pool through reloads, whatever becomes of its name and address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PoolId(pub u64);

/// What a worker needs to run a pool.
#[derive(Clone)]
pub struct PoolPlan {
    pub id: PoolId,
    pub settings: Arc<config::Pool>,
    pub metrics: Arc<PoolMetrics>,
    pub diagnosis: Arc<Diagnosis>,
    pub history: Arc<History>,
    pub errands: Arc<Errands<Pool>>,
}

type Member = (Arc<Client>, Rc<CallerState>);

pub struct Pool {
    pub(super) diagnosis: Arc<Diagnosis>,
    pub(super) history: Arc<History>,
    /// To this pool on every worker.
    pub(super) errands: Arc<Errands<Self>>,
    pub(super) key_sampler: Sampler,
    pub(super) lock_sampler: Rc<Sampler>,
    pub(super) metrics: Arc<PoolMetrics>,
    pub(super) locks: Rc<Locks>,
    settings: RefCell<Arc<config::Pool>>,
    shards: RefCell<Rc<Shards>>,
    /// Rises with every reload, so that a client can tell cheaply that its copies are old.
    generation: Cell<u64>,
    draining: Cell<bool>,
    clients: RefCell<HashMap<u64, Member>>,
    client_left: Notify,
}

impl Pool {
    pub fn start(plan: PoolPlan) -> Rc<Self> {
        let PoolPlan {
            id,
            settings,
            metrics,
            diagnosis,
            history,
            errands,
        } = plan;
        let pool = Rc::new(Self {
            history,
            errands,
            lock_sampler: Rc::default(),
            diagnosis,
            key_sampler: Sampler::default(),
            locks: Locks::start(id.0, &settings, Arc::clone(&metrics)),
            shards: RefCell::new(Shards::start(&settings, Arc::clone(&metrics))),
            metrics,
            settings: RefCell::new(settings),
            generation: Cell::new(0),
            draining: Cell::new(false),
            clients: RefCell::default(),
            client_left: Notify::new(),
        });
        pool.errands.serve(Rc::downgrade(&pool));
        pool
    }

    /// Clients stay. Requests in flight finish on the shards that they started on.
    pub fn reload(&self, settings: Arc<config::Pool>) {
        if settings.data != self.settings.borrow().data {
            let shards = Shards::start(&settings, Arc::clone(&self.metrics));
            self.shards.replace(Rc::clone(&shards)).retire(&shards);
        }
        self.locks.reload(&settings);
        self.settings.replace(settings);
        self.generation.set(self.generation.get() + 1);
        // Idle clients must let go of the old shards too.
        self.wake_clients();
    }

    /// Closes each client once it has its replies and holds no lock. No lock is released for it.
    pub async fn drain(&self) {
        self.draining.set(true);
        self.locks.dismiss_waiters();
        self.wake_clients();
        while !self.clients.borrow().is_empty() {
            self.client_left.notified().await;
        }
        self.locks.settle().await;
    }

    pub fn settings(&self) -> Arc<config::Pool> {
        Arc::clone(&self.settings.borrow())
    }

    fn wake_clients(&self) {
        self.for_each_caller(|client, _| client.wake());
    }

    /// Those of this worker.
    pub(super) fn for_each_caller(&self, mut visit: impl FnMut(&Client, &CallerState)) {
        (self.clients.borrow().values()).for_each(|(client, caller)| visit(client, caller));
    }

    pub(super) fn shards(&self) -> Rc<Shards> {
        Rc::clone(&self.shards.borrow())
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.get()
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.get()
    }

    pub(super) fn join(&self, client: Arc<Client>, caller: Rc<CallerState>) {
        self.clients
            .borrow_mut()
            .insert(client.id, (client, caller));
    }

    pub(super) fn leave(&self, id: u64) {
        self.clients.borrow_mut().remove(&id);
        self.client_left.notify_waiters();
    }
}
