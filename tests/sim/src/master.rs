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
use crate::scenario::{Clock, Fault, Loss};
use crate::world::World;

/// The master's end of a connection.
pub trait Peer {
    fn send(self: Rc<Self>, reply: &Reply);
    fn reset(&self);
    fn proxy(&self) -> usize;
    fn title(&self) -> String;
}

/// A value and its expiry.
pub type Stored = (SmallVec<[u8; 48]>, u64);
type Channel = Vec<u8>;
type Observer = Box<dyn Fn(Event<'_>)>;

/// Something that a master has just done for a proxy.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub proxy: usize,
    /// The name of a repair's step, or `None` if it has set a hold.
    pub step: Option<&'a [u8]>,
}

const STATE: &[u8] = b"redlock-proxy:v1:state";
const LISTS: &[u8] = b"redlock-proxy:v2:lists:lock:";

/// A hold that a master had when it lost data.
struct Forgotten {
    name: usize,
    token: Vec<u8>,
    expiry_ms: u64,
    /// The end of its lease, as far as its client had been told by then.
    end: Micros,
}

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
    /// By name and token, when each hold was last given more time.
    pub lengthened_at: RefCell<FxHashMap<(usize, Vec<u8>), Micros>>,
    /// The names and tokens of the holds that it has set, and has heard no more of since. Keys that expire
    /// would otherwise hide a release that never came.
    pub untouched: RefCell<Vec<(usize, Vec<u8>)>>,
    forgotten: RefCell<Vec<Forgotten>>,
    /// The values and expiries that a snapshot brought back.
    pub restored: RefCell<Vec<Stored>>,
    pub observer: RefCell<Option<Observer>>,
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
            observer: RefCell::default(),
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
                [b"CONFIG", b"GET", name] => self.setting(name),
                [b"SCAN" | b"MGET", ..] => self.read(&args),
                _ => self.eval(peer, &args),
            };
            Rc::clone(peer).send(&reply);
        }
    }

    /// A lock's holds, in any state.
    pub fn holds(&self, name: usize) -> SmallVec<[Stored; 1]> {
        let (mut store, key) = (self.store.borrow_mut(), NAMES[name].key);
        store.clock_us = self.unix_us();
        let entry = store.live(key.as_bytes());
        let only = entry.and_then(|it| Some((SmallVec::from_slice(it.text()?), it.expires_ms?)));
        if !only
            .as_ref()
            .is_some_and(|(value, _)| value.starts_with(b"redlock-proxy:holds:"))
        {
            return only.into_iter().collect();
        }
        let stored = |entry: &Vec<u8>| {
            let expiry_ms = str::from_utf8(&entry[25..40]).unwrap().parse().unwrap();
            (SmallVec::from_slice(&entry[40..]), expiry_ms)
        };
        let index = format!("redlock-proxy:v2:holds:{key}");
        let holds = store
            .between(index.as_bytes(), b"t", b"u")
            .unwrap()
            .map(stored);
        holds.filter(|it| it.1 >= self.unix_us() / 1000).collect()
    }

    /// The value that it has for this token.
    pub fn value_of(&self, name: usize, token: &[u8]) -> Option<SmallVec<[u8; 48]>> {
        let mut values = self.holds(name).into_iter().map(|(value, _)| value);
        values.find(|value| value[..40] == token[..40])
    }

    /// Each with its name.
    pub fn all_holds(&self) -> impl Iterator<Item = (usize, Stored)> {
        let of_name = |name| self.holds(name).into_iter().map(move |hold| (name, hold));
        (0..NAMES.len()).flat_map(of_name)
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

    /// Whether the restart guard has admitted it in its present life.
    pub fn votes(&self) -> bool {
        let seat = self.state(format!("seat:{} lock:", self.name).as_bytes());
        let is_of_this_life = seat.starts_with(&format!("{}:", self.store.borrow().run_id));
        is_of_this_life && seat.contains(" voter ")
    }

    /// The lists that it has recorded, each as its masters' names, and whether it is still in use.
    pub fn lists(&self) -> Vec<(String, bool)> {
        let args: [&[u8]; 5] = [b"ZRANGEBYSCORE", LISTS, b"0", b"+inf", b"WITHSCORES"];
        let Reply::Array(parts) = self.store.borrow_mut().call(&args) else {
            return Vec::new();
        };
        let list = |pair: &[Reply]| {
            let names = text_of(&pair[0])
                .chars()
                .filter(char::is_ascii_uppercase)
                .collect();
            (
                names,
                text_of(&pair[1]).parse::<u64>().unwrap() > self.unix_us() / 1000,
            )
        };
        parts.chunks(2).map(list).collect()
    }

    pub fn mark(&self, name: usize) -> u64 {
        let bucket = crc32fast::hash(NAMES[name].key.as_bytes()) % 4096;
        let number = |field: &[u8]| self.state(field).parse().unwrap_or(0);
        number(bucket.to_string().as_bytes()).max(number(b"lowest"))
    }

    /// Whether it lost this hold with its data, and its promise has not run out yet.
    pub fn owes(&self, hold: &Hold) -> bool {
        self.forgotten.borrow().iter().any(|lost| {
            (lost.name, &lost.token[..]) == (hold.name, hold.token.as_bytes())
                && self.value_of(hold.name, &lost.token).is_none()
                && self.unix_us() / 1000 < lost.expiry_ms
                && self.world.now() < lost.end.max(hold.first_end)
                && hold.is_valid_at(self.world.now())
        })
    }

    fn read(&self, command: &[&[u8]]) -> Reply {
        let mut store = self.store.borrow_mut();
        store.clock_us = self.unix_us();
        store.call(command)
    }

    fn state(&self, field: &[u8]) -> String {
        text_of(&self.store.borrow_mut().call(&[b"HGET", STATE, field]))
    }

    fn setting(&self, name: &[u8]) -> Reply {
        let (master, loss) = (self.index(), Loss::RestartFromSnapshot);
        let is_careless = self
            .world
            .scenario
            .has(|it| *it == Fault::LoseData { master, loss });
        let value: &[u8] = match name {
            b"appendonly" => b"yes",
            b"appendfsync" if is_careless => b"everysec",
            b"appendfsync" => b"always",
            _ => b"no",
        };
        Reply::Array([name, value].map(|it| Reply::Bulk(it.to_vec())).to_vec())
    }

    fn index(&self) -> usize {
        usize::from(self.name as u8 - b'A')
    }

    pub fn flush_scripts(&self) {
        self.script_cache.take();
    }

    pub fn take_snapshot(&self) {
        self.snapshot.replace(self.store.borrow().entries.clone());
    }

    pub fn lose_data(&self, loss: Loss) {
        if loss == Loss::RestartWithData {
            return self.restart();
        }
        for (name, (value, expiry_ms)) in self.all_holds() {
            let (token, holds) = (value[..40].to_vec(), &self.world.history.borrow().holds);
            let hold = holds
                .iter()
                .rfind(|it| it.name == name && it.token.as_bytes() == token);
            let end = hold.map_or(0, |hold| hold.end);
            if value[40] == b'|' {
                (self.forgotten.borrow_mut()).push(Forgotten {
                    name,
                    token,
                    expiry_ms,
                    end,
                });
            }
        }
        if loss != Loss::FlushAll {
            self.restart();
        }
        self.store.borrow_mut().entries = match loss {
            Loss::RestartFromSnapshot => self.snapshot.borrow().clone(),
            _ => FxHashMap::default(),
        };
        (self.restored).replace(self.all_holds().map(|(_, hold)| hold).collect());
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
            untouched.retain(|(_, token)| memmem::find(arg, &token[32..]).is_none());
        }
        drop(untouched);
        let is_repair = args[1].starts_with(b"local function load_several");
        let is_list_watched = !is_repair && args.len() > 16 && self.world.scenario.changes_list();
        let lists_before = is_list_watched.then(|| self.lists());
        let names = self.world.names.iter().copied();
        let before: Vec<_> = names.map(|name| (name, self.holds(name))).collect();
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
        drop((store, cache));
        for (name, before) in before {
            let mut after = self.holds(name);
            for old in before {
                let new = after.iter().position(|new| new.0[16..40] == old.0[16..40]);
                let new = new.map(|place| after.remove(place));
                self.record_change(peer, name, Some(old), new, is_repair);
            }
            for new in after {
                self.record_change(peer, name, None, Some(new), is_repair);
            }
        }
        for (list, _) in lists_before.unwrap_or_default() {
            if self.lists().iter().all(|(kept, _)| *kept != list) {
                self.world.dropped_lists.borrow_mut().push(list);
            }
        }
        if is_repair && !matches!(reply, Reply::Error(_)) {
            let (master, step) = (self.name, args[3].escape_ascii());
            self.world
                .note(|| format!("    {master} runs {step} for {}", peer.title()));
            self.tell(peer, Some(args[3]));
        }
        reply
    }

    fn tell(&self, peer: &Rc<dyn Peer>, step: Option<&[u8]>) {
        if let Some(observer) = &*self.observer.borrow() {
            let proxy = peer.proxy();
            observer(Event { proxy, step });
        }
    }

    fn check_vote(&self, name: usize) {
        let is_wronged = |hold: &Hold| hold.name == name && self.owes(hold);
        if !self.forgotten.borrow().is_empty()
            && self.world.history.borrow().holds.iter().any(is_wronged)
        {
            self.world
                .report(Broken::EarlyVote, format!("by {}", self.name));
        }
    }

    fn record_expiry(&self, name: usize, expiry_ms: u64, is_copy: bool) {
        let (world, latest) = (&self.world, &self.world.latest_expiries[name]);
        let left = ((expiry_ms + 1) * 1000).saturating_sub(self.unix_us());
        if name == 0 {
            world.expiries[self.index()].set(world.now() + left);
        }
        if is_copy && !world.scenario.clocks_jump() {
            let timeout = world.scenario.all_settings().map(|it| it.timeout).max();
            let max_ttl = world.scenario.all_settings().map(|it| it.max_ttl).max();
            let allowed = timeout.unwrap() * 21 / 10 + max_ttl.unwrap() / 25 + 5000;
            if world.now() + left > latest.get() + allowed {
                world.report(Broken::CopyTooLong, format!("on {}", self.name));
            }
        }
        latest.set(latest.get().max(world.now() + left));
    }

    fn record_change(
        &self,
        peer: &Rc<dyn Peer>,
        name: usize,
        before: Option<Stored>,
        after: Option<Stored>,
        is_repair: bool,
    ) {
        if let Some((_, expiry_ms)) = after.as_ref().filter(|_| before != after) {
            self.record_expiry(name, *expiry_ms, is_repair);
        }
        let verb = match (&before, &after) {
            _ if before == after => return,
            (_, Some(_)) if is_repair => "is given",
            (_, None) if is_repair && !self.votes() => "drops",
            // A heal has only marked a copy.
            (Some(_), Some((new, _))) if new[40] == b'?' => "keeps",
            (Some(old_hold @ (old, _)), Some((new, _))) if old == new => {
                (self.lengthened_at.borrow_mut())
                    .insert((name, new[..40].to_vec()), self.world.now());
                if self.restored.borrow().contains(old_hold) && !self.votes() {
                    self.world
                        .report(Broken::EarlyVote, format!("by {}", self.name));
                }
                "extends"
            }
            (_, Some((value, _))) => {
                let token = (value[40] == b'|').then(|| (name, value[..40].to_vec()));
                self.untouched.borrow_mut().extend(token);
                self.check_vote(name);
                self.tell(peer, None);
                "sets"
            }
            (Some((value, _)), None) if value[40] == b'|' => {
                let holds = &mut self.world.history.borrow_mut().holds;
                let hold = holds
                    .iter_mut()
                    .rfind(|it| it.name == name && value.starts_with(it.token.as_bytes()));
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

fn text_of(reply: &Reply) -> String {
    match reply {
        Reply::Bulk(text) => String::from_utf8_lossy(text).into_owned(),
        _ => String::new(),
    }
}
