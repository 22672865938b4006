//! A client that records each call's start, end and reply.

use std::io::{self, ErrorKind};

use testbed::{Client, Grant, Value};

use crate::history::{Call, Clock, Command, Millis, Reply, Turn};
use crate::rig::{PROXIES, Rig};

/// JavaScript and Lua hold whole numbers exactly below this.
const FENCE_LIMIT: i64 = 1 << 53;

/// A lock's name is this and its number.
pub const NAME_START: &str = "lock-";

pub fn counter_key(lock: usize) -> String {
    format!("counter-{lock}")
}

pub struct Caller {
    pub id: usize,
    /// Whether it reaches the counters through FENCED.
    pub fenced: bool,
    pub turns: Vec<Turn>,
    clock: Clock,
    addresses: Vec<String>,
    /// Two to each proxy, which most often fall to different workers.
    connections: [[Option<Client>; 2]; PROXIES],
    grant: Option<Grant>,
}

impl Caller {
    pub fn new(id: usize, rig: &Rig) -> Self {
        Self {
            id,
            fenced: true,
            turns: Vec::new(),
            clock: rig.clock,
            addresses: rig.proxy_addresses(),
            connections: Default::default(),
            grant: None,
        }
    }

    /// Begins a turn with `command`, a LOCK, and says whether it was granted.
    pub fn lock(&mut self, proxy: usize, lock: usize, command: Command) -> bool {
        self.grant = None;
        self.turns.push(Turn {
            client: self.id,
            lock,
            token: None,
            calls: Vec::with_capacity(2),
        });
        matches!(self.call(proxy, command), Reply::Granted { .. })
    }

    /// Adds a call to the current turn.
    pub fn call(&mut self, proxy: usize, command: Command) -> Reply {
        let text = self.text_of(command);
        let sent = self.clock.now();
        let result = self.exchange(proxy, &text);
        let received = self.clock.now();
        let reply = match result {
            Ok(value) => {
                self.grant = value.try_grant().or(self.grant.take());
                interpret(command, &value).unwrap_or_else(|| illegal(&value))
            }
            Err(error) => {
                self.disconnect(proxy);
                interpret_failure(&error)
            }
        };
        let turn = self.turns.last_mut().expect("a turn");
        if turn.calls.is_empty() {
            turn.token = self.grant.as_ref().map(|grant| grant.token.as_str().into());
        }
        turn.calls.push(Call {
            proxy,
            sent,
            received,
            command,
            reply: reply.clone(),
        });
        reply
    }

    /// Reads the lock's counter, lets `meanwhile` happen, and writes the next value.
    pub fn increment(&mut self, proxy: usize, meanwhile: impl FnOnce()) -> Reply {
        match self.call(proxy, Command::ReadCounter) {
            Reply::Counter(value) => {
                meanwhile();
                self.call(proxy, Command::WriteCounter(value + 1))
            }
            other => other,
        }
    }

    pub fn disconnect(&mut self, proxy: usize) {
        self.connections[proxy] = [None, None];
    }

    /// The next calls to this proxy go over the other connection. Both stay open.
    pub fn change_connection(&mut self, proxy: usize) {
        self.connections[proxy].reverse();
    }

    fn exchange(&mut self, proxy: usize, text: &str) -> io::Result<Value> {
        match &mut self.connections[proxy][0] {
            Some(client) => client,
            none => none.insert(Client::try_connect(&self.addresses[proxy])?),
        }
        .try_call(text)
    }

    fn text_of(&self, command: Command) -> String {
        let lock = self.turns.last().expect("a turn").lock;
        let name = format!("{NAME_START}{lock}");
        let grant = || self.grant.as_ref().expect("a grant");
        let guarded = |data: String| match self.fenced {
            true => format!("FENCED {name} {} {data}", grant().fence),
            false => data,
        };
        let option = |wanted, words| if wanted { words } else { "" };
        match command {
            Command::Lock {
                ttl,
                wait,
                keepalive,
            } => {
                let keepalive = option(keepalive, "KEEPALIVE 0");
                format!("LOCK {name} {ttl} WAIT {wait} {keepalive}")
            }
            Command::Extend { by, reset } => {
                let reset = option(reset, "RESET");
                format!("EXTEND {name} {} {by} {reset}", grant().token)
            }
            Command::Unlock => format!("UNLOCK {name} {}", grant().token),
            Command::ReadCounter => guarded(format!("GET {}", counter_key(lock))),
            Command::WriteCounter(value) => guarded(format!("SET {} {value}", counter_key(lock))),
        }
    }
}

/// `None` for a reply that the contract does not allow.
fn interpret(command: Command, value: &Value) -> Option<Reply> {
    use Command::{Extend, Lock, ReadCounter, Unlock, WriteCounter};
    Some(match (command, value) {
        (Lock { .. } | Extend { .. } | Unlock, _) if value.is_error_with("NOQUORUM") => {
            Reply::NoQuorum
        }
        (Lock { .. }, Value::Nil) => Reply::Busy,
        (Lock { ttl, .. }, _) => interpret_grant(ttl, &value.try_grant()?)?,
        (Extend { .. } | Unlock, Value::Int(0)) => Reply::NotHeld,
        (Extend { .. }, &Value::Int(validity)) => Reply::Extended {
            validity: validity.try_into().ok()?,
        },
        (Unlock, Value::Int(1)) => Reply::Released,
        (ReadCounter | WriteCounter(_), _) if value.is_error_with("STALE") => Reply::Stale,
        // A proxy that was frozen may have given up on its connection to the shard.
        (ReadCounter | WriteCounter(_), Value::Error(_)) => Reply::Unknown,
        (ReadCounter, Value::Nil) => Reply::Counter(0),
        (ReadCounter, Value::Bulk(_)) => Reply::Counter(value.text().parse().ok()?),
        (WriteCounter(_), _) if *value == "OK" => Reply::Written,
        _ => return None,
    })
}

fn interpret_grant(ttl: Millis, grant: &Grant) -> Option<Reply> {
    let reply = Reply::Granted {
        fence: grant.fence.try_into().ok()?,
        validity: grant.validity.try_into().ok()?,
        waited: grant.waited.try_into().ok()?,
    };
    (grant.fence < FENCE_LIMIT && (1..ttl.into()).contains(&grant.validity)).then_some(reply)
}

fn interpret_failure(error: &io::Error) -> Reply {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => Reply::Illegal("no reply".into()),
        ErrorKind::InvalidData => illegal(error),
        _ => Reply::Unknown,
    }
}

fn illegal(what: &impl std::fmt::Debug) -> Reply {
    Reply::Illegal(format!("{what:?}").into())
}
