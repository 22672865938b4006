//! LOCKINFO FULL and LOCKHISTORY, which need more than the masters know, and what the status page
//! asks of a worker.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::future::{BoxFuture, join_all};
use tokio::time::timeout;

use super::errands::Errands;
use super::pool::Pool;
use crate::admin::Inspector;
use crate::history::{self, Grant};
use crate::lock::{self, GroupReport, HoldReport, MAX_NAME_BYTES};
use crate::resp::{self, Aggregate, Protocol, Request, encode, parse_integer};
use crate::shard::merge;

const DEFAULT_GRANTS: usize = 10;
const MAX_GRANTS: usize = 1000;
/// For what is only nice to have.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);
/// Less than the time that a visitor of the admin port has.
const PAGE_PATIENCE: Duration = Duration::from_secs(7);

type Field = (&'static str, Bytes);

/// Whose a hold or a wait is. It is all empty if that is not known.
#[derive(Clone, Default)]
struct Origin {
    user: Vec<u8>,
    proxy: Vec<u8>,
    client: u64,
}

/// What one worker's connections have to do with a lock.
#[derive(Default)]
struct Parties {
    holds: Vec<(u64, Origin)>,
    /// Each with its owner.
    waits: Vec<(Duration, Vec<u8>, Origin)>,
}

/// Runs LOCKHISTORY, LOCKINFO or LOCKSCAN for no connection in particular.
pub async fn inspect(pool: Rc<Pool>, request: Request, protocol: Protocol) -> Bytes {
    if request.name().eq_ignore_ascii_case(b"lockhistory") {
        return lock_history(&pool, &request, protocol)
            .await
            .unwrap_or_else(|refusal| refusal);
    }
    let caller = lock::Caller::default();
    match lock::Command::parse(&request, protocol, &Rc::default()) {
        Ok(command) if command.is_full_info() => {
            let (info, holds) = pool.locks.list_holds(command, &caller).await;
            let name = request.arg(1).unwrap_or_default();
            with_parties(&pool, name, &info, holds, protocol)
                .await
                .unwrap_or(info)
        }
        Ok(command) => {
            Rc::clone(&pool.locks)
                .run(command, caller.handle())
                .await
                .frame
        }
        Err(refusal) => refusal,
    }
}

async fn lock_history(pool: &Pool, request: &Request, protocol: Protocol) -> Result<Bytes, Bytes> {
    let misuse = |fault: &str| {
        encode::error(format!(
            "ERR {fault}. The form is: LOCKHISTORY name [COUNT n] [UNTIL unix-ms]"
        ))
    };
    let name = request
        .arg(1)
        .ok_or_else(|| misuse("wrong number of arguments: the name is missing"))?;
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(misuse(&format!(
            "a lock's name must have 1 to {MAX_NAME_BYTES} bytes"
        )));
    }
    let (mut args, mut count, mut until) = (request.args(2), None, None);
    while let Some(option) = args.next() {
        let (slot, least) = match option {
            _ if resp::is_word(option, "count") => (&mut count, 1),
            _ if resp::is_word(option, "until") => (&mut until, 0),
            _ => return Err(misuse("unknown option")),
        };
        let option = encode::quoted(option);
        let value = args
            .next()
            .and_then(parse_integer)
            .filter(|value| *value >= least);
        let value = value
            .ok_or_else(|| misuse(&format!("{option} takes a whole number, at least {least}")))?;
        if slot.replace(value.unsigned_abs()).is_some() {
            return Err(misuse(&format!("option {option} is given twice")));
        }
    }
    let count = count.map_or(DEFAULT_GRANTS, |count| {
        count.min(MAX_GRANTS as u64) as usize
    });
    let grants = pool
        .history
        .grants(name, count, until.unwrap_or(u64::MAX))
        .await;
    let grants = grants.map_err(|cause| encode::error(format!("ERR {cause}")))?;
    let entry = |grant: &Grant| {
        let fields = [
            text("owner", &grant.owner),
            text("user", &grant.user),
            text("proxy", &grant.proxy),
            number("fence", grant.fence),
            number("granted_at", grant.granted_at_ms),
            number("waited", grant.waited_ms),
            number("held", grant.held_ms),
            text("ended", grant.ending.name().as_bytes()),
            number("client", grant.client),
            text("broken_by", &grant.broken_by),
            number("no_quorum", grant.no_quorum_ms),
            number("stale", grant.stale_writes),
        ];
        map(&[], fields, protocol)
    };
    Ok(merge::array(&Vec::from_iter(grants.iter().map(entry))))
}

/// `None` if `info` is nil or an error.
async fn with_parties(
    pool: &Pool,
    name: &[u8],
    info: &[u8],
    holds: Vec<HoldReport>,
    protocol: Protocol,
) -> Option<Bytes> {
    let usual = Vec::from_iter(Aggregate::open(info)?);
    let (mut origins, mut waits, lock) = (HashMap::new(), Vec::new(), Arc::<[u8]>::from(name));
    for parties in pool
        .errands
        .ask_each(move |pool| parties(pool, &lock))
        .await
    {
        origins.extend(parties.holds);
        waits.extend(parties.waits);
    }
    if holds.iter().any(|hold| !origins.contains_key(&hold.number)) {
        let grants = pool.history.grants(
            name,
            MAX_GRANTS.min(holds.len() * 2 + DEFAULT_GRANTS),
            u64::MAX,
        );
        let grants = timeout(SHORT_PATIENCE, grants)
            .await
            .ok()
            .and_then(Result::ok);
        for Grant {
            hold,
            user,
            proxy,
            client,
            ..
        } in grants.unwrap_or_default()
        {
            origins.entry(hold).or_insert(Origin {
                user,
                proxy,
                client,
            });
        }
    }
    let millis = |name, time: Duration| number(name, time.as_millis() as u64);
    let hold = |hold: &HoldReport| {
        let own = [
            text("owner", &hold.owner),
            number("fence", hold.fence),
            millis("ttl", hold.ttl),
            millis("age", hold.age),
        ];
        let origin = origins.get(&hold.number).cloned().unwrap_or_default();
        map(&[], own.into_iter().chain(origin.fields()), protocol)
    };
    waits.sort_by_key(|(waited, ..)| std::cmp::Reverse(*waited));
    let wait = |(waited, owner, origin): &(Duration, Vec<u8>, Origin)| {
        let own = [text("owner", owner), millis("waited", *waited)];
        map(&[], own.into_iter().chain(origin.fields()), protocol)
    };
    let more = [
        (
            "holders",
            merge::array(&Vec::from_iter(holds.iter().map(hold))),
        ),
        (
            "line",
            merge::array(&Vec::from_iter(waits.iter().map(wait))),
        ),
    ];
    Some(map(&usual, more, protocol))
}

fn parties(pool: &Pool, name: &[u8]) -> Parties {
    let (mut parties, proxy) = (Parties::default(), history::proxy_name(&pool.settings()));
    pool.for_each_caller(|client, caller| {
        let origin = || Origin {
            user: client.profile().user.clone().into(),
            proxy: proxy.clone().into(),
            client: client.id,
        };
        (parties.holds).extend(
            caller
                .holds_of(name)
                .into_iter()
                .map(|number| (number, origin())),
        );
        (parties.waits).extend(
            caller
                .wait_for(name)
                .map(|(owner, waited)| (waited, owner, origin())),
        );
    });
    parties
}

impl Origin {
    fn fields(&self) -> [Field; 3] {
        [
            text("user", &self.user),
            text("proxy", &self.proxy),
            number("client", self.client),
        ]
    }
}

fn text(name: &'static str, value: &[u8]) -> Field {
    (name, encode::bulk_reply(value))
}

/// As LOCKINFO has them, so that clients which expect a map of strings can read it.
fn number(name: &'static str, value: u64) -> Field {
    text(name, value.to_string().as_bytes())
}

/// `first` are the frames of names and values in turn.
fn map(first: &[&[u8]], fields: impl IntoIterator<Item = Field>, protocol: Protocol) -> Bytes {
    let (fields, mut out) = (Vec::from_iter(fields), BytesMut::new());
    encode::map_header(&mut out, first.len() / 2 + fields.len(), protocol);
    out.extend_from_slice(&first.concat());
    for (name, value) in fields {
        encode::bulk(&mut out, name.as_bytes());
        out.extend_from_slice(&value);
    }
    out.freeze()
}

impl Inspector for Errands<Pool> {
    fn groups(&self) -> BoxFuture<'_, Option<Vec<GroupReport>>> {
        let asking = self.ask_first(|pool| std::future::ready(pool.locks.report()));
        Box::pin(async { timeout(SHORT_PATIENCE, asking).await.ok()? })
    }

    fn run(&self, commands: Vec<Request>) -> BoxFuture<'_, Option<Vec<Bytes>>> {
        let asking = self.ask_first(|pool| {
            join_all(
                commands
                    .into_iter()
                    .map(|it| inspect(Rc::clone(&pool), it, Protocol::Resp2)),
            )
        });
        Box::pin(async { timeout(PAGE_PATIENCE, asking).await.ok()? })
    }
}
