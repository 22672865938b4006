//! Carries out a request, from its checks to a typed outcome. Nothing here knows of RESP.

mod acquire;
mod adopted;
mod attempt;
mod caller;
mod contend;
mod extend;
mod held;
mod holds;
mod inspect;
mod lock;
mod release;
mod renew;
mod request;
mod scan;
mod take_over;
mod wait;
mod waiter;
mod watch;
mod witness;

use std::rc::Rc;
use std::time::Duration;

use super::group::Group;
use super::load::Class;
use super::master_set::MasterSet;
use super::names::NoQuorum;
use super::rules::Lease;
use super::wire::{Key, Token};
use crate::metrics::Outcomes;
use crate::resp::encode::quoted;
use attempt::Lock;
use take_over::{renewal_ttl, take_over};

pub use adopted::{AdoptedLock, Guess, LastSeen, Occupant, Reading, Released, Watched};
pub use attempt::Grant;
pub use caller::{Caller, CallerState};
pub use holds::HoldReport;
pub use inspect::Holding;
pub use lock::UndeliveredGrant;
pub use release::stop_renewal;
pub use request::{
    Action, ExtendRequest, LockRequest, MAX_NAME_BYTES, Request, ScanRequest, WatchRequest,
};
pub use witness::Witness;

pub enum Outcome {
    Granted {
        held: UndeliveredGrant,
        /// What its token ends with.
        id: Option<[u8; 24]>,
        waited: Duration,
    },
    Busy,
    /// By UNLOCK or LOCKBREAK.
    Ended {
        was_held: bool,
    },
    /// `None` when it is not held with that token.
    Extended(Option<Lease>),
    /// `None` when it is free.
    Info(Option<Holding>),
    Listed {
        cursor: u64,
        names: Vec<Vec<u8>>,
    },
}

pub enum Failure {
    NoQuorum(NoQuorum),
    /// The request breaks a rule or a limit, which the text names.
    Refused(String),
}

impl From<NoQuorum> for Failure {
    fn from(cause: NoQuorum) -> Self {
        Self::NoQuorum(cause)
    }
}

pub async fn run(
    masters: &MasterSet,
    Request { name, action }: Request,
    caller: Rc<CallerState>,
) -> Result<Outcome, Failure> {
    let first = locate(masters, &name)?;
    let (group, key) = (first.group, &first.key);
    let metrics = &masters.context.metrics.locks;
    let claim = |class| caller.claim(class, key);
    // The rare commands are boxed, to keep the common ones' futures small.
    Ok(match action {
        Action::Lock(request) if request.more_names.is_empty() => {
            lock::lock(std::slice::from_ref(&first), &request, caller).await?
        }
        Action::Lock(request) => {
            let more = request.more_names.iter().map(|name| locate(masters, name));
            let locks: Vec<_> = [Ok(first)]
                .into_iter()
                .chain(more)
                .collect::<Result<_, _>>()?;
            Box::pin(lock::lock(&locks, &request, caller)).await?
        }
        Action::Unlock(token) => {
            let was_held = match token {
                Some((token, id)) => release::unlock(group, key, token, id, &caller).await,
                None => Ok(false),
            };
            let was_held = counted(&metrics.unlock, was_held, |was_held| *was_held)?;
            match token {
                Some((Token::NOBODY, Some(_))) => metrics.cancels.increment(),
                Some((token, _)) => caller.held.remove(key, token),
                None => {}
            }
            Outcome::Ended { was_held }
        }
        Action::Extend(token, request) => {
            Outcome::Extended(Box::pin(extend(group, key, token, request, caller)).await?)
        }
        Action::Info { .. } => {
            Outcome::Info(Box::pin(inspect::inspect(group, key, claim(Class::Inspection))).await?)
        }
        Action::Watch(request) => {
            let _waiting = caller.begin_wait([&*name], None, request.received, &group.context);
            let watch = async || watch::watch(group, key, &request, claim(Class::Inspection)).await;
            let watching = lock::unless_dismissed(&group.context, &metrics.watchers, watch);
            Outcome::Info(Box::pin(watching).await??)
        }
        Action::Break => {
            let was_held = Box::pin(inspect::break_lock(group, key, &caller)).await?;
            if was_held {
                metrics.breaks.increment();
                tracing::warn!("lock {} was broken by LOCKBREAK", quoted(&name));
            }
            Outcome::Ended { was_held }
        }
        Action::Scan(request) => {
            let (cursor, names) =
                Box::pin(scan::scan(masters, &request, claim(Class::Inspection))).await?;
            Outcome::Listed { cursor, names }
        }
    })
}

pub async fn holds(
    masters: &MasterSet,
    name: &[u8],
    caller: &CallerState,
) -> Result<(Option<Holding>, Vec<HoldReport>), Failure> {
    let Lock { group, key } = locate(masters, name)?;
    Ok(holds::list_holds(group, &key, caller.claim(Class::Inspection, &key)).await?)
}

fn locate<'a>(masters: &'a MasterSet, name: &[u8]) -> Result<Lock<'a>, Failure> {
    let (key, group) = masters.locate(name);
    if key.is_reserved() {
        let fault = "a lock's key may not start with 'redlock-proxy:'; use another name";
        return Err(Failure::Refused(fault.to_owned()));
    }
    Ok(Lock { group, key })
}

async fn extend(
    group: &Rc<Group>,
    key: &Key,
    token: Option<Token>,
    ExtendRequest {
        extension,
        keepalive,
    }: ExtendRequest,
    caller: Rc<CallerState>,
) -> Result<Option<Lease>, Failure> {
    let renewal = keepalive.map(|limit| renewal_ttl(group, extension).map(|ttl| (ttl, limit)));
    let renewal = renewal.transpose().map_err(Failure::Refused)?;
    let lease = match token {
        Some(token) => {
            let extend = async || {
                extend::extend(group, key, token, extension, &caller)
                    .await
                    .lease
            };
            group
                .in_turn(caller.claim(Class::Holder, key), extend)
                .await
        }
        None => Ok(None),
    };
    let lease = counted(&group.context.metrics.locks.extend, lease, Option::is_some)?;
    if let (Some(token), Some(lease), Some((ttl, limit))) = (token, lease, renewal) {
        let fence = token.fence();
        take_over(
            group,
            key,
            Grant {
                token,
                fence,
                lease,
            },
            ttl,
            limit,
            caller,
        );
    }
    Ok(lease)
}

fn counted<T>(
    outcomes: &Outcomes,
    result: Result<T, NoQuorum>,
    is_won: fn(&T) -> bool,
) -> Result<T, NoQuorum> {
    match result.as_ref().map(is_won) {
        Ok(true) => outcomes.won.increment(),
        Ok(false) => outcomes.refused.increment(),
        Err(_) => outcomes.no_quorum.increment(),
    }
    result
}
