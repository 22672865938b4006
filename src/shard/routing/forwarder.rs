//! Sends one client's commands to the shards.

use std::rc::Rc;

use bytes::Bytes;

use super::client_links::{ClientLinks, SendOptions};
use super::layout::Layout;
use super::node::LinkKey;
use super::tracker::Tracker;
use crate::backend::{Dialect, ReplyTo};
use crate::command::Spec;
use crate::resp::Request;
use crate::shard::cluster::SlotSequencer;
use crate::shard::{Place, Shards};

#[derive(Clone)]
pub struct Forwarder {
    pub(in crate::shard) shards: Rc<Shards>,
    pub(in crate::shard) links: ClientLinks,
    /// Takes the commands that do not go straight to their shard, as in a Cluster.
    diversion: Option<Diversion>,
}

type Diversion = Rc<dyn Fn(Place, &ClientLinks, &Bytes, SendOptions, ReplyTo)>;

impl Forwarder {
    pub fn new(
        shards: Rc<Shards>,
        dialect: Dialect,
        client: u64,
        tracker: Option<Rc<Tracker>>,
    ) -> Rc<Self> {
        let number = client as usize % shards.settings.server_connections.max(1);
        let links = ClientLinks {
            key: LinkKey { dialect, number },
            client,
            tracker,
            is_caching_set: false,
        };
        let diversion = shards.cluster.as_ref().map(|_| -> Diversion {
            let sequencer = SlotSequencer::new(Rc::clone(&shards));
            Rc::new(move |slot, links, frame, options, reply_to| {
                sequencer.send(slot, links, frame, options, reply_to);
            })
        });
        Rc::new(Self {
            shards,
            links,
            diversion,
        })
    }

    /// One that finds each command's place as this one does, and then hands it to `diversion`.
    pub(in crate::shard) fn diverted(&self, diversion: Diversion) -> Rc<Self> {
        Rc::new(Self {
            diversion: Some(diversion),
            ..self.clone()
        })
    }

    /// The same, with or without CLIENT CACHING before each command. Order is kept between the two.
    pub fn with_caching(&self, is_set: bool) -> Rc<Self> {
        let mut forwarder = self.clone();
        forwarder.links.is_caching_set = is_set;
        Rc::new(forwarder)
    }

    #[inline]
    pub fn dialect(&self) -> Dialect {
        self.links.key.dialect
    }

    #[inline]
    pub fn shards(&self) -> &Rc<Shards> {
        &self.shards
    }

    /// Commands for one place run in the order of these calls.
    #[inline]
    pub(in crate::shard) fn send(
        &self,
        layout: &Layout,
        place: Place,
        frame: &Bytes,
        options: SendOptions,
        reply_to: ReplyTo,
    ) {
        if let Some(divert) = &self.diversion {
            return divert(place, &self.links, frame, options, reply_to);
        }
        match layout.node(place) {
            Ok(node) => self.links.send(node, frame, options, reply_to),
            Err(refusal) => reply_to.deliver(Ok(refusal)),
        }
    }

    /// For a command on a dedicated connection or an adopted key: no server tracks what it reads.
    pub fn runs_untracked(&self, spec: &Spec, request: &Request) {
        if let Some(tracker) = &self.links.tracker {
            tracker.invalidate_reads(spec, request, self.links.is_caching_set);
        }
    }
}
