//! CLIENT: the proxy's own clients, and never its connections to the shards.

use std::sync::{Arc, Weak};
use std::task::Waker;

use bytes::Bytes;

use super::info::text_reply;
use super::operator::of_type;
use super::{Session, Step};
use crate::command::Client as Verb;
use crate::diagnosis::{Client, Diagnosis, Modes};
use crate::resp::{self, Request, encode, parse_integer};
use crate::server::pool::Pool;
use crate::shard::{Inbox, Refusal};

/// Of a client's name, its library's name and its library's version.
const MAX_NAME_BYTES: usize = 4096;

/// A client's place among its pool's, for as long as it is connected.
pub struct Listing {
    pub client: Arc<Client>,
    pub inbox: Arc<Inbox>,
    diagnosis: Arc<Diagnosis>,
    /// As they were last published.
    modes: Modes,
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
    pub fn new(pool: &Pool, peer: &str, task: Waker) -> Self {
        let (inbox, listen) = (Arc::default(), pool.settings().listen.to_string());
        let client = Arc::new(Client::new(peer, listen, Arc::downgrade(&inbox), task));
        pool.diagnosis.clients.add(&client);
        Self {
            client,
            inbox,
            diagnosis: Arc::clone(&pool.diagnosis),
            modes: Modes::default(),
        }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.diagnosis.clients.remove(self.client.id);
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

    /// Lets other clients see what it is doing.
    #[inline]
    pub fn publish(&mut self) {
        self.listed().set_last_command(self.spec);
        let modes = Modes {
            subscriptions: self.subscriber.as_ref().map(|it| it.counts()),
            queued: self.transaction.queued(),
            redirect: self.tracking.as_ref().map(|it| it.redirect.unwrap_or(0)),
        };
        if modes != self.listing.modes {
            self.listing.modes = modes;
            self.listed().profile().modes = modes;
        }
    }

    pub(super) fn client(&mut self, verb: Verb, request: &Request) -> Result<Step, Refusal> {
        let argument = request.arg(2).unwrap_or_default();
        self.publish();
        Ok(Step::Reply(match verb {
            Verb::Id => encode::integer_reply(self.id() as i64),
            Verb::GetName => match self.listed().profile().name.as_bytes() {
                b"" => encode::nil(self.protocol()),
                name => encode::bulk_reply(name),
            },
            Verb::Info => text_reply(self.listed().describe().as_bytes(), self.protocol()),
            Verb::List => self.list(request)?,
            Verb::Kill => return self.kill(request),
            Verb::Unblock => self.unblock(request)?,
            Verb::SetName => {
                self.set_name(check_name(argument)?);
                encode::OK
            }
            Verb::SetInfo => self.set_info(argument, request.arg(3).unwrap_or_default())?,
            Verb::Reply => self.set_replying(argument).map(|()| encode::OK)?,
            Verb::Hint => encode::OK,
        }))
    }

    /// That of a client of this pool, on any worker.
    pub(super) fn inbox_of(&self, id: u64) -> Option<Weak<Inbox>> {
        Some(self.pool.diagnosis.clients.get(id)?.inbox.clone())
    }

    pub(super) fn set_name(&mut self, name: &[u8]) {
        self.listed().profile().name = String::from_utf8_lossy(name).into_owned();
        self.label = match name {
            b"" => self.listed().peer.as_bytes().into(),
            name => name.into(),
        };
    }

    fn set_info(&self, attribute: &[u8], value: &[u8]) -> Result<Bytes, Refusal> {
        let mut profile = self.listed().profile();
        let field = match &*resp::word(attribute).to_ascii_lowercase() {
            b"lib-name" => &mut profile.library,
            b"lib-ver" => &mut profile.library_version,
            _ => {
                return Err(encode::error(format!(
                    "ERR Unrecognized option {}",
                    encode::quoted(attribute)
                )));
            }
        };
        let value = check_word(&String::from_utf8_lossy(attribute), value)?;
        *field = String::from_utf8_lossy(value).into_owned();
        Ok(encode::OK)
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
        let mut clients = self.pool.diagnosis.clients.all();
        let (filter, values) = (request.arg(2), request.args(3));
        match filter
            .map(|word| resp::word(word).to_ascii_lowercase())
            .as_deref()
        {
            None => {}
            Some(b"id") if values.len() > 0 => {
                let ids: Option<Vec<i64>> = values.map(parse_integer).collect();
                let mut ids = ids.ok_or_else(|| encode::error("ERR Invalid client ID"))?;
                ids.sort_unstable();
                clients.retain(|client| ids.binary_search(&client.id.cast_signed()).is_ok());
            }
            Some(b"type") if values.len() == 1 => {
                let is_of_type = of_type(request.arg(3).unwrap_or_default())?;
                clients.retain(|client| is_of_type(client));
            }
            Some(_) => {
                return Err(encode::error(
                    "ERR the proxy's CLIENT LIST takes only ID id ... or TYPE type",
                ));
            }
        }
        let text: String = clients.iter().map(|client| client.describe()).collect();
        Ok(text_reply(text.as_bytes(), self.protocol()))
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
