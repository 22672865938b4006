//! The lock service of one pool in one worker: its placement over time, and who runs each command.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::answer::Ending;
use super::command::{Action, Command};
use super::fleet::Fleet;
use super::handlers::{Reply, handle};
use super::keepalive::CallerHandle;
use super::plan::Plan;
use super::release::stop_prolonging;
use super::rules::Rules;
use crate::config;
use crate::metrics::PoolMetrics;

const SETTLE_POLL: Duration = Duration::from_millis(2);
const RETIRED_POLL: Duration = Duration::from_millis(100);

pub struct Locks {
    /// The same in every worker, and through a rename.
    pool_id: u64,
    metrics: Arc<PoolMetrics>,
    current: RefCell<Current>,
    /// Earlier placements, for as long as leases that they gave out may be live.
    retired: Rc<RefCell<Vec<Rc<Fleet>>>>,
    is_draining: Cell<bool>,
}

enum Current {
    /// Says what the settings lack.
    Impossible(&'static str),
    /// Single-master mode leaves the shards alone until the first lock command.
    Dormant(Box<Plan>, Rules),
    Running(Rc<Fleet>),
}

impl Locks {
    pub fn start(pool_id: u64, pool: &config::Pool, metrics: Arc<PoolMetrics>) -> Rc<Self> {
        let locks = Rc::new(Self {
            pool_id,
            metrics,
            current: RefCell::new(Current::Impossible("")),
            retired: Rc::default(),
            is_draining: Cell::new(false),
        });
        locks.reload(pool);
        locks
    }

    pub fn reload(&self, pool: &config::Pool) {
        let (plan, rules) = (Plan::of(pool), Rules::of(&pool.locks));
        let running = self.running();
        let plan = match (plan, &running) {
            (Ok(plan), Some(fleet)) if plan.identity == fleet.plan.borrow().identity => {
                return fleet.adjust(plan, rules);
            }
            (plan, _) => plan,
        };
        if let Some(fleet) = running {
            self.retire(fleet);
        }
        self.current.replace(match plan {
            Ok(plan) if plan.has_masters() => Current::Running(self.launch(plan, rules)),
            Ok(plan) => Current::Dormant(Box::new(plan), rules),
            Err(lack) => Current::Impossible(lack),
        });
    }

    pub async fn run(self: Rc<Self>, command: Command, caller: CallerHandle) -> Reply {
        match self.fleet_for(&command) {
            Ok(fleet) => handle(&fleet, command, caller).await,
            Err(lack) => Reply::error(format!("ERR {lack}")),
        }
    }

    /// For an UNLOCK that may not be carried out: its lease must still run out.
    pub fn forgo(&self, command: &Command) {
        if let (Action::Unlock(Some(token)), Ok(fleet)) = (&command.action, self.fleet_for(command))
        {
            let key = fleet.key_of(&command.name);
            stop_prolonging(
                fleet.group_of(&command.name, &key),
                &key,
                *token,
                Ending::Released,
            );
        }
    }

    /// Ends every wait, now and from now on.
    pub fn dismiss_waiters(&self) {
        self.is_draining.set(true);
        self.running()
            .inspect(|fleet| fleet.context.draining.raise());
    }

    /// Waits until clean-ups and withdrawals have reached the masters that answer.
    pub async fn settle(&self) {
        while self.running().is_some_and(|fleet| !fleet.is_settled()) {
            tokio::time::sleep(SETTLE_POLL).await;
        }
    }

    fn running(&self) -> Option<Rc<Fleet>> {
        match &*self.current.borrow() {
            Current::Running(fleet) => Some(Rc::clone(fleet)),
            _ => None,
        }
    }

    fn fleet_for(&self, command: &Command) -> Result<Rc<Fleet>, &'static str> {
        // The new placement has granted nothing yet, so an UNLOCK is for one of the old leases.
        if matches!(command.action, Action::Unlock(_))
            && let Some(fleet) = self
                .retired
                .borrow()
                .iter()
                .find(|fleet| has_live_leases(fleet))
        {
            return Ok(Rc::clone(fleet));
        }
        let fleet = match self.current.replace(Current::Impossible("")) {
            Current::Running(fleet) => Ok(fleet),
            Current::Dormant(plan, rules) => Ok(self.launch(*plan, rules)),
            Current::Impossible(lack) => Err(lack),
        };
        self.current.replace(
            fleet
                .clone()
                .map_or_else(Current::Impossible, Current::Running),
        );
        fleet
    }

    fn launch(&self, plan: Plan, rules: Rules) -> Rc<Fleet> {
        // After a reload is taken back, the old leases are this placement's own again.
        self.retired
            .borrow_mut()
            .retain(|old| old.plan.borrow().identity != plan.identity);
        let fleet = Fleet::start(self.pool_id, plan, rules, Arc::clone(&self.metrics));
        if self.is_draining.get() {
            fleet.context.draining.raise();
        }
        fleet
    }

    fn retire(&self, fleet: Rc<Fleet>) {
        fleet.retire();
        let (retired, old) = (Rc::clone(&self.retired), Rc::downgrade(&fleet));
        retired.borrow_mut().push(fleet);
        tokio::task::spawn_local(async move {
            loop {
                tokio::time::sleep(RETIRED_POLL).await;
                let Some(fleet) = old.upgrade() else { return };
                if !has_live_leases(&fleet) && fleet.is_settled() {
                    return retired
                        .borrow_mut()
                        .retain(|other| !Rc::ptr_eq(other, &fleet));
                }
            }
        });
    }
}

fn has_live_leases(fleet: &Fleet) -> bool {
    fleet.context.leases.any_live(Instant::now())
}
