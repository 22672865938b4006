//! Runs a connection's requests when `order` allows. All of them run inside the connection's own
//! task, so dropping the connection cancels them.

use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::order::{Held, Kind, Order};
use super::replies::{Answered, Replies};
use crate::backend::ReplyTo;
use crate::lock::{self, Locks, Verb};
use crate::resp::encode;
use crate::shard::{Blocked, Job};

type LockRun = LocalBoxFuture<'static, (u64, lock::Reply)>;

enum Task {
    Data(Job),
    Lock(lock::Command),
}

pub struct Work {
    locks: Rc<Locks>,
    caller: lock::Caller,
    replies: Rc<Replies>,
    order: Order<Task>,
    /// A blocking command and its number. It runs alone, so there is at most one.
    blocked: Option<(u64, Blocked)>,
    /// The number of a blocking command that was interrupted, and got no reply.
    given_up: Option<u64>,
    acquiring: FuturesUnordered<LockRun>,
    other_locks: FuturesUnordered<LockRun>,
    /// Grants whose replies are still behind others. If the client goes first, they are released.
    unseen_grants: Vec<(u64, lock::Unseen)>,
    /// Whether a held request may have become free to start.
    has_progressed: bool,
}

impl Work {
    pub fn new(locks: Rc<Locks>, replies: Rc<Replies>) -> Self {
        Self {
            locks,
            caller: lock::Caller::default(),
            replies,
            order: Order::new(),
            blocked: None,
            given_up: None,
            acquiring: FuturesUnordered::new(),
            other_locks: FuturesUnordered::new(),
            unseen_grants: Vec::new(),
            has_progressed: false,
        }
    }

    #[inline]
    pub fn add_data(&mut self, cx: &mut Context<'_>, request_bytes: usize, job: Job) {
        let number = self.replies.reserve(request_bytes);
        let kind = Kind::Data {
            alone: job.runs_alone(),
        };
        if self.order.try_start(number, kind) {
            self.start_data(cx, number, job);
        } else {
            let work = Task::Data(job.detached());
            self.order.hold(Held { number, kind, work });
        }
    }

    /// `is_unaware` says that the client sent this before it could learn of an unknown outcome.
    pub fn add_lock(&mut self, cx: &mut Context<'_>, command: lock::Command, is_unaware: bool) {
        let number = self.replies.reserve(0);
        let name = command.name_hash();
        let kind = match command.verb() {
            Verb::Lock { waits } => Kind::Lock { name, waits },
            Verb::Unlock if is_unaware => return self.refuse_unlock(number, &command),
            Verb::Unlock => Kind::Unlock { name },
            Verb::Other => Kind::OtherLock { name },
        };
        if self.order.try_start(number, kind) {
            self.start_lock(cx, number, kind, command);
        } else {
            let work = Task::Lock(command);
            self.order.hold(Held { number, kind, work });
        }
    }

    pub fn running_data(&self) -> usize {
        self.order.running_data()
    }

    pub fn is_data_answered(&self) -> bool {
        self.order.is_data_answered()
    }

    pub fn holds_unlock(&self, name: u64) -> bool {
        self.order.holds_unlock(name)
    }

    /// The command itself, with no regard to order.
    pub fn run_lock(&self, command: lock::Command) -> impl Future<Output = lock::Reply> + use<> {
        Rc::clone(&self.locks).run(command, self.caller.handle())
    }

    pub fn has_lost_a_lock(&self, cx: &Context<'_>) -> bool {
        self.caller.poll_lost(cx).is_ready()
    }

    /// Collects what has finished, and starts what was waiting for it.
    pub fn advance(&mut self, cx: &mut Context<'_>) -> Answered {
        self.poll_running(cx);
        let answered = self.replies.take_answered();
        self.order.data_answered(answered.count);
        if answered.any_unknown_outcome {
            for unlock in self
                .order
                .withdraw(|held| matches!(held.kind, Kind::Unlock { .. }))
            {
                if let Task::Lock(command) = &unlock.work {
                    self.refuse_unlock(unlock.number, command);
                }
            }
        }
        self.has_progressed = self.order.holds_any();
        while std::mem::take(&mut self.has_progressed) {
            for Held { number, kind, work } in self.order.release(self.replies.window()) {
                match work {
                    Task::Data(job) => self.start_data(cx, number, job),
                    Task::Lock(command) => self.start_lock(cx, number, kind, command),
                }
            }
        }
        answered
    }

    /// Gives up a blocking command, and undecided LOCKs too if the client has left. The first of them
    /// is answered with `reason`, and nothing after it is started or answered. Tells whether there
    /// was any.
    pub fn cancel_blocked(&mut self, has_left: bool, reason: &str) -> bool {
        if let Some((_, blocked)) = &self.blocked {
            blocked.interrupt();
        }
        let blocked = self.given_up.take();
        let undecided = self.order.first_undecided_lock();
        let Some(first) = blocked
            .into_iter()
            .chain(undecided.filter(|_| has_left))
            .min()
        else {
            return false;
        };
        if has_left {
            self.acquiring.clear();
            while let Some(number) = self.order.first_undecided_lock() {
                self.order.lock_decided(number);
            }
        }
        self.order.withdraw(|held| held.number > first);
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
            .unseen_grants
            .extract_if(.., |(number, _)| replies.has_released(*number));
        released.for_each(|(_, grant)| grant.seen());
    }

    fn poll_running(&mut self, cx: &mut Context<'_>) {
        self.poll_blocked(cx);
        while let Some((number, reply)) =
            next_reply(&mut self.acquiring, cx).or_else(|| next_reply(&mut self.other_locks, cx))
        {
            self.finish_lock(number, reply);
        }
    }

    fn poll_blocked(&mut self, cx: &mut Context<'_>) {
        if let Some((number, blocked)) = &mut self.blocked
            && let Poll::Ready(is_answered) = blocked.poll(cx)
        {
            self.given_up = (!is_answered).then_some(*number);
            self.blocked = None;
        }
    }

    #[inline]
    fn start_data(&mut self, cx: &mut Context<'_>, tag: u64, job: Job) {
        let recipient = Rc::clone(&self.replies);
        if let Some(blocked) = job.start(ReplyTo { recipient, tag }) {
            self.blocked = Some((tag, blocked));
            self.poll_blocked(cx);
        }
    }

    fn start_lock(
        &mut self,
        cx: &mut Context<'_>,
        number: u64,
        kind: Kind,
        command: lock::Command,
    ) {
        let run = self.run_lock(command);
        let set = match kind {
            Kind::Lock { .. } => &mut self.acquiring,
            _ => &mut self.other_locks,
        };
        if let Some((_, reply)) = begin(set, Box::pin(run.map(move |reply| (number, reply))), cx) {
            self.finish_lock(number, reply);
        }
    }

    fn refuse_unlock(&self, number: u64, unlock: &lock::Command) {
        self.locks.forgo(unlock);
        self.replies.fill(number, not_released());
    }

    fn finish_lock(&mut self, number: u64, reply: lock::Reply) {
        self.order.lock_decided(number);
        self.replies.fill(number, reply.frame);
        self.unseen_grants
            .extend(reply.grant.map(|grant| (number, grant)));
        self.has_progressed = true;
    }
}

/// Polls a future once before it joins its set, so that it queues its first commands now, in
/// request order. Returns its output if that was all it needed.
fn begin<T>(
    set: &mut FuturesUnordered<LocalBoxFuture<'static, T>>,
    mut future: LocalBoxFuture<'static, T>,
    cx: &mut Context<'_>,
) -> Option<T> {
    if let Poll::Ready(output) = future.poll_unpin(cx) {
        return Some(output);
    }
    // It has this task's waker for now, and the set polls a new member at its next chance.
    set.push(future);
    None
}

fn next_reply(
    set: &mut FuturesUnordered<LockRun>,
    cx: &mut Context<'_>,
) -> Option<(u64, lock::Reply)> {
    if set.is_empty() {
        return None;
    }
    match set.poll_next_unpin(cx) {
        Poll::Ready(reply) => reply,
        Poll::Pending => None,
    }
}

fn not_released() -> Bytes {
    encode::error(
        "ERR not released: an earlier command on this connection has an unknown outcome and may \
         still run, so the lease is left to run out",
    )
}
