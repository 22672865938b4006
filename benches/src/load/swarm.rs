//! Many callers on one thread, over non-blocking sockets. Each has one operation in flight.

use std::io::{ErrorKind, Read, Write};
use std::net;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use testbed::PATIENCE;

use super::wire::{Wires, reply_length};
use crate::meter::{Latencies, Work};

/// Well under a listen backlog, an overflow of which costs a second.
const CONNECTS_AT_ONCE: usize = 128;

pub trait Caller {
    /// Starts an operation.
    fn begin(&mut self, wires: &mut Wires) -> Result<()>;

    /// Takes a reply from one of the wires, and says whether it completes the operation.
    fn hear(&mut self, wire: usize, reply: &[u8], wires: &mut Wires) -> Result<bool>;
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
        let poll = Poll::new()?;
        let mut members = Vec::new();
        for index in 0..size {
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
            wires_each: addrs.len(),
        })
    }

    /// Begins operations for `length`, and then lets the last ones finish.
    pub fn run(&mut self, length: Duration) -> Result<Work> {
        let mut latencies = Latencies::new();
        let mut events = Events::with_capacity(1024);
        let mut buffer = [0; 4096];
        let started = Instant::now();
        for member in &mut self.members {
            member.begin(Instant::now())?;
        }
        let mut busy = self.members.len();
        while busy > 0 {
            match self.poll.poll(&mut events, Some(PATIENCE)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            ensure!(!events.is_empty(), "{busy} callers got no reply");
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
