//! Puts servers at a distance. The tests' relay has four threads for each connection, which would
//! take the cores from what is measured; this has one in all.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{self, Shutdown};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use testbed::Port;

use crate::alarm::Alarm;

const STOP: Token = Token(usize::MAX - 1);

/// A loopback port for each server, which holds bytes for half of a round trip in each direction.
pub struct Delays {
    pub ports: Vec<Port>,
    stop: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Delays {
    /// Takes each server's address, and the round trip to add.
    pub fn start(servers: impl IntoIterator<Item = (String, Duration)>) -> Result<Self> {
        let poll = Poll::new()?;
        let (mut ports, mut routes) = (Vec::new(), Vec::new());
        for (server, round_trip) in servers {
            let port = Port::reserve();
            let mut listener = TcpListener::bind(port.addr().parse()?)?;
            (poll.registry()).register(&mut listener, Token(routes.len()), Interest::READABLE)?;
            ports.push(port);
            routes.push(Route {
                listener,
                server,
                one_way: round_trip / 2,
            });
        }
        let stop = Waker::new(poll.registry(), STOP)?;
        let mut relay = Relay {
            poll,
            routes,
            ends: Vec::new(),
            held: BTreeMap::new(),
            reads: 0,
        };
        // Its sockets close with it, which fails the row.
        let run = move || (relay.run()).unwrap_or_else(|e| eprintln!("the relay failed: {e:#}"));
        Ok(Self {
            ports,
            stop,
            thread: Some(thread::spawn(run)),
        })
    }
}

impl Drop for Delays {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.stop.wake(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

struct Route {
    listener: TcpListener,
    server: String,
    one_way: Duration,
}

struct End {
    stream: TcpStream,
    one_way: Duration,
}

/// Tokens number the routes, and then the ends.
struct Relay {
    poll: Poll,
    routes: Vec<Route>,
    /// In pairs: what is read from `n` is written to `n ^ 1`.
    ends: Vec<End>,
    /// By when they are due, and then in the order of reading: an end, and the bytes to write to
    /// it. No bytes stand for the close of the stream.
    held: BTreeMap<(Instant, u64), (usize, Vec<u8>)>,
    reads: u64,
}

impl Relay {
    fn run(&mut self) -> Result<()> {
        let mut alarm = Alarm::new(&self.poll)?;
        let mut events = Events::with_capacity(1024);
        let mut buffer = vec![0; 64 * 1024];
        loop {
            match self.poll.poll(&mut events, None) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            let now = Instant::now();
            for event in &events {
                match event.token() {
                    STOP => return Ok(()),
                    Alarm::TOKEN => {}
                    Token(token) => match token.checked_sub(self.routes.len()) {
                        Some(end) => self.read(end, event.is_read_closed(), now, &mut buffer),
                        None => self.accept(token)?,
                    },
                }
            }
            self.write_due()?;
            if let Some(((due, _), _)) = self.held.first_key_value() {
                alarm.set(*due)?;
            }
        }
    }

    fn accept(&mut self, route: usize) -> Result<()> {
        let route = &self.routes[route];
        loop {
            let (client, _) = match route.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                result => result?,
            };
            let server = net::TcpStream::connect(&route.server)?;
            server.set_nonblocking(true)?;
            for mut stream in [client, TcpStream::from_std(server)] {
                stream.set_nodelay(true)?;
                let token = Token(self.routes.len() + self.ends.len());
                (self.poll.registry()).register(&mut stream, token, Interest::READABLE)?;
                let one_way = route.one_way;
                self.ends.push(End { stream, one_way });
            }
        }
    }

    fn read(&mut self, from: usize, is_closing: bool, now: Instant, buffer: &mut [u8]) {
        let end = &mut self.ends[from];
        loop {
            let count = match end.stream.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                result => result.unwrap_or(0),
            };
            self.reads += 1;
            let write = (from ^ 1, buffer[..count].to_vec());
            self.held.insert((now + end.one_way, self.reads), write);
            // A short read has emptied the socket, which saves the call that would say so.
            if count == 0 || (count < buffer.len() && !is_closing) {
                return;
            }
        }
    }

    fn write_due(&mut self) -> Result<()> {
        let now = Instant::now();
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= now) {
            let (to, bytes) = first.remove();
            let stream = &mut self.ends[to].stream;
            let written = match bytes.is_empty() {
                true => stream.shutdown(Shutdown::Write),
                false => stream.write_all(&bytes),
            };
            // Any other error is a closed connection, which reading from it passes on.
            if written.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                bail!("a socket's buffer is full");
            }
        }
        Ok(())
    }
}
