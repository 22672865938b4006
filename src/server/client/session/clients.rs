//! CLIENT: the proxy's own clients, and never its connections to the shards.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

use bytes::Bytes;

use super::Session;
use super::info::text_reply;
use crate::backend::Dialect;
use crate::command::Client;
use crate::config;
use crate::metrics::PoolMetrics;
use crate::resp::{self, Protocol, Request, encode, parse_integer};
use crate::shard::{Inbox, Refusal};

/// Of a client's name, its library's name and its library's version.
const MAX_NAME_BYTES: usize = 4096;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);
/// The clients of every worker, by id.
static DIRECTORY: Mutex<BTreeMap<u64, Entry>> = Mutex::new(BTreeMap::new());

pub struct Entry {
    /// Identifies its pool on every worker, also after a rename.
    pool: Arc<PoolMetrics>,
    listen: String,
    peer: String,
    since: Instant,
    name: String,
    library: String,
    library_version: String,
    pub dialect: Dialect,
    inbox: Weak<Inbox>,
}

/// A client's place in the directory, for as long as it is connected.
pub struct Listing {
    pub id: u64,
    pub inbox: Arc<Inbox>,
}

/// What CLIENT REPLY has asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replying {
    On,
    Off,
    SkipThisAndNext,
    SkipThis,
}

impl Listing {
    pub fn new(pool: &config::Pool, metrics: &Arc<PoolMetrics>, peer: &str) -> Self {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let inbox = Arc::default();
        let entry = Entry {
            inbox: Arc::downgrade(&inbox),
            pool: Arc::clone(metrics),
            listen: pool.listen.to_string(),
            peer: peer.to_owned(),
            since: Instant::now(),
            name: String::new(),
            library: String::new(),
            library_version: String::new(),
            dialect: Dialect {
                db: pool.data.db.unwrap_or(0),
                protocol: Protocol::Resp2,
            },
        };
        directory().insert(id, entry);
        Self { id, inbox }
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        directory().get_mut(&self.id).map(change)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        directory().remove(&self.id);
    }
}

impl Session {
    /// Call once for each request, when its reply takes its place.
    #[inline]
    pub fn is_reply_muted(&mut self) -> bool {
        let is_push = std::mem::take(&mut self.is_reply_a_push);
        self.replying = match self.replying {
            Replying::On => return false,
            Replying::Off => Replying::Off,
            Replying::SkipThisAndNext => Replying::SkipThis,
            Replying::SkipThis => Replying::On,
        };
        !is_push
    }

    pub(super) fn client(&mut self, verb: Client, request: &Request) -> Result<Bytes, Refusal> {
        let argument = request.arg(2).unwrap_or_default();
        match verb {
            Client::Id => return Ok(encode::integer_reply(self.id() as i64)),
            Client::GetName => {
                let name = self.listing.update(|entry| entry.name.clone());
                let name = name.filter(|name| !name.is_empty());
                return Ok(name.map_or(encode::nil(self.protocol()), |name| {
                    encode::bulk_reply(name.as_bytes())
                }));
            }
            Client::Info => return Ok(self.describe(|id| id == self.id())),
            Client::List => return self.list(request),
            Client::SetName => self.set_name(check_name(argument)?),
            Client::SetInfo => self.set_info(argument, request.arg(3).unwrap_or_default())?,
            Client::Reply => self.set_replying(argument)?,
            Client::Hint => {}
        }
        Ok(encode::OK)
    }

    /// That of a client of this pool, on any worker.
    pub(super) fn inbox_of(&self, id: u64) -> Option<Weak<Inbox>> {
        let directory = directory();
        let entry = directory.get(&id)?;
        Arc::ptr_eq(&entry.pool, &self.pool.metrics).then(|| entry.inbox.clone())
    }

    pub(super) fn set_name(&mut self, name: &[u8]) {
        let label = self.listing.update(|entry| {
            entry.name = String::from_utf8_lossy(name).into_owned();
            if name.is_empty() {
                entry.peer.as_bytes()
            } else {
                name
            }
            .into()
        });
        self.label = label.unwrap_or_default();
    }

    fn set_info(&self, attribute: &[u8], value: &[u8]) -> Result<(), Refusal> {
        let lower = resp::word(attribute).to_ascii_lowercase();
        let field: fn(&mut Entry) -> &mut String = match &*lower {
            b"lib-name" => |entry| &mut entry.library,
            b"lib-ver" => |entry| &mut entry.library_version,
            _ => {
                return Err(encode::error(format!(
                    "ERR Unrecognized option {}",
                    encode::quoted(attribute)
                )));
            }
        };
        let value = check_word(&String::from_utf8_lossy(attribute), value)?;
        self.listing
            .update(|entry| *field(entry) = String::from_utf8_lossy(value).into_owned());
        Ok(())
    }

    fn set_replying(&mut self, mode: &[u8]) -> Result<(), Refusal> {
        self.replying = match &*resp::word(mode).to_ascii_lowercase() {
            b"on" => Replying::On,
            b"skip" if self.replying != Replying::Off => Replying::SkipThisAndNext,
            b"off" | b"skip" => Replying::Off,
            _ => return Err(encode::error("ERR syntax error")),
        };
        Ok(())
    }

    fn list(&self, request: &Request) -> Result<Bytes, Refusal> {
        let Some(filter) = request.arg(2) else {
            return Ok(self.describe(|_| true));
        };
        let mut values = request.args(3);
        match &*resp::word(filter).to_ascii_lowercase() {
            b"id" if values.len() > 0 => {
                let ids: Option<Vec<i64>> = values.map(parse_integer).collect();
                let mut ids = ids.ok_or_else(|| encode::error("ERR Invalid client ID"))?;
                ids.sort_unstable();
                Ok(self.describe(|id| ids.binary_search(&(id as i64)).is_ok()))
            }
            b"type" if values.len() == 1 && values.all(|kind| resp::is_word(kind, "normal")) => {
                Ok(self.describe(|_| true))
            }
            _ => Err(encode::error(
                "ERR the proxy's CLIENT LIST takes only ID id ... or TYPE normal",
            )),
        }
    }

    /// Client libraries insist on the numeric fields, so those that mean nothing here are constants.
    fn describe(&self, is_wanted: impl Fn(u64) -> bool) -> Bytes {
        let mut text = String::new();
        let directory = directory();
        let of_pool = directory
            .iter()
            .filter(|(_, entry)| Arc::ptr_eq(&entry.pool, &self.pool.metrics));
        for (id, entry) in of_pool.filter(|(id, _)| is_wanted(**id)) {
            let Entry {
                peer,
                listen,
                name,
                library,
                library_version,
                ..
            } = entry;
            let (age, db, user) = (
                entry.since.elapsed().as_secs(),
                entry.dialect.db,
                self.user(),
            );
            let resp = if entry.dialect.protocol == Protocol::Resp3 {
                3
            } else {
                2
            };
            let _ = writeln!(
                text,
                "id={id} addr={peer} laddr={listen} fd=-1 name={name} age={age} idle=0 flags=N \
                 db={db} sub=0 psub=0 ssub=0 multi=-1 qbuf=0 qbuf-free=0 argv-mem=0 obl=0 oll=0 \
                 omem=0 tot-mem=0 events=r cmd=NULL user={user} redir=-1 resp={resp} \
                 lib-name={library} lib-ver={library_version}"
            );
        }
        text_reply(text.as_bytes(), self.protocol())
    }
}

pub fn check_name(name: &[u8]) -> Result<&[u8], Refusal> {
    check_word("Client names", name)
}

fn check_word<'a>(what: &str, word: &'a [u8]) -> Result<&'a [u8], Refusal> {
    if word.len() > MAX_NAME_BYTES {
        Err(encode::error(format!(
            "ERR {what} cannot be longer than {MAX_NAME_BYTES} bytes."
        )))
    } else if !word.iter().all(u8::is_ascii_graphic) {
        Err(encode::error(format!(
            "ERR {what} cannot contain spaces, newlines or special characters."
        )))
    } else {
        Ok(word)
    }
}

fn directory() -> MutexGuard<'static, BTreeMap<u64, Entry>> {
    DIRECTORY.lock().unwrap_or_else(PoisonError::into_inner)
}
