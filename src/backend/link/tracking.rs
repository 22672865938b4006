//! A link on which the server tracks one client's keys, for that client's cache.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;

use super::{Outcome, Recipient};
use crate::backend::{Backend, Connection, Dialect, Error};
use crate::resp::{self, Aggregate, Malformed, Protocol, encode};

pub trait InvalidationListener {
    /// `keys` is the frame of an array of names.
    fn invalidate(&self, keys: &[u8]);
    fn invalidate_all(&self);
    /// The server has stopped tracking, until the link is used again.
    fn connection_lost(&self);
}

pub struct Tracking {
    /// What follows CLIENT TRACKING ON.
    options: Rc<[Vec<u8>]>,
    pub(super) listener: Rc<dyn InvalidationListener>,
    /// A CLIENT CACHING for the next command.
    pub(super) caching: Cell<Option<Bytes>>,
}

impl Tracking {
    pub fn new(options: Rc<[Vec<u8>]>, listener: Rc<dyn InvalidationListener>) -> Rc<Self> {
        let caching = Cell::default();
        Rc::new(Self {
            options,
            listener,
            caching,
        })
    }

    /// RESP2 has no pushes, so they are then redirected to a second connection, which is returned.
    pub(super) async fn enable(
        &self,
        connection: &mut Connection,
        backend: &Backend,
        protocol: Protocol,
    ) -> Result<Option<Connection>, Error> {
        let mut args = ["CLIENT", "TRACKING", "ON"].map(Vec::from).to_vec();
        args.extend_from_slice(&self.options);
        let mut second = None;
        if protocol == Protocol::Resp2 {
            let dialect = Dialect {
                protocol: Protocol::Resp3,
                db: 0,
            };
            let second = second.insert(backend.connect(dialect).await?);
            let id = demand(second, &["CLIENT", "ID"]).await?;
            let id = id.strip_prefix(b":").ok_or(Malformed)?.trim_ascii_end();
            args.extend([b"REDIRECT".into(), id.into()]);
        }
        demand(connection, &args).await?;
        Ok(second)
    }

    pub(super) fn read_pushes(
        &self,
        second: &mut Connection,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        while let Poll::Ready(push) = second.poll_frame(cx)? {
            self.take_push(Some(&push));
        }
        Ok(())
    }

    /// `None` stands for pushes that may have been lost.
    pub(super) fn take_push(&self, push: Option<&[u8]>) {
        let Some(mut members) = push.and_then(Aggregate::open) else {
            return self.listener.invalidate_all();
        };
        if members.next() == Some(b"$10\r\ninvalidate\r\n") {
            match members.next() {
                Some(keys @ [b'*', b'0'..=b'9', ..]) => self.listener.invalidate(keys),
                _ => self.listener.invalidate_all(),
            }
        }
    }
}

/// Takes the reply to CLIENT CACHING. If that is refused, the next command may go untracked.
impl Recipient for Tracking {
    fn deliver(&self, _: u64, outcome: Outcome) {
        if outcome.is_ok_and(|reply| reply != encode::OK) {
            self.listener.invalidate_all();
        }
    }
}

async fn demand(connection: &mut Connection, args: &[impl AsRef<[u8]>]) -> Result<Bytes, Error> {
    connection.output.push(&encode::command(args));
    let reply = connection.receive().await?;
    match resp::error_text(&reply) {
        Some(text) => Err(Error::TrackingRefused(
            String::from_utf8_lossy(text).into_owned(),
        )),
        None => Ok(reply),
    }
}
