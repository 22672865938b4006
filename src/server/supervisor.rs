//! Starts, reloads and drains the pools. It needs a `LocalRuntime`.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{info, warn};

use super::acceptor::{accept_clients, accept_last_clients};
use super::dispatcher::{Dispatcher, settle_max_clients};
use super::errands::Errands;
use super::listener::{ListenAddress, Listener};
use super::pool::{PoolId, PoolPlan};
use super::trial::{keeps_quorums, moves_keys_safely};
use super::worker::Worker;
use crate::admin::{PoolView, Status};
use crate::config::{self, Config};
use crate::history::History;
use crate::memory;

/// With `reuseport`, clients connect right up to the close. They get this long to be served.
const HANDOVER_TIME: Duration = Duration::from_secs(1);

pub struct Options {
    pub threads: usize,
    /// `None` is as many as the descriptor limit has room for.
    pub max_clients: Option<usize>,
    /// `None` is half of what the process could have.
    pub max_memory: Option<usize>,
    pub drain_timeout: Duration,
}

pub struct Supervisor {
    workers: Rc<[Worker]>,
    dispatcher: Rc<Dispatcher>,
    status: Arc<Status>,
    pools: Vec<(PoolPlan, Rc<Listener>)>,
    acceptors: JoinSet<()>,
    pools_started: u64,
    drain_timeout: Duration,
    /// By their last names: one that comes back must still wait for the leases that it gave out.
    removed: HashMap<String, PoolId>,
}

impl Supervisor {
    pub async fn start(config: &Config, options: Options, status: Arc<Status>) -> Result<Self> {
        let max_clients =
            settle_max_clients(options.max_clients).context("cannot read the descriptor limit")?;
        let limit = i64::try_from(max_clients).unwrap_or(i64::MAX);
        status.max_clients.set(limit);
        match options
            .max_memory
            .or_else(|| Some(memory::available_bytes()? / 2))
        {
            Some(bytes) => memory::set_limit(bytes),
            None => warn!("cannot tell how much memory there is: give --max-memory"),
        }
        let mut workers = Vec::new();
        for number in 1..=options.threads {
            let worker = Worker::start(number, options.drain_timeout).await;
            workers.push(worker.context("cannot start a worker thread")?);
        }
        let workers: Rc<[Worker]> = workers.into();
        let mut supervisor = Self {
            dispatcher: Rc::new(Dispatcher::new(Rc::clone(&workers), max_clients)),
            workers,
            status,
            pools: Vec::new(),
            acceptors: JoinSet::new(),
            pools_started: 0,
            drain_timeout: options.drain_timeout,
            removed: HashMap::new(),
        };
        supervisor.apply(config).await?;
        Ok(supervisor)
    }

    /// Serves these settings from now on. After an error nothing has changed.
    pub async fn apply(&mut self, config: &Config) -> Result<()> {
        let places = places_of(config).await?;
        let predecessors = self.predecessors(config, &places);
        for (running, new) in predecessors.iter().zip(&config.pools) {
            if let Some(running) = running {
                moves_keys_safely(&running.settings, new)?;
            }
        }
        let trials = (predecessors.iter().zip(&config.pools))
            .filter_map(|(running, new)| Some(keeps_quorums(running.as_ref()?, new)));
        try_join_all(trials).await?;
        let listeners = self.listeners_for(config, &places)?;
        for warning in &config.warnings {
            warn!("{warning}");
        }
        let plans: Vec<_> = (config.pools.iter())
            .zip(predecessors)
            .map(|(settings, earlier)| self.plan(settings, earlier))
            .collect();
        self.remember_removed(&plans);
        for plan in &plans {
            plan.metrics.name.set(&plan.settings.name);
            plan.history.follow(&plan.settings);
            plan.diagnosis
                .slowlog
                .set_threshold(plan.settings.slowlog_threshold);
        }
        // Until the new acceptors start, new clients wait in the listeners' backlogs.
        self.acceptors.shutdown().await;
        join_all(self.workers.iter().map(|worker| worker.run(plans.clone()))).await;
        let view = |plan: &PoolPlan| PoolView {
            inspector: Arc::clone(&plan.errands) as _,
            settings: Arc::clone(&plan.settings),
            metrics: Arc::clone(&plan.metrics),
            diagnosis: Arc::clone(&plan.diagnosis),
        };
        self.status.publish(plans.iter().map(view).collect());
        self.pools = plans.into_iter().zip(listeners).collect();
        for (plan, listener) in &self.pools {
            let (pool, address) = (&plan.settings.name, &plan.settings.listen);
            if let Err(error) = listener.reconfigure(&plan.settings) {
                warn!(pool, %address, %error, "cannot set the socket's mode and options");
            }
            info!(pool, %address, "listening");
            let dispatcher = Rc::clone(&self.dispatcher);
            let acceptor = accept_clients(Rc::clone(listener), plan.clone(), dispatcher);
            self.acceptors.spawn_local(acceptor);
        }
        Ok(())
    }

    /// Stops accepting, and returns when the clients have finished or their time is up.
    pub async fn drain(mut self) {
        self.status.draining.set(true);
        self.acceptors.shutdown().await;
        let may_have_successor = self.pools.iter().any(|(plan, _)| plan.settings.reuse_port);
        let histories =
            Vec::from_iter(self.pools.iter().map(|(plan, _)| Arc::clone(&plan.history)));
        for (plan, listener) in self.pools.drain(..) {
            if plan.settings.reuse_port {
                accept_last_clients(listener, &plan, &self.dispatcher).await;
            }
        }
        if may_have_successor {
            sleep(HANDOVER_TIME.min(self.drain_timeout)).await;
        }
        join_all(self.workers.iter().map(Worker::drain)).await;
        join_all(histories.iter().map(|history| history.flush())).await;
    }

    /// One for each pool: the listener that is already at its place, or a new one.
    fn listeners_for(
        &self,
        config: &Config,
        places: &[ListenAddress],
    ) -> Result<Vec<Rc<Listener>>> {
        let current = || self.pools.iter().map(|(_, listener)| listener);
        let listener_at = |(pool, place): (&Arc<config::Pool>, &ListenAddress)| {
            if let Some(kept) = current().find(|listener| listener.place == *place) {
                return Ok(Rc::clone(kept));
            }
            let leaving: Vec<&Listener> = current()
                .filter(|old| old.place.shares_port_with(place) && !places.contains(&old.place))
                .map(Rc::as_ref)
                .collect();
            let bound = Listener::bind(place.clone(), pool, &leaving);
            bound.map(Rc::new).with_context(|| blame(pool))
        };
        let listeners = config.pools.iter().zip(places).map(listener_at);
        let listeners = listeners.collect::<Result<Vec<_>>>()?;
        for (pool, listener) in config.pools.iter().zip(&listeners) {
            listener.take_over_path().with_context(|| blame(pool))?;
        }
        Ok(listeners)
    }

    /// A pool carries on from the running one of its name, or else from the one whose listener or
    /// port it takes over: a rename must not make it forget the leases that it gave out.
    fn predecessors(&self, config: &Config, places: &[ListenAddress]) -> Vec<Option<PoolPlan>> {
        type Likeness = fn((&str, &ListenAddress), (&str, &ListenAddress)) -> bool;
        let closest_first: [Likeness; 3] = [
            |(old, _), (new, _)| old == new,
            |(_, old), (_, new)| old == new,
            |(_, old), (_, new)| old.shares_port_with(new),
        ];
        let mut unclaimed: Vec<_> = self.pools.iter().collect();
        let mut found = vec![None; places.len()];
        for is_like in closest_first {
            let pools = config.pools.iter().zip(places).zip(&mut found);
            for ((pool, place), found) in pools.filter(|(_, found)| found.is_none()) {
                let new = (pool.name.as_str(), place);
                let index = (unclaimed.iter())
                    .position(|(old, at)| is_like((&old.settings.name, &at.place), new));
                *found = index.map(|index| unclaimed.remove(index).0.clone());
            }
        }
        found
    }

    fn plan(&mut self, settings: &Arc<config::Pool>, earlier: Option<PoolPlan>) -> PoolPlan {
        let settings = Arc::clone(settings);
        if let Some(earlier) = earlier {
            return PoolPlan {
                settings,
                ..earlier
            };
        }
        let id = self.removed.remove(&settings.name).unwrap_or_else(|| {
            self.pools_started += 1;
            PoolId(self.pools_started)
        });
        let metrics = Arc::default();
        PoolPlan {
            id,
            settings,
            history: History::start(&metrics),
            errands: Arc::new(Errands::new()),
            metrics,
            diagnosis: Arc::default(),
        }
    }

    fn remember_removed(&mut self, staying: &[PoolPlan]) {
        for (old, _) in &self.pools {
            if staying.iter().all(|plan| plan.id != old.id) {
                self.removed.insert(old.settings.name.clone(), old.id);
            }
        }
    }
}

async fn places_of(config: &Config) -> Result<Vec<ListenAddress>> {
    let mut places = Vec::new();
    for pool in &config.pools {
        let place = ListenAddress::resolve(&pool.listen).await;
        let place = place.with_context(|| blame(pool))?;
        anyhow::ensure!(
            !places.contains(&place),
            "{}: another pool does",
            blame(pool)
        );
        places.push(place);
    }
    Ok(places)
}

fn blame(pool: &config::Pool) -> String {
    format!("pool {:?} cannot listen on {}", pool.name, pool.listen)
}
