//! One client's way to the shards.

use std::rc::Rc;

use bytes::Bytes;

use super::cluster::Courier;
use super::layout::Layout;
use super::node::Track;
use super::{Place, Shards};
use crate::backend::{Dialect, Framing, ReplyTo};

pub struct Lane {
    pub(super) shards: Rc<Shards>,
    pub(super) track: Track,
    /// Only in a Cluster.
    courier: Option<Rc<Courier>>,
}

/// What a command needs on its way.
#[derive(Debug, Clone, Copy)]
pub struct Care {
    pub has_several_keys: bool,
    pub framing: Framing,
}

impl Care {
    #[inline]
    pub fn trusted(has_several_keys: bool) -> Self {
        Self {
            has_several_keys,
            framing: Framing::Trusted,
        }
    }
}

impl Lane {
    pub fn new(shards: Rc<Shards>, dialect: Dialect, client_id: u64) -> Rc<Self> {
        let number = client_id as usize % shards.settings.server_connections.max(1);
        let track = Track { dialect, number };
        let courier = shards
            .cluster
            .as_ref()
            .map(|_| Courier::new(Rc::clone(&shards), track));
        Rc::new(Self {
            shards,
            track,
            courier,
        })
    }

    #[inline]
    pub fn dialect(&self) -> Dialect {
        self.track.dialect
    }

    #[inline]
    pub fn shards(&self) -> &Rc<Shards> {
        &self.shards
    }

    /// Commands for one place run in the order of these calls.
    #[inline]
    pub(super) fn send(
        &self,
        layout: &Layout,
        place: Place,
        frame: &Bytes,
        care: Care,
        reply_to: ReplyTo,
    ) {
        if let Some(courier) = &self.courier {
            return courier.send(place, frame, care, reply_to);
        }
        match layout.node(place) {
            Ok(node) => node.link(self.track).send(frame, care.framing, reply_to),
            Err(refusal) => reply_to.deliver(Ok(refusal)),
        }
    }
}
