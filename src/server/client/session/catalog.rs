//! COMMAND: a shard's account of its commands, with the proxy's own added.

use std::rc::Rc;

use bytes::{Bytes, BytesMut};

use super::permission::unknown_subcommand;
use super::{Session, Step};
use crate::command::{Catalog, MANUAL, Page};
use crate::resp::{Aggregate, Protocol, Request, encode};
use crate::shard::merge;

impl Session {
    pub(super) fn catalog(&self, verb: Catalog, request: Request) -> Step {
        if verb == Catalog::All && request.count() > 1 {
            return Step::Reply(unknown_subcommand("command", &request));
        }
        let (shards, dialect) = (Rc::clone(self.forwarder.shards()), self.forwarder.dialect());
        let request = request.detached();
        Step::answer(async move {
            let theirs = match shards.ask_briefly(dialect, request.frame()).await {
                Ok(reply) if merge::is_error(&reply) => return Ok(reply),
                Ok(reply) => reply,
                // redis-cli asks for the docs at its start, and locks work without any shard.
                Err(_) if shards.is_empty() || verb == Catalog::Docs => Bytes::new(),
                Err(stop) => return Err(stop),
            };
            Ok(amended(verb, &request, &theirs, dialect.protocol))
        })
    }
}

fn amended(verb: Catalog, request: &Request, theirs: &[u8], protocol: Protocol) -> Bytes {
    let members = Aggregate::open(theirs).into_iter().flatten();
    let mut members: Vec<Bytes> = members.map(Bytes::copy_from_slice).collect();
    let is_named = |page: &Page, name: &[u8]| name.eq_ignore_ascii_case(page.name.as_bytes());
    let asks_for_all = request.count() <= 2;
    let wanted = MANUAL
        .iter()
        .filter(|page| asks_for_all || request.args(2).any(|name| is_named(page, name)));
    match verb {
        Catalog::Count => {
            return encode::integer_reply(
                merge::integer(theirs).unwrap_or(0) + MANUAL.len() as i64,
            );
        }
        Catalog::Docs => {
            members.extend(wanted.flat_map(|page| [name(page), page.docs(protocol)]));
            let mut header = BytesMut::new();
            encode::map_header(&mut header, members.len() / 2, protocol);
            return [header.freeze(), members.concat().into()].concat().into();
        }
        Catalog::List if asks_for_all => members.extend(wanted.map(name)),
        Catalog::List => {}
        Catalog::All | Catalog::Info if asks_for_all => {
            members.extend(wanted.map(|page| page.info(protocol)))
        }
        Catalog::All | Catalog::Info => {
            members.resize(request.count() - 2, encode::nil(protocol));
            for (member, name) in members.iter_mut().zip(request.args(2)) {
                if let Some(page) = MANUAL.iter().find(|page| is_named(page, name)) {
                    *member = page.info(protocol);
                }
            }
        }
    }
    merge::array(&members)
}

fn name(page: &Page) -> Bytes {
    encode::bulk_reply(page.name.as_bytes())
}
