//! KEEPALIVE: renews a lease while its connection lives, and closes the connection if it cannot.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::attempt::Grant;
use super::caller::CallerState;
use super::extend::extend;
use super::witness::event;
use crate::history::Kind;
use crate::lock::group::Group;
use crate::lock::load::Claim;
use crate::lock::names::{Name, OpenName};
use crate::lock::rules::Lease;
use crate::lock::simulation::Branch;
use crate::lock::wire::{Ending, Extension, Key, Token};
use crate::resp::encode;

/// Renewing after a third of the lease leaves time to ride out faults.
const RENEW_AFTER_PART: u32 = 3;
/// The connection is closed with this part of the lease left, so that the holder hears in time.
const WARNING_PART: u32 = 10;
/// The first renewal is early by up to this part, so that locks taken together drift apart.
const SPREAD_PART: u32 = 12;
/// A renewal that has to queue for this part of its lease is late. That slows new locks down, so
/// that few more are granted by the time that their own renewals show in the queue.
const LATE_PART: u32 = 20;
/// One that has to queue for this part shows that there are too many. It could have waited for
/// twice as long.
const BEHIND_PART: u32 = 4;
const BEHIND_FOR: Duration = Duration::from_secs(1);
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(2);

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
            ended = self.renew_until_over(lease, caller) => ended,
        };
        if let Err(cause) = ended {
            Branch::RenewalLost.reach();
            context.metrics.locks.renewals_lost.increment();
            let key = encode::quoted(self.name.key.bytes());
            tracing::warn!("KEEPALIVE lock {key} is lost, so its connection is closed: {cause}");
            let name = context.name_of(&self.name.key);
            caller.record(|| event(Kind::Lost, name, self.token, None, Duration::ZERO));
            caller.report_loss();
        }
        self.name.stop_renewal(self.token);
    }

    /// `Ok` when the lock was released, or the limit was reached.
    async fn renew_until_over(&self, mut lease: Lease, caller: &CallerState) -> Result<(), String> {
        let host = &self.group.context.host;
        let mut early = host.random_part(lease.validity / SPREAD_PART);
        let is_limited = || caller.hold_time_left(self.token, &self.group.context) < self.ttl;
        let mut is_last = false;
        loop {
            let span = lease.validity.min(self.ttl);
            // A lease that `max_hold` has cut short cannot grow. One more try shows whether it has
            // been released meanwhile.
            let due = match is_last {
                true => lease.end() - span * 2 / WARNING_PART,
                false => lease.from + span / RENEW_AFTER_PART,
            };
            if due >= self.stop_at {
                return Ok(());
            }
            host.timer(due - std::mem::take(&mut early)).await;
            let was_last = std::mem::replace(&mut is_last, is_limited());
            let mut trouble = None;
            let deadline = lease.end() - span / WARNING_PART;
            // Boxed, so that a lock that is not being renewed just now takes little room.
            match host
                .until(
                    deadline,
                    Box::pin(self.renew(deadline, &mut trouble, caller)),
                )
                .await
            {
                Some(Ok(Some(_))) if was_last && is_last => {
                    return Err("it has reached its user's max_hold".to_owned());
                }
                Some(Ok(Some(renewed))) => lease = renewed,
                Some(Ok(None)) => return Ok(()),
                Some(Err(cause)) => return Err(cause.to_owned()),
                None => return Err(trouble.unwrap_or("the masters did not answer in time".into())),
            }
        }
    }

    /// Tries until the masters give a verdict. `None` when the lock was released.
    async fn renew(
        &self,
        deadline: Instant,
        trouble: &mut Option<String>,
        caller: &CallerState,
    ) -> Result<Option<Lease>, &'static str> {
        let host = &self.group.context.host;
        let mut pause = FIRST_RETRY_PAUSE;
        loop {
            let (group, queued, mut ending) = (self.group.latest(), host.now(), None);
            let renew = async || {
                let now = host.now();
                let is_late = now - queued > self.ttl / LATE_PART;
                group.throttle.set_renewals_late(is_late);
                if now - queued > self.ttl / BEHIND_PART {
                    group
                        .context
                        .renewals_behind_until
                        .set(Some(now + BEHIND_FOR));
                }
                let extension = Extension::To(self.ttl);
                let extended = extend(group, &self.name.key, self.token, extension, caller).await;
                ending = extended.ending;
                extended.lease
            };
            let lease = group.in_turn(Claim::Renewal { deadline }, renew).await;
            match (ending, lease) {
                (Some(Ending::Released), _) => return Ok(None),
                (Some(_), _) => return Err("it was broken by LOCKBREAK"),
                (None, Ok(Some(lease))) => return Ok(Some(lease)),
                (None, Ok(None)) => return Err("the masters no longer have it"),
                (None, Err(no_quorum)) => *trouble = Some(no_quorum.0),
            }
            // The less time is left, the sooner it tries again.
            let most = pause
                .min((deadline - host.now()) / 4)
                .max(Duration::from_millis(2));
            host.sleep(most / 2 + host.random_part(most / 2)).await;
            pause = (pause * 2).min(LONGEST_RETRY_PAUSE);
        }
    }
}
