//! Each lock command from its checks to its reply.

use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::acquire::{Grant, Outcome, acquire};
use super::answer::Ending;
use super::command::{Action, Command, Wish};
use super::extend::extend;
use super::fleet::Fleet;
use super::group::{Group, NoQuorum};
use super::inspect::{Holding, break_lock, inspect};
use super::keepalive::{CallerHandle, keep_alive};
use super::release::{release, send_release};
use super::rules::{Rules, millis};
use super::scan::scan;
use super::token::{Key, Token};
use super::wait::wait;
use crate::metrics::Outcomes;
use crate::resp::{Protocol, encode};

/// For each pool. Each costs a task and about a kilobyte.
const MAX_KEEPALIVES: i64 = 1_000_000;

pub struct Reply {
    pub frame: Bytes,
    pub grant: Option<Unseen>,
}

impl Reply {
    pub(super) fn error(text: String) -> Self {
        encode::error(text).into()
    }
}

impl From<Bytes> for Reply {
    fn from(frame: Bytes) -> Self {
        Self { frame, grant: None }
    }
}

/// A grant whose token the client cannot know yet. Dropping this releases the lock.
pub struct Unseen(Option<(Rc<Group>, Key, Token)>);

impl Unseen {
    pub fn seen(mut self) {
        self.0 = None;
    }
}

impl Drop for Unseen {
    fn drop(&mut self) {
        if let Some((group, key, token)) = &self.0 {
            group.context.leases.record_release(key, token.fence());
            send_release(group, key, *token, Ending::Released);
        }
    }
}

pub(super) async fn handle(fleet: &Fleet, command: Command, caller: CallerHandle) -> Reply {
    let Command {
        name,
        action,
        protocol,
    } = command;
    let key = fleet.key_of(&name);
    if key.is_reserved() {
        return Reply::error(
            "ERR a lock's key may not start with 'redlock-proxy:'; use another name".to_owned(),
        );
    }
    let group = fleet.group_of(&name, &key);
    let metrics = &fleet.context.metrics.locks;
    // The rare commands are boxed, to keep the common ones' futures small.
    let frame = match action {
        Action::Lock(wish) => return lock(group, key, &wish, protocol, caller).await,
        Action::Unlock(None) => counted(&metrics.unlock, Ok(0)),
        Action::Extend(None, _) => counted(&metrics.extend, Ok(0)),
        Action::Unlock(Some(token)) => {
            let released = release(group, &key, token, Ending::Released).await;
            counted(&metrics.unlock, released.map(u64::from))
        }
        Action::Extend(Some(token), extension) => {
            let lease = extend(group, &key, token, extension).await.outcome;
            counted(
                &metrics.extend,
                lease.map(|lease| lease.map_or(0, |lease| millis(lease.validity))),
            )
        }
        Action::Info => Box::pin(inspect(group, &key))
            .await
            .map(|holding| match holding {
                Some(holding) => info_reply(&holding, group.lines.length(key.bytes()), protocol),
                None => encode::nil(protocol),
            }),
        Action::Break => Box::pin(break_lock(group, &key)).await.map(|was_held| {
            if was_held {
                metrics.breaks.increment();
                tracing::warn!("lock {} was broken by LOCKBREAK", encode::quoted(&name));
            }
            encode::integer_reply(was_held.into())
        }),
        Action::Scan(request) => Box::pin(scan(fleet, &request)).await.map(scan_reply),
    };
    frame.unwrap_or_else(no_quorum_reply).into()
}

async fn lock(
    group: &Rc<Group>,
    key: Key,
    wish: &Wish,
    protocol: Protocol,
    caller: CallerHandle,
) -> Reply {
    let metrics = &group.context.metrics.locks;
    if let Some(fault) = fault_of(wish, &group.context.rules.get()) {
        return Reply::error(fault);
    }
    if wish.keepalive.is_some() && metrics.keepalives.get() >= MAX_KEEPALIVES {
        return Reply::error(format!(
            "ERR too many KEEPALIVE locks: the limit is {MAX_KEEPALIVES}; release some, or add a proxy"
        ));
    }
    let (outcome, latency) = if wish.wait.is_zero() {
        (acquire(group, &key, wish).await, &metrics.acquire_latency)
    } else {
        match Box::pin(wait_unless_dismissed(group, &key, wish)).await {
            Ok(outcome) => (outcome, &metrics.wait_latency),
            Err(fault) => return Reply::error(fault),
        }
    };
    match outcome {
        Ok(Ok(grant)) => {
            let waited = grant.lease.from - wish.received;
            latency.observe(waited);
            metrics.lock.won.increment();
            if let Some(limit) = wish.keepalive {
                keep_alive(group, &key, grant, wish.ttl, limit, caller);
            }
            let unseen = Unseen(Some((Rc::clone(group), key, grant.token)));
            Reply {
                frame: grant_reply(&grant, waited),
                grant: Some(unseen),
            }
        }
        Ok(Err(_)) => {
            latency.observe(wish.received.elapsed());
            metrics.lock.refused.increment();
            encode::nil(protocol).into()
        }
        Err(no_quorum) => {
            latency.observe(wish.received.elapsed());
            metrics.lock.no_quorum.increment();
            no_quorum_reply(no_quorum).into()
        }
    }
}

fn fault_of(wish: &Wish, rules: &Rules) -> Option<String> {
    let (ttl, max_ttl) = (millis(wish.ttl), millis(rules.max_ttl));
    if ttl > max_ttl {
        Some(format!(
            "ERR the ttl is above locks.max_ttl ({max_ttl} ms); to hold a lock for longer, ask for a short ttl with KEEPALIVE"
        ))
    } else if rules.validity(wish.ttl, Duration::ZERO).is_none() {
        Some(format!(
            "ERR a ttl of {ttl} ms leaves no validity after clock drift; ask for a longer one (it is in milliseconds)"
        ))
    } else {
        None
    }
}

async fn wait_unless_dismissed(group: &Group, key: &Key, wish: &Wish) -> Result<Outcome, String> {
    let context = &group.context;
    let (waiters, limit) = (
        &context.metrics.locks.waiters,
        context.rules.get().max_waiters,
    );
    let _counted = waiters.hold();
    if waiters.get().unsigned_abs() > limit as u64 {
        return Err(format!(
            "ERR too many waiters: locks.max_waiters is {limit}; try again later, or raise it"
        ));
    }
    tokio::select! {
        biased;
        () = context.draining.raised() => {
            Err("ERR the proxy is shutting down; connect again and repeat the command".to_owned())
        }
        () = context.retired.raised() => Ok(Err(NoQuorum::locks_moved())),
        outcome = wait(group, key, wish) => Ok(outcome),
    }
}

/// The reply to UNLOCK or EXTEND, where 0 means "not held".
fn counted(outcomes: &Outcomes, result: Result<u64, NoQuorum>) -> Result<Bytes, NoQuorum> {
    match result {
        Ok(0) => outcomes.refused.increment(),
        Ok(_) => outcomes.won.increment(),
        Err(_) => outcomes.no_quorum.increment(),
    }
    result.map(|number| encode::integer_reply(number.cast_signed()))
}

fn no_quorum_reply(NoQuorum(text): NoQuorum) -> Bytes {
    encode::error(format!("NOQUORUM {text}"))
}

fn grant_reply(grant: &Grant, waited: Duration) -> Bytes {
    let mut reply = BytesMut::with_capacity(96);
    encode::array_header(&mut reply, 4);
    encode::bulk(&mut reply, &grant.token.text());
    for number in [
        millis(grant.lease.validity),
        grant.token.fence(),
        millis(waited),
    ] {
        encode::integer(&mut reply, number);
    }
    reply.freeze()
}

fn info_reply(holding: &Holding, waiters_here: usize, protocol: Protocol) -> Bytes {
    let ours = Token::from_value(&holding.holder);
    let (fence, owner) = ours.map_or((0, &b"(foreign)"[..]), |(token, owner)| {
        (token.fence(), owner)
    });
    let numbers = [
        ("fence", fence.cast_signed()),
        (
            "ttl",
            holding.ttl.map_or(-1, |ttl| millis(ttl).cast_signed()),
        ),
        ("masters", holding.masters.len() as i64),
        (
            "waiters",
            holding
                .waiters_elsewhere
                .saturating_add(waiters_here as u64)
                .cast_signed(),
        ),
    ];
    let mut reply = BytesMut::new();
    encode::map_header(&mut reply, 1 + numbers.len(), protocol);
    encode::bulk(&mut reply, b"owner");
    encode::bulk(&mut reply, owner);
    for (field, number) in numbers {
        encode::bulk(&mut reply, field.as_bytes());
        encode::bulk_number(&mut reply, number);
    }
    reply.freeze()
}

fn scan_reply((cursor, names): (u64, Vec<Vec<u8>>)) -> Bytes {
    let mut reply = BytesMut::new();
    encode::array_header(&mut reply, 2);
    encode::bulk_number(&mut reply, cursor);
    reply.extend_from_slice(&encode::command(&names));
    reply.freeze()
}
