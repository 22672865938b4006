//! The commands that are pipelined: nearly all traffic.

use std::rc::Rc;

use super::blocking::Blocked;
use super::fenced::Fenced;
use super::lane::Care;
use super::layout::Layout;
use super::{Lane, Place, Refusal, gather};
use crate::backend::{Framing, ReplyTo};
use crate::command::{Route, Spec};
use crate::resp::Request;

/// A data command that has been understood, and not yet started.
pub struct Job {
    lane: Rc<Lane>,
    kind: Kind,
    alone: bool,
}

enum Kind {
    Plain(&'static Spec, Request),
    Blocking(&'static Spec, Request),
    Fenced(Box<Fenced>),
}

impl Job {
    /// A job that runs `alone` overlaps no other of its client's.
    #[inline]
    pub fn new(lane: Rc<Lane>, spec: &'static Spec, request: Request, alone: bool) -> Self {
        if spec.route == Route::Wait || spec.blocks(&request) {
            let kind = Kind::Blocking(spec, request.detached());
            return Self {
                lane,
                kind,
                alone: true,
            };
        }
        let kind = Kind::Plain(spec, request);
        Self { lane, kind, alone }
    }

    pub fn fenced(lane: Rc<Lane>, fenced: Fenced, alone: bool) -> Self {
        let kind = Kind::Fenced(Box::new(fenced));
        Self { lane, kind, alone }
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
            Kind::Plain(spec, request) => forward(&self.lane, spec, &request, reply_to),
            Kind::Fenced(fenced) => fenced.send(&self.lane, reply_to),
            Kind::Blocking(spec, request) => {
                return Some(Blocked::start(self.lane, spec, request, reply_to));
            }
        }
        None
    }
}

#[inline]
fn forward(lane: &Lane, spec: &Spec, request: &Request, reply_to: ReplyTo) {
    let layout = lane.shards.layout();
    if let Route::Split(split) = spec.route
        && !layout.is_sole()
    {
        return gather::scatter(lane, &layout, split, request, reply_to);
    }
    let care = Care {
        has_several_keys: spec.only_key().is_none() && !matches!(spec.route, Route::Publish(_)),
        framing: Framing::checked_if(spec.may_garble),
    };
    match destination(lane, &layout, spec, request) {
        Ok(place) => lane.send(&layout, place, request.frame(), care, reply_to),
        Err(refusal) => reply_to.deliver(Ok(refusal)),
    }
}

/// A command without keys goes anywhere. So does one too malformed to show its keys: the shard
/// words the error.
#[inline]
pub(super) fn destination(
    lane: &Lane,
    layout: &Layout,
    spec: &Spec,
    request: &Request,
) -> Result<Place, Refusal> {
    if let Route::Publish(_) = spec.route {
        return layout.locate(request.arg(1).unwrap_or_default());
    }
    match layout.place_of(spec, request, lane.shards.settings.cross_shard)? {
        Some(place) => Ok(place),
        None => layout.any_place(),
    }
}
