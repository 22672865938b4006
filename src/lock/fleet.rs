//! All the masters of one placement, connected, with the tasks that look after them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::context::{Context, unique_id};
use super::group::Group;
use super::leases::Leases;
use super::master::{Master, drive};
use super::notices::listen;
use super::plan::Plan;
use super::rules::Rules;
use super::signal::Signal;
use super::token::Key;
use super::warden::Warden;
use crate::backend::{Backend, Dialect};
use crate::config;
use crate::metrics::PoolMetrics;

pub struct Fleet {
    pub plan: RefCell<Plan>,
    pub groups: Vec<Rc<Group>>,
    pub context: Rc<Context>,
    /// Aborted when the fleet is dropped.
    _tasks: JoinSet<()>,
}

impl Fleet {
    pub fn start(pool_id: u64, plan: Plan, rules: Rules, metrics: Arc<PoolMetrics>) -> Rc<Self> {
        let context = Rc::new(Context {
            proxy_id: unique_id(),
            dialect: Dialect {
                db: plan.db,
                ..Dialect::default()
            },
            rules: Cell::new(rules),
            metrics,
            leases: Leases::open(pool_id, &plan.identity),
            open_until: Cell::new(None),
            news: Notify::new(),
            reviewed: Notify::new(),
            retired: Signal::default(),
            draining: Signal::default(),
        });
        let mut tasks = JoinSet::new();
        let mut groups = Vec::new();
        for settings in &plan.groups {
            let master = |(index, server)| {
                Master::new(index, backend(server, &context), Rc::clone(&context))
            };
            let masters = settings.masters.iter().enumerate().map(master).collect();
            let group = Group::new(settings.name.clone(), masters, Rc::clone(&context));
            for master in &group.masters {
                tasks.spawn_local(drive(Rc::clone(master)));
                tasks.spawn_local(listen(Rc::clone(&group), Rc::clone(master)));
            }
            groups.push(group);
        }
        tasks.spawn_local(Warden::new(&plan, &groups, Rc::clone(&context)).run());
        Rc::new(Self {
            plan: RefCell::new(plan),
            groups,
            context,
            _tasks: tasks,
        })
    }

    /// Takes new settings that leave every lock where it is.
    pub fn adjust(&self, plan: Plan, rules: Rules) {
        self.context.rules.set(rules);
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

    pub fn key_of(&self, name: &[u8]) -> Key {
        Key::new(self.plan.borrow().prefix.as_bytes(), name)
    }

    pub fn group_of(&self, name: &[u8], key: &Key) -> &Rc<Group> {
        &self.groups[self.plan.borrow().group_of(name, key)]
    }

    pub fn is_settled(&self) -> bool {
        self.groups
            .iter()
            .flat_map(|group| &group.masters)
            .all(|master| master.is_settled())
    }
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
