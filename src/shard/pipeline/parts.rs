//! Sends the parts of a split command, and answers once all of them have been answered.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;

use super::split::{Plan, width};
use crate::backend::{Error, Failure, Outcome, Recipient, ReplyTo};
use crate::command::Split;
use crate::memory::Charge;
use crate::resp::{self, Request, encode};
use crate::shard::routing::Layout;
use crate::shard::routing::SendOptions;
use crate::shard::{Forwarder, Shards};

struct PartReplies {
    shards: Rc<Shards>,
    plan: Plan,
    state: RefCell<State>,
}

struct State {
    replies: Vec<Bytes>,
    /// Of the replies that wait for the others.
    kept_bytes: usize,
    charge: Charge,
    missing: usize,
    failure: Option<Failure>,
    reply_to: Option<ReplyTo>,
}

pub fn send(
    forwarder: &Forwarder,
    layout: &Layout,
    split: Split,
    request: &Request,
    reply_to: ReplyTo,
) {
    if !(request.count() - 1).is_multiple_of(width(split)) {
        let refusal = encode::error("ERR wrong number of arguments for 'mset' command");
        return reply_to.deliver(Ok(refusal));
    }
    let plan = match Plan::new(request, split, |key| layout.locate(key)) {
        Ok(plan) => plan,
        Err(refusal) => return reply_to.deliver(Ok(refusal)),
    };
    let parts = plan.parts().len();
    if let Some((place, has_several_keys)) = plan.parts().next().filter(|_| parts == 1) {
        let options = SendOptions::trusted(request, has_several_keys);
        return forwarder.send(layout, place, request.frame(), options, reply_to);
    }
    forwarder.shards.metrics.fragments.add(parts);
    let state = RefCell::new(State {
        replies: vec![Bytes::new(); parts],
        kept_bytes: 0,
        charge: Charge::of_current_client(),
        missing: parts,
        failure: None,
        reply_to: Some(reply_to),
    });
    let shards = Rc::clone(&forwarder.shards);
    let collector = Rc::new(PartReplies {
        shards,
        plan,
        state,
    });
    let commands = collector.plan.parts().zip(collector.plan.commands(request));
    for (tag, ((place, has_several_keys), command)) in (0..).zip(commands) {
        let recipient = Rc::clone(&collector);
        forwarder.send(
            layout,
            place,
            &command,
            SendOptions::trusted(request, has_several_keys),
            ReplyTo { recipient, tag },
        );
    }
}

impl State {
    fn keep(&mut self, part: usize, reply: Bytes) {
        self.kept_bytes += reply.len();
        self.replies[part] = resp::detach(reply);
        self.charge.set(self.kept_bytes);
        if self.charge.is_refused() {
            self.replies.fill(Bytes::new());
            self.kept_bytes = 0;
            self.charge.set(0);
            let (server, cause) = ("".into(), Error::OutOfMemory);
            self.failure = Some(Failure {
                server,
                cause,
                may_have_run: true,
            });
        }
    }
}

impl Recipient for PartReplies {
    fn deliver(&self, part: u64, outcome: Outcome) {
        let mut state = self.state.borrow_mut();
        state.missing -= 1;
        match outcome {
            Ok(reply) if state.missing == 0 => state.replies[part as usize] = reply,
            Ok(reply) => state.keep(part as usize, reply),
            // An unknown outcome is the graver news.
            Err(failure) if failure.may_have_run => state.failure = Some(failure),
            Err(failure) => drop(state.failure.get_or_insert(failure)),
        }
        if state.missing == 0
            && let Some(reply_to) = state.reply_to.take()
        {
            state.charge.set(0);
            reply_to.deliver(match state.failure.take() {
                Some(failure) => self.shards.failed_in_part(failure).into_outcome(),
                None => Ok(self.plan.join(&state.replies)),
            });
        }
    }
}
