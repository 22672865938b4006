//! Commands about the whole key space, or about every server.

use std::rc::Rc;

use bytes::Bytes;
use futures::future::join_all;

use super::cursor::{self, Walk};
use crate::backend::{Dialect, Framing, Outcome};
use crate::command::{Merge, Spec};
use crate::resp::{Aggregate, Request, encode, parse_integer};
use crate::shard::dedicated::Dedicated;
use crate::shard::merge::{self, UNEXPECTED_REPLY};
use crate::shard::routing::Node;
use crate::shard::{Answer, Forwarder, Stop};

/// How often RANDOMKEY is asked while it draws the proxy's own keys.
const RANDOM_KEY_DRAWS: usize = 100;
/// What SLOWLOG GET gives by default.
const SLOWLOG_ENTRIES: i64 = 10;

impl Forwarder {
    pub async fn ask_every_shard(&self, how: Merge, spec: &Spec, request: &Request) -> Answer {
        let framing = Framing::checked_if(spec.may_garble);
        for _ in 0..RANDOM_KEY_DRAWS {
            let replies = self.replies_of_all(how, request.frame(), framing).await?;
            let reply = merge::merge(how, &replies);
            if how == Merge::Newest {
                return Ok(first_entries(&reply, request).unwrap_or(reply));
            }
            if how != Merge::RandomKey || !merge::is_own_key(&reply) {
                return Ok(reply);
            }
        }
        Ok(encode::nil(self.dialect().protocol))
    }

    pub async fn ask_any_shard(&self, command: &Bytes) -> Answer {
        self.shards.ready().await;
        let call = self
            .links
            .call(self.shards.layout().any_node()?, command, Framing::Trusted);
        Ok(call.await?)
    }

    pub async fn scan(&self, request: &Request) -> Answer {
        let layout = self.shards.layout();
        let nodes = layout.every_node()?;
        let walk = Walk {
            shards: nodes.len() as u64,
            layout: layout.stamp,
        };
        let cursor = request.arg(1).and_then(cursor::parse);
        let cursor = cursor.ok_or_else(|| encode::error("ERR invalid cursor"))?;
        let position = walk.position(cursor).ok_or_else(|| {
            encode::error(
                "ERR invalid cursor: the shards have changed since this scan began; start again from 0",
            )
        })?;
        let cursor = position.cursor.to_string();
        let args = [request.name(), cursor.as_bytes()]
            .into_iter()
            .chain(request.args(2));
        let command = encode::command(&args.collect::<Vec<_>>());
        let node = &nodes[position.shard as usize];
        let reply = self.links.call(node, &command, Framing::Trusted).await?;
        if merge::is_error(&reply) {
            return Ok(reply);
        }
        Ok(walk
            .page(position.shard, &reply)
            .unwrap_or(UNEXPECTED_REPLY))
    }

    async fn replies_of_all(
        &self,
        how: Merge,
        command: &Bytes,
        framing: Framing,
    ) -> Result<Vec<Bytes>, Stop> {
        let layout = self.shards.layout();
        let ask = async |node: &Rc<Node>| match how {
            // SCRIPT KILL would wait on the shared connection, behind the script that it is to kill.
            Merge::AnySuccess => ask_on_dedicated(node, command).await,
            _ => self.links.call(node, command, framing).await,
        };
        let mut outcomes = join_all(layout.every_node()?.iter().map(ask)).await;
        // An unknown outcome is the graver news.
        outcomes.sort_by_key(|outcome| !matches!(outcome, Err(failure) if failure.may_have_run));
        let replies: Result<_, _> = outcomes.into_iter().collect();
        replies.map_err(|failure| match layout.serving.len() {
            1 => failure.into(),
            _ => self.shards.failed_in_part(failure),
        })
    }
}

/// As many as SLOWLOG GET asks for. `None` if that is all of them.
fn first_entries(entries: &[u8], request: &Request) -> Option<Bytes> {
    let count = request
        .arg(2)
        .map_or(Some(SLOWLOG_ENTRIES), parse_integer)?;
    let first = Aggregate::open(entries)?.take(count.try_into().ok()?);
    Some(merge::array(&Vec::from_iter(first)))
}

async fn ask_on_dedicated(node: &Rc<Node>, command: &Bytes) -> Outcome {
    let mut dedicated = Dedicated::take(node, Dialect::default()).await?;
    dedicated.queue(command);
    let reply = dedicated.receive().await?;
    dedicated.release();
    Ok(reply)
}
