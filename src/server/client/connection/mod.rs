//! The turn of one client connection: collect answers, start what may start, read, and write once.

mod orders;

use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::task::{coop, yield_now};
use tokio::time::{Sleep, sleep};

use super::lookahead::Lookahead;
use super::replies::Replies;
use super::running_locks::is_worker_busy;
use super::session::{Later, Passing, Session, Step};
use super::turn::Turn;
use super::work::Work;
use crate::backend::{ReadBuffer, Stream, arrival};
use crate::diagnosis::Stopwatch;
use crate::lock;
use crate::memory::{self, Account, Charge};
use crate::metrics::clock;
use crate::resp::{self, RequestScanner, encode};
use crate::server::pool::Pool;

/// While requests are not being taken, this much is still read, to notice a client that leaves.
const READ_AHEAD_BYTES: usize = 1024 * 1024;
/// What is read ahead while memory is short.
const SHORT_READ_AHEAD_BYTES: usize = 16 * 1024;
/// What is read ahead, and what is kept of replies, for a client that has not logged in.
const BEFORE_AUTH_BYTES: usize = 16 * 1024;
/// How long a client that has closed its side is kept with no reply to give it.
const DEPARTED_PATIENCE: Duration = Duration::from_secs(3);
/// How long a client may leave a full output buffer unread.
const UNREAD_PATIENCE: Duration = Duration::from_secs(30);

pub enum Ending {
    ClientClosed,
    /// By QUIT or a drain.
    Finished,
    /// The last reply says why.
    Refused(String),
    Broken(String),
}

pub struct Connection {
    pool: Rc<Pool>,
    session: Session,
    work: Work,
    later: Option<Later>,
    /// The size of the request that `later` is for.
    later_bytes: usize,
    lookahead: Option<Box<Lookahead>>,
    replies: Rc<Replies>,
    input: ReadBuffer,
    scanner: RequestScanner,
    received_bytes: u64,
    /// The requests up to this byte were sent before the client could know of an unknown outcome.
    unaware_through: u64,
    /// That byte is still to be found: it is the last that the socket holds.
    is_unaware: bool,
    /// From a reload that narrows its `locks`, until the LOCKs of that time have been decided.
    may_use_others_locks: bool,
    client_closed: bool,
    /// Why the socket failed. What the client sent still runs, as in Redis, and gets no replies.
    broken: Option<String>,
    /// Set once no further request will be taken.
    ending: Option<Ending>,
    patience: Option<Pin<Box<Sleep>>>,
    turn: Turn,
    account: Arc<Account>,
    /// For what has no charge of its own.
    charge: Charge,
}

impl Connection {
    pub fn new(pool: Rc<Pool>, peer: &str, account: Arc<Account>) -> Self {
        let session = Session::new(Rc::clone(&pool), peer, account.task().clone());
        let stopwatch = Stopwatch::new(Arc::clone(&pool.diagnosis), Arc::clone(session.listed()));
        let replies = Rc::new(Replies::new(pool.metrics.clone(), stopwatch));
        let caller = lock::Caller::new(session.recorder());
        pool.join(Arc::clone(session.listed()), caller.handle());
        Self {
            work: Work::new(Rc::clone(&pool.locks), caller, Rc::clone(&replies)),
            pool,
            session,
            later: None,
            later_bytes: 0,
            lookahead: None,
            replies,
            input: ReadBuffer::default(),
            scanner: RequestScanner::default(),
            received_bytes: 0,
            unaware_through: 0,
            is_unaware: false,
            may_use_others_locks: false,
            client_closed: false,
            broken: None,
            ending: None,
            patience: None,
            turn: Turn::default(),
            account,
            charge: Charge::default(),
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> Poll<Ending> {
        self.turn = Turn::default();
        match self.take_turn(cx, stream) {
            Ok(Poll::Pending) => {
                self.update_charge();
                let buffers = self.replies.buffers(self.input.bytes.len());
                (self.session.listed()).set_work(buffers, self.work.blocked_request());
                self.replies.park(cx);
                if self.turn.is_over() {
                    // Wakes this task again once the sockets that are ready now have had their turn.
                    let _ = pin!(yield_now()).poll(cx);
                }
                Poll::Pending
            }
            Ok(ended) => ended,
            Err(reason) => Poll::Ready(Ending::Broken(reason)),
        }
    }

    #[inline]
    fn update_charge(&mut self) {
        let later = self.later.as_ref().map_or(0, |_| self.later_bytes);
        let lookahead = self.lookahead.as_ref().map_or(0, |it| it.kept_bytes());
        let input = self.input.uncharged_bytes() + self.scanner.kept_bytes();
        self.account.set_holds_locks(self.work.holds_locks());
        self.charge
            .set(self.work.kept_bytes() + later + lookahead + input);
    }

    fn take_turn(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
    ) -> Result<Poll<Ending>, String> {
        if self.account.closure().is_some() {
            return Err("--max-memory had no room for it".to_owned());
        }
        if self.work.has_lost_a_lock(cx) {
            return Err("a KEEPALIVE lock was lost".to_owned());
        }
        self.obey_operators()?;
        arrival::set_server(None);
        self.is_unaware |= self.work.advance(cx).any_unknown_outcome;
        if self.may_use_others_locks {
            self.check_locks()?;
        }
        let mut was_backed_up = self.replies.is_backed_up();
        let is_paused = self.read(cx, stream);
        if self.later.is_none() {
            self.lookahead
                .take_if(|it| it.is_spent(self.work.next_number()));
        }
        self.relay_messages(cx)?;
        self.cancel_what_nobody_awaits();
        if self.replies.has_overflowed() {
            return Err("it left too many replies unread".to_owned());
        }
        was_backed_up |= self.replies.is_backed_up();
        self.session.publish();
        let (wrote, flushed) = self.write(cx, stream);
        if wrote {
            self.patience = None;
            if (is_paused || was_backed_up) && !self.turn.is_over() {
                cx.waker().wake_by_ref();
            }
        }
        if self.replies.is_empty()
            && flushed.is_ready()
            && let Some(ending) = self.ending.take()
        {
            return self.broken.clone().map_or(Ok(Poll::Ready(ending)), Err);
        }
        self.check_patience(cx)?;
        Ok(Poll::Pending)
    }

    /// Tells whether any output has gone, and whether all has.
    #[inline]
    fn write(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> (bool, Poll<()>) {
        if self.broken.is_none() {
            self.work.note_released_grants();
            match self.replies.flush(cx, stream) {
                Ok(progress) => return progress,
                Err(error) => self.broken = Some(error.to_string()),
            }
            cx.waker().wake_by_ref();
        }
        (self.replies.discard_output(), Poll::Ready(()))
    }

    /// Takes requests until the socket is dry. Tells whether some had to be left for later.
    fn read(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> bool {
        loop {
            let is_paused = self.take_requests(cx);
            if self.client_closed
                || self.pool.is_draining()
                    && !is_paused
                    && self.is_between_requests()
                    && !self.work.outlasts_drain(cx)
            {
                if !is_paused {
                    self.stop_taking_requests();
                }
                return is_paused;
            }
            if self.turn.is_over() || is_paused && self.input.bytes.len() >= self.read_ahead() {
                return true;
            }
            let declared_bytes = |input: &[u8]| self.scanner.declared_bytes(input);
            match self.input.poll_fill(cx, stream, declared_bytes) {
                // The socket may not be dry: tokio has put the read off.
                Poll::Pending if !coop::has_budget_remaining() => return is_paused,
                Poll::Pending if self.broken.is_some() => self.client_closed = true,
                Poll::Pending => {
                    if std::mem::take(&mut self.is_unaware) {
                        self.unaware_through = self.received_bytes;
                    }
                    return is_paused;
                }
                Poll::Ready(Ok(0)) => self.client_closed = true,
                Poll::Ready(Ok(bytes)) => {
                    self.received_bytes += bytes as u64;
                    self.turn.spend(bytes);
                }
                Poll::Ready(Err(error)) => {
                    self.broken.get_or_insert_with(|| error.to_string());
                    self.client_closed = true;
                }
            }
        }
    }

    fn read_ahead(&self) -> usize {
        match self.session.is_authenticated() {
            false => BEFORE_AUTH_BYTES,
            true if memory::is_short() => SHORT_READ_AHEAD_BYTES,
            true => READ_AHEAD_BYTES,
        }
    }

    #[inline]
    fn has_left(&self) -> bool {
        self.client_closed || self.broken.is_some()
    }

    fn is_between_requests(&self) -> bool {
        self.input.bytes.is_empty()
    }

    fn stop_taking_requests(&mut self) {
        self.ending.get_or_insert(if self.client_closed {
            Ending::ClientClosed
        } else {
            Ending::Finished
        });
    }

    /// Takes the whole requests that have been read. Tells whether it stopped for want of room.
    fn take_requests(&mut self, cx: &mut Context<'_>) -> bool {
        if self.ending.is_some() {
            self.input.bytes.clear();
            self.later = None;
        }
        if self.input.bytes.is_empty() && self.later.is_none() {
            return false;
        }
        let (window, now_us) = (self.replies.window(), clock::now_us());
        self.pool.key_sampler.set_time(now_us);
        let mut taken = 0;
        let is_paused = loop {
            if self.ending.is_some() {
                break false;
            }
            if self.later.is_some() {
                if self.resume(cx).is_pending() {
                    self.look_ahead(cx);
                    break true;
                }
                continue;
            }
            // A large request goes on in the turn that read it, while it is in the CPU's cache.
            let is_turn_over = self.turn.is_over() && taken > 0;
            if self.work.running_data() >= window || !self.has_room() || is_turn_over {
                break true;
            }
            let request = match self
                .scanner
                .next(&mut self.input.bytes, self.session.limits())
            {
                Ok(Some(request)) => request,
                Ok(None) => break false,
                Err(error) => {
                    let text = format!("ERR Protocol error: {error}");
                    self.end_with(encode::error(&text), Ending::Refused(text));
                    break false;
                }
            };
            taken += 1;
            self.input.note_taken();
            self.turn.spend(0);
            let request_bytes = request.kept_bytes();
            self.replies.start_timing(request.frame(), now_us);
            self.session.listed().set_active(now_us);
            let step = self.session.accept(request);
            self.take(cx, step, request_bytes);
        };
        self.pool.metrics.requests.add(taken);
        is_paused
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.replies.has_room()
            && self.work.has_room()
            && (self.session.is_authenticated()
                || self.replies.buffered_bytes() < BEFORE_AUTH_BYTES)
    }

    #[inline]
    fn take(&mut self, cx: &mut Context<'_>, step: Step, request_bytes: usize) {
        if !matches!(step, Step::Later(_)) {
            (self.replies).describe_next(self.session.spec(), self.session.is_reply_muted());
        }
        match step {
            Step::Data(job) => self.work.add_data(cx, request_bytes, job),
            Step::Call(call) => {
                call.is_unaware.set(self.was_sent_unaware());
                self.work.add_call(cx, request_bytes, *call);
            }
            Step::Lock(command) => {
                let is_unaware = self.was_sent_unaware();
                self.turn.spend_on_lock(is_worker_busy());
                self.work.add_lock(cx, request_bytes, command, is_unaware);
            }
            Step::Reply(reply) => {
                // It may be the reply to a login.
                self.work
                    .caller()
                    .set_max_hold(self.session.user().max_hold);
                self.reply(reply);
            }
            Step::Failed(failure) => {
                arrival::note(&failure.server);
                self.pool.metrics.forward_errors.increment();
                self.is_unaware |= failure.may_have_run;
                self.reply(failure.reply());
            }
            Step::Later(later) => (self.later, self.later_bytes) = (Some(later), request_bytes),
            Step::Quit(reply) => self.end_with(reply, Ending::Finished),
            Step::Close(reply, reason) => self.end_with(reply, Ending::Refused(reason.to_owned())),
        }
    }

    /// Moves on the work that has the connection to itself.
    fn resume(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let may_run = |later: &&mut Later| match later.follows_locks {
            true => self.replies.is_empty(),
            false => self.work.is_data_answered(),
        };
        let Some(later) = self.later.as_mut().filter(may_run) else {
            return Poll::Pending;
        };
        if !std::mem::replace(&mut later.has_started, true) {
            self.replies.restart_timing(self.replies.next_number());
        }
        let step = ready!(later.poll(cx, &mut self.session));
        self.later = None;
        self.take(cx, step, self.later_bytes);
        Poll::Ready(())
    }

    /// Of the request that was taken last.
    fn was_sent_unaware(&self) -> bool {
        self.is_unaware || self.taken_bytes() <= self.unaware_through
    }

    fn taken_bytes(&self) -> u64 {
        self.received_bytes - self.input.bytes.len() as u64
    }

    /// Starts the lock commands that need not wait for the pending `later`.
    fn look_ahead(&mut self, cx: &mut Context<'_>) {
        let passing = self
            .later
            .as_ref()
            .map_or(Passing::Nothing, |later| later.passing);
        if passing == Passing::Nothing || self.is_between_requests() {
            return;
        }
        let may_unlock = passing == Passing::ExtendAndUnlock
            && !self.is_unaware
            && self.unaware_through <= self.taken_bytes();
        let (input, received) = (&self.input.bytes, self.received_bytes);
        let lookahead = self.lookahead.get_or_insert_default();
        lookahead.read(&self.session, &mut self.work, input, received, may_unlock);
        self.work.poll_locks(cx);
    }

    /// While the client is behind, messages wait on the shards, whose own limits then apply.
    #[inline]
    fn relay_messages(&mut self, cx: &mut Context<'_>) -> Result<(), String> {
        // Messages have an allowance of their own, so that a pipeline cannot starve them.
        let mut turn = Turn::default();
        while self.ending.is_none()
            && !self.replies.is_backed_up()
            && let Poll::Ready(message) =
                self.session
                    .poll_message(cx, &self.replies, self.later.is_some())
        {
            let reason = "a shard that it was listening to was lost or replaced";
            match message {
                Some(message) => {
                    let message_bytes = message.len();
                    turn.spend(message_bytes);
                    self.replies.push(message);
                    // While memory is short, clients that are being closed must get to free theirs.
                    if turn.is_over()
                        || message_bytes >= resp::LARGE_FRAME_BYTES && memory::is_short()
                    {
                        self.turn.end();
                        break;
                    }
                }
                None if self.replies.is_empty() => {
                    self.ending = Some(Ending::Refused(reason.to_owned()))
                }
                // A reply that it waits for may never come, and it must not stay deaf till then.
                None => return Err(reason.to_owned()),
            }
        }
        Ok(())
    }

    fn reply(&mut self, reply: Bytes) {
        self.turn.spend_on_bytes(reply.len());
        self.replies.fill(self.replies.reserve(0), reply);
    }

    fn end_with(&mut self, reply: Bytes, ending: Ending) {
        self.reply(reply);
        self.ending = Some(ending);
    }

    /// A client that has closed its side may be gone, so it is granted and popped nothing more.
    fn cancel_what_nobody_awaits(&mut self) {
        let cancelled = if self.has_left() {
            let reason = "ERR the client closed its side of the connection before this was decided";
            self.work.cancel_blocked(true, reason)
        } else if self.pool.is_draining() {
            let reason = "ERR the proxy is shutting down; connect again and repeat the command";
            self.work.cancel_blocked(false, reason)
        } else {
            false
        };
        if cancelled {
            self.stop_taking_requests();
        }
    }

    fn check_patience(&mut self, cx: &mut Context<'_>) -> Result<(), String> {
        let (patience, reason) = if self.replies.is_backed_up() {
            (UNREAD_PATIENCE, "it stopped reading its replies")
        } else if self.has_left() {
            (DEPARTED_PATIENCE, "it left before its replies came")
        } else {
            self.patience = None;
            return Ok(());
        };
        let timer = self
            .patience
            .get_or_insert_with(|| Box::pin(sleep(patience)));
        match timer.as_mut().poll(cx) {
            Poll::Ready(()) => Err(reason.to_owned()),
            Poll::Pending => Ok(()),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.broken.is_none() {
            self.work.note_released_grants();
        }
        self.replies.close();
        self.pool.leave(self.session.id());
    }
}
