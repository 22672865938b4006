//! The lock commands in RESP: their forms, and their replies.

mod parse;
mod render;

use bytes::Bytes;

use super::ops::{Action, Request, UndeliveredGrant};
use super::wire::quick_hash;
use crate::resp::Protocol;

pub use render::render;

#[derive(Debug)]
pub struct Command {
    pub(super) request: Request,
    pub(super) protocol: Protocol,
}

/// What the rules of order on a connection need to know of a command.
pub enum Verb {
    Lock { waits: bool },
    Unlock,
    Other,
}

pub struct Reply {
    pub frame: Bytes,
    pub grant: Option<UndeliveredGrant>,
}

impl Command {
    pub fn name_hash(&self) -> u64 {
        quick_hash(&self.request.name)
    }

    pub fn verb(&self) -> Verb {
        match &self.request.action {
            Action::Lock(request) => Verb::Lock {
                waits: !request.wait.is_zero(),
            },
            Action::Unlock(_) => Verb::Unlock,
            _ => Verb::Other,
        }
    }
}
