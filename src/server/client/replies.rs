//! A slot for each request's reply, so that replies leave in request order however they arrive.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use crate::backend::{Outcome, Recipient, Stream, WriteQueue, arrival};
use crate::command::Spec;
use crate::diagnosis::{Buffers, Stopwatch, Timing};
use crate::memory::{self, Charge};
use crate::metrics::{PoolMetrics, clock};
use crate::resp;

const MAX_SLOTS: usize = 4096;
/// While memory is short, clients are slowed down to this, so that fewer need be closed.
const MAX_SLOTS_WHEN_SHORT: usize = 64;
/// What a request costs beyond its own bytes, here and in a queue for a shard.
const SLOT_BYTES: usize = 128;
/// A reply shares the buffer that it was read into, which may be far larger. For a client that is
/// behind by this much, replies below this size are copied.
const COPY_BYTES: usize = 512 * 1024;
/// No further request is taken while those without a reply add up to this.
const MAX_REQUEST_BYTES: usize = 2 * 1024 * 1024;
/// No further request is taken while this much waits for the client to read it. It is generous,
/// because many clients write a whole pipeline before they read any of it.
const PAUSE_OUTPUT_BYTES: usize = 32 * 1024 * 1024;
/// Replies that were already on their way can pass the pause. Past this the client is closed.
const MAX_OUTPUT_BYTES: usize = 512 * 1024 * 1024;

/// Data commands in flight are limited to what should yield this much, going by recent replies.
const WINDOW_BYTES: usize = 8 * 1024 * 1024;
const MIN_WINDOW: usize = 2;
const FIRST_WINDOW: usize = 32;
const MAX_WINDOW: usize = 512;

const IDLE_SLOTS: usize = 64;

pub struct Replies {
    state: RefCell<State>,
    metrics: Arc<PoolMetrics>,
}

/// What the shards have delivered since the connection last looked.
#[derive(Debug, Default)]
pub struct Answered {
    pub count: usize,
    pub any_unknown_outcome: bool,
}

struct State {
    /// The number of the request whose slot is first.
    first: u64,
    slots: VecDeque<Slot>,
    output: WriteQueue,
    /// Replies that are waiting in slots for an earlier one.
    early_bytes: usize,
    request_bytes: usize,
    /// The largest recent reply; it fades as smaller ones come.
    reply_bytes: usize,
    answered: Answered,
    /// The client is gone or hopeless, and replies are thrown away.
    closed: bool,
    /// The replies to the requests that come now are not wanted.
    is_muted: bool,
    /// The socket took less than it was offered.
    is_socket_full: bool,
    connection: Option<Waker>,
    charge: Charge,
    stopwatch: Stopwatch,
}

enum Slot {
    Open {
        request_bytes: usize,
        is_muted: bool,
        timing: Timing,
    },
    Filled(Bytes),
}

impl Replies {
    pub fn new(metrics: Arc<PoolMetrics>, stopwatch: Stopwatch) -> Self {
        let state = RefCell::new(State {
            first: 0,
            slots: VecDeque::new(),
            output: WriteQueue::default(),
            early_bytes: 0,
            request_bytes: 0,
            reply_bytes: WINDOW_BYTES / FIRST_WINDOW,
            answered: Answered::default(),
            closed: false,
            is_muted: false,
            is_socket_full: false,
            connection: None,
            charge: Charge::of_current_client(),
            stopwatch,
        });
        Self { state, metrics }
    }

    /// Keeps a place for the next request's reply, and returns that request's number.
    #[inline]
    pub fn reserve(&self, request_bytes: usize) -> u64 {
        let mut state = self.state.borrow_mut();
        state.request_bytes += request_bytes;
        let (is_muted, timing) = (state.is_muted, state.stopwatch.next);
        state.stopwatch.next.spec = None;
        state.slots.push_back(Slot::Open {
            request_bytes,
            is_muted,
            timing,
        });
        state.first + state.slots.len() as u64 - 1
    }

    pub fn next_number(&self) -> u64 {
        let state = self.state.borrow();
        state.first + state.slots.len() as u64
    }

    /// Starts the time of the next request.
    #[inline]
    pub fn start_timing(&self, frame: &[u8], now_us: u64) {
        let state = &mut *self.state.borrow_mut();
        let oldest = match state.slots.front() {
            Some(Slot::Open { timing, .. }) => Some(timing),
            _ => None,
        };
        state.stopwatch.start(frame, now_us, oldest);
    }

    /// Says what the next request has turned out to be.
    #[inline]
    pub fn describe_next(&self, spec: Option<&'static Spec>, is_muted: bool) {
        let mut state = self.state.borrow_mut();
        (state.stopwatch.next.spec, state.is_muted) = (spec, is_muted);
    }

    /// For a request that had to wait for earlier ones, which may have asked to wait.
    pub fn restart_timing(&self, number: u64) {
        self.change_timing(number, |timing| timing.started_us = clock::now_us());
    }

    /// For a request that asks to wait.
    pub fn cancel_timing(&self, number: u64) {
        self.change_timing(number, |timing| timing.spec = None);
    }

    fn change_timing(&self, number: u64, change: impl FnOnce(&mut Timing)) {
        let state = &mut *self.state.borrow_mut();
        let index = number.wrapping_sub(state.first) as usize;
        if index == state.slots.len() {
            change(&mut state.stopwatch.next);
        } else if let Some(Slot::Open { timing, .. }) = state.slots.get_mut(index) {
            change(timing);
        }
    }

    #[inline]
    pub fn buffers(&self, input_bytes: usize) -> Buffers {
        let state = self.state.borrow();
        Buffers {
            input_bytes,
            unanswered: state.slots.len(),
            unanswered_bytes: state.request_bytes,
            output_bytes: state.buffered_bytes(),
        }
    }

    /// Queues a frame that answers no request.
    pub fn push(&self, frame: Bytes) {
        let mut state = self.state.borrow_mut();
        let frame = state.unshared(frame);
        state.output.push(&frame);
    }

    /// For the connection's own use. Data commands are answered through [`Recipient`].
    pub fn fill(&self, number: u64, reply: Bytes) {
        self.state.borrow_mut().fill(number, reply, clock::now_us());
    }

    /// Makes `reply` the last one, in this request's place. Nothing may be reserved afterwards.
    pub fn end_at(&self, number: u64, reply: Bytes) {
        let mut state = self.state.borrow_mut();
        let kept = (number + 1).saturating_sub(state.first);
        state.slots.truncate(kept as usize);
        state.fill(number, reply, clock::now_us());
    }

    /// The numbers of the requests from the first whose reply has not been queued for the socket.
    pub fn owed(&self) -> std::ops::Range<u64> {
        let state = self.state.borrow();
        state.first..state.first + state.slots.len() as u64
    }

    /// Whether this request's reply has been queued for the socket.
    pub fn has_released(&self, number: u64) -> bool {
        let state = self.state.borrow();
        number < state.first && !state.closed
    }

    pub fn take_answered(&self) -> Answered {
        std::mem::take(&mut self.state.borrow_mut().answered)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        let state = self.state.borrow();
        state.slots.len() < MAX_SLOTS
            && (state.slots.len() < MAX_SLOTS_WHEN_SHORT || !memory::is_short())
            && state.request_bytes < MAX_REQUEST_BYTES
            && state.buffered_bytes() < PAUSE_OUTPUT_BYTES
    }

    /// How many data commands may be in flight.
    pub fn window(&self) -> usize {
        let state = self.state.borrow();
        if state.output.len() >= PAUSE_OUTPUT_BYTES {
            return 0;
        }
        (WINDOW_BYTES / state.reply_bytes.max(1)).clamp(MIN_WINDOW, MAX_WINDOW)
    }

    pub fn is_backed_up(&self) -> bool {
        self.state.borrow().output.len() >= PAUSE_OUTPUT_BYTES
    }

    pub fn buffered_bytes(&self) -> usize {
        self.state.borrow().buffered_bytes()
    }

    pub fn has_overflowed(&self) -> bool {
        self.state.borrow().closed
    }

    pub fn is_empty(&self) -> bool {
        self.state.borrow().slots.is_empty()
    }

    /// Writes what the socket will take. Tells whether it took anything, and whether it took all.
    pub fn flush(&self, cx: &mut Context<'_>, stream: &mut Stream) -> io::Result<(bool, Poll<()>)> {
        let mut state = self.state.borrow_mut();
        // Before the client can ask for figures that should have these replies in them.
        state.stopwatch.publish();
        let before = state.output.len();
        let flushed = state.output.poll_flush(cx, stream)?;
        state.is_socket_full = flushed.is_pending();
        Ok((state.output.len() < before, flushed))
    }

    /// Throws away what is queued for the socket. Tells whether there was any.
    pub fn discard_output(&self) -> bool {
        !std::mem::take(&mut self.state.borrow_mut().output).is_empty()
    }

    /// Ends a turn of the connection, which is woken by the next reply.
    pub fn park(&self, cx: &Context<'_>) {
        let mut state = self.state.borrow_mut();
        if state.slots.is_empty() {
            state.slots.shrink_to(IDLE_SLOTS);
            state.stopwatch.shrink();
        }
        state.update_charge();
        // A request can fail within the turn that started it.
        if state.answered.count > 0 {
            cx.waker().wake_by_ref();
        }
        state.connection.get_or_insert_with(|| cx.waker().clone());
    }

    /// Frees the buffers now, since requests in flight may keep this value alive for long.
    pub fn close(&self) {
        self.state.borrow_mut().close();
    }
}

impl Recipient for Replies {
    #[inline]
    fn deliver(&self, number: u64, outcome: Outcome) {
        let mut state = self.state.borrow_mut();
        let reply = outcome.unwrap_or_else(|failure| {
            arrival::note(&failure.server);
            self.metrics.forward_errors.increment();
            state.answered.any_unknown_outcome |= failure.may_have_run;
            failure.reply()
        });
        state.answered.count += 1;
        state.reply_bytes = reply.len().max(state.reply_bytes - state.reply_bytes / 16);
        state.fill(number, reply, arrival::time_us());
        state.update_charge();
        // Its task may not run before many more replies have come.
        if state.charge.is_refused() {
            state.close();
        }
        state.wake();
    }
}

impl State {
    #[inline]
    fn buffered_bytes(&self) -> usize {
        self.output.len() + self.early_bytes
    }

    #[inline]
    fn update_charge(&mut self) {
        let slot_bytes = match self.slots.len() {
            0 => 0,
            slots => slots * SLOT_BYTES + self.stopwatch.kept_bytes(),
        };
        self.charge
            .set(self.buffered_bytes() + self.request_bytes + slot_bytes);
    }

    #[inline]
    fn unshared(&self, frame: Bytes) -> Bytes {
        let may_wait = || self.is_socket_full || self.buffered_bytes() >= COPY_BYTES;
        match (resp::LARGE_FRAME_BYTES..COPY_BYTES).contains(&frame.len()) && may_wait() {
            true => Bytes::copy_from_slice(&frame),
            false => frame,
        }
    }

    #[inline]
    fn fill(&mut self, number: u64, reply: Bytes, now_us: u64) {
        if self.buffered_bytes() > MAX_OUTPUT_BYTES {
            self.close();
        }
        let index = number.wrapping_sub(self.first) as usize;
        let Some(&Slot::Open {
            request_bytes,
            is_muted,
            ref timing,
        }) = self.slots.get(index)
        else {
            return;
        };
        self.stopwatch.stop(timing, now_us);
        self.request_bytes -= request_bytes;
        let reply = if is_muted {
            Bytes::new()
        } else {
            self.unshared(reply)
        };
        if index > 0 {
            self.early_bytes += reply.len();
            self.slots[index] = Slot::Filled(resp::detach(reply));
            return;
        }
        self.output.push(&reply);
        self.slots.pop_front();
        self.first += 1;
        while let Some(Slot::Filled(reply)) = self.slots.front() {
            self.early_bytes -= reply.len();
            self.output.push(reply);
            self.slots.pop_front();
            self.first += 1;
        }
    }

    fn close(&mut self) {
        self.first += self.slots.len() as u64;
        self.slots = VecDeque::new();
        self.output = WriteQueue::default();
        self.early_bytes = 0;
        self.closed = true;
        self.stopwatch.publish();
        // Its requests stay in the queues for the shards until they are answered.
        self.update_charge();
    }

    #[inline]
    fn wake(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.wake();
        }
    }
}
