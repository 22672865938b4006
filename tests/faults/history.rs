//! What the clients saw. All of them share one process, and so one monotonic clock.

use std::fmt;
use std::time::Instant;

/// Time since the run began.
pub type Micros = u64;
pub type Millis = u32;

pub fn micros(millis: Millis) -> Micros {
    Micros::from(millis) * 1_000
}

pub fn seconds(time: Micros) -> f64 {
    time as f64 / 1e6
}

#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> Micros {
        self.0.elapsed().as_micros() as Micros
    }
}

/// One LOCK, followed by all that its caller did with the grant.
#[derive(Debug)]
pub struct Turn {
    pub client: usize,
    pub lock: usize,
    /// Of the grant, if there was one.
    pub token: Option<Box<str>>,
    pub calls: Vec<Call>,
}

#[derive(Debug)]
pub struct Call {
    pub proxy: usize,
    /// Taken before the first byte was written.
    pub sent: Micros,
    /// Taken after the last byte was read.
    pub received: Micros,
    pub command: Command,
    pub reply: Reply,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Lock {
        ttl: Millis,
        wait: Millis,
        keepalive: bool,
    },
    Extend {
        by: Millis,
        reset: bool,
    },
    Unlock,
    /// Each lock guards one counter.
    ReadCounter,
    WriteCounter(u64),
}

impl Command {
    pub fn lock(ttl: Millis, wait: Millis) -> Self {
        Self::Lock {
            ttl,
            wait,
            keepalive: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Granted {
        fence: u64,
        validity: Millis,
        waited: Millis,
    },
    Busy,
    Extended {
        validity: Millis,
    },
    Released,
    NotHeld,
    Counter(u64),
    Written,
    Stale,
    NoQuorum,
    /// A connection broke, so the command may or may not have run.
    Unknown,
    /// Something that the contract does not allow, silence included.
    Illegal(Box<str>),
}

impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  client {}, lock {}:", self.client, self.lock)?;
        self.calls.iter().try_for_each(|call| {
            let (sent, received) = (seconds(call.sent), seconds(call.received));
            writeln!(
                f,
                "    {sent:.6} to {received:.6} s, proxy {}: {:?} -> {:?}",
                call.proxy, call.command, call.reply
            )
        })
    }
}
