//! What a client is sent unasked: invalidations, and the messages of its subscriptions.

use std::task::{Context, Poll};

use bytes::Bytes;

use super::Session;
use crate::resp::{Protocol, encode};
use crate::server::client::replies::Replies;
use crate::shard::Notice;

impl Session {
    /// The next frames to push, or `None` once the client must be closed, as it may have missed some.
    /// `has_later` says that a request has been taken which has no place in `replies` yet.
    #[inline]
    pub fn poll_message(
        &mut self,
        cx: &mut Context<'_>,
        replies: &Replies,
        has_later: bool,
    ) -> Poll<Option<Bytes>> {
        if !std::mem::replace(&mut self.has_set_waker, true) {
            self.listing.inbox.set_waker(cx.waker());
        }
        if self.tracking.is_some() || self.listing.inbox.has_notices() {
            let shards = self.forwarder.shards();
            let is_complete = self
                .tracking
                .as_ref()
                .is_none_or(|it| it.tracker.is_complete(cx, shards));
            let frames = self.invalidations(replies, has_later);
            if !frames.is_empty() {
                return Poll::Ready(Some(frames.into()));
            } else if !is_complete {
                return Poll::Ready(None);
            }
        }
        match &mut self.subscriber {
            Some(subscriber) => subscriber.poll_message(cx, &self.forwarder),
            None => Poll::Pending,
        }
    }

    fn invalidations(&mut self, replies: &Replies, has_later: bool) -> Vec<u8> {
        // A subscriber is not one while it changes its subscriptions.
        if has_later && self.protocol() == Protocol::Resp2 && self.subscriber.is_none() {
            return Vec::new();
        }
        let inbox = &self.listing.inbox;
        let new = inbox.take();
        let mut notices = Vec::new();
        if let Some(tracking) = self.tracking.as_mut().filter(|it| it.redirect.is_none()) {
            let owed = replies.owed();
            let next_request = owed.end + u64::from(has_later);
            notices = tracking.repeats.take_due(owed.start);
            for notice in new.iter().filter(|_| owed.start < next_request) {
                tracking.repeats.add(next_request, notice.clone());
            }
        }
        notices.extend(new);
        notices
            .iter()
            .flat_map(|notice| self.frame_of(notice))
            .collect()
    }

    /// As in Redis, a client that speaks RESP2 gets invalidations only while it is a subscriber.
    fn frame_of(&self, notice: &Notice) -> Vec<u8> {
        let protocol = self.protocol();
        let keys = match notice {
            Notice::Keys(keys) => keys.clone(),
            Notice::AllKeys => encode::nil(protocol),
            Notice::RedirectBroken if protocol == Protocol::Resp2 => return Vec::new(),
            Notice::RedirectBroken => {
                let id = self.redirect_id();
                return format!(">2\r\n$21\r\ntracking-redir-broken\r\n:{id}\r\n").into();
            }
        };
        let start: &[u8] = match protocol {
            Protocol::Resp3 => b">2\r\n$10\r\ninvalidate\r\n",
            Protocol::Resp2 if self.subscriber.is_none() => return Vec::new(),
            Protocol::Resp2 => b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n",
        };
        [start, &keys].concat()
    }
}
