//! Starts the EXTENDs and UNLOCKs that are behind a `Later`, so that a slow shard costs no lease.
//!
//! It reads a copy of the input. The connection still takes each request in its turn, and then
//! claims the reply. A request is known by its *end*: how many bytes the client had sent with it.

use std::collections::HashMap;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::replies::Replies;
use super::session::{Preview, Session};
use super::work::Work;
use crate::lock::Verb;
use crate::resp::RequestScanner;

/// Past this many started commands, or names that must wait, the rest wait for their turn.
const MAX_COMMANDS: usize = 4096;

#[derive(Default)]
pub struct Ahead {
    scout: Scout,
    running: FuturesUnordered<LocalBoxFuture<'static, (u64, Bytes)>>,
    started: HashMap<u64, Started>,
}

enum Started {
    Running,
    Answered(Bytes),
    /// Its turn has come, and this is its slot.
    Claimed(u64),
}

/// What is known of the requests between the connection's place and `end`.
#[derive(Default)]
struct Scout {
    /// That of the last request looked at.
    end: u64,
    copied_through: u64,
    input: BytesMut,
    scanner: RequestScanner,
    is_stopped: bool,
    is_in_multi: bool,
    /// The end of the last request that no UNLOCK may pass.
    data_end: u64,
    /// The names of the lock commands that were left for their turn, each with the last one's end.
    waiting_names: HashMap<u64, u64>,
}

impl Ahead {
    /// `input` is what the connection has not taken, and ends at byte `received`. `may_unlock`
    /// says that nothing before it holds an UNLOCK back.
    pub fn look(
        &mut self,
        session: &Session,
        work: &Work,
        input: &[u8],
        received: u64,
        may_unlock: bool,
    ) {
        let (scout, start) = (&mut self.scout, received - input.len() as u64);
        if scout.end < start || scout.end == start && scout.is_stopped {
            *scout = Scout {
                end: start,
                copied_through: start,
                is_in_multi: session.is_in_multi(),
                ..Scout::default()
            };
        }
        if scout.is_stopped {
            return;
        }
        let copied = (scout.copied_through - start) as usize;
        scout.input.extend_from_slice(&input[copied..]);
        scout.copied_through = received;
        while !scout.is_stopped && self.started.len() + scout.waiting_names.len() < MAX_COMMANDS {
            let Ok(Some(request)) = scout.scanner.next(&mut scout.input, session.limits()) else {
                return;
            };
            let end = received - scout.input.len() as u64;
            scout.end = end;
            match session.preview(&request, &mut scout.is_in_multi) {
                Preview::Chat => {}
                Preview::Data => scout.data_end = end,
                Preview::Barrier => scout.is_stopped = true,
                Preview::Lease(command) => {
                    let name = command.name_hash();
                    let must_wait = scout.waiting_names.get(&name).is_some_and(|at| *at > start)
                        || work.holds_unlock(name)
                        || matches!(command.verb(), Verb::Unlock)
                            && !(may_unlock && scout.data_end <= start);
                    if must_wait {
                        scout.waiting_names.insert(name, end);
                    } else {
                        let run = work.run_lock(command).map(move |reply| (end, reply.frame));
                        self.running.push(Box::pin(run));
                        self.started.insert(end, Started::Running);
                    }
                }
            }
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, replies: &Replies) {
        while let Poll::Ready(Some((end, reply))) = self.running.poll_next_unpin(cx) {
            match self.started.remove(&end) {
                Some(Started::Claimed(number)) => replies.fill(number, reply),
                _ => drop(self.started.insert(end, Started::Answered(reply))),
            }
        }
    }

    /// Gives the request its reply slot if it has been started here, and tells whether it has.
    pub fn claim(&mut self, end: u64, replies: &Replies) -> bool {
        let Some(started) = self.started.remove(&end) else {
            return false;
        };
        let number = replies.reserve(0);
        match started {
            Started::Answered(reply) => replies.fill(number, reply),
            _ => drop(self.started.insert(end, Started::Claimed(number))),
        }
        true
    }

    /// Whether it is of no more use to a connection that has taken the requests up to `taken`.
    pub fn is_spent(&self, taken: u64) -> bool {
        self.scout.end <= taken && self.running.is_empty()
    }
}
