//! The commands that are pipelined: nearly all traffic.

use std::rc::Rc;

use bytes::Bytes;
use futures::future::LocalBoxFuture;

use super::parts;
use crate::backend::{Framing, ReplyTo, arrival};
use crate::command::{Route, Spec};
use crate::resp::Request;
use crate::shard::Forwarder;
use crate::shard::dedicated::Blocked;
use crate::shard::fenced::Fenced;
use crate::shard::routing::SendOptions;

/// A data command that has been understood, and not yet started.
pub struct Job {
    forwarder: Rc<Forwarder>,
    kind: Kind,
    alone: bool,
}

enum Kind {
    Plain(&'static Spec, Request),
    Blocking(&'static Spec, Request),
    Fenced(Box<Fenced>),
    Elsewhere(LocalBoxFuture<'static, Bytes>),
}

impl Job {
    /// A job that runs `alone` overlaps no other of its client's.
    #[inline]
    pub fn new(
        forwarder: Rc<Forwarder>,
        spec: &'static Spec,
        request: Request,
        alone: bool,
    ) -> Self {
        if spec.route == Route::Wait || spec.blocks(&request) {
            let kind = Kind::Blocking(spec, request.detached());
            return Self {
                forwarder,
                kind,
                alone: true,
            };
        }
        let alone = alone || SendOptions::is_large(&request);
        let kind = Kind::Plain(spec, request);
        Self {
            forwarder,
            kind,
            alone,
        }
    }

    pub fn fenced(forwarder: Rc<Forwarder>, fenced: Fenced, alone: bool) -> Self {
        let alone = alone || fenced.is_large();
        let kind = Kind::Fenced(Box::new(fenced));
        Self {
            forwarder,
            kind,
            alone,
        }
    }

    /// A command that no shard answers, but that keeps its order among theirs. As on a shard, it runs
    /// to its end even if its client leaves.
    pub fn elsewhere(
        forwarder: Rc<Forwarder>,
        reply: LocalBoxFuture<'static, Bytes>,
        alone: bool,
    ) -> Self {
        let kind = Kind::Elsewhere(reply);
        Self {
            forwarder,
            kind,
            alone,
        }
    }

    pub fn runs_alone(&self) -> bool {
        self.alone
    }

    #[must_use]
    pub fn detached(mut self) -> Self {
        if let Kind::Plain(spec, request) = self.kind {
            self.kind = Kind::Plain(spec, request.detached());
        }
        self
    }

    /// Exactly one outcome is delivered, unless the job blocks and is given up.
    #[inline]
    pub fn start(self, reply_to: ReplyTo) -> Option<Blocked> {
        match self.kind {
            Kind::Plain(spec, request) => forward(&self.forwarder, spec, &request, reply_to),
            Kind::Fenced(fenced) => fenced.send(&self.forwarder, reply_to),
            Kind::Elsewhere(reply) => {
                tokio::task::spawn_local(async move {
                    let reply = reply.await;
                    arrival::note_own();
                    reply_to.deliver(Ok(reply));
                });
            }
            Kind::Blocking(spec, request) => {
                return Some(Blocked::start(self.forwarder, spec, request, reply_to));
            }
        }
        None
    }
}

#[inline]
fn forward(forwarder: &Forwarder, spec: &Spec, request: &Request, reply_to: ReplyTo) {
    let layout = forwarder.shards.layout();
    if let Route::Split(split) = spec.route
        && !layout.is_sole()
    {
        return parts::send(forwarder, &layout, split, request, reply_to);
    }
    let options = SendOptions {
        has_several_keys: spec.only_key().is_none() && !matches!(spec.route, Route::Publish(_)),
        framing: Framing::checked_if(spec.may_garble),
        is_large: SendOptions::is_large(request),
    };
    match layout.destination(spec, request, forwarder.shards.settings.cross_shard) {
        Ok(place) => forwarder.send(&layout, place, request.frame(), options, reply_to),
        Err(refusal) => reply_to.deliver(Ok(refusal)),
    }
}
