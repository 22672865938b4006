//! Ends a blocked command with CLIENT UNBLOCK. Its connection stays open, so an element that the
//! server has popped at that very moment still arrives.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;

use crate::backend::Backoff;
use crate::resp::encode;
use crate::shard::merge;
use crate::shard::routing::{LinkKey, Node};

/// About two seconds' worth. The command may not have reached the server yet.
const MAX_TRIES: usize = 14;

pub struct Unblocker {
    node: Rc<Node>,
    link_key: LinkKey,
    /// The blocked connection's reply to CLIENT INFO.
    client_info: Bytes,
    has_asked: Cell<bool>,
}

impl Unblocker {
    pub fn new(node: Rc<Node>, link_key: LinkKey, client_info: Bytes) -> Self {
        Self {
            node,
            link_key,
            client_info,
            has_asked: Cell::new(false),
        }
    }

    /// If so, the request may still be on its way, and would hit the connection's next user.
    pub fn has_asked(&self) -> bool {
        self.has_asked.get()
    }

    pub fn has_caused(&self, reply: &[u8]) -> bool {
        self.has_asked() && reply.starts_with(b"-UNBLOCKED ")
    }

    /// Tells whether the server has ended the command.
    pub async fn unblock(&self) -> bool {
        let mut backoff = Backoff::default();
        for _ in 0..MAX_TRIES {
            match self.try_once().await {
                Ok(true) => return true,
                Ok(false) => tokio::time::sleep(backoff.next_pause()).await,
                // A busy server answers again once its script has ended.
                Err(refusal) if refusal.starts_with(b"-BUSY ") => {
                    tokio::time::sleep(backoff.next_pause()).await;
                }
                Err(refusal) => {
                    self.warn(&refusal);
                    break;
                }
            }
        }
        false
    }

    async fn try_once(&self) -> Result<bool, Bytes> {
        let ours = identity(&self.client_info).ok_or_else(|| self.client_info.clone())?;
        let id = ours
            .split(' ')
            .next()
            .unwrap_or_default()
            .trim_start_matches("id=");
        // The address may lead to another server by now, where this id is somebody else's.
        let listed = self.ask(&["CLIENT", "LIST", "ID", id]).await?;
        if identity(&listed) != Some(ours) {
            return Err(encode::error("the server no longer lists the connection"));
        }
        self.has_asked.set(true);
        let reply = self.ask(&["CLIENT", "UNBLOCK", id, "ERROR"]).await?;
        Ok(merge::integer(&reply) == Some(1))
    }

    async fn ask(&self, command: &[&str]) -> Result<Bytes, Bytes> {
        let call = self
            .node
            .link(self.link_key)
            .call(&encode::command(command));
        let reply = call.await.map_err(|failure| failure.reply())?;
        if merge::is_error(&reply) {
            Err(reply)
        } else {
            Ok(reply)
        }
    }

    fn warn(&self, refusal: &[u8]) {
        let backend = &self.node.backend;
        if !self.node.has_refused_unblock.replace(true) {
            tracing::warn!(
                "{} cannot end a blocking command safely, which needs CLIENT INFO, LIST and UNBLOCK: {}",
                backend.title(),
                encode::quoted(refusal.trim_ascii_end())
            );
        }
    }
}

/// The fields that never change for a connection: its id, addresses and descriptor.
fn identity(description: &[u8]) -> Option<&str> {
    let text = str::from_utf8(merge::text(description)?).ok()?;
    Some(text.split_once(" name=")?.0)
}
