//! Carries one client's pipelined commands to a Cluster, in order within each slot.
//!
//! A slot's commands are pipelined while they all go to one node and none has been redirected.
//! Otherwise later ones are held: the redirected are followed one by one, and then the held go
//! on. A command with several keys holds later ones back too, since a node may put it off and yet
//! run the next.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{Redirects, SLOTS, is_redirection};
use crate::backend::{Failure, Framing, Outcome, Recipient, ReplyTo};
use crate::command::{self, Route};
use crate::resp::{self, Limits, RequestScanner, encode};
use crate::shard::routing::SendOptions;
use crate::shard::routing::{ClientLinks, Node};
use crate::shard::{Answer, Place, Shards, Stop};

/// Room for the usual number of busy slots; a burst's extra is given back.
const IDLE_CAPACITY: usize = 64;

pub struct SlotSequencer {
    shards: Rc<Shards>,
    this: Weak<Self>,
    /// The slots that have unanswered commands.
    queues: RefCell<FxHashMap<Place, SlotQueue>>,
    sent: Cell<u64>,
}

struct SlotQueue {
    node: Rc<Node>,
    /// Whether a further command may join those in flight.
    is_open: bool,
    /// Each with its tag.
    in_flight: VecDeque<(u64, Command)>,
    /// Each with its redirection.
    redirected: Vec<(Command, Bytes)>,
    held: Vec<Command>,
}

struct Command {
    links: ClientLinks,
    frame: Bytes,
    options: SendOptions,
    reply_to: ReplyTo,
}

impl Command {
    /// Sends this command again, or a probe for it.
    async fn call(&self, redirects: &Redirects<'_>, frame: &Bytes, framing: Framing) -> Outcome {
        let (preamble, frames) = (redirects.preamble(), std::slice::from_ref(frame));
        let mut calls = self
            .links
            .call_together(&redirects.node, preamble, frames, framing);
        calls.swap_remove(preamble.len()).await
    }
}

impl SlotSequencer {
    pub fn new(shards: Rc<Shards>) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            shards,
            this: Weak::clone(this),
            queues: RefCell::default(),
            sent: Cell::new(0),
        })
    }

    pub fn send(
        self: &Rc<Self>,
        slot: Place,
        links: &ClientLinks,
        frame: &Bytes,
        options: SendOptions,
        reply_to: ReplyTo,
    ) {
        let frame = resp::detach(frame.clone());
        self.dispatch(
            slot,
            Command {
                links: links.clone(),
                frame,
                options,
                reply_to,
            },
        );
    }

    fn dispatch(self: &Rc<Self>, slot: Place, command: Command) {
        let layout = self.shards.layout();
        let node = match layout.node(slot) {
            Ok(node) => node,
            Err(refusal) => return command.reply_to.deliver(Ok(refusal)),
        };
        let mut queues = self.queues.borrow_mut();
        let queue = queues.entry(slot).or_insert_with(|| SlotQueue {
            node: Rc::clone(node),
            is_open: true,
            in_flight: VecDeque::new(),
            redirected: Vec::new(),
            held: Vec::new(),
        });
        queue.is_open &= Rc::ptr_eq(&queue.node, node);
        if !queue.is_open {
            return queue.held.push(command);
        }
        queue.is_open = !command.options.has_several_keys;
        let tag = self.sent.replace(self.sent.get() + 1) * SLOTS as u64 + slot as u64;
        let (links, frame, options) = (
            command.links.clone(),
            command.frame.clone(),
            command.options,
        );
        queue.in_flight.push_back((tag, command));
        // A link that refuses the command delivers at once.
        drop(queues);
        links.send(
            node,
            &frame,
            options,
            ReplyTo {
                recipient: Rc::clone(self) as _,
                tag,
            },
        );
    }

    async fn follow_redirected(
        self: Rc<Self>,
        slot: Place,
        node: Rc<Node>,
        redirected: Vec<(Command, Bytes)>,
    ) {
        for (command, reply) in redirected {
            let redirects = Redirects::from(&self.shards, slot, Rc::clone(&node));
            let answer = self.follow(redirects, &command, reply).await;
            command.reply_to.deliver(answer.or_else(Stop::into_outcome));
        }
        self.release(slot);
    }

    async fn follow(
        &self,
        mut redirects: Redirects<'_>,
        command: &Command,
        mut reply: Bytes,
    ) -> Answer {
        if command.options.framing == Framing::Checked {
            return self.follow_script(redirects, command, reply).await;
        }
        while redirects.follows(&reply).await? {
            reply = command
                .call(&redirects, &command.frame, Framing::Trusted)
                .await?;
        }
        Ok(reply)
    }

    /// A script that has run can return a redirection's very words. So it is sent again only if
    /// its node redirects a harmless command on the same keys too, and only where that one ends up.
    async fn follow_script(
        &self,
        mut redirects: Redirects<'_>,
        command: &Command,
        mut reply: Bytes,
    ) -> Answer {
        let Some(probe) = self.probe(&command.frame) else {
            return Ok(reply);
        };
        while is_redirection(&reply) {
            let probe_reply = command.call(&redirects, &probe, Framing::Trusted).await;
            let probe_reply = probe_reply.map_err(|failure| Failure {
                may_have_run: true,
                ..failure
            })?;
            if !redirects.follows(&probe_reply).await? {
                break;
            }
            loop {
                let probe_reply = command.call(&redirects, &probe, Framing::Trusted).await;
                if !redirects
                    .follows(&probe_reply.map_err(Stop::before_sending)?)
                    .await?
                {
                    break;
                }
            }
            reply = command
                .call(&redirects, &command.frame, Framing::Checked)
                .await?;
        }
        Ok(reply)
    }

    /// EXISTS with the command's keys. Without any, it cannot have been redirected.
    fn probe(&self, frame: &[u8]) -> Option<Bytes> {
        let scanned = RequestScanner::default().next(&mut frame.into(), &Limits::NORMAL);
        let request = scanned.ok()??;
        let spec = command::lookup(&request).filter(|spec| spec.route != Route::Container);
        let keys = spec
            .or_else(|| self.shards.learned(&request))?
            .keys(&request);
        let mut args = vec![&b"EXISTS"[..]];
        args.extend(keys.into_iter().filter_map(|index| request.arg(index)));
        (args.len() > 1).then(|| encode::command(&args))
    }

    fn release(self: &Rc<Self>, slot: Place) {
        let mut queues = self.queues.borrow_mut();
        let queue = queues.remove(&slot);
        if queues.is_empty() {
            queues.shrink_to(IDLE_CAPACITY);
        }
        drop(queues);
        for command in queue.into_iter().flat_map(|queue| queue.held) {
            self.dispatch(slot, command);
        }
    }
}

impl Recipient for SlotSequencer {
    fn deliver(&self, tag: u64, outcome: Outcome) {
        let slot = (tag % SLOTS as u64) as Place;
        let mut queues = self.queues.borrow_mut();
        let (Some(this), Some(queue)) = (self.this.upgrade(), queues.get_mut(&slot)) else {
            return;
        };
        let index = queue.in_flight.iter().position(|(sent, _)| *sent == tag);
        let Some((_, command)) = index.and_then(|index| queue.in_flight.remove(index)) else {
            return;
        };
        if outcome.is_err() {
            self.shards.request_layout_refresh();
        }
        match outcome {
            Ok(reply) if is_redirection(&reply) => {
                queue.is_open = false;
                queue.redirected.push((command, resp::detach(reply)));
            }
            outcome => command.reply_to.deliver(outcome),
        }
        if !queue.in_flight.is_empty() {
            return;
        }
        if queue.redirected.is_empty() {
            drop(queues);
            return this.release(slot);
        }
        let redirected = std::mem::take(&mut queue.redirected);
        tokio::task::spawn_local(this.follow_redirected(slot, Rc::clone(&queue.node), redirected));
    }
}
