//! A client: it sends commands, and records what it is promised.

use std::rc::Rc;

use redlock_proxy::resp::Value;

use crate::executor::{MS, Micros};
use crate::fleet::Fleet;
use crate::history::{Broken, EndedId, Hold, Kind, NAMES, Terms};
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
        let (names, terms) = ([self.name], Terms::default());
        let holds = self.lock_all(via, &names, ttl, &terms, options).await?;
        Ok(holds[0])
    }

    /// A hold for each name.
    pub async fn lock_all(
        &self,
        via: &Connection,
        names: &[usize],
        ttl: Micros,
        terms: &Terms,
        options: &str,
    ) -> Result<Vec<usize>, Option<Value>> {
        let (world, asked) = (&self.fleet.world, self.fleet.world.now());
        let more: String = (names[1..].iter().flat_map(|it| [" ", NAMES[*it].name])).collect();
        let verb = match names.len() {
            1 => "LOCK".to_owned(),
            count => format!("LOCKALL {count}"),
        };
        let rest = format!("{more} {}{options}{}", ttl / MS, options_of(terms));
        let reply = self.call(via, &verb, names[0], &rest).await;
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
            name: names[0],
            token: String::from_utf8_lossy(&token[..40]).into_owned(),
            whole_token: String::from_utf8_lossy(token).into_owned(),
            terms: *terms,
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
        let record = |&name: &usize| {
            if self.recent_end(name, terms, asked).is_some() {
                world.report(Broken::EndedIdForgotten, hold.title());
            }
            let history = &mut *world.history.borrow_mut();
            let is_own = |it: &&EndedId| it.name == name && Some(it.id) == terms.id;
            let given_up = history.ended_ids.iter().find(is_own).map(|it| it.sent);
            history.holds.push(Hold {
                name,
                given_up,
                ..hold.clone()
            });
            history.holds.len() - 1
        };
        Ok(names.iter().map(record).collect())
    }

    pub async fn extend(&self, via: &Connection, hold: usize, time: Micros, option: &str) -> bool {
        let sent = self.fleet.world.now();
        let (name, token) = self.with(hold, |it| (it.name, it.whole_token.clone()));
        self.with(hold, |hold| hold.refused = None);
        let reply = self
            .call(
                via,
                "EXTEND",
                name,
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
        let (name, terms, token) = self.with(hold, |hold| {
            hold.given_up.get_or_insert(self.fleet.world.now());
            (hold.name, hold.terms, hold.whole_token.clone())
        });
        let is_released = self.end(via, name, &terms, &format!(" {token}")).await;
        self.with(hold, |hold| hold.is_released |= is_released);
    }

    pub async fn cancel(&self, via: &Connection, name: usize, terms: &Terms) {
        let id = terms.id.expect("only an id can be cancelled");
        self.end(via, name, terms, &format!(" ID {id}")).await;
    }

    /// Sends an UNLOCK, and tells whether it was answered with 1.
    async fn end(&self, via: &Connection, name: usize, terms: &Terms, rest: &str) -> bool {
        let (world, sent) = (&self.fleet.world, self.fleet.world.now());
        let record = terms.id.map(|id| {
            let history = &mut *world.history.borrow_mut();
            let own = history
                .holds
                .iter_mut()
                .filter(|it| (it.name, it.terms.id) == (name, terms.id));
            own.for_each(|hold| _ = hold.given_up.get_or_insert(sent));
            history.ended_ids.push(EndedId {
                name,
                id,
                sent,
                answered: None,
            });
            history.ended_ids.len() - 1
        });
        let Some(Value::Integer(reply)) = self.call(via, "UNLOCK", name, rest).await else {
            return false;
        };
        // A first answer of 1 may rest on fewer than a quorum, if the others were silent.
        let is_sure = world.scenario.is_faultless();
        if reply == 0 && is_sure && self.recent_end(name, terms, sent) == Some(true) {
            world.report(Broken::EndedIdForgotten, format!("UNLOCK{rest} got 0"));
        }
        if let Some(record) = record {
            world.history.borrow_mut().ended_ids[record].answered = Some((world.now(), reply == 1));
        }
        reply == 1
    }

    /// The answer to this id's first UNLOCK, if that came before `asked` and must still be known.
    fn recent_end(&self, name: usize, terms: &Terms, asked: Micros) -> Option<bool> {
        let (world, scenario, id) = (&self.fleet.world, &self.fleet.world.scenario, terms.id?);
        let life = scenario
            .all_settings()
            .map(|it| it.max_ttl.min(10_000 * MS))
            .min()?
            * 98
            / 100;
        let history = world.history.borrow();
        let first = history
            .ended_ids
            .iter()
            .find(|it| (it.name, it.id) == (name, id))?;
        let (at, was_held) = first.answered?;
        let is_kept = !scenario.loses_data() && !scenario.changes_list() && !scenario.clocks_jump();
        (is_kept && at < asked && world.now() + MS < first.sent + life).then_some(was_held)
    }

    pub async fn break_lock(&self, via: &Connection) {
        let (world, sent) = (&self.fleet.world, self.fleet.world.now());
        self.call(via, "LOCKBREAK", self.name, "").await;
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

    async fn call(&self, via: &Connection, verb: &str, name: usize, rest: &str) -> Option<Value> {
        let (world, title) = (&self.fleet.world, &self.title);
        let command = format!("{verb} {}{rest}", NAMES[name].name);
        let proxy = via.proxy().index;
        world.note(|| format!("{title} sends to proxy {proxy}: {}", shortened(&command)));
        let reply = via.call(&command).await;
        world.note(|| format!("{title} gets for {verb}: {}", shown(reply.as_ref())));
        if let Some(Value::Error(text)) = &reply
            && !text.starts_with("NOQUORUM")
            && !text.contains("max_ttl")
            && !text.contains("was ended by an UNLOCK")
        {
            world.report(Broken::IllegalReply, format!("{command} got {text}"));
        }
        reply
    }
}

fn options_of(terms: &Terms) -> String {
    let kind = match terms.kind {
        Kind::Exclusive => None,
        Kind::Shared => Some(" SHARED".to_owned()),
        Kind::Permit(permits) => Some(format!(" PERMITS {permits}")),
    };
    let id = terms.id.map(|id| format!(" ID {id}"));
    let holder = terms.holder.map(|holder| format!(" HOLDER {holder}"));
    [kind, id, holder].into_iter().flatten().collect()
}

fn shortened(text: &str) -> String {
    let words = text.split(' ').map(|word| {
        if word.len() >= 40 {
            &word[34..40]
        } else {
            word
        }
    });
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
