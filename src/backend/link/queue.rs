//! The requests of a link that have no outcome yet.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::round_trips::RoundTrips;
use super::{NO_CLIENT, ReplyTo};
use crate::backend::{Error, LARGE_REQUEST_BYTES, WriteQueue};
use crate::metrics::{ServerMetrics, clock};

/// Each client limits what it has in flight, but clients can leave and come back. Past these
/// limits, a server that has stopped answering is sent nothing more.
const MAX_UNSENT_BYTES: usize = 64 * 1024 * 1024;
const MAX_REQUESTS: usize = 256 * 1024;
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// A write costs both ends far more than a request does, so a small one is put off while more
/// requests keep coming. Nothing ever sleeps for this.
const GATHER_TURNS: usize = 4;
const GATHER_REQUESTS: usize = 64;
const GATHER_BYTES: usize = 128 * 1024;
/// Room for the usual number of requests in flight; a burst's extra is given back.
const IDLE_CAPACITY: usize = 4096;

pub(super) struct Entry {
    pub reply_to: ReplyTo,
    client: u64,
    bytes: usize,
}

/// Running totals, published to the shared counters once per turn and not once per request.
#[derive(Debug, Clone, Copy, Default)]
struct Totals {
    queued: Amount,
    written: Amount,
    ended: Amount,
    replies: Amount,
}

#[derive(Debug, Clone, Copy, Default)]
struct Amount {
    count: usize,
    bytes: usize,
}

impl Amount {
    #[inline]
    fn add(&mut self, bytes: usize) {
        self.count += 1;
        self.bytes += bytes;
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            count: self.count - earlier.count,
            bytes: self.bytes - earlier.bytes,
        }
    }
}

/// The link's own questions, which the metrics leave out. At most one is unanswered.
#[derive(Default)]
struct Uncounted {
    all: Amount,
    before_last: Amount,
    last_number: Option<usize>,
}

impl Uncounted {
    /// `first` is an amount of requests from the first on.
    fn subtract_from(&self, first: Amount) -> Amount {
        let has_last = self.last_number.is_some_and(|last| last < first.count);
        first.since(if has_last { self.all } else { self.before_last })
    }
}

pub(super) struct Queue {
    pub output: WriteQueue,
    /// While set, requests fail at once with this cause.
    pub paused_by: Option<Error>,
    pub wants_connection: bool,
    pub abandoned: bool,
    pub timeout: Option<Duration>,
    /// Since the last connection ended.
    pub has_taken_large_request: bool,
    entries: VecDeque<Entry>,
    /// The number of each client's last request. It is kept only once it has been asked for.
    last_requests: Option<FxHashMap<u64, usize>>,
    uncounted: Uncounted,
    /// The number of the request whose reply is next, and when the time for it ends.
    deadline: Option<(usize, Instant)>,
    /// When the queue was first seen over its limits since the last reply.
    full_since: Option<Instant>,
    driver: Option<Waker>,
    totals: Totals,
    published: Totals,
    round_trips: RoundTrips,
    /// How often the next write has been put off, and how many requests it had the last time.
    gathering: (usize, usize),
}

impl Queue {
    pub fn new(timeout: Option<Duration>) -> Self {
        Self {
            output: WriteQueue::default(),
            paused_by: None,
            wants_connection: false,
            abandoned: false,
            has_taken_large_request: false,
            entries: VecDeque::new(),
            last_requests: None,
            uncounted: Uncounted::default(),
            timeout,
            deadline: None,
            full_since: None,
            driver: None,
            totals: Totals::default(),
            published: Totals::default(),
            round_trips: RoundTrips::default(),
            gathering: (0, 0),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Requests are numbered as they are queued.
    #[inline]
    pub fn unanswered(&self) -> Range<usize> {
        self.totals.ended.count..self.totals.queued.count
    }

    /// How many bytes were ever queued before the last `count` requests.
    pub fn offset_of_last(&self, count: usize) -> usize {
        let last = self.entries.iter().rev().take(count);
        self.totals.queued.bytes - last.map(|entry| entry.bytes).sum::<usize>()
    }

    pub fn bytes_from(&self, offset: usize) -> usize {
        self.totals.queued.bytes - offset
    }

    /// The time for a request starts when the driver first finds it at the front. Its wait behind
    /// other requests is no fault of the server's.
    pub fn deadline(&mut self) -> Option<Instant> {
        let timeout = self.timeout.filter(|_| !self.is_empty())?;
        let next = self.totals.ended.count;
        self.deadline.take_if(|(number, _)| *number != next);
        let start = || (next, Instant::now() + timeout);
        Some(self.deadline.get_or_insert_with(start).1)
    }

    #[inline]
    pub fn reply_bytes(&self) -> usize {
        self.totals.replies.bytes
    }

    #[inline]
    pub fn refusal(&self) -> Option<Error> {
        if self
            .full_since
            .is_some_and(|since| since.elapsed() > STALLED_AFTER)
        {
            return Some(Error::Overloaded);
        }
        self.paused_by.clone()
    }

    #[inline]
    pub fn push(&mut self, client: u64, frame: &Bytes, reply_to: ReplyTo) {
        self.has_taken_large_request |= frame.len() > LARGE_REQUEST_BYTES;
        if let Some(last_requests) = &mut self.last_requests {
            last_requests.insert(client, self.totals.queued.count);
            // Clients that have gone are forgotten by starting again.
            if last_requests.len() > self.entries.len() * 2 + IDLE_CAPACITY {
                self.last_requests = None;
            }
        }
        if self.output.len() > MAX_UNSENT_BYTES || self.entries.len() > MAX_REQUESTS {
            self.full_since.get_or_insert_with(Instant::now);
        }
        self.output.push(frame);
        self.totals.queued.add(frame.len());
        self.entries.push_back(Entry {
            reply_to,
            client,
            bytes: frame.len(),
        });
        self.wake_driver();
    }

    pub fn push_uncounted(&mut self, frame: &Bytes, reply_to: ReplyTo) {
        self.uncounted.before_last = self.uncounted.all;
        self.uncounted.all.add(frame.len());
        self.uncounted.last_number = Some(self.totals.queued.count);
        self.push(NO_CLIENT, frame, reply_to);
    }

    pub fn has_requests_of(&mut self, client: u64) -> bool {
        let first = self.totals.ended.count;
        let clients = self.entries.iter().map(|entry| entry.client);
        let last_requests = self
            .last_requests
            .get_or_insert_with(|| clients.zip(first..).collect());
        last_requests
            .get(&client)
            .is_some_and(|last| *last >= first)
    }

    /// The request that a reply of this size answers.
    #[inline]
    pub fn answer(&mut self, reply_bytes: usize) -> Option<ReplyTo> {
        // A reply to a request that is not wholly written is the server's parting complaint.
        if self.totals.ended.count == self.totals.written.count {
            return None;
        }
        let entry = self.entries.pop_front()?;
        if self.uncounted.last_number != Some(self.totals.ended.count) {
            self.totals.replies.add(reply_bytes);
        }
        self.totals.ended.add(entry.bytes);
        self.full_since = None;
        Some(entry.reply_to)
    }

    /// Whether to put the next write off for one turn of the event loop. Never for a lone request.
    pub fn is_worth_gathering(&mut self) -> bool {
        let unsent = self.totals.queued.count - self.totals.written.count;
        let (turns, unsent_before) = self.gathering;
        let is_small = unsent < GATHER_REQUESTS && self.output.len() < GATHER_BYTES;
        let is_growing = self.entries.len() > 1 && unsent > unsent_before;
        let is_worth_it = is_small && is_growing && turns < GATHER_TURNS;
        self.gathering = if is_worth_it {
            (turns + 1, unsent)
        } else {
            (0, 0)
        };
        is_worth_it
    }

    /// Takes note of what a write has taken out of `output`.
    pub fn note_written(&mut self) {
        let totals = &mut self.totals;
        if self.output.is_empty() {
            totals.written = totals.queued;
            return;
        }
        let written_bytes = totals.queued.bytes - self.output.len();
        for entry in self
            .entries
            .range(totals.written.count - totals.ended.count..)
        {
            if totals.written.bytes + entry.bytes > written_bytes {
                break;
            }
            totals.written.add(entry.bytes);
        }
    }

    /// Empties the queue, and tells of each request whether the server may have run it.
    pub fn abort(&mut self) -> impl Iterator<Item = (ReplyTo, bool)> + use<> {
        self.note_written();
        let written = self.totals.written.count - self.totals.ended.count;
        self.totals.written = self.totals.queued;
        self.totals.ended = self.totals.queued;
        self.output = WriteQueue::default();
        self.has_taken_large_request = false;
        self.full_since = None;
        let entries = std::mem::take(&mut self.entries).into_iter().enumerate();
        entries.map(move |(index, entry)| (entry.reply_to, index < written))
    }

    /// Ends a turn of the driver, which is woken again by the next request.
    pub fn park(&mut self, cx: &Context<'_>, metrics: &ServerMetrics) {
        self.driver.get_or_insert_with(|| cx.waker().clone());
        if self.entries.is_empty() {
            self.entries.shrink_to(IDLE_CAPACITY);
            self.last_requests = None;
        }
        self.publish(metrics);
    }

    pub fn publish(&mut self, metrics: &ServerMetrics) {
        let (mut now, before) = (self.totals, self.published);
        for amount in [&mut now.queued, &mut now.written, &mut now.ended] {
            *amount = self.uncounted.subtract_from(*amount);
        }
        self.published = now;
        let queued = now.queued.since(before.queued);
        let written = now.written.since(before.written);
        let ended = now.ended.since(before.ended);
        let replies = now.replies.since(before.replies);
        if queued.count + ended.count > 0 {
            (self.round_trips).update(queued.count, ended.count, clock::now_us(), &metrics.latency);
        }
        let change = |gained: usize, lost: usize| gained as i64 - lost as i64;
        metrics.requests.add(queued.count);
        metrics.request_bytes.add(queued.bytes);
        metrics.responses.add(replies.count);
        metrics.response_bytes.add(replies.bytes);
        metrics.unsent.add(change(queued.count, written.count));
        metrics
            .unsent_bytes
            .add(change(queued.bytes, written.bytes));
        metrics.unanswered.add(change(written.count, ended.count));
        metrics
            .unanswered_bytes
            .add(change(written.bytes, ended.bytes));
    }

    pub fn ask_to_connect(&mut self) {
        self.wants_connection = true;
        self.wake_driver();
    }

    pub fn abandon(&mut self) {
        self.abandoned = true;
        self.wake_driver();
    }

    #[inline]
    fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }
}
