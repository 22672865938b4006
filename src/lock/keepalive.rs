//! KEEPALIVE: renews a lease while its connection lives, and closes the connection if it cannot.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until, timeout_at};

use super::acquire::Grant;
use super::answer::Ending;
use super::command::Extension;
use super::extend::{Extended, extend};
use super::group::Group;
use super::rules::Lease;
use super::signal::Signal;
use super::token::{Key, Token};
use crate::resp::encode;

/// Renewing after a third of the lease leaves time to ride out faults.
const RENEW_AFTER_PART: u32 = 3;
/// The connection is closed with this part of the lease left, so that the holder hears in time.
const WARNING_PART: u32 = 10;
const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A client connection, as its locks see it. Dropping it ends their renewal.
#[derive(Default)]
pub struct Caller(CallerHandle);

#[derive(Clone, Default)]
pub struct CallerHandle(Rc<Shared>);

#[derive(Default)]
struct Shared {
    is_gone: Signal,
    has_lost: Cell<bool>,
    connection: OnceCell<Waker>,
}

impl Caller {
    pub fn handle(&self) -> CallerHandle {
        self.0.clone()
    }

    /// Ready once a KEEPALIVE lock is lost. Always poll it from the same task.
    #[inline]
    pub fn poll_lost(&self, cx: &Context<'_>) -> Poll<()> {
        let shared = &self.0.0;
        shared.connection.get_or_init(|| cx.waker().clone());
        if shared.has_lost.get() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.0.is_gone.raise();
    }
}

/// Renews to `ttl` from now, again and again, for at most `limit`.
pub fn keep_alive(
    group: &Rc<Group>,
    key: &Key,
    grant: Grant,
    ttl: Duration,
    limit: Duration,
    caller: CallerHandle,
) {
    let renewal = Renewal {
        group: Rc::clone(group),
        key: key.clone(),
        token: grant.token,
        ttl,
        stop_at: grant.lease.from + limit,
    };
    let counted = group.context.metrics.locks.keepalives.hold();
    let task = tokio::task::spawn_local(async move {
        let _counted = counted;
        renewal.run(grant.lease, &caller.0).await;
    });
    group
        .renewals
        .add(key.clone(), grant.token, task.abort_handle());
}

struct Renewal {
    group: Rc<Group>,
    key: Key,
    token: Token,
    ttl: Duration,
    stop_at: Instant,
}

impl Renewal {
    async fn run(self, lease: Lease, caller: &Shared) {
        let context = &self.group.context;
        let ended = tokio::select! {
            biased;
            () = caller.is_gone.raised() => Ok(()),
            () = context.retired.raised() => Err("a reload moved the locks".to_owned()),
            ended = self.renew_until_over(lease) => ended,
        };
        if let Err(cause) = ended {
            context.metrics.locks.renewals_lost.increment();
            let key = encode::quoted(self.key.bytes());
            tracing::warn!("KEEPALIVE lock {key} is lost, so its connection is closed: {cause}");
            caller.has_lost.set(true);
            caller
                .connection
                .get()
                .into_iter()
                .for_each(Waker::wake_by_ref);
        }
        self.group.renewals.stop(&self.key, self.token);
    }

    /// `Ok` when the lock was released, or the limit was reached.
    async fn renew_until_over(&self, mut lease: Lease) -> Result<(), String> {
        loop {
            let span = lease.validity.min(self.ttl);
            let due = lease.from + span / RENEW_AFTER_PART;
            if due >= self.stop_at {
                return Ok(());
            }
            sleep_until(due.into()).await;
            let mut trouble = "the masters did not answer in time".to_owned();
            let last_moment = lease.end() - span / WARNING_PART;
            match timeout_at(last_moment.into(), self.renew(&mut trouble)).await {
                Ok(Ok(Some(renewed))) => lease = renewed,
                Ok(Ok(None)) => return Ok(()),
                Ok(Err(cause)) => return Err(cause.to_owned()),
                Err(_) => return Err(trouble),
            }
        }
    }

    /// Tries until the masters give a verdict. `None` when the lock was released.
    async fn renew(&self, trouble: &mut String) -> Result<Option<Lease>, &'static str> {
        loop {
            let extension = Extension::To(self.ttl);
            let Extended { outcome, ending } =
                extend(&self.group, &self.key, self.token, extension).await;
            match (ending, outcome) {
                (Some(Ending::Released), _) => return Ok(None),
                (Some(Ending::Broken), _) => return Err("it was broken by LOCKBREAK"),
                (None, Ok(Some(lease))) => return Ok(Some(lease)),
                (None, Ok(None)) => return Err("the masters no longer have it"),
                (None, Err(no_quorum)) => *trouble = no_quorum.0,
            }
            sleep((self.ttl / 20).min(LONGEST_RETRY_PAUSE)).await;
        }
    }
}
