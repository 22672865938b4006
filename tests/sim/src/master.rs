//! A simulated master: its process, its clock and its connections.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::BytesMut;
use memchr::memmem;
use redlock_proxy::resp::{Limits, RequestScanner};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::executor::Micros;
use crate::history::{Broken, Hold, NAMES};
use crate::redis::{Entry, Reply, Store};
use crate::scenario::{Clock, Loss};
use crate::world::World;

/// The master's end of a connection.
pub trait Peer {
    fn send(self: Rc<Self>, reply: &Reply);
    fn reset(&self);
    fn title(&self) -> String;
}

/// A value and its expiry.
type Stored = (SmallVec<[u8; 48]>, u64);
type Channel = Vec<u8>;

pub struct Master {
    world: Rc<World>,
    pub name: char,
    pub clock: Cell<Clock>,
    pub frozen_until: Cell<Micros>,
    /// Rises with each restart. What was sent to an earlier process is lost.
    pub process: Cell<u32>,
    store: RefCell<Store>,
    snapshot: RefCell<FxHashMap<Vec<u8>, Entry>>,
    script_cache: RefCell<Vec<usize>>,
    peers: RefCell<Vec<Rc<dyn Peer>>>,
    subscribers: RefCell<Vec<(Channel, Rc<dyn Peer>)>>,
    /// For each name, when its key was last given more time.
    pub lengthened_at: [Cell<Micros>; NAMES.len()],
    /// The tokens of the holds that it has set, and has heard no more of since. Keys that expire
    /// would otherwise hide a release that never came.
    pub untouched: RefCell<Vec<Vec<u8>>>,
    /// The tokens that it had when it lost data, and when their keys would have expired.
    forgotten: RefCell<Vec<(Vec<u8>, u64)>>,
    /// The values and expiries that a snapshot brought back.
    restored: RefCell<Vec<Stored>>,
    /// The scripts that it was sent, kept only for a replay.
    pub requests: RefCell<Vec<Vec<Vec<u8>>>>,
}

impl Master {
    pub fn new(world: &Rc<World>, index: usize) -> Rc<Self> {
        let master = Rc::new(Self {
            world: Rc::clone(world),
            name: char::from(b'A' + index as u8),
            clock: Cell::new(world.scenario.masters[index]),
            frozen_until: Cell::default(),
            process: Cell::default(),
            store: RefCell::default(),
            snapshot: RefCell::default(),
            script_cache: RefCell::default(),
            peers: RefCell::default(),
            subscribers: RefCell::default(),
            lengthened_at: Default::default(),
            untouched: RefCell::default(),
            forgotten: RefCell::default(),
            restored: RefCell::default(),
            requests: RefCell::default(),
        });
        master.restart();
        master
    }

    pub fn unix_us(&self) -> u64 {
        self.clock.get().unix_us(self.world.now())
    }

    pub fn accept(&self, peer: Rc<dyn Peer>) {
        self.peers.borrow_mut().push(peer);
    }

    pub fn receive(&self, peer: &Rc<dyn Peer>, mut input: BytesMut) {
        let mut scanner = RequestScanner::default();
        while let Some(request) = scanner.next(&mut input, &Limits::NORMAL).unwrap() {
            let args: Vec<&[u8]> = request.args(0).collect();
            let reply = match args[..] {
                [b"SUBSCRIBE", channel] => self.subscribe(peer, channel),
                _ => self.eval(peer, &args),
            };
            Rc::clone(peer).send(&reply);
        }
    }

    /// The value at a lock's key, and its expiry.
    pub fn lock(&self, name: usize) -> Option<Stored> {
        let mut store = self.store.borrow_mut();
        store.clock_us = self.unix_us();
        let entry = store.live(NAMES[name].key.as_bytes())?;
        Some((SmallVec::from_slice(entry.text()?), entry.expires_ms?))
    }

    pub fn key_count(&self) -> usize {
        let (store, now_ms) = (self.store.borrow(), self.unix_us() / 1000);
        let is_live = |entry: &&Entry| entry.expires_ms.is_none_or(|end| end >= now_ms);
        store.entries.values().filter(is_live).count()
    }

    /// The highest of the guard's waits that proxies have recorded here.
    pub fn longest_wait(&self) -> Option<u64> {
        let args: [&[u8]; 4] = [b"ZRANGE", b"redlock-proxy:v1:waits", b"0", b"-1"];
        let Reply::Array(waits) = self.store.borrow_mut().call(&args) else {
            return None;
        };
        let number = |wait: &Reply| match wait {
            Reply::Bulk(digits) => str::from_utf8(digits).ok()?.parse().ok(),
            _ => None,
        };
        waits.iter().filter_map(number).max()
    }

    pub fn flush_scripts(&self) {
        self.script_cache.take();
    }

    pub fn take_snapshot(&self) {
        self.snapshot.replace(self.store.borrow().entries.clone());
    }

    pub fn lose_data(&self, loss: Loss) {
        let holds = (0..NAMES.len()).filter_map(|name| self.lock(name));
        let tokens = holds.map(|(value, expiry_ms)| (value[..40].to_vec(), expiry_ms));
        self.forgotten.borrow_mut().extend(tokens);
        if loss != Loss::FlushAll {
            self.restart();
        }
        self.store.borrow_mut().entries = match loss {
            Loss::RestartFromSnapshot => self.snapshot.borrow().clone(),
            _ => FxHashMap::default(),
        };
        self.restored.replace(
            (0..NAMES.len())
                .filter_map(|name| self.lock(name))
                .collect(),
        );
    }

    pub fn restart(&self) {
        self.process.update(|count| count + 1);
        self.store.borrow_mut().run_id = format!("{}{}", self.name, self.process.get());
        self.flush_scripts();
        self.subscribers.take();
        self.peers.take().iter().for_each(|peer| peer.reset());
    }

    fn subscribe(&self, peer: &Rc<dyn Peer>, channel: &[u8]) -> Reply {
        let mut subscribers = self.subscribers.borrow_mut();
        subscribers.retain(|(_, other)| !Rc::ptr_eq(other, peer));
        subscribers.push((channel.to_vec(), Rc::clone(peer)));
        let words = [&b"subscribe"[..], channel].map(|word| Reply::Bulk(word.to_vec()));
        Reply::Array([&words[..], &[Reply::Integer(1)]].concat())
    }

    fn eval(&self, peer: &Rc<dyn Peer>, args: &[&[u8]]) -> Reply {
        if self.world.transcript.is_some() {
            let request = args.iter().map(|arg| arg.to_vec()).collect();
            self.requests.borrow_mut().push(request);
        }
        let mut untouched = self.untouched.borrow_mut();
        for arg in args.iter().skip(4).filter(|arg| arg.len() > 40) {
            untouched.retain(|token| memmem::find(arg, &token[32..]).is_none());
        }
        drop(untouched);
        let names = self.world.names.iter().copied();
        let before: Vec<_> = names.map(|name| (name, self.lock(name))).collect();
        self.store.borrow_mut().clock_us = self.unix_us();
        let (mut store, mut cache) = (self.store.borrow_mut(), self.script_cache.borrow_mut());
        let reply = self.world.scripts.eval(&mut store, &mut cache, args);
        for (channel, message) in std::mem::take(&mut store.published) {
            let subscribers = self.subscribers.borrow();
            let words = [b"message".to_vec(), channel.clone(), message];
            let message = Reply::Array(words.map(Reply::Bulk).to_vec());
            let listening = subscribers.iter().filter(|(name, _)| *name == channel);
            listening.for_each(|(_, peer)| Rc::clone(peer).send(&message));
        }
        drop(store);
        for (name, before) in before {
            self.record_change(peer, name, before);
        }
        reply
    }

    fn check_vote(&self, name: usize, value: &[u8]) {
        for (token, expiry_ms) in &*self.forgotten.borrow() {
            let is_valid = |hold: &Hold| {
                let end = hold.given_up.unwrap_or(hold.end);
                hold.name == name && hold.token.as_bytes() == token && self.world.now() < end
            };
            if self.unix_us() / 1000 < *expiry_ms
                && !value.starts_with(token)
                && self.world.history.borrow().holds.iter().any(is_valid)
            {
                self.world
                    .report(Broken::EarlyVote, format!("by {}", self.name));
            }
        }
    }

    fn record_change(&self, peer: &Rc<dyn Peer>, name: usize, before: Option<Stored>) {
        let after = self.lock(name);
        if let (0, Some((_, expiry_ms))) = (name, &after) {
            let left = ((expiry_ms + 1) * 1000).saturating_sub(self.unix_us());
            self.world.expiries[usize::from(self.name as u8 - b'A')].set(self.world.now() + left);
        }
        let verb = match (&before, &after) {
            _ if before == after => return,
            (Some(old_hold @ (old, _)), Some((new, _))) if old == new => {
                self.lengthened_at[name].set(self.world.now());
                if self.restored.borrow().contains(old_hold) {
                    self.world
                        .report(Broken::EarlyVote, format!("by {}", self.name));
                }
                "extends"
            }
            (_, Some((value, _))) => {
                let token = (value[40] == b'|').then(|| value[..40].to_vec());
                self.untouched.borrow_mut().extend(token);
                self.check_vote(name, value);
                "sets"
            }
            (Some((value, _)), None) if value[40] == b'|' => {
                let holds = &mut self.world.history.borrow_mut().holds;
                let hold = holds
                    .iter_mut()
                    .rfind(|it| value.starts_with(it.token.as_bytes()));
                hold.map(|hold| hold.deleted.get_or_insert(self.world.now()));
                "deletes"
            }
            (_, None) => "deletes",
        };
        self.world.note(|| {
            let (value, expiry) = after.or(before).unwrap_or_default();
            let (token, left) = (value[34..41].escape_ascii(), expiry - self.unix_us() / 1000);
            let (master, name, peer) = (self.name, NAMES[name].name, peer.title());
            format!("    {master} {verb} {name} = {token} ({left} ms) for {peer}")
        });
    }
}
