//! The lock service of one pool in one worker: its placement over time, and who runs each command.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::commands::{Command, Reply, render};
use super::context::PoolState;
use super::host::Host;
use super::master_set::MasterSet;
use super::membership::Plan;
use super::ops::{
    self, Action, AdoptedLock, Caller, CallerState, Failure, HoldReport, LastSeen, Outcome,
    stop_renewal,
};
use super::report::GroupReport;
use super::rules::Rules;
use super::wire::{Ending, Operation};
use crate::config;
use crate::metrics::PoolMetrics;

const SETTLE_POLL: Duration = Duration::from_millis(2);
const RETIRED_POLL: Duration = Duration::from_millis(100);

pub struct Locks {
    host: Rc<dyn Host>,
    state: Arc<PoolState>,
    metrics: Arc<PoolMetrics>,
    current: RefCell<Current>,
    /// Earlier placements, for as long as leases that they gave out may be live.
    retired: Rc<RefCell<Vec<Rc<MasterSet>>>>,
    is_draining: Cell<bool>,
    last_seen: Rc<LastSeen>,
}

enum Current {
    /// Says what the settings lack.
    Impossible(&'static str),
    /// Single-master mode leaves the shards alone until the first lock command.
    Dormant(Box<Plan>, Rules),
    Running(Rc<MasterSet>),
}

impl Locks {
    pub fn start_on(
        host: Rc<dyn Host>,
        state: Arc<PoolState>,
        pool: &config::Pool,
        metrics: Arc<PoolMetrics>,
    ) -> Rc<Self> {
        let locks = Rc::new(Self {
            host,
            state,
            metrics,
            current: RefCell::new(Current::Impossible("")),
            retired: Rc::default(),
            is_draining: Cell::new(false),
            last_seen: Rc::default(),
        });
        locks.reload(pool);
        locks
    }

    pub fn reload(&self, pool: &config::Pool) {
        let (plan, rules) = (Plan::of(pool), Rules::of(&pool.locks));
        let running = self.running();
        let plan = match (plan, &running) {
            (Ok(plan), Some(masters)) if plan.is_same_as(&masters.plan.borrow()) => {
                return masters.adjust(plan, rules);
            }
            (Ok(plan), Some(masters)) if plan.follows(&masters.plan.borrow()) => {
                return self.hand_over(masters, plan, rules);
            }
            (plan, _) => plan,
        };
        if let Some(masters) = running {
            self.retire(masters);
        }
        self.current.replace(match plan {
            Ok(plan) if plan.has_masters() => Current::Running(self.launch(plan, rules)),
            Ok(plan) => Current::Dormant(Box::new(plan), rules),
            Err(lack) => Current::Impossible(lack),
        });
    }

    pub async fn run(self: Rc<Self>, command: Command, caller: Rc<CallerState>) -> Reply {
        let result = match self.masters_for(&command) {
            Ok(masters) => ops::run(&masters, command.request, caller).await,
            Err(lack) => Err(Failure::Refused(lack.to_owned())),
        };
        render(result, command.protocol)
    }

    /// For LOCKINFO with FULL: the reply that it would have without, and the holds.
    pub async fn list_holds(&self, command: Command, caller: &Caller) -> (Bytes, Vec<HoldReport>) {
        let result = match self.masters_for(&command) {
            Ok(masters) => ops::holds(&masters, &command.request.name, &caller.handle()).await,
            Err(lack) => Err(Failure::Refused(lack.to_owned())),
        };
        let (info, holds) = match result {
            Ok((holding, holds)) => (Ok(Outcome::Info(holding)), holds),
            Err(failure) => (Err(failure), Vec::new()),
        };
        (render(info, command.protocol).frame, holds)
    }

    pub fn report(&self) -> Vec<GroupReport> {
        let masters = self.running();
        let groups = masters.iter().flat_map(|masters| &masters.groups);
        groups.map(|group| GroupReport::of(group)).collect()
    }

    /// For one command on an adopted key.
    pub fn adopted(&self, name: &[u8], caller: Rc<CallerState>) -> Result<AdoptedLock, Failure> {
        let lack = || Failure::Refused("a reload has taken this pool's masters away".to_owned());
        AdoptedLock::new(
            self.running().ok_or_else(lack)?,
            name,
            caller,
            Rc::clone(&self.last_seen),
        )
    }

    pub fn metrics(&self) -> &PoolMetrics {
        &self.metrics
    }

    /// For an UNLOCK that may not be carried out: its lease must still run out.
    pub fn forgo(&self, command: &Command) {
        if let Action::Unlock(Some((token, id))) = command.request.action
            && let Ok(masters) = self.masters_for(command)
        {
            let (key, group) = masters.locate(&command.request.name);
            stop_renewal(group, &key, token, Ending::Released);
            id.inspect(|id| _ = group.ask(Operation::end_renewals(&key, *id)));
        }
    }

    /// Ends every wait, now and from now on.
    pub fn dismiss_waiters(&self) {
        self.is_draining.set(true);
        self.running()
            .inspect(|masters| masters.context.draining.raise());
    }

    /// Waits until clean-ups and withdrawals have reached the masters that answer.
    pub async fn settle(&self) {
        while self.running().is_some_and(|masters| !masters.is_settled()) {
            self.host.sleep(SETTLE_POLL).await;
        }
    }

    fn running(&self) -> Option<Rc<MasterSet>> {
        match &*self.current.borrow() {
            Current::Running(masters) => Some(Rc::clone(masters)),
            _ => None,
        }
    }

    fn masters_for(&self, command: &Command) -> Result<Rc<MasterSet>, &'static str> {
        // The new placement has granted nothing yet, so an UNLOCK is for one of the old leases.
        if matches!(command.request.action, Action::Unlock(_))
            && let Some(masters) = self
                .retired
                .borrow()
                .iter()
                .find(|masters| has_live_leases(masters))
        {
            return Ok(Rc::clone(masters));
        }
        let masters = match self.current.replace(Current::Impossible("")) {
            Current::Running(masters) => Ok(masters),
            Current::Dormant(plan, rules) => Ok(self.launch(*plan, rules)),
            Current::Impossible(lack) => Err(lack),
        };
        self.current.replace(
            masters
                .clone()
                .map_or_else(Current::Impossible, Current::Running),
        );
        masters
    }

    fn launch(&self, plan: Plan, rules: Rules) -> Rc<MasterSet> {
        // After a reload is taken back, the old leases are this placement's own again.
        self.retired
            .borrow_mut()
            .retain(|old| old.plan.borrow().identity != plan.identity);
        let masters = MasterSet::start(
            &self.host,
            Arc::clone(&self.state),
            plan,
            rules,
            Arc::clone(&self.metrics),
            None,
        );
        if self.is_draining.get() {
            masters.context.draining.raise();
        }
        masters
    }

    fn hand_over(&self, old: &Rc<MasterSet>, plan: Plan, rules: Rules) {
        let (state, metrics) = (Arc::clone(&self.state), Arc::clone(&self.metrics));
        let masters = MasterSet::start(&self.host, state, plan, rules, metrics, Some(old));
        self.current.replace(Current::Running(masters));
        let old = Rc::clone(old);
        (self.host).spawn(Box::pin(async move { old.wind_down().await }));
    }

    fn retire(&self, masters: Rc<MasterSet>) {
        masters.retire();
        let (retired, old) = (Rc::clone(&self.retired), Rc::downgrade(&masters));
        retired.borrow_mut().push(masters);
        let host = Rc::clone(&self.host);
        self.host.spawn(Box::pin(async move {
            loop {
                host.sleep(RETIRED_POLL).await;
                let Some(masters) = old.upgrade() else { return };
                if !has_live_leases(&masters) && masters.is_settled() {
                    return retired
                        .borrow_mut()
                        .retain(|other| !Rc::ptr_eq(other, &masters));
                }
            }
        }));
    }
}

fn has_live_leases(masters: &MasterSet) -> bool {
    masters.context.leases.any_live(masters.context.host.now())
}
