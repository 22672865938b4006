//! The turn of one client connection: collect answers, start what may start, read, and write once.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Sleep, sleep};

use super::replies::Replies;
use super::session::{Session, Step};
use super::work::Work;
use crate::backend::{ReadBuffer, Stream};
use crate::resp::{RequestScanner, encode};
use crate::server::pool::Pool;

/// While requests are not being taken, this much is still read, to notice a client that leaves.
const READ_AHEAD_BYTES: usize = 1024 * 1024;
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
    replies: Rc<Replies>,
    input: ReadBuffer,
    scanner: RequestScanner,
    received_bytes: u64,
    /// The requests up to this byte were sent before the client could know of an unknown outcome.
    unaware_through: u64,
    client_closed: bool,
    /// Set once no further request will be taken.
    ending: Option<Ending>,
    patience: Option<Pin<Box<Sleep>>>,
}

impl Connection {
    pub fn new(pool: Rc<Pool>, peer: &str) -> Self {
        let replies = Rc::new(Replies::new(pool.metrics.clone()));
        let session = Session::new(Rc::clone(&pool), peer);
        pool.join(session.id(), Rc::clone(&replies));
        Self {
            work: Work::new(Rc::clone(&pool.locks), Rc::clone(&replies)),
            pool,
            session,
            replies,
            input: ReadBuffer::default(),
            scanner: RequestScanner::default(),
            received_bytes: 0,
            unaware_through: 0,
            client_closed: false,
            ending: None,
            patience: None,
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> Poll<Ending> {
        match self.turn(cx, stream) {
            Ok(Poll::Pending) => {
                self.replies.park(cx);
                Poll::Pending
            }
            Ok(ended) => ended,
            Err(reason) => Poll::Ready(Ending::Broken(reason)),
        }
    }

    fn turn(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> Result<Poll<Ending>, String> {
        if self.work.has_lost_a_lock(cx) {
            return Err("a KEEPALIVE lock was lost".to_owned());
        }
        if self.work.advance(cx).any_unknown_outcome {
            self.unaware_through = self.received_bytes;
        }
        let was_backed_up = self.replies.is_backed_up();
        let is_paused = self.read(cx, stream).map_err(|error| error.to_string())?;
        self.cancel_what_nobody_awaits();
        if self.replies.has_overflowed() {
            return Err("it left too many replies unread".to_owned());
        }
        self.work.note_released_grants();
        let (wrote, flushed) = self
            .replies
            .flush(cx, stream)
            .map_err(|error| error.to_string())?;
        if wrote {
            self.patience = None;
            if is_paused || was_backed_up {
                cx.waker().wake_by_ref();
            }
        }
        if self.replies.is_empty()
            && flushed.is_ready()
            && let Some(ending) = self.ending.take()
        {
            return Ok(Poll::Ready(ending));
        }
        self.check_patience(cx)?;
        Ok(Poll::Pending)
    }

    /// Takes requests until the socket is dry. Tells whether some had to be left for later.
    fn read(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> std::io::Result<bool> {
        loop {
            let is_paused = self.take_requests(cx);
            if self.client_closed
                || self.pool.is_draining() && !is_paused && self.is_between_requests()
            {
                if !is_paused {
                    self.stop_taking_requests();
                }
                return Ok(is_paused);
            }
            if is_paused && self.input.bytes.len() >= READ_AHEAD_BYTES {
                return Ok(true);
            }
            match self.input.poll_fill(cx, stream)? {
                Poll::Pending => return Ok(is_paused),
                Poll::Ready(0) => self.client_closed = true,
                Poll::Ready(bytes) => self.received_bytes += bytes as u64,
            }
        }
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
        }
        if self.input.bytes.is_empty() {
            return false;
        }
        let window = self.replies.window();
        let mut taken = 0;
        let is_paused = loop {
            if self.ending.is_some() {
                break false;
            }
            if self.work.running_data() >= window || !self.replies.has_room() {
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
            let request_bytes = request.frame().len();
            match self.session.accept(request) {
                Step::Data(job) => self.work.add_data(cx, request_bytes, job),
                Step::Lock(command) => {
                    let end = self.received_bytes - self.input.bytes.len() as u64;
                    self.work.add_lock(cx, command, end <= self.unaware_through);
                }
                Step::Reply(reply) => self.replies.fill(self.replies.reserve(0), reply),
                Step::Quit(reply) => self.end_with(reply, Ending::Finished),
            }
        };
        self.pool.metrics.requests.add(taken);
        is_paused
    }

    fn end_with(&mut self, reply: Bytes, ending: Ending) {
        self.replies.fill(self.replies.reserve(0), reply);
        self.ending = Some(ending);
    }

    /// A client that has closed its side may be gone, so it is granted and popped nothing more.
    fn cancel_what_nobody_awaits(&mut self) {
        let cancelled = if self.client_closed {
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
        } else if self.client_closed {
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
        self.work.note_released_grants();
        self.replies.close();
        self.pool.leave(self.session.id());
    }
}
