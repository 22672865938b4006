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
    Lock {
        waits: bool,
        has_several_names: bool,
    },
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

    /// Of every lock that it is for. LOCKSCAN has one, which is empty.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let more = match &self.request.action {
            Action::Lock(request) => &request.more_names[..],
            _ => &[],
        };
        [&self.request.name].into_iter().chain(more).map(|it| &**it)
    }

    pub fn is_full_info(&self) -> bool {
        matches!(self.request.action, Action::Info { is_full: true })
    }

    pub fn is_extend(&self) -> bool {
        matches!(self.request.action, Action::Extend { .. })
    }

    pub fn verb(&self) -> Verb {
        match &self.request.action {
            Action::Lock(request) => Verb::Lock {
                waits: !request.wait.is_zero(),
                has_several_names: !request.more_names.is_empty(),
            },
            // Like a wait, it holds back the data commands after it, and ends with its client.
            Action::Watch(_) => Verb::Lock {
                waits: true,
                has_several_names: false,
            },
            Action::Unlock(_) => Verb::Unlock,
            _ => Verb::Other,
        }
    }
}
