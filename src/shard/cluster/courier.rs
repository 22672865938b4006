//! Carries one client's pipelined commands to a Cluster, in order within each slot.
//!
//! A slot's commands are pipelined while they all go to one node and none has been redirected.
//! Otherwise later ones are held: the redirected are seen through one by one, and then the held go
//! on. A command with several keys holds later ones back too, since a node may put it off and yet
//! run the next.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{Chase, SLOTS, is_redirection};
use crate::backend::{Failure, Framing, Outcome, Recipient, ReplyTo};
use crate::command::{self, Route};
use crate::resp::{self, Limits, RequestScanner, encode};
use crate::shard::lane::Care;
use crate::shard::node::{Node, Track};
use crate::shard::{Answer, Place, Shards, Stop};

/// Room for the usual number of busy slots; a burst's extra is given back.
const IDLE_CAPACITY: usize = 64;

pub struct Courier {
    shards: Rc<Shards>,
    track: Track,
    this: Weak<Self>,
    /// The slots that have unanswered commands.
    lines: RefCell<FxHashMap<Place, Line>>,
    sent: Cell<u64>,
}

struct Line {
    node: Rc<Node>,
    /// Whether a further command may join those in flight.
    is_open: bool,
    /// Each with its tag.
    flying: VecDeque<(u64, Parcel)>,
    /// Each with its redirection.
    redirected: Vec<(Parcel, Bytes)>,
    held: Vec<Parcel>,
}

struct Parcel {
    frame: Bytes,
    care: Care,
    reply_to: ReplyTo,
}

impl Courier {
    pub fn new(shards: Rc<Shards>, track: Track) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            shards,
            track,
            this: Weak::clone(this),
            lines: RefCell::default(),
            sent: Cell::new(0),
        })
    }

    pub fn send(self: &Rc<Self>, slot: Place, frame: &Bytes, care: Care, reply_to: ReplyTo) {
        let frame = resp::detach(frame.clone());
        self.dispatch(
            slot,
            Parcel {
                frame,
                care,
                reply_to,
            },
        );
    }

    fn dispatch(self: &Rc<Self>, slot: Place, parcel: Parcel) {
        let layout = self.shards.layout();
        let node = match layout.node(slot) {
            Ok(node) => node,
            Err(refusal) => return parcel.reply_to.deliver(Ok(refusal)),
        };
        let mut lines = self.lines.borrow_mut();
        let line = lines.entry(slot).or_insert_with(|| Line {
            node: Rc::clone(node),
            is_open: true,
            flying: VecDeque::new(),
            redirected: Vec::new(),
            held: Vec::new(),
        });
        line.is_open &= Rc::ptr_eq(&line.node, node);
        if !line.is_open {
            return line.held.push(parcel);
        }
        line.is_open = !parcel.care.has_several_keys;
        let tag = self.sent.replace(self.sent.get() + 1) * SLOTS as u64 + slot as u64;
        let (frame, framing) = (parcel.frame.clone(), parcel.care.framing);
        line.flying.push_back((tag, parcel));
        // A link that refuses the command delivers at once.
        drop(lines);
        node.link(self.track).send(
            &frame,
            framing,
            ReplyTo {
                recipient: Rc::clone(self) as _,
                tag,
            },
        );
    }

    async fn see_through(
        self: Rc<Self>,
        slot: Place,
        node: Rc<Node>,
        redirected: Vec<(Parcel, Bytes)>,
    ) {
        for (parcel, reply) in redirected {
            let chase = Chase::from(&self.shards, slot, Rc::clone(&node));
            let answer = self.follow(chase, &parcel, reply).await;
            parcel.reply_to.deliver(answer.or_else(Stop::into_outcome));
        }
        self.release(slot);
    }

    async fn follow(&self, mut chase: Chase<'_>, parcel: &Parcel, mut reply: Bytes) -> Answer {
        if parcel.care.framing == Framing::Checked {
            return self.follow_script(chase, parcel, reply).await;
        }
        while chase.follows(&reply).await? {
            reply = self.call(&chase, &parcel.frame, Framing::Trusted).await?;
        }
        Ok(reply)
    }

    /// A script that has run can return a redirection's very words. So it is sent again only if
    /// its node redirects a harmless command on the same keys too, and only where that one ends up.
    async fn follow_script(
        &self,
        mut chase: Chase<'_>,
        parcel: &Parcel,
        mut reply: Bytes,
    ) -> Answer {
        let Some(probe) = self.probe(&parcel.frame) else {
            return Ok(reply);
        };
        while is_redirection(&reply) {
            let verdict = self.call(&chase, &probe, Framing::Trusted).await;
            let verdict = verdict.map_err(|failure| Failure {
                may_have_run: true,
                ..failure
            })?;
            if !chase.follows(&verdict).await? {
                break;
            }
            loop {
                let verdict = self.call(&chase, &probe, Framing::Trusted).await;
                if !chase
                    .follows(&verdict.map_err(Stop::before_sending)?)
                    .await?
                {
                    break;
                }
            }
            reply = self.call(&chase, &parcel.frame, Framing::Checked).await?;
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

    async fn call(&self, chase: &Chase<'_>, frame: &Bytes, framing: Framing) -> Outcome {
        let link = chase.node.link(self.track);
        let frames = chase.preamble().iter().chain([frame]);
        let mut calls = link.call_together(frames, framing);
        calls.swap_remove(chase.preamble().len()).await
    }

    fn release(self: &Rc<Self>, slot: Place) {
        let mut lines = self.lines.borrow_mut();
        let line = lines.remove(&slot);
        if lines.is_empty() {
            lines.shrink_to(IDLE_CAPACITY);
        }
        drop(lines);
        for parcel in line.into_iter().flat_map(|line| line.held) {
            self.dispatch(slot, parcel);
        }
    }
}

impl Recipient for Courier {
    fn deliver(&self, tag: u64, outcome: Outcome) {
        let slot = (tag % SLOTS as u64) as Place;
        let mut lines = self.lines.borrow_mut();
        let (Some(this), Some(line)) = (self.this.upgrade(), lines.get_mut(&slot)) else {
            return;
        };
        let index = line.flying.iter().position(|(sent, _)| *sent == tag);
        let Some((_, parcel)) = index.and_then(|index| line.flying.remove(index)) else {
            return;
        };
        if outcome.is_err() {
            self.shards.doubt_layout();
        }
        match outcome {
            Ok(reply) if is_redirection(&reply) => {
                line.is_open = false;
                line.redirected.push((parcel, resp::detach(reply)));
            }
            outcome => parcel.reply_to.deliver(outcome),
        }
        if !line.flying.is_empty() {
            return;
        }
        if line.redirected.is_empty() {
            drop(lines);
            return this.release(slot);
        }
        let redirected = std::mem::take(&mut line.redirected);
        tokio::task::spawn_local(this.see_through(slot, Rc::clone(&line.node), redirected));
    }
}
