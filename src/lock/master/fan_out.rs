//! Hands calls to a group's masters. Acquires and releases go to the nearest quorum at once, and to
//! the others a moment later, so a lock that is held only briefly costs those nothing.
//!
//! To the protocol that is only a slow link: each master still gets its calls in order.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::{Call, Master};
use crate::lock::context;
use crate::lock::host::Timer;
use crate::lock::quorum::backlog::{Backlog, Kind};
use crate::lock::quorum::is_quorum;
use crate::lock::quorum::roles::{self, Candidate, Role};
use crate::lock::wire::{Answer, Token};

/// Unless a master gives cause, roles are kept for this long.
const ROLES_LAST: Duration = Duration::from_millis(100);
/// With no prompt quorum. Masters that were all late at once are soon prompt again.
const NO_ROLES_LAST: Duration = Duration::from_millis(5);

pub struct FanOut {
    masters: Vec<Rc<Master>>,
    context: Rc<context::Context>,
    /// They change only while the backlog is empty.
    roles: RefCell<Vec<Role>>,
    roles_until: Cell<Option<Instant>>,
    /// The sum of the masters' counts when the roles were chosen.
    vote_changes: Cell<u64>,
    backlog: RefCell<Backlog<Rc<Call>>>,
    must_hedge: Cell<bool>,
    /// When the task will look at the backlog without being woken.
    next_look: Cell<Option<Instant>>,
    task: Cell<Option<Waker>>,
}

impl FanOut {
    pub fn new(masters: Vec<Rc<Master>>, context: Rc<context::Context>) -> Rc<Self> {
        Rc::new(Self {
            roles: RefCell::new(vec![Role::Other; masters.len()]),
            masters,
            context,
            roles_until: Cell::new(None),
            vote_changes: Cell::new(0),
            backlog: RefCell::default(),
            must_hedge: Cell::new(false),
            next_look: Cell::new(None),
            task: Cell::new(None),
        })
    }

    /// Sends the backlog as it falls due.
    pub async fn run(self: Rc<Self>) {
        let mut timer = None;
        poll_fn(|cx| self.poll(cx, &mut timer)).await
    }

    pub fn send_to_all(&self, call: &Rc<Call>) {
        self.flush();
        self.submit(call, |_| true);
    }

    /// `timeout` is how long the masters have to answer it, from `now`.
    pub fn send_to_quorum(&self, call: &Rc<Call>, kind: Kind, now: Instant, timeout: Duration) {
        self.review_roles(now);
        let may_wait = self.can_defer(timeout) && self.backlog.borrow().accepts(&kind, now);
        match kind.delay(timeout) {
            Some(delay) if may_wait => {
                self.submit(call, |role| role != Role::Later);
                // The verdict needs the whole first quorum, whichever other master is away.
                call.restart_count();
                self.defer(call, kind, now, delay);
            }
            _ => self.send_to_all(call),
        }
    }

    /// For what the other masters have had already, by a call that was withdrawn.
    pub fn send_to_later(&self, call: &Rc<Call>, kind: Kind) {
        let (now, timeout) = (self.context.host.now(), self.context.rules.get().timeout);
        self.defer(
            call,
            kind.clone(),
            now,
            kind.delay(timeout).unwrap_or_default(),
        );
    }

    /// Sends the clean-up of an acquire that was withdrawn, which the later masters do not need.
    pub fn send_to_earlier(&self, call: &Rc<Call>) {
        self.submit(call, |role| role != Role::Later);
    }

    /// Whether this token's acquire was still in the backlog. The later masters never get it then.
    pub fn withdraw(&self, token: Token) -> bool {
        let acquire = self.backlog.borrow_mut().take_acquire(token);
        let is_withdrawn = acquire.inspect(|call| self.drop_call(call)).is_some();
        self.note_backlog();
        is_withdrawn
    }

    /// Drops this token's acquire and release, if the later masters have had neither and have voted
    /// all the while. The caller must know that no heal has put the hold there.
    pub fn cancel(&self, token: Token) {
        if self.backlog.borrow().is_empty() || self.has_vote_changed() {
            return;
        }
        // One may have lost its data unseen. But a rejoin copies nothing for a timeout after that.
        let (now, timeout) = (self.context.host.now(), self.context.rules.get().timeout);
        let may_have_copy =
            |it: &Rc<Master>| it.voted_at.get().is_none_or(|at| now >= at + timeout);
        if self.with_role(Role::Later).any(may_have_copy) {
            return;
        }
        let pair = self.backlog.borrow_mut().take_pair(token, now);
        pair.iter().flatten().for_each(|call| self.drop_call(call));
        self.note_backlog();
    }

    /// For a call whose answers give no verdict yet: hedges, if the first quorum has had its say.
    #[inline]
    pub fn hedge_if_needed(&self, call: &Call, answers: &[Answer]) {
        let is_awaited =
            |(role, answer): (&Role, &Answer)| *role == Role::First && answer.is_pending();
        if call.is_deferred.get() && !self.roles.borrow().iter().zip(answers).any(is_awaited) {
            // Left to the task, since sending may add to the answers that are being read.
            self.must_hedge.set(true);
            self.wake_task();
        }
    }

    /// Hands the later masters the whole backlog.
    pub fn flush(&self) {
        if !self.backlog.borrow().is_empty() {
            (self.backlog.borrow_mut().take_all()).for_each(|call| self.send_deferred(&call));
            self.note_backlog();
        }
    }

    pub fn flush_if_deferred(&self, call: &Call) {
        if call.is_deferred.get() {
            self.flush();
        }
    }

    fn poll(&self, cx: &mut Context<'_>, timer: &mut Option<Timer>) -> Poll<()> {
        let host = &self.context.host;
        let now = host.now();
        if self.must_hedge.take() {
            self.flush();
        }
        if !self.backlog.borrow().is_empty() {
            self.review_roles(now);
        }
        (self.backlog.borrow_mut().take_due(now)).for_each(|call| self.send_deferred(&call));
        self.note_backlog();
        let next_due = self.backlog.borrow().next_due();
        let next_look = next_due.map(|due| self.first_late_at(now).fold(due, Instant::min));
        self.next_look.set(next_look);
        *timer = next_look.map(|at| host.timer(at));
        if (timer.as_mut()).is_some_and(|timer| timer.as_mut().poll(cx).is_ready()) {
            cx.waker().wake_by_ref();
        }
        self.task.set(Some(cx.waker().clone()));
        for master in &self.masters {
            master.watcher.set(Some(cx.waker().clone()));
        }
        Poll::Pending
    }

    /// A short ttl makes for a shorter timeout than the roles were chosen by.
    fn can_defer(&self, timeout: Duration) -> bool {
        let round_trips = self
            .with_role(Role::Later)
            .map(|it| it.round_trip.get().usual());
        (round_trips.max()).is_some_and(|slowest| roles::has_time_to_spare(slowest, timeout))
    }

    fn defer(&self, call: &Rc<Call>, kind: Kind, now: Instant, delay: Duration) {
        call.is_deferred.set(true);
        self.backlog
            .borrow_mut()
            .push(kind, now, delay, Rc::clone(call));
        self.note_backlog();
        if self.next_look.get().is_none_or(|at| at > now + delay) {
            self.wake_task();
        }
    }

    fn send_deferred(&self, call: &Rc<Call>) {
        call.is_deferred.set(false);
        self.submit(call, |role| role == Role::Later);
    }

    fn drop_call(&self, call: &Call) {
        call.is_deferred.set(false);
        for master in self.with_role(Role::Later) {
            call.answer(master.id, Answer::NoVote);
        }
    }

    fn submit(&self, call: &Rc<Call>, is_chosen: impl Fn(Role) -> bool) {
        let is_short = !is_quorum(&self.masters, |it| it.standing().is_worth_asking());
        for master in self.masters.iter().filter(|it| is_chosen(self.role_of(it))) {
            master.submit(call, is_short);
            if is_short {
                master.hurry();
            }
        }
    }

    fn role_of(&self, master: &Master) -> Role {
        self.roles.borrow()[master.id.0]
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = &Rc<Master>> {
        self.masters
            .iter()
            .filter(move |it| self.role_of(it) == role)
    }

    fn note_backlog(&self) {
        let has_backlog = !self.backlog.borrow().is_empty();
        (self.masters.iter()).for_each(|master| master.group_has_backlog.set(has_backlog));
    }

    fn review_roles(&self, now: Instant) {
        let is_disturbed = self.has_vote_changed() || self.first_late_at(now).any(|at| at <= now);
        if !is_disturbed && self.roles_until.get().is_some_and(|until| now < until) {
            return;
        }
        let candidate = |(master, role): (&Rc<Master>, &Role)| Candidate {
            votes: master.standing().votes(),
            is_late: master.late_at(now) <= now,
            round_trip: master.round_trip.get().usual(),
            was_first: *role == Role::First,
        };
        let candidates: Vec<_> = (self.masters.iter().zip(&*self.roles.borrow()))
            .map(candidate)
            .collect();
        let roles = roles::choose(&candidates, self.context.rules.get().timeout);
        if is_disturbed || roles != *self.roles.borrow() {
            self.flush();
        }
        let lasts = if roles.contains(&Role::First) {
            ROLES_LAST
        } else {
            NO_ROLES_LAST
        };
        self.roles.replace(roles);
        self.roles_until.set(Some(now + lasts));
        self.vote_changes.set(self.count_vote_changes());
    }

    /// For each master of the first quorum.
    fn first_late_at(&self, now: Instant) -> impl Iterator<Item = Instant> {
        self.with_role(Role::First).map(move |it| it.late_at(now))
    }

    fn has_vote_changed(&self) -> bool {
        self.count_vote_changes() != self.vote_changes.get()
    }

    fn count_vote_changes(&self) -> u64 {
        let counts = self.masters.iter().map(|it| it.vote_changes.get());
        counts.sum()
    }

    fn wake_task(&self) {
        if let Some(task) = self.task.take() {
            task.wake();
        }
    }
}
