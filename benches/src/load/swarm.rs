//! Many callers on one thread, over non-blocking sockets. Each has one operation in flight.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::net;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use testbed::PATIENCE;

use super::wire::{Wires, reply_length};
use crate::alarm::Alarm;
use crate::meter::{Latencies, Work};

/// Well under a listen backlog, an overflow of which costs a second.
const CONNECTS_AT_ONCE: usize = 128;

pub trait Caller {
    /// Starts an operation.
    fn begin(&mut self, wires: &mut Wires) -> Result<()>;

    /// Takes a reply from one of the wires, and says whether it completes the operation.
    fn hear(&mut self, wire: usize, reply: &[u8], wires: &mut Wires) -> Result<bool>;
}

/// A caller whose operation is to take a lock and release it.
pub trait Locker: Caller {
    /// Whether the latest operation has been granted its lock.
    fn is_holding(&self) -> bool;
}

/// The wait before each lock. Without it, clients that were answered together would ask together
/// from then on, and none would arrive while another's request is on its way.
pub fn random_pause(longest: Duration) -> Duration {
    longest.mul_f64(rand::random())
}

struct Member<C> {
    caller: C,
    wires: Wires,
    /// For each wire, the start of a reply that has not all come.
    unread: Vec<Vec<u8>>,
    began: Instant,
}

pub struct Swarm<C> {
    poll: Poll,
    members: Vec<Member<C>>,
    wires_each: usize,
}

impl<C: Caller> Swarm<C> {
    /// Gives each of `size` callers its own connection to each of `addrs`.
    pub fn connect(addrs: &[String], size: usize, caller: impl Fn() -> C) -> Result<Self> {
        Self::open(size, |_| addrs, caller)
    }

    /// Gives each of `size` callers one connection, and each of `addrs` an even share of them.
    pub fn split(addrs: &[String], size: usize, caller: impl Fn() -> C) -> Result<Self> {
        Self::open(size, |index| &addrs[index % addrs.len()..][..1], caller)
    }

    fn open<'a>(
        size: usize,
        addrs_of: impl Fn(usize) -> &'a [String],
        caller: impl Fn() -> C,
    ) -> Result<Self> {
        let poll = Poll::new()?;
        let mut members = Vec::new();
        for index in 0..size {
            let addrs = addrs_of(index);
            let mut streams = Vec::new();
            for (wire, addr) in addrs.iter().enumerate() {
                let mut stream = dial(addr, index % CONNECTS_AT_ONCE == 0)?;
                let token = Token(index * addrs.len() + wire);
                let registry = poll.registry();
                registry.register(&mut stream, token, Interest::READABLE)?;
                streams.push(stream);
            }
            members.push(Member {
                caller: caller(),
                wires: Wires::new(streams),
                unread: vec![Vec::new(); addrs.len()],
                began: Instant::now(),
            });
        }
        Ok(Self {
            poll,
            members,
            wires_each: addrs_of(0).len(),
        })
    }

    /// Begins operations for `length`, and then lets the last ones finish.
    pub fn run(&mut self, length: Duration) -> Result<Work> {
        self.run_and(length, || ())
    }

    /// As [`Swarm::run`], and calls `action` once every caller has an operation in flight.
    pub fn run_and(&mut self, length: Duration, action: impl FnOnce()) -> Result<Work> {
        let mut latencies = Latencies::new();
        let mut events = Events::with_capacity(1024);
        let mut buffer = [0; 4096];
        let started = Instant::now();
        for member in &mut self.members {
            member.begin(Instant::now())?;
        }
        action();
        let mut busy = self.members.len();
        while busy > 0 {
            self.wait(&mut events, busy)?;
            for Token(token) in events.iter().map(|event| event.token()) {
                let member = &mut self.members[token / self.wires_each];
                if member.receive(token % self.wires_each, &mut buffer)? {
                    let now = Instant::now();
                    latencies.record(now - member.began);
                    if now - started < length {
                        member.begin(now)?;
                    } else {
                        busy -= 1;
                    }
                }
            }
        }
        Ok(latencies.into_work(started.elapsed()))
    }

    fn wait(&mut self, events: &mut Events, busy: usize) -> Result<()> {
        loop {
            match self.poll.poll(events, Some(PATIENCE)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            ensure!(!events.is_empty(), "{busy} callers got no reply");
            return Ok(());
        }
    }
}

impl<C: Locker> Swarm<C> {
    /// As [`Swarm::run`], with a [`random_pause`] before each cycle. Only the grants are timed.
    pub fn time_locks(&mut self, length: Duration, longest_pause: Duration) -> Result<Work> {
        let mut latencies = Latencies::new();
        let mut events = Events::with_capacity(1024);
        let mut buffer = [0; 4096];
        let mut alarm = Alarm::new(&self.poll)?;
        let started = Instant::now();
        let pause = |index| (Instant::now() + random_pause(longest_pause), index);
        let mut busy = self.members.len();
        let mut pausing: BTreeSet<(Instant, usize)> = (0..busy).map(pause).collect();
        while busy > 0 {
            while let Some(&(due, index)) = pausing.first() {
                let now = Instant::now();
                if due > now {
                    alarm.set(due)?;
                    break;
                }
                pausing.pop_first();
                self.members[index].begin(now)?;
            }
            self.wait(&mut events, busy)?;
            let tokens = events.iter().map(|event| event.token());
            for Token(token) in tokens.filter(|token| *token != Alarm::TOKEN) {
                let index = token / self.wires_each;
                let member = &mut self.members[index];
                let (was_holding, heard) = (member.caller.is_holding(), Instant::now());
                let is_complete = member.receive(token % self.wires_each, &mut buffer)?;
                if member.caller.is_holding() && !was_holding {
                    latencies.record(heard - member.began);
                }
                if is_complete && heard - started < length {
                    pausing.insert(pause(index));
                } else if is_complete {
                    busy -= 1;
                }
            }
        }
        Ok(latencies.into_work(started.elapsed()))
    }
}

impl<C: Caller> Member<C> {
    fn begin(&mut self, now: Instant) -> Result<()> {
        self.began = now;
        self.caller.begin(&mut self.wires)
    }

    /// Reads what a wire has, and says whether that completed the operation.
    fn receive(&mut self, wire: usize, buffer: &mut [u8]) -> Result<bool> {
        let unread = &mut self.unread[wire];
        loop {
            let count = match self.wires.streams[wire].read(buffer) {
                Ok(0) => bail!("the server closed a connection"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                result => result?,
            };
            unread.extend_from_slice(&buffer[..count]);
            // A short read has emptied the socket, which saves the call that would say so.
            if count < buffer.len() {
                break;
            }
        }
        let (mut position, mut is_complete) = (0, false);
        while let Some(length) = reply_length(&unread[position..]) {
            let reply = &unread[position..position + length];
            is_complete |= self.caller.hear(wire, reply, &mut self.wires)?;
            position += length;
        }
        unread.drain(..position);
        Ok(is_complete)
    }
}

fn dial(addr: &str, wait_for_accept: bool) -> Result<TcpStream> {
    let mut stream = net::TcpStream::connect(addr)?;
    stream.set_nodelay(true)?;
    if wait_for_accept {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(&testbed::encode(&["PING"]))?;
        let mut reply = [0; 7];
        stream.read_exact(&mut reply)?;
        ensure!(&reply == b"+PONG\r\n", "{addr} turned a client away");
    }
    stream.set_nonblocking(true)?;
    Ok(TcpStream::from_std(stream))
}
