//! A TCP relay that misbehaves on request, to stand between a proxy and a server.

mod link;

use std::fmt;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::process::locked;
use crate::{Port, wait_until};
use link::{Link, Rules};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the proxy to the server.
    Requests,
    /// From the server to the proxy.
    Replies,
}

/// Relays every connection to its target. Displays as its own `host:port`.
///
/// It does only what a network could do to TCP: a connection's bytes arrive in order and with no
/// gaps, or stop arriving.
pub struct Relay {
    port: Port,
    state: Arc<Mutex<State>>,
    acceptor: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct State {
    target: String,
    /// What new links start with, by direction.
    rules: [Rules; 2],
    links: Vec<Link>,
    accepted: usize,
    refusing: bool,
    stopping: bool,
}

impl Relay {
    pub fn to(target: impl fmt::Display) -> Self {
        let port = Port::reserve();
        let listener = TcpListener::bind(port.addr()).expect("listen on a reserved port");
        let state = Arc::new(Mutex::new(State {
            target: target.to_string(),
            ..State::default()
        }));
        let shared = state.clone();
        let acceptor = Some(thread::spawn(move || accept(&listener, &shared)));
        Self {
            port,
            state,
            acceptor,
        }
    }

    /// One relay for each target.
    pub fn to_each(targets: impl IntoIterator<Item: fmt::Display>) -> Vec<Self> {
        targets.into_iter().map(Self::to).collect()
    }

    pub fn addr(&self) -> String {
        self.port.addr()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// How many connections it has accepted so far, refused ones included.
    pub fn accepted(&self) -> usize {
        locked(&self.state).accepted
    }

    /// Closes the open connections, losing what they hold. New ones are still relayed.
    pub fn cut(&self) {
        locked(&self.state).cut();
    }

    /// Cuts, and closes each new connection at once, until [`Relay::heal`].
    pub fn refuse(&self) {
        let mut state = locked(&self.state);
        state.refusing = true;
        state.cut();
    }

    /// Cuts, and relays new connections to another server.
    pub fn point_at(&self, target: impl fmt::Display) {
        let mut state = locked(&self.state);
        state.target = target.to_string();
        state.cut();
    }

    /// Relays new connections to another server, and leaves the open ones alone, as DNS does.
    pub fn point_new_at(&self, target: impl fmt::Display) {
        locked(&self.state).target = target.to_string();
    }

    /// Makes bytes that it receives from now on arrive late.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        locked(&self.state).change(direction, |rules| rules.delay = delay);
    }

    /// Keeps bytes back until [`Relay::release`], even if their sender closes in the meantime.
    pub fn hold(&self, direction: Direction) {
        locked(&self.state).change(direction, |rules| rules.hold = true);
    }

    /// Holds on the connections that are open now. New ones flow, and so overtake what is held.
    pub fn hold_open(&self, direction: Direction) {
        locked(&self.state).change_open(direction, |rules| rules.hold = true);
    }

    /// Delivers what was held, and holds no more.
    pub fn release(&self, direction: Direction) {
        locked(&self.state).change(direction, |rules| rules.hold = false);
    }

    /// The bytes that it has received and not yet passed on.
    pub fn held(&self, direction: Direction) -> Vec<u8> {
        let state = locked(&self.state);
        let links = state.links.iter();
        links.flat_map(|link| link.queued(direction)).collect()
    }

    /// Waits until `text`, such as a key's name, is among the held bytes.
    #[track_caller]
    pub fn wait_until_holding(&self, direction: Direction, text: &str) {
        wait_until(&format!("the relay to hold {text:?}"), || {
            String::from_utf8_lossy(&self.held(direction)).contains(text)
        });
    }

    /// Shows the proxy its open connections as closed. Requests that they hold can still be
    /// released to the server.
    pub fn hang_up(&self) {
        locked(&self.state).links.iter().for_each(Link::hang_up);
    }

    /// Silently loses all bytes in one direction, until [`Relay::heal`].
    pub fn discard(&self, direction: Direction) {
        locked(&self.state).change(direction, |rules| rules.discard = true);
    }

    /// Ends every fault. Held bytes are delivered, and connections that lost bytes are closed.
    pub fn heal(&self) {
        let mut state = locked(&self.state);
        state.refusing = false;
        for direction in [Direction::Requests, Direction::Replies] {
            state.change(direction, |rules| *rules = Rules::default());
        }
        let damaged = state.links.iter().filter(|link| link.lost_bytes());
        damaged.for_each(Link::cut);
    }
}

impl State {
    fn cut(&mut self) {
        self.links.drain(..).for_each(|link| link.cut());
    }

    fn change(&mut self, direction: Direction, change: impl Fn(&mut Rules)) {
        change(&mut self.rules[direction as usize]);
        self.change_open(direction, change);
    }

    fn change_open(&self, direction: Direction, change: impl Fn(&mut Rules)) {
        for link in &self.links {
            link.change(direction, &change);
        }
    }
}

fn accept(listener: &TcpListener, state: &Mutex<State>) {
    for proxy in listener.incoming() {
        let mut state = locked(state);
        if state.stopping {
            return;
        }
        state.accepted += 1;
        state.links.retain(Link::is_open);
        if let Ok(proxy) = proxy
            && !state.refusing
            && let Ok(server) = TcpStream::connect(&state.target)
        {
            let link = Link::open(proxy, server, state.rules);
            state.links.push(link);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        locked(&self.state).stopping = true;
        self.cut();
        // One more connection wakes the acceptor, which then closes the listener.
        if self.port.accepts()
            && let Some(acceptor) = self.acceptor.take()
        {
            let _ = acceptor.join();
        }
    }
}

impl fmt::Display for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port.fmt(f)
    }
}
