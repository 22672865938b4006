//! Runs a connection's requests when the scheduler allows. All of them run inside the connection's own
//! task, so dropping the connection cancels them.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::replies::{Answered, Replies};
use super::running_locks::RunningLocks;
use super::scheduler::{Queued, Rule, Scheduler};
use super::session::AdoptedCall;
use crate::backend::{Recipient, ReplyTo};
use crate::diagnosis::Unblocking;
use crate::lock::{self, Locks, Verb};
use crate::resp::{Protocol, encode};
use crate::shard::{Blocked, Job};

/// About what a lock command takes while it runs, and what any request takes while it is queued.
const RUNNING_LOCK_BYTES: usize = 2048;
const QUEUED_BYTES: usize = 256;
const IDLE_CALLS: usize = 64;

const UNBLOCKED: Bytes = Bytes::from_static(b"-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n");

enum Task {
    Data(Job),
    Lock(lock::Command),
}

/// A call on an adopted key, whose reply is still owed.
struct OwedCall {
    number: u64,
    lock_name: Vec<u8>,
    is_unaware: Rc<Cell<bool>>,
}

pub struct Work {
    locks: Rc<Locks>,
    caller: lock::Caller,
    replies: Rc<Replies>,
    scheduler: Scheduler<Task>,
    /// Oldest first.
    calls: VecDeque<OwedCall>,
    /// A blocking command and its number. It runs alone, so there is at most one.
    blocked: Option<(u64, Blocked)>,
    /// The number of a blocking command that was interrupted, and got no reply.
    given_up: Option<u64>,
    /// What CLIENT UNBLOCK wants it to get in place of one.
    unblocked_reply: Option<Bytes>,
    running_locks: RunningLocks<lock::Reply>,
    /// The commands that were started before the connection took them, with their replies so far.
    started_early: FxHashMap<u64, Option<Bytes>>,
    /// Grants whose replies are still behind others. If the client goes first, they are released.
    undelivered_grants: Vec<(u64, lock::UndeliveredGrant)>,
    /// Grants less UNLOCKs. A lease that runs out, or that another connection ends, stays counted.
    locks_held: usize,
    /// Whether a queued request may have become free to start.
    has_progressed: bool,
}

impl Work {
    pub fn new(locks: Rc<Locks>, caller: lock::Caller, replies: Rc<Replies>) -> Self {
        Self {
            locks,
            caller,
            replies,
            scheduler: Scheduler::new(),
            calls: VecDeque::new(),
            blocked: None,
            given_up: None,
            unblocked_reply: None,
            running_locks: RunningLocks::new(),
            started_early: FxHashMap::default(),
            undelivered_grants: Vec::new(),
            locks_held: 0,
            has_progressed: false,
        }
    }

    #[inline]
    pub fn add_data(&mut self, cx: &mut Context<'_>, request_bytes: usize, job: Job) {
        let number = self.replies.reserve(request_bytes);
        let rule = if job.runs_alone() {
            Rule::LONE_DATA
        } else {
            Rule::DATA
        };
        if self.scheduler.try_start(number, rule) {
            self.start_data(cx, number, job);
        } else {
            let work = Task::Data(job.detached());
            self.scheduler.enqueue(Queued { number, rule, work });
        }
    }

    pub fn add_call(&mut self, cx: &mut Context<'_>, request_bytes: usize, call: AdoptedCall) {
        self.calls.push_back(OwedCall {
            number: self.replies.next_number(),
            lock_name: call.lock_name,
            is_unaware: call.is_unaware,
        });
        self.add_data(cx, request_bytes, call.job);
    }

    /// No call can change the hold that an EXTEND is for, so a slow shard need not cost its lease.
    fn follows_a_call(&self, command: &lock::Command) -> bool {
        let is_on = |call: &OwedCall| {
            let mut names = command.names();
            // Several names are not worth a search.
            names.next() == Some(&call.lock_name[..]) || names.next().is_some()
        };
        self.calls.iter().any(is_on) && !command.is_extend()
    }

    fn forget_answered_calls(&mut self) {
        while let Some(call) = self.calls.front()
            && self.replies.has_released(call.number)
        {
            self.calls.pop_front();
            if self.calls.is_empty() {
                self.calls.shrink_to(IDLE_CALLS);
            }
        }
    }

    /// `is_unaware` says that the client sent this before it could learn of an unknown outcome.
    pub fn add_lock(
        &mut self,
        cx: &mut Context<'_>,
        request_bytes: usize,
        command: lock::Command,
        is_unaware: bool,
    ) {
        let (number, mut rule) = (self.replies.reserve(request_bytes), rule_of(&command));
        if self.follows_a_call(&command) {
            rule = rule.after_data();
        }
        self.locks_held = self.locks_held.saturating_sub(rule.is_unlock().into());
        if let Some(reply) = self.started_early.remove(&number) {
            reply
                .into_iter()
                .for_each(|reply| self.replies.fill(number, reply));
        } else if rule.is_unlock() && is_unaware {
            self.refuse_unlock(number, &command);
        } else if self.scheduler.try_start(number, rule) {
            self.start_lock(number, command);
            self.poll_locks(cx);
        } else {
            let work = Task::Lock(command);
            self.scheduler.enqueue(Queued { number, rule, work });
        }
    }

    /// For a command that will be added later, with this number. Call [`Self::poll_locks`] next.
    pub fn try_start_early(&mut self, number: u64, command: lock::Command) -> bool {
        let may_start = self.scheduler.try_start(number, rule_of(&command));
        if may_start {
            self.started_early.insert(number, None);
            self.start_lock(number, command);
        }
        may_start
    }

    pub fn started_early(&self) -> usize {
        self.started_early.len()
    }

    pub fn next_number(&self) -> u64 {
        self.replies.next_number()
    }

    #[inline]
    pub fn holds_locks(&self) -> bool {
        self.locks_held > 0 || self.caller.has_taken_over()
    }

    /// Whether a drain should leave the connection open: it holds a lock, or may be about to.
    pub fn outlasts_drain(&mut self, cx: &mut Context<'_>) -> bool {
        self.running_locks.count() > 0
            || self.scheduler.first_undecided_lock().is_some()
            || self.caller.poll_locks_ended(cx).is_pending()
    }

    /// Beyond the requests' own bytes, which [`Replies`] counts.
    #[inline]
    pub fn kept_bytes(&self) -> usize {
        self.running_locks.count() * RUNNING_LOCK_BYTES + self.scheduler.queued() * QUEUED_BYTES
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.running_locks.has_room()
    }

    pub fn running_data(&self) -> usize {
        self.scheduler.running_data()
    }

    pub fn is_data_answered(&self) -> bool {
        self.scheduler.is_data_answered()
    }

    pub fn has_lost_a_lock(&self, cx: &Context<'_>) -> bool {
        self.caller.poll_lost(cx).is_ready()
    }

    /// Collects what has finished, and starts what was waiting for it.
    pub fn advance(&mut self, cx: &mut Context<'_>) -> Answered {
        self.poll_blocked(cx);
        self.poll_locks(cx);
        let answered = self.replies.take_answered();
        self.scheduler.data_answered(answered.count);
        self.forget_answered_calls();
        if answered.any_unknown_outcome {
            // Calls overlap no command for a shard, so those that are still to run came after it.
            self.calls.iter().for_each(|call| call.is_unaware.set(true));
            for unlock in self.scheduler.withdraw(|queued| queued.rule.is_unlock()) {
                if let Task::Lock(command) = &unlock.work {
                    self.refuse_unlock(unlock.number, command);
                }
            }
        }
        self.has_progressed = self.scheduler.queued() > 0;
        while std::mem::take(&mut self.has_progressed) {
            for Queued { number, work, .. } in self.scheduler.start_queued(self.replies.window()) {
                self.replies.restart_timing(number);
                match work {
                    Task::Data(job) => self.start_data(cx, number, job),
                    Task::Lock(command) => {
                        self.start_lock(number, command);
                        self.poll_locks(cx);
                    }
                }
            }
        }
        answered
    }

    /// The number of the request that waits because it asked to.
    #[inline]
    pub fn blocked_request(&self) -> Option<u64> {
        let blocked = self.blocked.as_ref().map(|(number, _)| *number);
        blocked.or(self.scheduler.waiting_lock())
    }

    #[inline]
    pub fn caller(&self) -> &lock::Caller {
        &self.caller
    }

    pub fn has_queued(&self) -> bool {
        self.scheduler.queued() > 0
    }

    pub fn has_queued_data(&self) -> bool {
        self.scheduler.has_queued_data()
    }

    pub fn has_running_locks(&self) -> bool {
        self.running_locks.count() > 0
    }

    /// At a shard.
    pub fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    /// Ends that request's wait, if it still waits. Call [`Self::advance`] next.
    pub fn unblock(&mut self, number: u64, how: Unblocking, protocol: Protocol) {
        let reply = |at_timeout| match how {
            Unblocking::AsTimeout => at_timeout,
            Unblocking::AsError => UNBLOCKED,
        };
        if let Some((_, blocked)) = self.blocked.as_ref().filter(|it| it.0 == number) {
            self.unblocked_reply = Some(reply(blocked.timeout_reply.clone()));
            blocked.interrupt(false);
        } else if self.scheduler.waiting_lock() == Some(number) {
            self.running_locks.cancel(|other| other == number);
            self.scheduler.lock_decided(number);
            self.replies.fill(number, reply(encode::nil(protocol)));
        }
    }

    /// Gives up a blocking command, and undecided LOCKs too if the client has left. The first of them
    /// is answered with `reason`, and nothing after it is started or answered. Tells whether there
    /// was any.
    pub fn cancel_blocked(&mut self, has_left: bool, reason: &str) -> bool {
        if let Some((_, blocked)) = &self.blocked {
            blocked.interrupt(has_left);
        }
        let blocked = self.given_up.take();
        let undecided = self.scheduler.first_undecided_lock();
        let Some(first) = blocked
            .into_iter()
            .chain(undecided.filter(|_| has_left))
            .min()
        else {
            return false;
        };
        if has_left {
            self.running_locks
                .cancel(|number| self.scheduler.is_undecided_lock(number));
            while let Some(number) = self.scheduler.first_undecided_lock() {
                self.scheduler.lock_decided(number);
            }
        }
        self.scheduler.withdraw(|queued| queued.number > first);
        // Redis says nothing to a blocked client that leaves, and job queues count on that.
        let is_silent = has_left && blocked == Some(first);
        self.replies.end_at(
            first,
            if is_silent {
                Bytes::new()
            } else {
                encode::error(reason)
            },
        );
        true
    }

    /// Call before writing: from then on the client may know these tokens.
    pub fn note_released_grants(&mut self) {
        let replies = &self.replies;
        let released = self
            .undelivered_grants
            .extract_if(.., |(number, _)| replies.has_released(*number));
        released.for_each(|(_, grant)| grant.delivered());
    }

    pub fn poll_locks(&mut self, cx: &mut Context<'_>) {
        while let Some((number, reply)) = self.running_locks.next_ended(cx) {
            self.scheduler.lock_decided(number);
            match self.started_early.get_mut(&number) {
                Some(early) => *early = Some(reply.frame),
                None => self.replies.fill(number, reply.frame),
            }
            self.locks_held += reply.grant.as_ref().map_or(0, |it| it.lock_count());
            self.undelivered_grants
                .extend(reply.grant.map(|grant| (number, grant)));
            self.has_progressed = true;
        }
    }

    fn poll_blocked(&mut self, cx: &mut Context<'_>) {
        if let Some((number, blocked)) = &mut self.blocked
            && let Poll::Ready(is_answered) = blocked.poll(cx)
        {
            match self.unblocked_reply.take() {
                _ if is_answered => {}
                Some(reply) => self.replies.deliver(*number, Ok(reply)),
                None => self.given_up = Some(*number),
            }
            self.blocked = None;
        }
    }

    #[inline]
    fn start_data(&mut self, cx: &mut Context<'_>, tag: u64, job: Job) {
        let recipient = Rc::clone(&self.replies);
        if let Some(blocked) = job.start(ReplyTo { recipient, tag }) {
            self.replies.cancel_timing(tag);
            self.blocked = Some((tag, blocked));
            self.poll_blocked(cx);
        }
    }

    fn start_lock(&mut self, number: u64, command: lock::Command) {
        if self.scheduler.waiting_lock() == Some(number) {
            self.replies.cancel_timing(number);
        }
        let run = Rc::clone(&self.locks).run(command, self.caller.handle());
        self.running_locks.add(number, run);
    }

    fn refuse_unlock(&self, number: u64, unlock: &lock::Command) {
        self.locks.forgo(unlock);
        self.replies.fill(number, not_released());
    }
}

pub fn rule_of(command: &lock::Command) -> Rule {
    let rule = match command.verb() {
        Verb::Lock {
            waits,
            has_several_names,
        } => {
            let rule = if waits {
                Rule::WAITING_LOCK
            } else {
                Rule::LOCK
            };
            if has_several_names {
                rule.on_every_name()
            } else {
                rule
            }
        }
        Verb::Unlock => Rule::UNLOCK,
        Verb::Other => Rule::OTHER_LOCK,
    };
    rule.on(command.name_hash())
}

fn not_released() -> Bytes {
    encode::error(
        "ERR not released: an earlier command on this connection has an unknown outcome and may \
         still run, so the lease is left to run out",
    )
}
