//! A client: it sends commands, and records what it is promised.

use std::rc::Rc;

use redlock_proxy::resp::Value;

use crate::executor::{MS, Micros};
use crate::fleet::Fleet;
use crate::history::{Broken, Hold, NAMES};
use crate::proxy::Connection;
use crate::scenario::Fault;

/// As `docs/safety.md` states it, with the drift since a proxy last read the masters' clocks.
const MAX_FENCE_LEAD: Micros = 50 * MS;

pub struct Client {
    pub fleet: Rc<Fleet>,
    pub title: String,
    pub name: usize,
}

impl Client {
    /// The hold's place in the history, or else the reply.
    pub async fn lock(
        &self,
        via: &Connection,
        ttl: Micros,
        options: &str,
    ) -> Result<usize, Option<Value>> {
        let (world, asked) = (&self.fleet.world, self.fleet.world.now());
        let reply = self
            .call(via, "LOCK", &format!(" {}{options}", ttl / MS))
            .await;
        let Some(Value::Array(parts)) = &reply else {
            return Err(reply);
        };
        let [
            Value::BulkString(token),
            Value::Integer(validity),
            Value::Integer(fence),
            Value::Integer(waited),
        ] = &parts[..]
        else {
            panic!("a grant is {parts:?}");
        };
        // The wait was measured by the proxy's clock, which may be fast.
        let waited = via.proxy().clock.get().true_time(*waited as u64 * MS);
        let end = asked + waited + *validity as u64 * MS;
        let hold = Hold {
            name: self.name,
            token: String::from_utf8_lossy(token).into_owned(),
            fence: *fence as u64,
            asked,
            granted: world.now(),
            first_end: end,
            end,
            ..Hold::default()
        };
        let latest_clock = self
            .fleet
            .masters
            .iter()
            .map(|master| master.unix_us())
            .max();
        let lead = hold.fence.saturating_sub(latest_clock.unwrap_or_default());
        if lead > MAX_FENCE_LEAD && !world.scenario.clocks_jump() {
            world.report(
                Broken::FenceAhead,
                format!("{} is {lead} µs ahead", hold.title()),
            );
        }
        self.check_timeliness(&hold.title(), ttl, *validity, via);
        let holds = &mut world.history.borrow_mut().holds;
        holds.push(hold);
        Ok(holds.len() - 1)
    }

    pub async fn extend(&self, via: &Connection, hold: usize, time: Micros, option: &str) -> bool {
        let (sent, token) = (
            self.fleet.world.now(),
            self.with(hold, |it| it.token.clone()),
        );
        self.with(hold, |hold| hold.refused = None);
        let reply = self
            .call(
                via,
                "EXTEND",
                &format!(" {token} {}{option}", time / MS + 1),
            )
            .await;
        self.with(hold, |hold| match reply {
            Some(Value::Integer(0)) => hold.refused = Some(sent),
            Some(Value::Integer(validity)) => {
                hold.end = hold.end.max(sent + validity as u64 * MS);
                hold.extended = hold.extended.max(Some(sent));
            }
            _ => {}
        });
        matches!(reply, Some(Value::Integer(1..)))
    }

    pub async fn unlock(&self, via: &Connection, hold: usize) {
        let token = self.with(hold, |hold| {
            hold.given_up.get_or_insert(self.fleet.world.now());
            hold.token.clone()
        });
        let reply = self.call(via, "UNLOCK", &format!(" {token}")).await;
        self.with(hold, |hold| {
            hold.is_released |= reply == Some(Value::Integer(1))
        });
    }

    pub async fn break_lock(&self, via: &Connection) {
        let (world, sent) = (&self.fleet.world, self.fleet.world.now());
        self.call(via, "LOCKBREAK", "").await;
        world
            .history
            .borrow_mut()
            .breaks
            .push((self.name, sent, world.now()));
    }

    pub fn with<T>(&self, hold: usize, action: impl FnOnce(&mut Hold) -> T) -> T {
        action(&mut self.fleet.world.history.borrow_mut().holds[hold])
    }

    /// What is missing from a validity, besides drift, is the time that the masters took to vote.
    fn check_timeliness(&self, title: &str, ttl: Micros, validity: i64, via: &Connection) {
        let (world, settings) = (&self.fleet.world, via.proxy().settings.get());
        let voting = (ttl / MS * MS * 99 / 100).saturating_sub((validity as u64 + 3) * MS);
        if voting > settings.timeout && !world.scenario.has(|it| matches!(it, Fault::Reload { .. }))
        {
            world.report(Broken::LateVote, format!("{title} took {voting} µs"));
        }
    }

    async fn call(&self, via: &Connection, verb: &str, rest: &str) -> Option<Value> {
        let (world, title) = (&self.fleet.world, &self.title);
        let command = format!("{verb} {}{rest}", NAMES[self.name].name);
        let proxy = via.proxy().index;
        world.note(|| format!("{title} sends to proxy {proxy}: {}", shortened(&command)));
        let reply = via.call(&command).await;
        world.note(|| format!("{title} gets for {verb}: {}", shown(reply.as_ref())));
        if let Some(Value::Error(text)) = &reply
            && !text.starts_with("NOQUORUM")
            && !text.contains("max_ttl")
        {
            world.report(Broken::IllegalReply, format!("{command} got {text}"));
        }
        reply
    }
}

fn shortened(text: &str) -> String {
    let words = text
        .split(' ')
        .map(|word| if word.len() == 40 { &word[34..] } else { word });
    words.collect::<Vec<_>>().join(" ")
}

pub fn shown(reply: Option<&Value>) -> String {
    match reply {
        None => "a closed connection".to_owned(),
        Some(Value::Null) => "nil".to_owned(),
        Some(Value::Integer(number)) => number.to_string(),
        Some(Value::Error(text)) => text.clone(),
        Some(Value::BulkString(text) | Value::SimpleString(text)) => {
            shortened(&String::from_utf8_lossy(text))
        }
        Some(Value::Array(parts)) => {
            let parts: Vec<_> = parts.iter().map(|part| shown(Some(part))).collect();
            parts.join(", ")
        }
    }
}
