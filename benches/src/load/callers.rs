//! What the members of a swarm do.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use testbed::Redis;

use super::swarm::{Caller, Locker};
use super::wire::{Wires, granted_token};
use crate::rig::MASTERS;

const TTL: &[u8] = b"30000";
pub const QUORUM: usize = MASTERS / 2 + 1;

/// Lock names that nobody else uses, a new one for each cycle.
pub struct Names {
    text: Vec<u8>,
    stem_length: usize,
    count: u64,
}

impl Names {
    pub fn new(prefix: &str) -> Self {
        let text = format!("{prefix}{:012x}:", rand::random::<u64>() >> 16).into_bytes();
        Self {
            stem_length: text.len(),
            text,
            count: 0,
        }
    }

    pub fn advance(&mut self) -> &[u8] {
        self.count += 1;
        self.text.truncate(self.stem_length);
        let mut digits = itoa::Buffer::new();
        self.text.extend(digits.format(self.count).as_bytes());
        &self.text
    }
}

/// LOCK and then UNLOCK, through the proxy.
pub struct ProxyLocker {
    names: Names,
    is_holding: bool,
    style: Style,
}

enum Style {
    Plain,
    WithId,
    /// Always on this name.
    Shared(&'static str),
}

impl ProxyLocker {
    pub fn new() -> Self {
        Self {
            names: Names::new(""),
            is_holding: false,
            style: Style::Plain,
        }
    }

    pub fn with_ids() -> Self {
        let style = Style::WithId;
        Self {
            style,
            ..Self::new()
        }
    }

    pub fn sharing(name: &'static str) -> Self {
        let style = Style::Shared(name);
        Self {
            style,
            ..Self::new()
        }
    }
}

impl Caller for ProxyLocker {
    fn begin(&mut self, wires: &mut Wires) -> Result<()> {
        self.is_holding = false;
        let name = self.names.advance();
        match self.style {
            Style::Plain => wires.prepare(&[b"LOCK", name, TTL]),
            Style::WithId => wires.prepare(&[b"LOCK", name, TTL, b"ID", name]),
            Style::Shared(name) => wires.prepare(&[b"LOCK", name.as_bytes(), TTL, b"SHARED"]),
        }
        .send(0)
    }

    fn hear(&mut self, _: usize, reply: &[u8], wires: &mut Wires) -> Result<bool> {
        if self.is_holding {
            ensure!(reply == b":1\r\n", "UNLOCK got {}", reply.escape_ascii());
            return Ok(true);
        }
        let token = granted_token(reply);
        let token = token.with_context(|| format!("LOCK got {}", reply.escape_ascii()))?;
        let name = match self.style {
            Style::Shared(name) => name.as_bytes(),
            _ => &self.names.text,
        };
        wires.prepare(&[b"UNLOCK", name, token]).send(0)?;
        self.is_holding = true;
        Ok(false)
    }
}

impl Locker for ProxyLocker {
    fn is_holding(&self) -> bool {
        self.is_holding
    }
}

#[derive(Clone, Copy)]
pub enum FanOut {
    /// Asks all masters at once, and goes on as soon as a quorum has answered.
    Parallel,
    /// Asks each master once the one before has answered.
    InTurn,
}

/// The least that a client-side Redlock can do: `SET NX PX`, and then a cached script.
pub struct Redlocker {
    fan_out: FanOut,
    release_script: String,
    names: Names,
    /// The random part is drawn once, which spares it the cost of real tokens.
    tokens: Names,
    is_holding: bool,
    votes: usize,
    /// For each master, the replies still to come. All but the last are to earlier steps.
    owed: [usize; MASTERS],
}

impl Redlocker {
    /// Caches the release script on the masters, and gives its digest.
    pub fn load_script(masters: &[Redis]) -> String {
        let mut digest = String::new();
        for master in masters {
            let reply = master.call_args(&["SCRIPT", "LOAD", include_str!("release.lua")]);
            digest = reply.text().to_owned();
        }
        digest
    }

    pub fn new(fan_out: FanOut, release_script: &str) -> Self {
        Self {
            fan_out,
            release_script: release_script.to_owned(),
            names: Names::new("lock:"),
            tokens: Names::new("token:"),
            is_holding: false,
            votes: 0,
            owed: [0; MASTERS],
        }
    }

    fn start_step(&mut self, wires: &mut Wires) -> Result<()> {
        self.votes = 0;
        match self.fan_out {
            FanOut::Parallel => (0..MASTERS).try_for_each(|master| self.ask(master, wires)),
            FanOut::InTurn => self.ask(0, wires),
        }
    }

    fn ask(&mut self, master: usize, wires: &mut Wires) -> Result<()> {
        self.owed[master] += 1;
        wires.send(master)
    }
}

impl Caller for Redlocker {
    fn begin(&mut self, wires: &mut Wires) -> Result<()> {
        self.is_holding = false;
        let (name, token) = (self.names.advance(), self.tokens.advance());
        wires.prepare(&[b"SET", name, token, b"NX", b"PX", TTL]);
        self.start_step(wires)
    }

    fn hear(&mut self, master: usize, reply: &[u8], wires: &mut Wires) -> Result<bool> {
        let is_success = matches!(reply, b"+OK\r\n" | b":1\r\n");
        ensure!(is_success, "a master said {}", reply.escape_ascii());
        self.owed[master] -= 1;
        if self.owed[master] > 0 {
            return Ok(false);
        }
        self.votes += 1;
        match self.fan_out {
            FanOut::Parallel if self.votes != QUORUM => return Ok(false),
            FanOut::InTurn if self.votes < MASTERS => {
                return self.ask(master + 1, wires).map(|()| false);
            }
            _ if self.is_holding => return Ok(true),
            _ => self.is_holding = true,
        }
        let script = self.release_script.as_bytes();
        wires.prepare(&[
            b"EVALSHA",
            script,
            b"1",
            &self.names.text,
            &self.tokens.text,
        ]);
        self.start_step(wires).map(|()| false)
    }
}

impl Locker for Redlocker {
    fn is_holding(&self) -> bool {
        self.is_holding
    }
}

/// GETs of random keys that exist.
pub struct Reader {
    pub keys: usize,
}

impl Caller for Reader {
    fn begin(&mut self, wires: &mut Wires) -> Result<()> {
        let mut key = [0; 16];
        write!(&mut key[..], "key:{:012}", rand::random_range(..self.keys))?;
        wires.prepare(&[b"GET", &key]).send(0)
    }

    fn hear(&mut self, _: usize, reply: &[u8], _: &mut Wires) -> Result<bool> {
        let is_value = matches!(reply, [b'$', b'1'..=b'9', ..]);
        ensure!(is_value, "GET got {}", reply.escape_ascii());
        Ok(true)
    }
}
