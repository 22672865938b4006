//! Commands about the whole key space, or about every server.

use bytes::Bytes;
use futures::future::join_all;

use super::cursor::{self, Walk};
use super::merge::{self, UNEXPECTED_REPLY};
use super::{Answer, Lane, Stop};
use crate::backend::Outcome;
use crate::command::Merge;
use crate::resp::{Request, encode};

/// How often RANDOMKEY is asked while it draws the proxy's own keys.
const RANDOM_KEY_DRAWS: usize = 100;

impl Lane {
    pub async fn ask_every_shard(&self, how: Merge, request: &Request) -> Answer {
        for _ in 0..RANDOM_KEY_DRAWS {
            let reply = merge::merge(how, &self.replies_of_all(request.frame()).await?);
            if how != Merge::RandomKey || !merge::is_own_key(&reply) {
                return Ok(reply);
            }
        }
        Ok(encode::nil(self.dialect().protocol))
    }

    pub async fn ask_any_shard(&self, command: &Bytes) -> Answer {
        self.shards.ready().await;
        let link = self.shards.layout().any_node()?.link(self.track);
        Ok(link.call(command).await?)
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
        let link = nodes[position.shard as usize].link(self.track);
        let reply = link
            .call(&encode::command(&args.collect::<Vec<_>>()))
            .await?;
        if merge::is_error(&reply) {
            return Ok(reply);
        }
        Ok(walk
            .page(position.shard, &reply)
            .unwrap_or(UNEXPECTED_REPLY))
    }

    async fn replies_of_all(&self, command: &Bytes) -> Result<Vec<Bytes>, Stop> {
        let layout = self.shards.layout();
        let calls = layout
            .every_node()?
            .iter()
            .map(|node| node.link(self.track).call(command));
        let mut outcomes: Vec<Outcome> = join_all(calls).await;
        // An unknown outcome is the graver news.
        outcomes.sort_by_key(|outcome| !matches!(outcome, Err(failure) if failure.may_have_run));
        let replies: Result<_, _> = outcomes.into_iter().collect();
        replies.map_err(|failure| match layout.serving.len() {
            1 => failure.into(),
            _ => self.shards.failed_in_part(failure),
        })
    }
}
