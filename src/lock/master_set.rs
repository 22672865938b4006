//! All the masters of one placement, connected, with the tasks that look after them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;

use super::context::{Context, PoolState};
use super::group::Group;
use super::host::{Host, Task};
use super::master::{Master, Notice, drive, listen};
use super::membership::{Leases, Plan};
use super::monitor::VoteMonitor;
use super::names::Names;
use super::quorum::by_master;
use super::rules::Rules;
use super::signal::Signal;
use super::tickets::keep_tickets;
use super::wire::Key;
use crate::backend::{Backend, Dialect};
use crate::config;
use crate::metrics::PoolMetrics;

pub struct MasterSet {
    pub plan: RefCell<Plan>,
    pub groups: Vec<Rc<Group>>,
    pub context: Rc<Context>,
    _tasks: Vec<Task>,
}

impl MasterSet {
    pub fn start(
        host: &Rc<dyn Host>,
        pool: Arc<PoolState>,
        plan: Plan,
        rules: Rules,
        metrics: Arc<PoolMetrics>,
    ) -> Rc<Self> {
        let context = Rc::new(Context {
            host: Rc::clone(host),
            worker_id: host.unique_id(),
            dialect: Dialect {
                db: plan.db,
                ..Dialect::default()
            },
            rules: Cell::new(rules),
            metrics,
            leases: Leases::open(&pool.leases, &plan.identity),
            pool,
            open_until: Cell::new(None),
            masters_time: Cell::new(None),
            renewals_behind_until: Cell::new(None),
            news: Notify::new(),
            reviewed: Notify::new(),
            retired: Signal::default(),
            draining: Signal::default(),
        });
        let mut tasks = Vec::new();
        let mut groups = Vec::new();
        for settings in &plan.groups {
            let master =
                |(id, server)| Master::new(id, backend(server, &context), Rc::clone(&context));
            let masters = by_master(&settings.masters).map(master).collect();
            let group = Group::new(settings.name.clone(), masters, Rc::clone(&context));
            for master in &group.masters {
                tasks.push(host.start(drive(Rc::clone(master))));
                tasks.push(host.start(wake_waiters(Rc::clone(&group.names), Rc::clone(master))));
            }
            tasks.push(host.start(keep_tickets(Rc::clone(&group))));
            groups.push(group);
        }
        tasks.push(host.start(VoteMonitor::new(&plan, &groups, Rc::clone(&context)).run()));
        Rc::new(Self {
            plan: RefCell::new(plan),
            groups,
            context,
            _tasks: tasks,
        })
    }

    /// Takes new settings that leave every lock where it is.
    pub fn adjust(&self, plan: Plan, rules: Rules) {
        if self.context.rules.replace(rules).guard_wait() < rules.guard_wait() {
            // No longer lease may be given before the masters have the record of it.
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

async fn wake_waiters(names: Rc<Names>, master: Rc<Master>) {
    names.needs_notices.raised().await;
    let wake = |notice| match notice {
        Notice::Next(key) => names.wake(&key),
        Notice::Subscribed => names.with_tickets().iter().for_each(|key| names.wake(key)),
    };
    listen(&master, wake).await;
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
