//! Which link to a node carries one client's commands.

use std::rc::Rc;

use bytes::Bytes;

use super::node::{LinkKey, Node};
use super::tracker::Tracker;
use crate::backend::{Framing, LARGE_REQUEST_BYTES, Link, NO_CLIENT, Pending, ReplyTo};
use crate::resp::Request;

/// What the sender must know about a command.
#[derive(Debug, Clone, Copy)]
pub struct SendOptions {
    pub has_several_keys: bool,
    pub framing: Framing,
    /// If so, nothing else of its client's may be in flight, since it takes another link.
    pub is_large: bool,
}

impl SendOptions {
    /// For a command that is made from `request`, and whose reply is sure to be one frame.
    #[inline]
    pub fn trusted(request: &Request, has_several_keys: bool) -> Self {
        Self {
            has_several_keys,
            framing: Framing::Trusted,
            is_large: Self::is_large(request),
        }
    }

    #[inline]
    pub fn is_large(request: &Request) -> bool {
        request.frame().len() > LARGE_REQUEST_BYTES
    }
}

#[derive(Clone)]
pub struct ClientLinks {
    pub key: LinkKey,
    pub client: u64,
    /// A client that tracks keys has links of its own.
    pub tracker: Option<Rc<Tracker>>,
    /// Whether CLIENT CACHING applies to the commands.
    pub is_caching_set: bool,
}

impl ClientLinks {
    #[inline]
    pub fn send(&self, node: &Rc<Node>, frame: &Bytes, options: SendOptions, reply_to: ReplyTo) {
        let link = self.link(node, self.client, options.is_large);
        link.send(self.client, frame, options.framing, reply_to);
    }

    /// For a client that has nothing else in flight which the command could overtake.
    pub fn call(&self, node: &Rc<Node>, frame: &Bytes, framing: Framing) -> Pending {
        let link = self.link(node, NO_CLIENT, frame.len() > LARGE_REQUEST_BYTES);
        link.call_framed(frame, framing)
    }

    /// The same for commands that must have nothing between them. Each of `preamble` and `frames`
    /// gets a reply.
    pub fn call_together(
        &self,
        node: &Rc<Node>,
        preamble: &[Bytes],
        frames: &[Bytes],
        framing: Framing,
    ) -> Vec<Pending> {
        // ASKING uses up a CLIENT CACHING, and the other way round.
        if let Some(tracker) = self
            .tracker
            .as_ref()
            .filter(|_| self.is_caching_set && !preamble.is_empty())
        {
            tracker.invalidate_all();
        }
        let is_large = frames.iter().map(Bytes::len).sum::<usize>() > LARGE_REQUEST_BYTES;
        let link = self.link(node, NO_CLIENT, is_large);
        link.call_together(preamble.iter().chain(frames), framing)
    }

    #[inline]
    fn link(&self, node: &Rc<Node>, client: u64, is_large: bool) -> Rc<Link> {
        match &self.tracker {
            None => node.link_for(self.key, client, is_large),
            Some(tracker) => tracker.link(node, self.key.dialect, self.is_caching_set),
        }
    }
}
