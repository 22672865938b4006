//! Sends one client's commands to the shards.

use std::rc::Rc;

use bytes::Bytes;

use crate::backend::{Dialect, Framing, ReplyTo};
use crate::shard::cluster::SlotSequencer;
use crate::shard::routing::Layout;
use crate::shard::routing::LinkKey;
use crate::shard::{Place, Shards};

pub struct Forwarder {
    pub(in crate::shard) shards: Rc<Shards>,
    pub(in crate::shard) link_key: LinkKey,
    /// Only in a Cluster.
    sequencer: Option<Rc<SlotSequencer>>,
}

/// What the sender must know about a command.
#[derive(Debug, Clone, Copy)]
pub struct SendOptions {
    pub has_several_keys: bool,
    pub framing: Framing,
}

impl SendOptions {
    #[inline]
    pub fn trusted(has_several_keys: bool) -> Self {
        Self {
            has_several_keys,
            framing: Framing::Trusted,
        }
    }
}

impl Forwarder {
    pub fn new(shards: Rc<Shards>, dialect: Dialect, client_id: u64) -> Rc<Self> {
        let number = client_id as usize % shards.settings.server_connections.max(1);
        let link_key = LinkKey { dialect, number };
        let sequencer = shards
            .cluster
            .as_ref()
            .map(|_| SlotSequencer::new(Rc::clone(&shards), link_key));
        Rc::new(Self {
            shards,
            link_key,
            sequencer,
        })
    }

    #[inline]
    pub fn dialect(&self) -> Dialect {
        self.link_key.dialect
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
        if let Some(sequencer) = &self.sequencer {
            return sequencer.send(place, frame, options, reply_to);
        }
        match layout.node(place) {
            Ok(node) => node
                .link(self.link_key)
                .send(frame, options.framing, reply_to),
            Err(refusal) => reply_to.deliver(Ok(refusal)),
        }
    }
}
