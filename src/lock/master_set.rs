//! All the masters of one placement, connected, with the tasks that look after them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::context::{Context, PoolState};
use super::group::Group;
use super::heal::heal_bare_grants;
use super::host::{Host, Task};
use super::master::{Master, Notice, drive, listen};
use super::membership::{Leases, Plan};
use super::monitor::VoteMonitor;
use super::names::Names;
use super::quorum::by_master;
use super::rules::Rules;
use super::tickets::keep_tickets;
use super::wire::Key;
use crate::backend::{Backend, Dialect};
use crate::config;
use crate::metrics::PoolMetrics;

const WIND_DOWN_POLL: Duration = Duration::from_millis(10);
const LONGEST_LULL: Duration = Duration::from_secs(1);

pub struct MasterSet {
    pub plan: RefCell<Plan>,
    pub groups: Vec<Rc<Group>>,
    pub context: Rc<Context>,
    tasks: RefCell<Vec<Task>>,
    /// These pass to a successor at once.
    tasks_for_waiters: RefCell<Vec<Task>>,
}

impl MasterSet {
    /// With a `predecessor`, this takes over its leases, waiters and renewals.
    pub fn start(
        host: &Rc<dyn Host>,
        pool: Arc<PoolState>,
        plan: Plan,
        rules: Rules,
        metrics: Arc<PoolMetrics>,
        predecessor: Option<&Self>,
    ) -> Rc<Self> {
        let old = predecessor.map(|it| &*it.context);
        let leases = old.map_or_else(
            || Rc::new(Leases::open(&pool.leases, &plan.identity)),
            |old| Rc::clone(&old.leases),
        );
        leases.rename(&plan.identity);
        let context = Rc::new(Context {
            host: Rc::clone(host),
            worker_id: old.map_or_else(|| host.unique_id(), |old| old.worker_id.clone()),
            dialect: Dialect {
                db: plan.db,
                ..Dialect::default()
            },
            prefix_bytes: plan.prefix.len(),
            rules: Cell::new(rules),
            metrics,
            leases,
            pool,
            open_until: Cell::new(None),
            masters_time: Cell::new(old.and_then(|old| old.masters_time.get())),
            renewals_behind_until: Cell::new(None),
            is_list_changing: Cell::new(old.is_some()),
            news: Notify::new(),
            reviewed: Notify::new(),
            retired: old.map(|old| Rc::clone(&old.retired)).unwrap_or_default(),
            draining: old.map(|old| Rc::clone(&old.draining)).unwrap_or_default(),
        });
        let (mut tasks, mut tasks_for_waiters) = (Vec::new(), Vec::new());
        let mut groups = Vec::new();
        for (index, settings) in plan.groups.iter().enumerate() {
            let master =
                |(id, server)| Master::new(id, backend(server, &context), Rc::clone(&context));
            let masters = by_master(&settings.masters).map(master).collect();
            let old = predecessor.map(|it| &it.groups[index]);
            let names = old.map(|old| Rc::clone(&old.names)).unwrap_or_default();
            let group = Group::new(settings.name.clone(), masters, Rc::clone(&context), names);
            old.inspect(|old| _ = old.successor.set(Rc::clone(&group)));
            for master in &group.masters {
                tasks.push(host.start(drive(Rc::clone(master))));
                let (names, worker_id) = (|| Rc::clone(&group.names), context.worker_id.clone());
                tasks_for_waiters.extend([
                    host.start(wake_waiters(names(), Rc::clone(master), worker_id)),
                    host.start(wake_watchers(names(), Rc::clone(master))),
                ]);
            }
            tasks_for_waiters.push(host.start(keep_tickets(Rc::clone(&group))));
            tasks.push(host.start(heal_bare_grants(Rc::clone(&group))));
            groups.push(group);
        }
        tasks.push(host.start(VoteMonitor::new(&plan, &groups, Rc::clone(&context)).run()));
        if let Some(old) = predecessor {
            old.tasks_for_waiters.take();
            old.context.is_list_changing.set(true);
            old.groups.iter().for_each(|group| group.flush());
        }
        Rc::new(Self {
            plan: RefCell::new(plan),
            groups,
            context,
            tasks: RefCell::new(tasks),
            tasks_for_waiters: RefCell::new(tasks_for_waiters),
        })
    }

    /// Takes new settings that leave every lock where it is.
    pub fn adjust(&self, plan: Plan, rules: Rules) {
        let old = self.context.rules.replace(rules);
        if old.guard_wait() < rules.guard_wait() || old.timeout < rules.timeout {
            // Neither may be used before the masters have the record of it.
            self.context.open_until.set(Some(self.context.host.now()));
        }
        let old = self.plan.borrow();
        let servers = |plan: &Plan| -> Vec<config::Server> {
            plan.groups
                .iter()
                .flat_map(|group| group.masters.clone())
                .collect()
        };
        let masters = self.groups.iter().flat_map(|group| &group.masters);
        for ((master, old), new) in masters.zip(servers(&old)).zip(servers(&plan)) {
            if old.endpoint != new.endpoint {
                master.replace_backend(backend(&new, &self.context));
            }
        }
        drop(old);
        self.plan.replace(plan);
        self.context.news.notify_one();
    }

    /// Stops granting and renewing. Releases still reach these masters.
    pub fn retire(&self) {
        self.context.retired.raise();
        self.context.leases.close();
        self.context.news.notify_one();
    }

    /// For when a successor has taken over: lets the commands that had begun here finish. Waiters
    /// and renewals keep this alive, so it must be stopped.
    pub async fn wind_down(&self) {
        let (host, timeout) = (&self.context.host, self.context.rules.get().timeout);
        let is_idle = || self.is_settled() && self.groups.iter().all(|it| it.throttle.is_idle());
        // A command may be between two attempts, or behind another on the same name.
        let mut quiet_since = host.now();
        while host.now() < quiet_since + LONGEST_LULL.min(timeout * 2) {
            host.sleep(WIND_DOWN_POLL).await;
            if !is_idle() {
                quiet_since = host.now();
            }
        }
        self.tasks.take();
        // A master that was removed stays in the metrics for as long as anything has its figures.
        let plan = self.plan.borrow();
        for (group, settings) in self.groups.iter().zip(&plan.groups) {
            for (master, server) in group.masters.iter().zip(&settings.masters) {
                master.replace_backend(Backend::unpooled(&server.name, &server.endpoint));
            }
        }
    }

    pub fn locate(&self, name: &[u8]) -> (Key, &Rc<Group>) {
        let plan = self.plan.borrow();
        let key = Key::new(plan.prefix.as_bytes(), name);
        let group = &self.groups[plan.group_of(name, &key)];
        (key, group)
    }

    pub fn is_settled(&self) -> bool {
        self.groups
            .iter()
            .flat_map(|group| &group.masters)
            .all(|master| master.is_settled())
    }
}

async fn wake_waiters(names: Rc<Names>, master: Rc<Master>, worker_id: String) {
    names.needs_notices.raised().await;
    let wake = |notice| match notice {
        Notice::About(key) => names.wake(&key),
        Notice::Subscribed => names.with_tickets().iter().for_each(|key| names.wake(key)),
    };
    listen(&master, &worker_id, wake).await;
}

async fn wake_watchers(names: Rc<Names>, master: Rc<Master>) {
    names.watches.needs_notices.raised().await;
    let wake = |notice| match notice {
        Notice::About(key) => names.watches.note_change(&key),
        Notice::Subscribed => names.watches.note_unknown_changes(),
    };
    listen(&master, "watchers", wake).await;
}

fn backend(server: &config::Server, context: &Context) -> Rc<Backend> {
    let metrics = context.metrics.masters.named(&server.name);
    Backend::new(
        context.metrics.name.clone(),
        "master",
        &server.name,
        server.endpoint.clone(),
        metrics,
    )
}
