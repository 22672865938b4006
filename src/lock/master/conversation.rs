//! One connection to a master: batches and probes go out, and answers go back to their calls.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::{Call, Master};
use crate::backend::{Backend, Error};
use crate::lock::host::{Host, Link, Timer};
use crate::lock::membership::Standing;
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{Answer, Batch, BatchReply, Contact, Probe, Role};
use crate::resp;

/// Keeps a script to about a millisecond, and far below Lua's limit on `unpack`.
const MAX_BATCH: usize = 256;
/// An idle master gets so many calls in two halves. The proxy then answers the clients of one half
/// while the master runs the other, and they no longer wait for each other in turn.
const WORTH_HALVING: usize = 40;
/// A batch that is not full waits for those in flight, and so grows with the load. After this part
/// of the timeout it goes, so that a far master's timeout is not spent in the queue.
const BATCH_WAIT_PART: u32 = 20;
const LEAST_BATCH_WAIT: Duration = Duration::from_millis(4);
/// To a master that is far away, batches overlap: one goes after this part of the round trip.
const ROUND_TRIP_PART: u32 = 8;
const FAR: Duration = Duration::from_millis(4);
/// A round trip that is never shorter than this is mostly the network's, and not the master's work.
const ELSEWHERE: Duration = Duration::from_micros(700);
const LEAST_OVERLAP_WAIT: Duration = Duration::from_millis(1);
const MAX_CALLS_IN_FLIGHT: usize = 8 * MAX_BATCH;
/// A replica is dialled again this often, since its address may lead to the new master by now.
const REDIAL_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const SHORT_PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// How long past its timeout a silent connection is kept before a new one is tried.
const SILENCE_LIMIT: Duration = Duration::from_secs(2);
/// No master has this field, so one that is asked for it does not vote.
const NO_VOTER: &str = "-";

enum Sent {
    Batch {
        serial: u64,
        voting: bool,
        calls: Vec<Rc<Call>>,
    },
    Probe(Box<Probe>),
}

pub struct Conversation<'a> {
    master: &'a Master,
    host: &'a (dyn Host + 'static),
    backend: &'a Rc<Backend>,
    link: Box<dyn Link>,
    in_flight: VecDeque<(Instant, Sent)>,
    batches_in_flight: usize,
    opened: Instant,
    last_batch_sent: Instant,
    serial: u64,
    is_script_cached: bool,
    /// When the request was sent whose late answer last had the script sent again.
    script_resent_for: Option<Instant>,
    /// The answer to this connection's last probe. Before the first, nothing else is sent.
    contact: Option<Contact>,
    last_probe: Option<Probe>,
    /// `None` while a probe is in flight.
    next_probe: Option<Instant>,
    is_silent: bool,
    timer: Option<(Instant, Timer)>,
}

impl<'a> Conversation<'a> {
    pub fn new(master: &'a Master, backend: &'a Rc<Backend>, link: Box<dyn Link>) -> Self {
        let now = master.context.host.now();
        Self {
            opened: now,
            last_batch_sent: now,
            master,
            backend,
            link,
            host: &*master.context.host,
            in_flight: VecDeque::new(),
            batches_in_flight: 0,
            serial: 0,
            is_script_cached: false,
            script_resent_for: None,
            contact: None,
            last_probe: None,
            next_probe: Some(now),
            is_silent: false,
            timer: None,
        }
    }

    pub fn has_worked(&self) -> bool {
        matches!(self.contact, Some(Contact::Heard(_)))
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        // Taken before the read, so that a pause of this process is not blamed on the master.
        let before_read = self.host.now();
        while let Poll::Ready(frame) = self.link.poll_frame(cx)? {
            self.receive(&frame, before_read)?;
        }
        self.check_silence(before_read)?;
        let is_replaced = self.is_replaced();
        let is_outdated =
            is_replaced || self.is_replica() && before_read >= self.opened + REDIAL_INTERVAL;
        if is_outdated && self.in_flight.is_empty() {
            return Poll::Ready(Ok(()));
        }
        if !is_replaced {
            self.send_probe();
        }
        if !is_replaced || self.is_silent {
            self.send_batches(before_read);
        }
        let _ = self.link.poll_flush(cx)?;
        let oldest = self.in_flight.front().map(|(sent_at, _)| *sent_at);
        self.master.owes_since.set(oldest);
        self.master.driver.set(Some(cx.waker().clone()));
        self.set_timer(cx, before_read);
        Poll::Pending
    }

    fn is_replica(&self) -> bool {
        let report = self.contact.as_ref().and_then(Contact::report);
        report.is_some_and(|report| report.role == Role::Replica)
    }

    fn is_replaced(&self) -> bool {
        !Rc::ptr_eq(self.backend, &self.master.backend.borrow())
    }

    fn receive(&mut self, frame: &[u8], now: Instant) -> Result<(), Error> {
        let (sent_at, sent) = self
            .in_flight
            .pop_front()
            .ok_or_else(|| Error::unasked(frame))?;
        let metrics = &self.backend.metrics;
        metrics.latency.observe(now - sent_at);
        metrics.responses.increment();
        (self.master.round_trip).update(|round_trip| round_trip.after(now - sent_at));
        match sent {
            Sent::Probe(probe) => self.receive_report(frame, *probe, sent_at),
            Sent::Batch {
                serial,
                voting,
                calls,
            } => {
                self.batches_in_flight -= 1;
                self.master.in_flight.update(|count| count - calls.len());
                let received = self.receive_answers(frame, serial, voting, &calls);
                // What ends a lock may be done with no look at the master's vote.
                let shows_vote = |call: &Rc<Call>| {
                    !call.operation.ends_a_lock() && call.answer_of(self.master.id).is_vote()
                };
                if calls.iter().any(shows_vote) {
                    self.master.voted_at.set(Some(sent_at));
                }
                if let Err(error) = &received {
                    self.give_up(calls, &error.to_string());
                }
                received?;
            }
        }
        if self.is_silent && self.in_flight.is_empty() {
            self.is_silent = false;
            self.publish_contact();
        }
        Ok(())
    }

    fn receive_report(&mut self, frame: &[u8], probe: Probe, sent_at: Instant) {
        let now = self.host.now();
        let contact = Contact::from_reply(frame, probe, sent_at, now);
        self.next_probe = Some(match contact.report() {
            // A rejoin may admit it at any moment.
            Some(report) if report.claimed_until > now => now + SHORT_PROBE_INTERVAL,
            Some(report) => {
                let admission = Some(report.waits_until).filter(|until| *until > now);
                admission
                    .into_iter()
                    .fold(sent_at + PROBE_INTERVAL, Instant::min)
            }
            None => now + SHORT_PROBE_INTERVAL,
        });
        self.contact = Some(contact);
        if !self.is_silent {
            self.publish_contact();
        }
    }

    fn publish_contact(&self) {
        self.backend.succeeded();
        self.master
            .set_contact(self.contact.clone().unwrap_or(Contact::Expected));
    }

    fn receive_answers(
        &mut self,
        frame: &[u8],
        serial: u64,
        voting: bool,
        calls: &[Rc<Call>],
    ) -> Result<(), Error> {
        let id = self.master.id;
        if let Some(error) = resp::error_text(frame) {
            let text = String::from_utf8_lossy(error);
            if text.starts_with("NOSCRIPT") {
                // Nothing ran. What is no longer wanted is left out when the batch is made again.
                Branch::ScriptForgotten.reach();
                self.is_script_cached = false;
                self.requeue(calls.iter().cloned());
            } else if text.starts_with("BUSY") || text.starts_with("LOADING") {
                // A new connection sends the releases again, once the master answers a probe.
                return Err(Error::Refused {
                    command: "EVAL".to_owned(),
                    reply: text.into_owned(),
                });
            } else {
                let cause: Rc<str> = text.split(" script: ").next().unwrap_or_default().into();
                calls
                    .iter()
                    .for_each(|call| call.answer(id, Answer::Unknown(Rc::clone(&cause))));
            }
            return Ok(());
        }
        let reply = BatchReply::read(frame, serial)?;
        let fences = &self.master.context.pool.fences;
        if fences.is_sane(reply.top_mark) {
            fences.learn(reply.top_mark);
        }
        if voting && reply.has_abstained() && self.master.standing().votes() {
            // Its marker is gone, as after FLUSHALL.
            Branch::MarkerGone.reach();
            self.contact = Some(Contact::Expected);
            self.last_probe = None;
            self.publish_contact();
        }
        for (call, answer) in calls.iter().zip(reply.answers()) {
            call.answer(
                id,
                match answer {
                    Answer::Reserved { mark } if !fences.is_sane(mark) => {
                        Answer::Failed(format!("it has an absurd fence mark, {mark}").into())
                    }
                    answer => answer,
                },
            );
        }
        Ok(())
    }

    fn check_silence(&mut self, now: Instant) -> Result<(), Error> {
        match self.silence_deadline() {
            Some(deadline) if now >= deadline && self.is_silent => return Err(Error::TimedOut),
            Some(deadline) if now >= deadline => {}
            _ => return Ok(()),
        }
        Branch::MasterSilent.reach();
        self.is_silent = true;
        // It runs what it was sent when it thaws, so the clean-ups behind that must run too.
        self.is_script_cached = false;
        self.backend.failed(&Error::TimedOut);
        let cause: Rc<str> = "it does not answer".into();
        self.master.set_contact(Contact::Lost(cause));
        Ok(())
    }

    fn silence_deadline(&self) -> Option<Instant> {
        let late_at = self.in_flight.front()?.0 + self.master.context.rules.get().timeout;
        Some(if self.is_silent {
            late_at + SILENCE_LIMIT
        } else {
            late_at
        })
    }

    fn send_probe(&mut self) {
        let wanted = self.master.probe.borrow();
        let (Some(due), Some(probe)) = (self.next_probe, &*wanted) else {
            return;
        };
        let now = self.host.now();
        if now < due && self.last_probe.as_ref() == Some(probe) {
            return;
        }
        let command = probe.encode(&self.backend.name, &self.host.unique_id());
        self.link.output().extend_from_slice(&command);
        self.backend.metrics.requests.increment();
        self.in_flight
            .push_back((now, Sent::Probe(Box::new(probe.clone()))));
        self.last_probe = Some(probe.clone());
        self.next_probe = None;
    }

    fn send_batches(&mut self, now: Instant) {
        let standing = self.master.standing();
        let is_refusing = matches!(self.contact, None | Some(Contact::Failing(_)));
        if is_refusing && self.contact.is_some() && *standing != Standing::Starting {
            return self.master.turn_away_queued();
        }
        if is_refusing || *standing == Standing::Starting {
            return;
        }
        let voter = match &*standing {
            Standing::Votes(field) => field,
            _ => NO_VOTER,
        };
        let timeout = self.master.context.rules.get().timeout;
        while let Some(mut calls) = self.next_batch(now) {
            // A later master is not yet silent when an attempt gives up on it and cleans up. The
            // script is large, so it goes once for each such stall.
            let is_old = |at: Instant| at + timeout / 2 < now;
            let stalled_since = self
                .in_flight
                .front()
                .map(|it| it.0)
                .filter(|at| is_old(*at));
            if stalled_since.is_some() && stalled_since != self.script_resent_for {
                (self.is_script_cached, self.script_resent_for) = (false, stalled_since);
            }
            self.serial += 1;
            let batch = Batch {
                serial: self.serial,
                with_script: !std::mem::replace(&mut self.is_script_cached, true),
                voter,
                worker_id: &self.master.context.worker_id,
            };
            batch.encode(self.link.output(), &mut calls);
            self.backend.metrics.requests.increment();
            self.batches_in_flight += 1;
            self.master.in_flight.update(|count| count + calls.len());
            let sent = Sent::Batch {
                serial: self.serial,
                voting: standing.votes(),
                calls,
            };
            self.last_batch_sent = self.host.now();
            self.in_flight.push_back((self.last_batch_sent, sent));
        }
    }

    fn next_batch_due(&self) -> Instant {
        let timeout = self.master.context.rules.get().timeout;
        let longest = (timeout / BATCH_WAIT_PART).max(LEAST_BATCH_WAIT);
        let (usual, least) = self.master.round_trip.get().usual_and_least();
        let wait = match usual {
            far if far >= FAR => (far / ROUND_TRIP_PART).clamp(LEAST_OVERLAP_WAIT, longest),
            _ if least >= ELSEWHERE && self.batches_in_flight < ROUND_TRIP_PART as usize => {
                least / ROUND_TRIP_PART
            }
            _ => longest,
        };
        self.last_batch_sent + wait
    }

    fn next_batch(&self, now: Instant) -> Option<Vec<Rc<Call>>> {
        let mut queue = self.master.queue.borrow_mut();
        let may_overlap = || {
            self.master.in_flight.get() < MAX_CALLS_IN_FLIGHT
                && (queue.len() >= MAX_BATCH || now >= self.next_batch_due())
        };
        // Only releases are queued for a silent master, and they must be written now.
        if queue.is_empty() || !(self.batches_in_flight == 0 || may_overlap() || self.is_silent) {
            return None;
        }
        let is_near = || self.master.round_trip.get().usual_and_least().1 < ELSEWHERE;
        let is_halved = self.batches_in_flight == 0 && queue.len() >= WORTH_HALVING && is_near();
        let most = (queue.len() / if is_halved { 2 } else { 1 }).min(MAX_BATCH);
        let mut calls = Vec::with_capacity(most);
        while calls.len() < most
            && let Some(call) = queue.pop_front()
        {
            if call.is_needed_on(self.master.id) {
                calls.push(call);
            } else {
                call.answer(self.master.id, Answer::NoVote);
            }
        }
        Some(calls).filter(|calls| !calls.is_empty())
    }

    /// The timer is moved only when it has gone off or must go off sooner, not for every batch.
    fn set_timer(&mut self, cx: &mut Context<'_>, now: Instant) {
        let is_queued = !self.master.queue.borrow().is_empty();
        let next_batch = is_queued
            .then(|| self.next_batch_due())
            .filter(|due| *due > now);
        let next_probe = self.next_probe.filter(|_| !self.is_replaced());
        let Some(due) = self
            .silence_deadline()
            .into_iter()
            .chain(next_probe)
            .chain(next_batch)
            .min()
        else {
            return;
        };
        self.timer.take_if(|(set_for, _)| *set_for > due);
        let (_, timer) = (self.timer).get_or_insert_with(|| (due, self.host.timer(due)));
        if timer.as_mut().poll(cx).is_ready() {
            self.timer = None;
            cx.waker().wake_by_ref();
        }
    }

    fn requeue(&self, calls: impl DoubleEndedIterator<Item = Rc<Call>>) {
        let mut queue = self.master.queue.borrow_mut();
        calls.rev().for_each(|call| queue.push_front(call));
    }

    /// These may or may not have run. The releases among them are sent again.
    fn give_up(&self, calls: Vec<Rc<Call>>, cause: &str) {
        let unknown = Answer::Unknown(cause.into());
        calls
            .iter()
            .for_each(|call| call.answer(self.master.id, unknown.clone()));
        self.requeue(
            calls.into_iter().filter(|call| {
                call.operation.ends_a_lock() && Rule::ReleaseAgainAfterBreak.applies()
            }),
        );
    }
}

impl Drop for Conversation<'_> {
    fn drop(&mut self) {
        while let Some((_, sent)) = self.in_flight.pop_back() {
            if let Sent::Batch { calls, .. } = sent {
                self.give_up(calls, "the connection was lost before it answered");
            }
        }
        self.master.in_flight.set(0);
        self.master.owes_since.set(None);
    }
}
