//! KEEPALIVE: renews a lease while its connection lives, and closes the connection if it cannot.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::attempt::Grant;
use super::caller::CallerState;
use super::extend::{Extended, extend};
use crate::lock::group::Group;
use crate::lock::names::{Name, OpenName};
use crate::lock::rules::Lease;
use crate::lock::simulation::Branch;
use crate::lock::wire::{Ending, Extension, Key, Token};
use crate::resp::encode;

/// Renewing after a third of the lease leaves time to ride out faults.
const RENEW_AFTER_PART: u32 = 3;
/// The connection is closed with this part of the lease left, so that the holder hears in time.
const WARNING_PART: u32 = 10;
const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Renews to `ttl` from now, again and again, for at most `limit`.
pub fn keep_alive(
    group: &Rc<Group>,
    key: &Key,
    grant: Grant,
    ttl: Duration,
    limit: Duration,
    caller: Rc<CallerState>,
) {
    let renewal = Renewal {
        group: Rc::clone(group),
        name: group.names.open(key),
        token: grant.token,
        ttl,
        stop_at: grant.lease.from + limit,
    };
    let counted = group.context.metrics.locks.keepalives.hold();
    let task = group.context.host.start(async move {
        let _counted = counted;
        renewal.run(grant.lease, &caller).await;
    });
    let remember = |name: &Name| name.renewals.borrow_mut().push((grant.token, task));
    group.names.with(key, remember);
}

struct Renewal {
    group: Rc<Group>,
    name: OpenName,
    token: Token,
    ttl: Duration,
    stop_at: Instant,
}

impl Renewal {
    async fn run(self, lease: Lease, caller: &CallerState) {
        let context = &self.group.context;
        let ended = tokio::select! {
            biased;
            () = caller.is_gone.raised() => Ok(()),
            () = context.retired.raised() => Err("a reload moved the locks".to_owned()),
            ended = self.renew_until_over(lease) => ended,
        };
        if let Err(cause) = ended {
            Branch::RenewalLost.reach();
            context.metrics.locks.renewals_lost.increment();
            let key = encode::quoted(self.name.key.bytes());
            tracing::warn!("KEEPALIVE lock {key} is lost, so its connection is closed: {cause}");
            caller.report_loss();
        }
        self.name.stop_renewal(self.token);
    }

    /// `Ok` when the lock was released, or the limit was reached.
    async fn renew_until_over(&self, mut lease: Lease) -> Result<(), String> {
        loop {
            let span = lease.validity.min(self.ttl);
            let due = lease.from + span / RENEW_AFTER_PART;
            if due >= self.stop_at {
                return Ok(());
            }
            self.group.context.host.timer(due).await;
            let mut trouble = "the masters did not answer in time".to_owned();
            let last_moment = lease.end() - span / WARNING_PART;
            match self
                .group
                .context
                .host
                .until(last_moment, self.renew(&mut trouble))
                .await
            {
                Some(Ok(Some(renewed))) => lease = renewed,
                Some(Ok(None)) => return Ok(()),
                Some(Err(cause)) => return Err(cause.to_owned()),
                None => return Err(trouble),
            }
        }
    }

    /// Tries until the masters give a verdict. `None` when the lock was released.
    async fn renew(&self, trouble: &mut String) -> Result<Option<Lease>, &'static str> {
        loop {
            let extension = Extension::To(self.ttl);
            let Extended { lease, ending } =
                extend(&self.group, &self.name.key, self.token, extension).await;
            match (ending, lease) {
                (Some(Ending::Released), _) => return Ok(None),
                (Some(_), _) => return Err("it was broken by LOCKBREAK"),
                (None, Ok(Some(lease))) => return Ok(Some(lease)),
                (None, Ok(None)) => return Err("the masters no longer have it"),
                (None, Err(no_quorum)) => *trouble = no_quorum.0,
            }
            self.group
                .context
                .host
                .sleep((self.ttl / 20).min(LONGEST_RETRY_PAUSE))
                .await;
        }
    }
}
