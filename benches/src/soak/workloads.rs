//! What the soak's clients do. A fault may cost them an error, but never a wrong reply.

use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use testbed::{Client, Grant, Value};

use super::locked;
use super::stage::{MAX_TTL_MS, Stage};

pub struct Workload {
    pub name: &'static str,
    pub clients: usize,
    pub pause: Duration,
    step: fn(&mut Session) -> Step,
}

const fn workload(
    name: &'static str,
    clients: usize,
    pause_ms: u64,
    step: fn(&mut Session) -> Step,
) -> Workload {
    Workload {
        name,
        clients,
        pause: Duration::from_millis(pause_ms),
        step,
    }
}

pub const ALL: &[Workload] = &[
    workload("SET and GET", 2, 20, data),
    workload("Pipelines and MGET", 1, 50, pipeline),
    workload("Transactions", 1, 50, transaction),
    workload("Pub/sub", 1, 100, publish),
    workload("Blocking commands", 1, 100, blocking),
    workload("LOCK, EXTEND, UNLOCK", 2, 30, lock),
    workload("Waiters", 4, 40, wait),
    workload("KEEPALIVE", 4, 10, keep_alive),
    workload("Clients that vanish", 1, 100, vanish),
];

pub enum Failure {
    Refused,
    Wrong(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Self::Wrong("no reply".into()),
            _ => Self::Refused,
        }
    }
}

type Step<T = ()> = Result<T, Failure>;

pub struct Session<'a> {
    stage: &'a Stage,
    client: Option<Client>,
    id: u32,
    count: u64,
}

impl<'a> Session<'a> {
    pub fn new(stage: &'a Stage) -> Self {
        Self {
            stage,
            client: None,
            id: rand::random(),
            count: 0,
        }
    }

    pub fn step(&mut self, workload: &Workload) -> Step {
        self.count += 1;
        // After a failure the connection may be in any state.
        (workload.step)(self).inspect_err(|_| self.client = None)
    }

    /// Never used before, so that anything kept for each name shows as growth.
    fn name(&self) -> String {
        format!("{}:{}", self.count, self.id)
    }

    fn client(&mut self) -> Step<&mut Client> {
        let client = self.client.take().map_or_else(|| self.stage.client(), Ok)?;
        Ok(self.client.insert(client))
    }

    fn call(&mut self, command: impl AsRef<str>) -> Step<Value> {
        self.client()?.try_send(command)?;
        self.read()
    }

    fn read(&mut self) -> Step<Value> {
        let reply = self.client()?.try_read()?;
        if reply.is_error() {
            return Err(Failure::Refused);
        }
        Ok(reply)
    }

    fn lock(&mut self, name: &str, terms: &str) -> Step<Grant> {
        let reply = self.call(format!("LOCK {name} {terms}"))?;
        expect(reply.is_nil() || reply.try_grant().is_some(), &reply)?;
        reply.try_grant().ok_or(Failure::Refused)
    }

    fn unlock(&mut self, name: &str, grant: &Grant) -> Step {
        match self.call(format!("UNLOCK {name} {}", grant.token))? {
            reply if reply == 0 => Err(Failure::Refused),
            reply => expect(reply == 1, &reply),
        }
    }
}

fn expect(is_right: bool, reply: &Value) -> Step {
    let wrong = || Failure::Wrong(format!("got {reply:?}").chars().take(200).collect());
    is_right.then_some(()).ok_or_else(wrong)
}

/// A shard that was killed has lost its keys, so nil is right too.
fn expect_value(reply: &Value, value: &str) -> Step {
    expect(reply.is_nil() || *reply == value, reply)
}

fn data(session: &mut Session) -> Step {
    let key = session.name();
    let is_large = session.count.is_multiple_of(50);
    let value = key.repeat(if is_large { 10_000 } else { 4 });
    session.call(format!("SET {key} {value} PX 5000"))?;
    expect_value(&session.call(format!("GET {key}"))?, &value)
}

fn pipeline(session: &mut Session) -> Step {
    let keys: Vec<String> = (0..16).map(|n| format!("{n}:{}", session.name())).collect();
    let set = |key: &String| testbed::encode(&["SET", key, key, "PX", "5000"]);
    let sets: Vec<u8> = keys.iter().flat_map(set).collect();
    session.client()?.try_send_raw(sets)?;
    for _ in &keys {
        let reply = session.read()?;
        expect(reply == "OK", &reply)?;
    }
    let reply = session.call(format!("MGET {}", keys.join(" ")))?;
    expect(reply.items().len() == keys.len(), &reply)?;
    let mut pairs = reply.items().iter().zip(&keys);
    pairs.try_for_each(|(value, key)| expect_value(value, key))
}

fn transaction(session: &mut Session) -> Step {
    let key = session.name();
    if session.count.is_multiple_of(2) {
        session.call(format!("WATCH {key}"))?;
    }
    session.call("MULTI")?;
    session.call(format!("INCR {key}"))?;
    session.call(format!("DEL {key}"))?;
    match session.call("EXEC")? {
        reply if reply.is_nil() => Err(Failure::Refused),
        reply => expect(
            matches!(reply.items(), [a, b] if *a == 1 && *b == 1),
            &reply,
        ),
    }
}

fn publish(session: &mut Session) -> Step {
    let channel = session.name();
    let mut subscriber = Session::new(session.stage);
    subscriber.call(format!("SUBSCRIBE {channel}"))?;
    if session.call(format!("PUBLISH {channel} news"))? == 0 {
        return Err(Failure::Refused);
    }
    // Delivery is at most once, so a message may go down with its shard.
    subscriber.client()?.set_timeout(Duration::from_secs(5));
    let message = subscriber.read().map_err(|_| Failure::Refused)?;
    expect(message.texts() == ["message", &channel, "news"], &message)
}

fn blocking(session: &mut Session) -> Step {
    let list = session.name();
    session.client()?.try_send(format!("BLPOP {list} 1"))?;
    Session::new(session.stage).call(format!("RPUSH {list} job"))?;
    match session.read()? {
        reply if reply.is_nil() => Err(Failure::Refused),
        reply => expect(reply.texts() == [&list, "job"], &reply),
    }
}

fn lock(session: &mut Session) -> Step {
    let name = session.name();
    let grant = session.lock(&name, "2000")?;
    session.call(format!("EXTEND {name} {} 500", grant.token))?;
    session.unlock(&name, &grant)
}

fn wait(session: &mut Session) -> Step {
    let asked = Instant::now();
    let grant = session.lock("contended", "2000 WAIT 5000")?;
    let deadline = asked + Duration::from_millis((grant.waited + grant.validity).unsigned_abs());
    let stage = session.stage;
    let swap_fence = || std::mem::replace(&mut *locked(&stage.last_fence), grant.fence);
    let before = swap_fence();
    sleep(Duration::from_millis(15));
    let after = swap_fence();
    // The lock promises nothing past its validity.
    if Instant::now() < deadline && (before >= grant.fence || after != grant.fence) {
        let what = format!(
            "the holder of fence {} saw {before}, then {after}",
            grant.fence
        );
        return Err(Failure::Wrong(what));
    }
    session.unlock("contended", &grant)
}

fn keep_alive(session: &mut Session) -> Step {
    let name = session.name();
    let grant = session.lock(&name, "1500 KEEPALIVE 0")?;
    sleep(Duration::from_millis(2000));
    session.unlock(&name, &grant)
}

/// Leaves in the middle of something.
fn vanish(session: &mut Session) -> Step {
    let name = session.name();
    let last_words = [
        format!("LOCK {name} 1000 KEEPALIVE 0\r\n"),
        format!("LOCK {name} {MAX_TTL_MS}\r\nLOCK {name} 1000 WAIT 60000\r\n"),
        format!("BLPOP {name} 0\r\n"),
        format!("SUBSCRIBE {name}\r\nPSUBSCRIBE {name}*\r\n"),
        format!("WATCH {name}\r\nMULTI\r\nGET {name}\r\n"),
        format!("GET {name}\r\n").repeat(100),
        "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100000\r\nhalf".to_owned(),
    ];
    let mut client = session.stage.client()?;
    client.try_send_raw(&last_words[session.count as usize % last_words.len()])?;
    sleep(Duration::from_millis(rand::random_range(0..20)));
    Ok(())
}
