//! A simulated proxy: the lock service that ships, on a host made of virtual time and routes.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, LocalBoxFuture, select};
use redlock_proxy::backend::{Backend, Dialect, Error};
use redlock_proxy::lock::internals::{Host, Link, PoolState, Timer};
use redlock_proxy::lock::{Caller, Command, Locks};
use redlock_proxy::metrics::PoolMetrics;
use redlock_proxy::resp::{self, Protocol, Request, Value};
use redlock_proxy::{adopt, command, config};

use crate::dice::Dice;
use crate::executor::{MS, Micros, Thread};
use crate::master::Master;
use crate::network::Route;
use crate::scenario::{Clock, Settings};
use crate::world::World;

pub struct Proxy {
    world: Rc<World>,
    pub index: usize,
    pub clock: Cell<Clock>,
    pub routes: Vec<Rc<Route>>,
    pub settings: Cell<Settings>,
    /// What its monotonic clock read at the start. Only differences from it matter.
    origin: Instant,
    dice: Dice,
    workers: RefCell<Vec<Rc<Worker>>>,
}

pub struct Worker {
    host: Rc<WorkerHost>,
    locks: Rc<Locks>,
    /// A pause can reorder tasks, but a real worker takes its reloads in order.
    reloads: RefCell<VecDeque<Arc<config::Pool>>>,
}

impl Proxy {
    pub fn start(world: &Rc<World>, index: usize, masters: &[Rc<Master>]) -> Rc<Self> {
        let plan = &world.scenario.proxies[index];
        let route = |(place, master)| Route::new(world, index, place, master);
        let proxy = Rc::new(Self {
            world: Rc::clone(world),
            index,
            clock: Cell::new(plan.clock),
            routes: masters.iter().enumerate().map(route).collect(),
            settings: Cell::new(plan.settings),
            origin: Instant::now(),
            dice: Dice::new(world.scenario.seed, "proxy", index),
            workers: RefCell::default(),
        });
        proxy.restart(plan.settings);
        proxy
    }

    pub fn workers(&self) -> Vec<Rc<Worker>> {
        self.workers.borrow().clone()
    }

    pub fn kill(&self) {
        for worker in self.workers.take() {
            self.world.executor.kill(&worker.host.thread);
        }
    }

    pub fn restart(self: &Rc<Self>, settings: Settings) {
        self.kill();
        let (state, metrics) = (Arc::<PoolState>::default(), Arc::<PoolMetrics>::default());
        let pool = self.pool(settings);
        let start = |_| {
            let host = Rc::new(WorkerHost {
                proxy: Rc::clone(self),
                thread: Rc::default(),
            });
            let (state, metrics) = (Arc::clone(&state), Arc::clone(&metrics));
            let locks = Locks::start_on(Rc::clone(&host) as _, state, &pool, metrics);
            Rc::new(Worker {
                host,
                locks,
                reloads: RefCell::default(),
            })
        };
        // Only a task can be interrupted.
        let had_faults = self.world.has_faults.replace(false);
        let threads = self.world.scenario.proxies[self.index].threads;
        self.workers.replace((0..threads).map(start).collect());
        self.world.has_faults.set(had_faults);
    }

    pub fn reload(&self, settings: Settings) {
        let pool = self.pool(settings);
        for worker in self.workers() {
            worker.reloads.borrow_mut().push_back(Arc::clone(&pool));
            Rc::clone(&worker.host).spawn(Box::pin(async move {
                let oldest = worker.reloads.borrow_mut().pop_front().unwrap();
                worker.locks.reload(&oldest);
            }));
        }
    }

    pub fn pause_until(&self, end: Micros) {
        for worker in self.workers() {
            worker.host.thread.pause_until(end);
        }
    }

    fn pool(&self, settings: Settings) -> Arc<config::Pool> {
        self.settings.set(settings);
        let master = |route: &Rc<Route>| format!("'{0}.invalid:1 {0}'", route.master.name);
        let listed = (0..self.routes.len()).filter(|index| settings.lists(*index));
        let masters: Vec<_> = listed.map(|index| master(&self.routes[index])).collect();
        let adopt = match self.world.scenario.adopts_keys() {
            true => "{pattern: 'lock:*', strip: 'lock:'}",
            false => "",
        };
        let file = format!(
            "main: {{listen: '127.0.0.1:1', allow_commands: [LOCKBREAK], locks: {{masters: [{}], \
             timeout: {}, max_ttl: {}, restart_guard: '{}', rejoin: {}, durable: {}, adopt: [{adopt}]}}}}",
            masters.join(", "),
            settings.timeout / MS,
            settings.max_ttl / MS,
            self.world.scenario.guard,
            self.world.scenario.rejoins,
            self.world.scenario.is_durable,
        );
        let mut config = config::parse(file.as_bytes(), &NoFiles).unwrap();
        config.pools.remove(0)
    }
}

/// A client's connection to a worker. Dropping it closes it.
pub struct Connection {
    worker: Rc<Worker>,
    caller: Option<Rc<Caller>>,
}

impl Connection {
    pub fn to(worker: &Rc<Worker>) -> Self {
        Self {
            worker: Rc::clone(worker),
            caller: Some(Rc::default()),
        }
    }

    pub fn proxy(&self) -> &Proxy {
        &self.worker.host.proxy
    }

    /// `None` if the proxy dies. Dropping the future is a client that hangs up.
    pub fn call(&self, command: &str) -> impl Future<Output = Option<Value>> + use<> {
        let request = Request::from_args(&command.split(' ').collect::<Vec<_>>());
        let (worker, caller) = (
            Rc::clone(&self.worker),
            self.caller.as_ref().unwrap().handle(),
        );
        let (mut answer, answered) = oneshot::channel();
        self.worker.host.spawn(Box::pin(async move {
            let (owner, now) = (Rc::from(&b"client"[..]), worker.host.now());
            let command = Command::parse_at(&request, Protocol::Resp2, &owner, now).unwrap();
            let running = Box::pin(Rc::clone(&worker.locks).run(command, caller));
            let Either::Left((reply, _)) = select(running, answer.cancellation()).await else {
                return;
            };
            if !worker.host.thread.is_dead()
                && answer.send(resp::decode(&reply.frame).unwrap()).is_ok()
                && let Some(grant) = reply.grant
            {
                grant.delivered();
            }
        }));
        answered.map(Result::ok)
    }

    /// For a command on an adopted key. It runs to its end, unless the proxy dies.
    pub fn call_adopted(
        &self,
        key: &str,
        words: &[&str],
    ) -> impl Future<Output = Option<Value>> + use<> {
        let pattern = Arc::new(config::Pattern::new("lock:*", "lock:"));
        let target = adopt::Target::new(key.as_bytes(), &pattern, 0, 0);
        let mut call = adopt::Call::new(target, Protocol::Resp2, &Rc::from(&b"client"[..]));
        let request = Request::from_args(words);
        call.add(adopt::Step::new(
            command::lookup(&request).unwrap(),
            request,
        ))
        .unwrap();
        let (worker, (answer, answered)) = (Rc::clone(&self.worker), oneshot::channel());
        self.worker.host.spawn(Box::pin(async move {
            let served = adopt::Client::new(Rc::clone(&worker.locks), Caller::default())
                .serve(&call)
                .await;
            if !worker.host.thread.is_dead() {
                let _ = answer.send(resp::decode(&served.frame).unwrap());
            }
        }));
        answered.map(Result::ok)
    }

    /// Ends when the proxy closes the connection, or dies.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        let caller = Rc::clone(self.caller.as_ref().unwrap());
        let (mut close, closed) = oneshot::channel::<()>();
        self.worker.host.spawn(Box::pin(async move {
            select(poll_fn(|cx| caller.poll_lost(cx)), close.cancellation()).await;
        }));
        closed.map(drop)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let caller = self.caller.take();
        self.worker.host.spawn(Box::pin(async { drop(caller) }));
    }
}

struct WorkerHost {
    proxy: Rc<Proxy>,
    thread: Rc<Thread>,
}

impl Host for WorkerHost {
    fn now(&self) -> Instant {
        let Proxy {
            world,
            dice,
            clock,
            origin,
            ..
        } = &*self.proxy;
        let read = || *origin + Duration::from_micros(clock.get().elapsed(world.now()));
        // The thread may stand still just before the reading, or just after it.
        let before = read();
        world.maybe_interrupt(&self.thread, dice);
        match read() {
            after if after > before && dice.chance(0.5) => after,
            _ => before,
        }
    }

    fn wall_us(&self) -> u64 {
        self.proxy.clock.get().unix_us(self.proxy.world.now())
    }

    fn random_bytes(&self) -> [u8; 12] {
        self.proxy.dice.bytes()
    }

    fn timer(&self, due: Instant) -> Timer {
        // Real timers go off on a whole millisecond.
        let elapsed = (due - self.proxy.origin).as_nanos().div_ceil(1_000_000) as u64 * MS;
        let due = self
            .proxy
            .clock
            .get()
            .true_time(elapsed.min(1_000_000 * MS));
        Box::pin(self.proxy.world.executor.sleep_until(due))
    }

    fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        self.proxy.world.executor.spawn(&self.thread, task);
    }

    fn connect(
        &self,
        master: Rc<Backend>,
        _: Dialect,
    ) -> LocalBoxFuture<'static, Result<Box<dyn Link>, Error>> {
        let route = &self.proxy.routes[usize::from(master.name.as_bytes()[0] - b'A')];
        Box::pin(Rc::clone(route).connect(Rc::clone(&self.thread)))
    }
}

struct NoFiles;

impl config::Sources for NoFiles {
    fn file(&self, _: &Path) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn system_roots(&self) -> Vec<rustls::pki_types::CertificateDer<'static>> {
        Vec::new()
    }
}
