//! Connections from a proxy to a master. Each keeps its own order, as TCP does, and no more.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::{Bytes, BytesMut};
use redlock_proxy::backend::Error;
use redlock_proxy::lock::internals::Link;

use crate::dice::Dice;
use crate::executor::{Micros, Thread};
use crate::master::{Master, Peer};
use crate::redis::Reply;
use crate::world::World;

const REQUESTS: usize = 0;
const REPLIES: usize = 1;

/// The way from one proxy to one master.
pub struct Route {
    world: Rc<World>,
    pub master: Rc<Master>,
    proxy: usize,
    delays: [Micros; 2],
    /// What is added to those while the faults last.
    slowness: [Micros; 2],
    dice: Dice,
    pub stalled_until: Cell<Micros>,
    cut_until: Cell<Micros>,
    connections: RefCell<Vec<Weak<Connection>>>,
}

impl Route {
    pub fn new(world: &Rc<World>, proxy: usize, index: usize, master: &Rc<Master>) -> Rc<Self> {
        let (scenario, number) = (&world.scenario, proxy * 16 + index);
        let dice = Dice::new(scenario.seed, "route", number);
        let slowness = |chance| dice.up_to(scenario.scale) * u64::from(dice.chance(chance));
        Rc::new(Self {
            slowness: [scenario.slow_chance, scenario.slow_chance / 3.0].map(slowness),
            world: Rc::clone(world),
            master: Rc::clone(master),
            proxy,
            delays: world.scenario.proxies[proxy].delays[index],
            dice,
            stalled_until: Cell::default(),
            cut_until: Cell::default(),
            connections: RefCell::default(),
        })
    }

    pub fn cut_until(&self, end: Micros) {
        self.cut_until.update(|earlier| earlier.max(end));
        let connections = self.connections.take();
        connections
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|it| it.reset());
    }

    pub async fn connect(self: Rc<Self>, thread: Rc<Thread>) -> Result<Box<dyn Link>, Error> {
        let executor = &self.world.executor;
        executor
            .sleep(self.delays[REQUESTS] + self.delays[REPLIES])
            .await;
        if self.cut_until.get() > executor.now() {
            return Err(Error::Io("Connection refused".to_owned()));
        }
        let connection = Rc::new(Connection {
            process: self.master.process.get(),
            route: Rc::clone(&self),
            last_arrival: Default::default(),
            requests: RefCell::default(),
            replies: RefCell::default(),
            reader: Cell::default(),
            is_reset: Cell::new(false),
        });
        self.connections
            .borrow_mut()
            .push(Rc::downgrade(&connection));
        self.master.accept(Rc::clone(&connection) as Rc<dyn Peer>);
        let output = BytesMut::new();
        Ok(Box::new(ProxyEnd {
            connection,
            thread,
            output,
        }))
    }

    fn happens(&self, chance: f64) -> bool {
        self.world.has_faults.get() && chance > 0.0 && self.dice.chance(chance)
    }

    /// Mostly until just after a key has run out somewhere, since that is when races are decided.
    fn lateness(&self) -> Micros {
        let (world, dice, scale) = (&self.world, &self.dice, self.world.scenario.scale);
        let expiry = world.expiries[dice.index(world.expiries.len())].get();
        match expiry.checked_sub(world.now()) {
            Some(left) if left < scale * 2 && dice.chance(0.8) => left + dice.up_to(scale / 8),
            _ => dice.up_to(scale * dice.pick(&[1, 1, 2, 4, 8]) / 4),
        }
    }

    fn delay(&self, direction: usize) -> Micros {
        let (scenario, usual) = (&self.world.scenario, self.delays[direction]);
        let chance = scenario.late_chance / [1.0, 4.0][direction];
        let lateness = if self.happens(chance) {
            self.lateness()
        } else {
            0
        };
        let usual = usual + self.slowness[direction] * u64::from(self.world.has_faults.get());
        usual + self.dice.up_to(usual / 8) + lateness
    }
}

struct Connection {
    route: Rc<Route>,
    process: u32,
    last_arrival: [Cell<Micros>; 2],
    requests: RefCell<VecDeque<BytesMut>>,
    replies: RefCell<VecDeque<Bytes>>,
    reader: Cell<Option<Waker>>,
    is_reset: Cell<bool>,
}

impl Connection {
    fn arrival(&self, direction: usize, extra: Micros) -> Micros {
        let (route, last) = (&self.route, &self.last_arrival[direction]);
        let leaves = route.world.now().max(route.stalled_until.get());
        last.set(last.get().max(leaves + route.delay(direction) + extra));
        if route.world.has_faults.get() {
            route.world.disturb_until(last.get());
        }
        last.get()
    }

    fn deliver_request(self: Rc<Self>) {
        let (route, master) = (Rc::clone(&self.route), Rc::clone(&self.route.master));
        if master.frozen_until.get() > route.world.now() {
            // Masters that thaw take their connections in no fixed order.
            let thaw = master.frozen_until.get() + route.dice.up_to(20);
            return route
                .world
                .executor
                .at(thaw, move || self.deliver_request());
        }
        let request = self.requests.borrow_mut().pop_front();
        if let Some(request) = request.filter(|_| master.process.get() == self.process) {
            master.receive(&(self as Rc<dyn Peer>), request);
        }
    }

    fn wake_reader(&self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Peer for Connection {
    fn send(self: Rc<Self>, reply: &Reply) {
        let mut frame = Vec::new();
        reply.encode(&mut frame);
        let executor = Rc::clone(&self.route.world.executor);
        executor.at(self.arrival(REPLIES, 0), move || {
            if !self.is_reset.get() {
                self.replies.borrow_mut().push_back(frame.into());
                self.wake_reader();
            }
        });
    }

    fn reset(&self) {
        self.is_reset.set(true);
        self.wake_reader();
    }

    fn proxy(&self) -> usize {
        self.route.proxy
    }

    fn title(&self) -> String {
        let state = if self.is_reset.get() {
            ", by a dead connection"
        } else {
            ""
        };
        format!("proxy {}{state}", self.route.proxy)
    }
}

struct ProxyEnd {
    connection: Rc<Connection>,
    thread: Rc<Thread>,
    output: BytesMut,
}

impl Link for ProxyEnd {
    fn output(&mut self) -> &mut BytesMut {
        &mut self.output
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.output.is_empty() {
            return Poll::Ready(Ok(()));
        }
        let (connection, route) = (Rc::clone(&self.connection), &self.connection.route);
        let (world, scenario) = (&route.world, &route.world.scenario);
        world.maybe_interrupt(&self.thread, &route.dice);
        if connection.is_reset.get() || self.thread.is_dead() {
            return Poll::Ready(Err(Error::Closed));
        }
        let mut extra = 0;
        if route.happens(scenario.break_chance) {
            let broken = Rc::clone(&connection);
            let noticed = world.now() + route.dice.up_to(scenario.scale / 8);
            world.disturb_until(noticed);
            world.executor.at(noticed, move || broken.reset());
            extra = route
                .dice
                .up_to(scenario.scale * route.dice.pick(&[0, 1, 4]));
            if route.dice.chance(0.2) {
                connection.reset();
                return Poll::Ready(Err(Error::Closed));
            }
        }
        connection
            .requests
            .borrow_mut()
            .push_back(self.output.split());
        let arrival = connection.arrival(REQUESTS, extra);
        world
            .executor
            .at(arrival, move || connection.deliver_request());
        Poll::Ready(Ok(()))
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        let connection = &self.connection;
        match connection.replies.borrow_mut().pop_front() {
            Some(frame) => Poll::Ready(Ok(frame)),
            None if connection.is_reset.get() => Poll::Ready(Err(Error::Closed)),
            None => {
                connection.reader.set(Some(cx.waker().clone()));
                Poll::Pending
            }
        }
    }
}
