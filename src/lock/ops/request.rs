//! What a client can ask of the lock service.

use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::lock::wire::{Extension, Id, Terms, Token};

pub const MAX_NAME_BYTES: usize = 1024;

#[derive(Debug)]
pub struct Request {
    pub name: Box<[u8]>,
    pub action: Action,
}

/// A token of `None` is one that no proxy can have given out.
#[derive(Debug)]
pub enum Action {
    Lock(LockRequest),
    /// With only an id, the token is [`Token::NOBODY`].
    Unlock(Option<(Token, Option<Id>)>),
    Extend(Option<Token>, ExtendRequest),
    Info {
        is_full: bool,
    },
    Watch(WatchRequest),
    Break,
    Scan(ScanRequest),
}

#[derive(Debug)]
pub struct LockRequest {
    pub ttl: Duration,
    pub wait: Duration,
    pub keepalive: Option<Duration>,
    pub owner: Rc<[u8]>,
    pub terms: Terms,
    /// For LOCKALL: those after the first, each once.
    pub more_names: Vec<Box<[u8]>>,
    pub received: Instant,
}

#[derive(Debug)]
pub struct WatchRequest {
    pub fence: u64,
    pub wait: Duration,
    pub received: Instant,
}

#[derive(Debug)]
pub struct ExtendRequest {
    pub extension: Extension,
    pub keepalive: Option<Duration>,
}

#[derive(Debug)]
pub struct ScanRequest {
    pub cursor: u64,
    pub pattern: Vec<u8>,
    pub page_size: usize,
}
