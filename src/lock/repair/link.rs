//! A repair's own connection to one master, and the steps of `repair.lua`.

use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use futures::future::try_join_all;
use smallvec::SmallVec;

use crate::lock::group::Group;
use crate::lock::host::{Host, Link};
use crate::lock::master::Master;
use crate::lock::membership::Timed;
use crate::lock::quorum::Quorum;
use crate::lock::simulation::Rule;
use crate::lock::wire::{
    Contact, Hold, Mode, Probe, REPAIR_SCRIPT, Report, SEVERAL_HOLDS, glob_escaped, holds_in,
    mark_in, millis,
};
use crate::resp::{self, Value, encode};

/// In timeouts: how long a step may take, and how long a claim outlasts its latest step.
const PATIENCE: u32 = 4;
/// A millisecond or two of a master's time, and far below Lua's limit on `unpack`.
const KEYS_PER_STEP: usize = 1000;

pub type Bytes = Vec<u8>;
/// What one master has on one name.
pub type Holds = SmallVec<[Timed; 1]>;

pub enum Stop {
    /// A master is no longer as it was found, or another worker is doing this repair.
    Changed,
    Failed(String),
}

pub struct RepairLink {
    host: Rc<dyn Host>,
    link: Box<dyn Link>,
    name: Rc<str>,
    pub report: Rc<Report>,
    /// Its field in the state, or empty if it must not vote yet.
    voter: String,
    /// The id of this repair, once that has claimed the master.
    claim: String,
    patience: Duration,
}

/// What proxies have recorded on one master.
pub struct Records {
    pub top_mark: u64,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub kind: String,
    pub text: String,
    pub left: Duration,
    /// By that master's clock.
    pub lapse_ms: i64,
}

/// Connects to every master that votes. They are a quorum, and each step checks that they still vote.
pub async fn open_sources(group: &Group) -> Result<Vec<RepairLink>, Stop> {
    let voters = group.masters.iter().filter(|it| it.standing().votes());
    let sources = try_join_all(voters.map(|master| RepairLink::open(group, master))).await?;
    let is_quorum = sources.len() >= Quorum::of(&group.masters).needed();
    let is_enough = is_quorum || !sources.is_empty() && !Rule::QuorumOfSources.applies();
    match is_enough && sources.iter().all(|source| !source.voter.is_empty()) {
        true => Ok(sources),
        false => Err(Stop::Changed),
    }
}

impl RepairLink {
    /// The link is never made again, so it leads to one life of one server.
    pub async fn open(group: &Group, master: &Master) -> Result<Self, Stop> {
        let (context, host) = (&group.context, &group.context.host);
        let Contact::Heard(report) = master.contact() else {
            return Err(Stop::Changed);
        };
        let votes = master.standing().votes();
        let (backend, patience) = (master.backend(), context.rules.get().timeout * PATIENCE);
        let connecting = host.connect(Rc::clone(&backend), context.dialect);
        let link = host.within(patience * 2, connecting).await;
        let mut link = Self {
            host: Rc::clone(host),
            link: link.and_then(Result::ok).ok_or(Stop::Changed)?,
            name: Rc::clone(&backend.name),
            voter: if votes { &report.voter } else { "" }.to_owned(),
            claim: String::new(),
            report,
            patience,
        };
        // Until it is probed, a server that restarted from a snapshot still has the old marker.
        let look = Probe {
            mode: Mode::Look,
            ..link.report.probe.clone()
        };
        (link.link.output()).extend_from_slice(&look.encode(&link.name, "0"));
        let frame = link.frame().await?;
        let found = Contact::from_reply(&frame, look, host.now(), host.now());
        match found
            .report()
            .is_some_and(|it| it.marker == link.report.marker)
        {
            true => Ok(link),
            false => Err(Stop::Changed),
        }
    }

    pub async fn claim(&mut self) -> Result<(), Stop> {
        self.claim = self.host.unique_id();
        self.renew_claim().await
    }

    pub async fn renew_claim(&mut self) -> Result<(), Stop> {
        self.step("claim", Vec::new()).await.map(drop)
    }

    /// Waits, and keeps the claim meanwhile.
    pub async fn wait(&mut self, length: Duration) -> Result<(), Stop> {
        let end = self.host.now() + length;
        while self.host.now() < end {
            let next = end.min(self.host.now() + self.patience / 2);
            self.host.timer(next).await;
            self.renew_claim().await?;
        }
        Ok(())
    }

    /// Its clock, in Unix milliseconds.
    pub async fn time(&mut self) -> Result<u64, Stop> {
        match self.step("time", Vec::new()).await? {
            Value::Integer(time) => Ok(time.unsigned_abs()),
            _ => Err(self.odd_reply()),
        }
    }

    /// The next keys that start so, or `None` at the end. Begin with `cursor` empty.
    pub async fn scan(
        &mut self,
        start: &str,
        cursor: &mut Bytes,
    ) -> Result<Option<Vec<Bytes>>, Stop> {
        let from = match &cursor[..] {
            b"0" => return Ok(None),
            b"" => b"0".to_vec(),
            _ => cursor.clone(),
        };
        let pattern = [&glob_escaped(start.as_bytes())[..], b"*"].concat();
        let count = text(KEYS_PER_STEP);
        let scan = [&b"SCAN"[..], &from, b"MATCH", &pattern, b"COUNT", &count];
        let (Value::Array(page), _) = self.read(&scan, "check", Vec::new()).await? else {
            return Err(self.odd_reply());
        };
        let Ok([Value::BulkString(next), Value::Array(keys)]) = <[Value; 2]>::try_from(page) else {
            return Err(self.odd_reply());
        };
        *cursor = next;
        Ok(Some(keys.into_iter().filter_map(bytes_of).collect()))
    }

    /// For each key. The times left are zero where they would cost more to read.
    pub async fn holds(&mut self, keys: &[Bytes]) -> Result<Vec<Holds>, Stop> {
        self.read_holds(keys, false).await
    }

    /// A hold that ends between the two readings may get its successor's time.
    pub async fn timed_holds(&mut self, keys: &[Bytes]) -> Result<Vec<Holds>, Stop> {
        self.read_holds(keys, true).await
    }

    /// Gives each key a hold until a time by this master's clock. A time of 0 takes the hold back.
    pub async fn write(&mut self, changes: &[(&Bytes, &Hold, u64)]) -> Result<(), Stop> {
        let row = |(key, hold, expiry_ms): &(&Bytes, &Hold, u64)| {
            [key.to_vec(), hold.value(), text(expiry_ms)]
        };
        self.step_for_each("write", changes, row).await
    }

    pub async fn drop_holds(&mut self, keys: &[Bytes]) -> Result<(), Stop> {
        let row = |key: &Bytes| [key.clone(), Vec::new(), text(0)];
        self.step_for_each("write", keys, row).await
    }

    pub async fn demote(&mut self, holds: &[(Bytes, Hold)]) -> Result<(), Stop> {
        let row =
            |(key, hold): &(Bytes, Hold)| [key.clone(), hold.value(), hold.unconfirmed().value()];
        self.step_for_each("demote", holds, row).await
    }

    pub async fn records(&mut self) -> Result<Records, Stop> {
        use Value::{Array, BulkString, Integer};
        let entry = |entry: &Value| match entry {
            Array(parts)
                if let [
                    BulkString(kind),
                    BulkString(text),
                    Integer(left),
                    Integer(lapse),
                ] = &parts[..] =>
            {
                Some(Entry {
                    kind: String::from_utf8(kind.clone()).ok()?,
                    text: String::from_utf8(text.clone()).ok()?,
                    left: time_of(*left)?,
                    lapse_ms: *lapse,
                })
            }
            _ => None,
        };
        if let Array(parts) = self.step("records", Vec::new()).await?
            && let [BulkString(top), entries @ ..] = &parts[..]
            && let Some(entries) = entries.iter().map(entry).collect()
        {
            let top_mark = mark_in(top);
            return Ok(Records { top_mark, entries });
        }
        Err(self.odd_reply())
    }

    pub async fn write_records(&mut self, entries: &[Entry]) -> Result<(), Stop> {
        let row = |entry: &Entry| {
            [
                text(&entry.kind),
                text(&entry.text),
                text(millis(entry.left)),
            ]
        };
        self.step_for_each("write_records", entries, row).await
    }

    pub async fn raise_marks(&mut self, mark: u64) -> Result<(), Stop> {
        let mark = text(format_args!("{mark:016}"));
        self.step("raise_marks", vec![mark]).await.map(drop)
    }

    pub async fn admit(&mut self) -> Result<(), Stop> {
        self.step("admit", Vec::new()).await.map(drop)
    }

    pub async fn admit_if_kept(&mut self) -> Result<(), Stop> {
        self.step("admit_if_kept", Vec::new()).await.map(drop)
    }

    pub async fn forget_list(&mut self, list: &Entry) -> Result<(), Stop> {
        let args = vec![text(&list.text), text(list.lapse_ms)];
        self.step("forget_list", args).await.map(drop)
    }

    /// One of the server's settings.
    pub async fn setting(&mut self, name: &str) -> Result<String, Stop> {
        self.queue(&["CONFIG", "GET", name]);
        let Value::Array(mut pair) = self.reply().await? else {
            return Err(self.odd_reply());
        };
        let value = pair.pop().and_then(bytes_of).unwrap_or_default();
        Ok(String::from_utf8_lossy(&value).into_owned())
    }

    async fn read_holds(&mut self, keys: &[Bytes], with_times: bool) -> Result<Vec<Holds>, Stop> {
        let (mut holds, mut with_several) = (Vec::new(), Vec::new());
        for keys in keys.chunks(KEYS_PER_STEP) {
            let (values, times) = match with_times {
                true => self.read(&mget(keys), "times", keys.to_vec()).await?,
                false => {
                    let (values, _) = self.read(&mget(keys), "check", Vec::new()).await?;
                    (values, Value::Array(vec![Value::Integer(0); keys.len()]))
                }
            };
            let values = self.one_for_each(keys, values)?;
            for (value, left) in values.into_iter().zip(self.one_for_each(keys, times)?) {
                if matches!(&value, Value::BulkString(it) if it.starts_with(SEVERAL_HOLDS)) {
                    with_several.push(holds.len());
                }
                holds.push(holds_in(&[value, left]).collect());
            }
        }
        let mut unread = &with_several[..];
        while !unread.is_empty() {
            let args = unread
                .iter()
                .take(KEYS_PER_STEP)
                .map(|at| keys[*at].clone());
            let lists = match self.step("holds", args.collect()).await? {
                Value::Array(lists) if (1..=unread.len()).contains(&lists.len()) => lists,
                _ => return Err(self.odd_reply()),
            };
            for (at, list) in unread.iter().zip(&lists) {
                let Value::Array(list) = list else {
                    return Err(self.odd_reply());
                };
                holds[*at] = holds_in(list).collect();
            }
            unread = &unread[lists.len()..];
        }
        Ok(holds)
    }

    /// Keys cost several times as much in a script. So a plain command reads them, and the step
    /// behind it shows that the master had not changed by then.
    async fn read(
        &mut self,
        command: &[&[u8]],
        step: &str,
        args: Vec<Bytes>,
    ) -> Result<(Value, Value), Stop> {
        self.queue(command);
        self.queue_step(step, args);
        Ok((self.reply().await?, self.reply().await?))
    }

    fn one_for_each(&self, keys: &[Bytes], reply: Value) -> Result<Vec<Value>, Stop> {
        match reply {
            Value::Array(values) if values.len() == keys.len() => Ok(values),
            _ => Err(self.odd_reply()),
        }
    }

    async fn step_for_each<T>(
        &mut self,
        name: &str,
        items: &[T],
        row: impl Fn(&T) -> [Bytes; 3],
    ) -> Result<(), Stop> {
        for items in items.chunks(KEYS_PER_STEP) {
            self.step(name, items.iter().flat_map(&row).collect())
                .await?;
        }
        Ok(())
    }

    async fn step(&mut self, name: &str, args: Vec<Bytes>) -> Result<Value, Stop> {
        self.queue_step(name, args);
        self.reply().await
    }

    fn queue_step(&mut self, name: &str, args: Vec<Bytes>) {
        let (report, claim_life) = (&self.report, millis(self.patience).to_string());
        let head = ["EVAL", REPAIR_SCRIPT, "0", name, &self.name];
        let (prefix, marker) = (report.probe.prefix.as_str(), report.marker.as_str());
        let checks = [prefix, marker, &self.voter, &self.claim, &claim_life];
        let command = head.into_iter().chain(checks).map(Bytes::from).chain(args);
        self.queue(&command.collect::<Vec<_>>());
    }

    fn queue(&mut self, command: &[impl AsRef<[u8]>]) {
        let output = self.link.output();
        encode::array_header(output, command.len());
        (command.iter()).for_each(|arg| encode::bulk(output, arg.as_ref()));
    }

    async fn reply(&mut self) -> Result<Value, Stop> {
        match resp::decode(&self.frame().await?) {
            Ok(Value::Error(error)) if error.starts_with("CHANGED") => Err(Stop::Changed),
            Ok(Value::Error(error)) => {
                let error = error.split(" script: ").next().unwrap_or_default();
                Err(Stop::Failed(format!("{} answered {error}", self.name)))
            }
            Ok(value) => Ok(value),
            Err(_) => Err(self.odd_reply()),
        }
    }

    /// The master's own connection will report one that is broken or silent.
    async fn frame(&mut self) -> Result<bytes::Bytes, Stop> {
        let frame = self.host.within(self.patience, self.link.receive()).await;
        frame.and_then(Result::ok).ok_or(Stop::Changed)
    }

    fn odd_reply(&self) -> Stop {
        Stop::Failed(format!("{} does not answer as Redis would", self.name))
    }
}

fn mget(keys: &[Bytes]) -> Vec<&[u8]> {
    let keys = keys.iter().map(Vec::as_slice);
    [&b"MGET"[..]].into_iter().chain(keys).collect()
}

fn text(value: impl Display) -> Bytes {
    value.to_string().into_bytes()
}

fn bytes_of(value: Value) -> Option<Bytes> {
    match value {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}

/// No `max_ttl` needs more than 32 bits.
fn time_of(ms: i64) -> Option<Duration> {
    let ms = u64::try_from(ms).ok()?;
    Some(Duration::from_millis(ms.min(u32::MAX.into())))
}
