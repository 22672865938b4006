//! A client's subscriptions.
//!
//! A subscriber listens on every shard, on connections of its own, and a message is published on
//! one. So it hears each message once, also from scripts and keyspace notifications. A Cluster
//! repeats published messages on all its nodes, so there they are taken from the first node only.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, try_join_all};

use crate::backend::Dialect;
use crate::command::{Subscription, Topic};
use crate::memory::Charge;
use crate::resp::{Aggregate, Protocol, Request, encode};
use crate::shard::dedicated::Dedicated;
use crate::shard::merge::{is_error, text};
use crate::shard::routing::{Layout, RoleWatch};
use crate::shard::{Answer, Forwarder, Refusal, Stop};

/// Of all the names that one client is subscribed to.
const MAX_NAME_BYTES: usize = 64 * 1024 * 1024;
/// What keeping a name costs beyond its own bytes.
const OVERHEAD_BYTES: usize = 64;
/// Channels on which each node of a Cluster tells of its own keys only.
const LOCAL_CHANNELS: [&[u8]; 3] = [b"__keyspace@", b"__keyevent@", b"__subkey"];

/// The one feed that carries a name, or `None` for all of them.
type Carrier = Option<usize>;

#[derive(Default)]
pub struct Subscriber {
    feeds: Vec<Feed>,
    /// By topic.
    names: [BTreeMap<Vec<u8>, Carrier>; 3],
    name_bytes: usize,
    charge: Charge,
    layout_replaced: Option<LocalBoxFuture<'static, ()>>,
    /// The feed that is read first, so that a busy one starves no other.
    turn: usize,
    is_lost: bool,
}

struct Feed {
    dedicated: Dedicated,
    /// Whether its published messages are copies of another feed's.
    repeats: bool,
    _role_watch: Rc<RoleWatch>,
}

/// What a feed said while it took a change.
#[derive(Default)]
struct FeedReplies {
    messages: Vec<Bytes>,
    message_bytes: usize,
    charge: Charge,
    has_confirmed: bool,
    error: Option<Bytes>,
}

impl Subscriber {
    pub fn is_subscribed(&self) -> bool {
        self.names.iter().any(|names| !names.is_empty())
    }

    /// Of channels, patterns and shard channels.
    pub fn counts(&self) -> [usize; 3] {
        self.names.each_ref().map(BTreeMap::len)
    }

    /// The confirmations, with any messages that came meanwhile.
    pub async fn change(
        &mut self,
        forwarder: &Forwarder,
        change: Subscription,
        verb: &str,
        request: &Request,
    ) -> Answer {
        let (Subscription::Add(topic) | Subscription::Remove(topic)) = change;
        let mut names: Vec<Vec<u8>> = request.args(1).map(<[u8]>::to_vec).collect();
        if names.is_empty() {
            names.extend(self.names[topic as usize].keys().cloned());
        }
        let protocol = forwarder.dialect().protocol;
        let changed_names = self.changed_names(forwarder, change, &names).await?;
        let messages = self.tell_feeds(verb, &changed_names).await?;
        let mut replies = vec![self.confirm(change, verb, &names, &changed_names, protocol)];
        replies.extend(
            messages
                .into_iter()
                .map(|message| pushed(message, protocol)),
        );
        if let Subscription::Remove(_) = change {
            replies.rotate_left(1);
        }
        Ok(replies.concat().into())
    }

    /// The next message, or `None` once some may have been missed.
    pub fn poll_message(
        &mut self,
        cx: &mut Context<'_>,
        forwarder: &Forwarder,
    ) -> Poll<Option<Bytes>> {
        if self.is_lost || !self.covers_every_shard(cx, forwarder) {
            return Poll::Ready(None);
        }
        for _ in 0..self.feeds.len() {
            self.turn = (self.turn + 1) % self.feeds.len();
            let feed = &mut self.feeds[self.turn];
            while let Poll::Ready(frame) = feed.dedicated.poll_frame(cx) {
                match frame {
                    Ok(frame) if feed.is_copy(&frame) => {}
                    Ok(frame) if is_message(&frame) => {
                        return Poll::Ready(Some(pushed(frame, forwarder.dialect().protocol)));
                    }
                    // Such as the unsubscription from a shard channel whose slot has moved.
                    _ => return Poll::Ready(None),
                }
            }
        }
        Poll::Pending
    }

    fn covers_every_shard(&mut self, cx: &mut Context<'_>, forwarder: &Forwarder) -> bool {
        while self
            .layout_replaced
            .as_mut()
            .is_none_or(|end| end.poll_unpin(cx).is_ready())
        {
            let layout = forwarder.shards.layout();
            let listened = self.feeds.iter().map(|feed| &feed.dedicated.node.address);
            if !listened.eq(layout.serving.iter().map(|node| &node.address)) {
                return false;
            }
            self.layout_replaced = Some(Box::pin(layout.replaced()));
        }
        true
    }

    /// The names for which the change is one, each with its carrier.
    async fn changed_names<'a>(
        &mut self,
        forwarder: &Forwarder,
        change: Subscription,
        names: &'a [Vec<u8>],
    ) -> Result<BTreeMap<&'a [u8], Carrier>, Stop> {
        let topic = match change {
            Subscription::Add(topic) => topic,
            Subscription::Remove(topic) => {
                let known =
                    |name: &'a Vec<u8>| Some((&name[..], *self.names[topic as usize].get(name)?));
                return Ok(names.iter().filter_map(known).collect());
            }
        };
        if self.name_bytes + names.iter().map(|name| cost(name)).sum::<usize>() > MAX_NAME_BYTES {
            let text = format!(
                "ERR too many subscriptions (the limit is {MAX_NAME_BYTES} bytes of names)"
            );
            return Err(encode::error(text).into());
        }
        if topic == Topic::ShardChannel {
            forwarder.shards.refresh_layout().await;
        }
        let layout = forwarder.shards.layout();
        if self.feeds.is_empty() {
            self.feeds = open_feeds(&layout).await?;
        }
        let new = names
            .iter()
            .filter(|name| !self.names[topic as usize].contains_key(*name));
        new.map(|name| Ok((&name[..], self.carrier(&layout, topic, name)?)))
            .collect()
    }

    fn carrier(&self, layout: &Layout, topic: Topic, name: &[u8]) -> Result<Carrier, Refusal> {
        if topic != Topic::ShardChannel || !layout.is_cluster() {
            return Ok(None);
        }
        let node = layout.node(layout.locate(name)?)?;
        let feed = self
            .feeds
            .iter()
            .position(|feed| feed.dedicated.node.address == node.address);
        feed.map(Some)
            .ok_or_else(|| encode::error("TRYAGAIN the cluster's nodes have changed"))
    }

    /// Returns the messages that came before the confirmations.
    async fn tell_feeds(
        &mut self,
        verb: &str,
        changed_names: &BTreeMap<&[u8], Carrier>,
    ) -> Result<Vec<Bytes>, Stop> {
        let tell = self.feeds.iter_mut().enumerate().map(|(index, feed)| {
            let carried_by = |carrier| {
                changed_names
                    .iter()
                    .filter(move |(_, c)| **c == carrier)
                    .map(|(name, _)| *name)
            };
            // Shard channels go one by one, since a command's must all be in one slot.
            let mut groups: Vec<Vec<&[u8]>> =
                carried_by(Some(index)).map(|name| vec![name]).collect();
            groups.push(carried_by(None).collect());
            groups.retain(|names| !names.is_empty());
            feed.tell(verb, groups)
        });
        let replies = try_join_all(tell)
            .await
            .inspect_err(|_| self.is_lost = true)?;
        let error = replies.iter().find_map(|replies| replies.error.clone());
        let has_changed = replies.iter().any(|replies| replies.has_confirmed);
        let messages: Vec<Bytes> = replies
            .into_iter()
            .flat_map(|replies| replies.messages)
            .collect();
        match error {
            None => Ok(messages),
            Some(error) => {
                self.is_lost = has_changed || !messages.is_empty();
                Err(error.into())
            }
        }
    }

    /// Records the change, and words it as Redis does.
    fn confirm(
        &mut self,
        change: Subscription,
        verb: &str,
        names: &[Vec<u8>],
        changed_names: &BTreeMap<&[u8], Carrier>,
        protocol: Protocol,
    ) -> Bytes {
        let (Subscription::Add(topic) | Subscription::Remove(topic)) = change;
        let mut out = BytesMut::new();
        let mut confirm = |name: Bytes, count: usize| {
            encode::line(&mut out, push_kind(protocol), 3);
            encode::bulk(&mut out, verb.as_bytes());
            out.extend_from_slice(&name);
            encode::integer(&mut out, count);
        };
        if names.is_empty() {
            confirm(encode::nil(protocol), self.count(topic));
        }
        for name in names {
            let known = &mut self.names[topic as usize];
            match (change, changed_names.get(&name[..])) {
                (Subscription::Add(_), Some(carrier)) if !known.contains_key(name) => {
                    known.insert(name.clone(), *carrier);
                    self.name_bytes += cost(name);
                }
                (Subscription::Remove(_), _) if known.remove(name).is_some() => {
                    self.name_bytes -= cost(name);
                }
                _ => {}
            }
            confirm(encode::bulk_reply(name), self.count(topic));
        }
        self.charge.set(self.name_bytes);
        out.freeze()
    }

    /// Redis counts channels and patterns together, and shard channels apart.
    fn count(&self, topic: Topic) -> usize {
        let of = |topic: Topic| self.names[topic as usize].len();
        match topic {
            Topic::ShardChannel => of(topic),
            _ => of(Topic::Channel) + of(Topic::Pattern),
        }
    }
}

impl Feed {
    async fn tell(&mut self, verb: &str, groups: Vec<Vec<&[u8]>>) -> Result<FeedReplies, Stop> {
        for names in &groups {
            self.dedicated
                .queue(&encode::command(&[&[verb.as_bytes()], &names[..]].concat()));
        }
        let mut replies = FeedReplies::default();
        for names in groups {
            let mut owed = names.len();
            while owed > 0 {
                let frame = self
                    .dedicated
                    .receive()
                    .await
                    .map_err(Stop::before_sending)?;
                if is_error(&frame) {
                    (replies.error, owed) = (Some(frame), 0);
                } else if member(&frame, 0) == Some(verb.as_bytes()) {
                    (replies.has_confirmed, owed) = (true, owed - 1);
                } else if !is_message(&frame) {
                    (replies.has_confirmed, replies.error) = (
                        true,
                        Some(encode::error("TRYAGAIN a shard channel has moved")),
                    );
                } else if !self.is_copy(&frame) {
                    replies.message_bytes += cost(&frame);
                    replies.charge.set(replies.message_bytes);
                    replies.messages.push(frame);
                }
            }
        }
        Ok(replies)
    }

    fn is_copy(&self, frame: &[u8]) -> bool {
        let channel = match member(frame, 0).filter(|_| self.repeats) {
            Some(b"message") => member(frame, 1),
            Some(b"pmessage") => member(frame, 2),
            _ => None,
        };
        channel.is_some_and(|channel| {
            !LOCAL_CHANNELS
                .iter()
                .any(|local| channel.starts_with(local))
        })
    }
}

/// Always in RESP2: messages have one shape in both protocols, and HELLO may change the client's.
async fn open_feeds(layout: &Layout) -> Result<Vec<Feed>, Stop> {
    let open = async |(index, node): (usize, &Rc<_>)| {
        let mut dedicated = Dedicated::take(node, Dialect::default()).await?;
        Ok(Feed {
            _role_watch: dedicated.fail_on_demotion(),
            dedicated,
            repeats: layout.is_cluster() && index > 0,
        })
    };
    try_join_all(layout.every_node()?.iter().enumerate().map(open)).await
}

fn cost(name: &[u8]) -> usize {
    name.len() + OVERHEAD_BYTES
}

fn member(frame: &[u8], index: usize) -> Option<&[u8]> {
    text(Aggregate::open(frame)?.nth(index)?)
}

fn is_message(frame: &[u8]) -> bool {
    matches!(
        member(frame, 0),
        Some(b"message" | b"pmessage" | b"smessage")
    )
}

fn push_kind(protocol: Protocol) -> u8 {
    match protocol {
        Protocol::Resp2 => b'*',
        Protocol::Resp3 => b'>',
    }
}

fn pushed(message: Bytes, protocol: Protocol) -> Bytes {
    match protocol {
        Protocol::Resp2 => message,
        Protocol::Resp3 => [&[push_kind(protocol)], &message[1..]].concat().into(),
    }
}
