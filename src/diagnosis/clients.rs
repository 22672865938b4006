//! A pool's clients, as those on other workers and the status page see them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::Waker;

use super::{guard, name_of, row_of};
use crate::backend::Dialect;
use crate::command::Spec;
use crate::metrics::clock;
use crate::resp::Protocol;
use crate::shard::Inbox;

const NO_COMMAND: usize = usize::MAX;
const NOT_BLOCKED: u64 = u64::MAX;

#[derive(Debug, Default)]
pub struct Clients(Mutex<BTreeMap<u64, Arc<Client>>>);

impl Clients {
    pub fn add(&self, client: &Arc<Client>) {
        guard(&self.0).insert(client.id, Arc::clone(client));
    }

    pub fn remove(&self, id: u64) {
        guard(&self.0).remove(&id);
    }

    pub fn get(&self, id: u64) -> Option<Arc<Client>> {
        guard(&self.0)
            .get(&id)
            .filter(|it| !it.is_killed())
            .cloned()
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Client>> {
        let clients = guard(&self.0);
        clients
            .values()
            .filter(|it| !it.is_killed())
            .cloned()
            .collect()
    }
}

/// Its own worker writes the figures as it goes, and never waits for a reader.
#[derive(Debug)]
pub struct Client {
    pub id: u64,
    pub peer: String,
    pub listen: String,
    pub inbox: Weak<Inbox>,
    task: Waker,
    connected_us: u64,
    active_us: AtomicU64,
    last_command: AtomicUsize,
    /// The number of the request that waits because it asked to.
    blocked_request: AtomicU64,
    buffers: [AtomicUsize; 4],
    is_killed: AtomicBool,
    is_to_unblock: AtomicBool,
    profile: Mutex<Profile>,
}

/// What seldom changes.
#[derive(Debug, Default)]
pub struct Profile {
    pub name: String,
    pub user: String,
    pub library: String,
    pub library_version: String,
    pub dialect: Dialect,
    pub modes: Modes,
    /// It has used an adopted key, whose value is as secret as a token.
    pub has_secret_values: bool,
    unblocking: Option<(u64, Unblocking)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Modes {
    /// Channels, patterns and shard channels.
    pub subscriptions: Option<[usize; 3]>,
    /// The commands since MULTI.
    pub queued: Option<usize>,
    /// For a client that tracks keys: whom it redirects to, or 0.
    pub redirect: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Buffers {
    /// Read from the socket, and not yet taken as requests.
    pub input_bytes: usize,
    pub unanswered: usize,
    pub unanswered_bytes: usize,
    /// Replies that the client has not read.
    pub output_bytes: usize,
}

/// How CLIENT UNBLOCK ends a wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unblocking {
    AsTimeout,
    AsError,
}

impl Client {
    pub fn new(peer: &str, listen: String, inbox: Weak<Inbox>, task: Waker) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let now_us = clock::now_us();
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            peer: peer.to_owned(),
            listen,
            inbox,
            task,
            connected_us: now_us,
            active_us: now_us.into(),
            last_command: NO_COMMAND.into(),
            blocked_request: NOT_BLOCKED.into(),
            buffers: Default::default(),
            is_killed: false.into(),
            is_to_unblock: false.into(),
            profile: Mutex::default(),
        }
    }

    pub fn profile(&self) -> MutexGuard<'_, Profile> {
        guard(&self.profile)
    }

    #[inline]
    pub fn set_active(&self, now_us: u64) {
        self.active_us.store(now_us, Relaxed);
    }

    #[inline]
    pub fn set_last_command(&self, spec: Option<&Spec>) {
        self.last_command
            .store(spec.map_or(NO_COMMAND, row_of), Relaxed);
    }

    #[inline]
    pub fn set_work(&self, buffers: Buffers, blocked_request: Option<u64>) {
        let [input, unanswered, unanswered_bytes, output] = &self.buffers;
        input.store(buffers.input_bytes, Relaxed);
        unanswered.store(buffers.unanswered, Relaxed);
        unanswered_bytes.store(buffers.unanswered_bytes, Relaxed);
        output.store(buffers.output_bytes, Relaxed);
        (self.blocked_request).store(blocked_request.unwrap_or(NOT_BLOCKED), Relaxed);
    }

    pub fn buffers(&self) -> Buffers {
        let [input_bytes, unanswered, unanswered_bytes, output_bytes] =
            self.buffers.each_ref().map(|it| it.load(Relaxed));
        Buffers {
            input_bytes,
            unanswered,
            unanswered_bytes,
            output_bytes,
        }
    }

    pub fn age_seconds(&self) -> u64 {
        seconds_since(self.connected_us)
    }

    pub fn idle_seconds(&self) -> u64 {
        seconds_since(self.active_us.load(Relaxed))
    }

    pub fn last_command(&self) -> Option<&'static str> {
        let row = self.last_command.load(Relaxed);
        (row != NO_COMMAND).then(|| name_of(row))
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked_request.load(Relaxed) != NOT_BLOCKED
    }

    pub fn wake(&self) {
        self.task.wake_by_ref();
    }

    pub fn kill(&self) {
        self.is_killed.store(true, Relaxed);
        self.wake();
    }

    #[inline]
    pub fn is_killed(&self) -> bool {
        self.is_killed.load(Relaxed)
    }

    /// Tells whether it was blocked.
    pub fn unblock(&self, how: Unblocking) -> bool {
        let number = self.blocked_request.load(Relaxed);
        if number != NOT_BLOCKED {
            self.profile().unblocking = Some((number, how));
            self.is_to_unblock.store(true, Release);
            self.wake();
        }
        number != NOT_BLOCKED
    }

    /// With the number of the request that it is meant for, which may have ended since.
    #[inline]
    pub fn take_unblocking(&self) -> Option<(u64, Unblocking)> {
        if !self.is_to_unblock.load(Relaxed) || !self.is_to_unblock.swap(false, Acquire) {
            return None;
        }
        self.profile().unblocking.take()
    }

    /// Its line in CLIENT LIST. Client libraries insist on the numeric fields, so those that mean
    /// nothing here are constants.
    pub fn describe(&self) -> String {
        let (
            Self {
                id, peer, listen, ..
            },
            profile,
        ) = (self, self.profile());
        let Profile {
            name,
            user,
            library,
            library_version,
            dialect,
            modes,
            ..
        } = &*profile;
        let flags = [
            (modes.subscriptions.is_some(), 'P'),
            (modes.queued.is_some(), 'x'),
            (self.is_blocked(), 'b'),
            (modes.redirect.is_some(), 't'),
        ];
        let flags: String = flags.iter().filter(|it| it.0).map(|it| it.1).collect();
        let flags = if flags.is_empty() { "N" } else { &flags };
        let [sub, psub, ssub] = modes.subscriptions.unwrap_or_default();
        let multi = modes.queued.map_or(-1, |count| count as i64);
        let redirect = modes.redirect.map_or(-1, u64::cast_signed);
        let Buffers {
            input_bytes,
            unanswered,
            unanswered_bytes,
            output_bytes,
        } = self.buffers();
        let total = input_bytes + unanswered_bytes + output_bytes;
        let events = if output_bytes > 0 { "rw" } else { "r" };
        let resp = if dialect.protocol == Protocol::Resp3 {
            3
        } else {
            2
        };
        let (age, idle, db) = (self.age_seconds(), self.idle_seconds(), dialect.db);
        let command = self.last_command().unwrap_or("NULL");
        format!(
            "id={id} addr={peer} laddr={listen} fd=-1 name={name} age={age} idle={idle} \
             flags={flags} db={db} sub={sub} psub={psub} ssub={ssub} multi={multi} \
             qbuf={input_bytes} qbuf-free=0 argv-mem={unanswered_bytes} obl=0 oll={unanswered} \
             omem={output_bytes} tot-mem={total} events={events} cmd={command} user={user} \
             redir={redirect} resp={resp} lib-name={library} lib-ver={library_version}\n"
        )
    }
}

fn seconds_since(time_us: u64) -> u64 {
    clock::now_us().saturating_sub(time_us) / 1_000_000
}
