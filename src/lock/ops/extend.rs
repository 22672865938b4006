//! Lengthens a lease, or clears away what is left of one that has ended.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::caller::CallerState;
use super::witness::event;
use crate::history::Kind;
use crate::lock::group::{Group, too_slow};
use crate::lock::heal::{ask_again, heal};
use crate::lock::master::Call;
use crate::lock::names::NoQuorum;
use crate::lock::quorum::tally::{self, Extend};
use crate::lock::rules::Lease;
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{Answer, Ending, Extension, Key, Operation, Token};

/// With a timeout between them, these ride out a short loss of masters.
const TRIES_TO_END: u32 = 16;
const FIRST_PAUSE: Duration = Duration::from_millis(1);

pub struct Extended {
    /// `None` when the lock is not held with this token.
    pub lease: Result<Option<Lease>, NoQuorum>,
    /// What a tombstone said, on any master.
    pub ending: Option<Ending>,
}

pub async fn extend(
    group: &Rc<Group>,
    key: &Key,
    token: Token,
    extension: Extension,
    caller: &CallerState,
) -> Extended {
    let (host, mut extension) = (&group.context.host, extension);
    let give_up = host.now() + group.context.rules.get().timeout / 2;
    let mut pause = FIRST_PAUSE;
    loop {
        let (extended, reached) = extend_once(group, key, token, extension, caller).await;
        let may_try = |_: &_| host.now() + pause < give_up && Rule::ExtendAgain.applies();
        let Some(ttl) = reached.filter(may_try) else {
            return extended;
        };
        host.sleep(pause).await;
        // Those that had the hold must not add to it twice.
        (extension, pause) = (Extension::To(ttl), pause * 2);
    }
}

/// Also gives the ttl that the hold has reached, if only the masters that refused a waiter's acquire
/// stand between it and a quorum. They may take it in a moment, once the last holder's key has gone.
async fn extend_once(
    group: &Rc<Group>,
    key: &Key,
    token: Token,
    extension: Extension,
    caller: &CallerState,
) -> (Extended, Option<Duration>) {
    let (context, mut ending, mut reached) = (&group.context, None, None);
    let extending = async {
        let asked = group.await_quorum(context.rules.get().timeout).await?;
        let rules = context.rules.get();
        let deadline = asked + rules.timeout;
        let longest = rules.longest_life(token.is_adopted());
        let at_most = match extension {
            // Its client cannot learn of a cut, and was refused if there would be one.
            Extension::Versioned { .. } => longest,
            _ => longest.min(caller.hold_time_left(token, context)),
        };
        ask_again(group, key, token, asked);
        let call = group.ask(Operation::extend(key, token, extension, at_most));
        let verdict = group.verdict(&call, deadline, tally::extend).await;
        ending = Ending::among(&call.answers());
        let (group, key) = (Rc::clone(group), key.clone());
        match verdict {
            Extend::Won(ttl) => {
                group.waiters_grants.forget(&key, token);
                let now = group.decide_in_time(asked, rules.timeout)?;
                // A key that outlives `max_ttl` is not covered by the restart guard.
                let ttl = ttl.min(longest);
                let mut lease = rules.lease(ttl, asked, now);
                if matches!(extension, Extension::Versioned { .. }) {
                    // Its client may ask for a ttl that is over before it is answered.
                    lease.get_or_insert(Lease {
                        from: now,
                        validity: Duration::ZERO,
                    });
                }
                if lease.is_none() && rules.validity(ttl, Duration::ZERO).is_some() {
                    // The keys were lengthened, so 0 would not be true.
                    return Err(too_slow(now - asked));
                } else if lease.is_some() {
                    context.leases.record(&key, token, asked + ttl, now);
                    let may_lack =
                        |answer: &Answer| matches!(answer, Answer::Lacks | Answer::Pending);
                    if call.answers().iter().any(may_lack) {
                        let healing = heal(group, key, token, call, deadline);
                        context.host.spawn(Box::pin(healing));
                    }
                }
                Ok(lease)
            }
            Extend::NotHeld => {
                call.abandon();
                if Rule::EndRefusedLease.applies() {
                    context
                        .host
                        .spawn(Box::pin(end_lease(group, key, token, call, deadline)));
                }
                Ok(None)
            }
            Extend::NoQuorum => {
                call.abandon();
                let answers = call.answers();
                let may_follow = answers.contains(&Answer::Lacks)
                    && group.waiters_grants.get(&key, token).is_some();
                let ttls = answers.iter().filter_map(Answer::extended_to);
                reached = ttls.min().filter(|_| may_follow);
                Err(group.no_quorum(&answers))
            }
        }
    };
    let lease = extending.await;
    if let Ok(Some(lease)) = lease {
        caller.record(|| {
            event(
                Kind::Extended,
                context.name_of(key),
                token,
                None,
                lease.validity,
            )
        });
    }
    (Extended { lease, ending }, reached)
}

/// A refused extension may have lengthened a minority of keys, which would block those masters.
/// But its denials came at different moments, and a heal may have kept the lease alive between them.
/// So the keys go only once enough masters have sworn, all at once, never to have the hold again.
async fn end_lease(group: Rc<Group>, key: Key, token: Token, refused: Rc<Call>, deadline: Instant) {
    let (context, timeout) = (&group.context, group.context.rules.get().timeout);
    group.verdict(&refused, deadline, tally::complete).await;
    for _ in 0..TRIES_TO_END {
        let was_extended = refused
            .answers()
            .iter()
            .any(|it| it.extended_to().is_some());
        if !was_extended && !refused.answers().iter().any(Answer::is_unknown) {
            return;
        }
        let asked = context.host.now();
        if was_extended || context.has_reached(token.fence()) {
            let call = group.ask(Operation::rule_out(&key, token, timeout * 3));
            if group
                .verdict(&call, asked + timeout, tally::ruled_out)
                .await
                && group.decide_in_time(asked, timeout).is_ok()
            {
                Branch::RefusedLeaseEnded.reach();
                group.ask(Operation::release(&key, token, token.fence()));
                return;
            }
        }
        context.host.timer(asked + timeout).await;
    }
}
