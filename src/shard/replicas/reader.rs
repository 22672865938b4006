//! Sends one client's plain reads. A read changes nothing, so one that a replica fails is sent again.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::time::timeout;

use super::Choice;
use crate::backend::{Error, Outcome, Recipient, ReplyTo};
use crate::config::ReadFrom;
use crate::resp::{self, encode};
use crate::shard::Place;
use crate::shard::cluster::is_redirection;
use crate::shard::routing::{Forwarder, Node, SendOptions};

/// More would let one command that is too heavy go round all the replicas.
const MAX_REPLICAS_TRIED: u8 = 2;
/// For the monitor's first look at a shard, under `read_from: replica`.
const FIRST_LOOK_TIME: Duration = Duration::from_secs(5);
/// The replies of a server that cannot serve reads just now.
const UNABLE: [&[u8]; 4] = [b"-LOADING ", b"-MASTERDOWN ", b"-CLUSTERDOWN ", b"-BUSY "];

struct Read {
    to_master: Rc<Forwarder>,
    place: Place,
    frame: Bytes,
    options: SendOptions,
    reply_to: ReplyTo,
    replicas_tried: u8,
}

/// A read that a replica has yet to answer.
struct Attempt {
    read: Cell<Option<Read>>,
    shard: Rc<str>,
    replica: Rc<Node>,
}

/// The forwarder for a client's plain reads, if they are to go to replicas. Not so if it tracks
/// keys: it could cache an old value just after the master had told it to drop that key.
pub fn replica_forwarder(forwarder: &Rc<Forwarder>) -> Option<Rc<Forwarder>> {
    if forwarder.shards.settings.read_from == ReadFrom::Master || forwarder.links.tracker.is_some()
    {
        return None;
    }
    let to_master = Rc::clone(forwarder);
    Some(
        forwarder.diverted(Rc::new(move |place, _, frame, options, reply_to| {
            let read = Read {
                to_master: Rc::clone(&to_master),
                frame: resp::detach(frame.clone()),
                replicas_tried: 0,
                place,
                options,
                reply_to,
            };
            read.send(true);
        })),
    )
}

impl Read {
    fn send(mut self, may_wait: bool) {
        let to_master = Rc::clone(&self.to_master);
        let (shards, links) = (&to_master.shards, &to_master.links);
        let shard = match shards.layout().node(self.place) {
            Ok(master) => Rc::clone(&master.backend.name),
            Err(refusal) => return self.reply_to.deliver(Ok(refusal)),
        };
        let may_use_master = shards.settings.read_from != ReadFrom::Replica;
        match (shards.replicas).choose(&shard, links.client, Instant::now()) {
            Choice::Replica(replica) if self.replicas_tried < MAX_REPLICAS_TRIED => {
                self.replicas_tried += 1;
                let (frame, options) = (self.frame.clone(), self.options);
                let recipient = Rc::new(Attempt {
                    read: Cell::new(Some(self)),
                    replica: Rc::clone(&replica),
                    shard,
                });
                links.send(&replica, &frame, options, ReplyTo { recipient, tag: 0 });
            }
            Choice::Master => self.send_to_master(),
            _ if may_use_master => self.send_to_master(),
            Choice::NotKnownYet if may_wait => {
                tokio::task::spawn_local(self.send_after_first_look(shard));
            }
            _ => {
                shards.metrics.forward_errors.increment();
                self.reply_to.deliver(Ok(encode::error(format!(
                    "ERR no replica of shard {shard} is up and in sync, and read_from is replica; \
                     the proxy's log says why"
                ))));
            }
        }
    }

    async fn send_after_first_look(self, shard: Rc<str>) {
        let replicas = &self.to_master.shards.replicas;
        let mut updated = replicas.updated.subscribe();
        let is_known = updated.wait_for(|()| replicas.by_shard.borrow().contains_key(&shard));
        drop(timeout(FIRST_LOOK_TIME, is_known).await);
        self.send(false);
    }

    fn send_to_master(self) {
        let forwarder = &self.to_master;
        let layout = forwarder.shards.layout();
        forwarder.send(
            &layout,
            self.place,
            &self.frame,
            self.options,
            self.reply_to,
        );
    }
}

impl Recipient for Attempt {
    fn deliver(&self, _: u64, outcome: Outcome) {
        let Some(read) = self.read.take() else {
            return;
        };
        let is_unable = match &outcome {
            // The slot has moved, and the way to a master follows it.
            Ok(reply) if is_redirection(reply) => return read.send_to_master(),
            Ok(reply) => UNABLE.iter().any(|start| reply.starts_with(start)),
            Err(failure) => failure.cause != Error::OutOfMemory,
        };
        if !is_unable {
            return read.reply_to.deliver(outcome);
        }
        let shards = &read.to_master.shards;
        shards.replicas.leave_out(&self.shard, &self.replica);
        read.send(true);
    }
}
