//! Writes an operation's outcome as RESP.

use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::Reply;
use crate::lock::ops::{Failure, Grant, Holding, Outcome};
use crate::lock::wire::{Hold, HoldKind, millis};
use crate::resp::{Protocol, encode};

pub fn render(result: Result<Outcome, Failure>, protocol: Protocol) -> Reply {
    let mut grant = None;
    let frame = match result {
        Ok(Outcome::Granted { held, id, waited }) => {
            grant_reply(&grant.insert(held).grant, id, waited)
        }
        Ok(Outcome::Busy | Outcome::Info(None)) => encode::nil(protocol),
        Ok(Outcome::Ended { was_held }) => encode::integer_reply(was_held.into()),
        Ok(Outcome::Extended(lease)) => {
            encode::integer_reply(lease.map_or(0, |lease| millis(lease.validity).cast_signed()))
        }
        Ok(Outcome::Info(Some(holding))) => info_reply(&holding, protocol),
        Ok(Outcome::Listed { cursor, names }) => scan_reply(cursor, &names),
        Err(Failure::NoQuorum(cause)) => encode::error(format!("NOQUORUM {}", cause.0)),
        Err(Failure::Refused(fault)) => encode::error(format!("ERR {fault}")),
    };
    Reply { frame, grant }
}

fn grant_reply(grant: &Grant, id: Option<[u8; 24]>, waited: Duration) -> Bytes {
    let mut reply = BytesMut::with_capacity(128);
    encode::array_header(&mut reply, 4);
    match id {
        None => encode::bulk(&mut reply, &grant.token.text()),
        Some(id) => encode::bulk(&mut reply, &[&grant.token.text()[..], &id].concat()),
    }
    let validity = millis(grant.lease.validity);
    for number in [validity, grant.fence, millis(waited)] {
        encode::integer(&mut reply, number);
    }
    reply.freeze()
}

fn info_reply(holding: &Holding, protocol: Protocol) -> Bytes {
    let (fence, hold) = (holding.fence(), holding.hold.as_ref());
    let owner = hold.map_or(&b"(foreign)"[..], Hold::owner);
    let kind = match holding.kind {
        HoldKind::Exclusive => "exclusive",
        HoldKind::Shared => "shared",
        HoldKind::Permit => "permits",
    };
    let ttl = holding.ttl.map_or(-1, |ttl| millis(ttl).cast_signed());
    let numbers = [
        ("fence", fence.cast_signed()),
        ("ttl", ttl),
        ("masters", holding.masters.len() as i64),
        ("waiters", holding.waiters.cast_signed()),
    ];
    let mut reply = BytesMut::new();
    encode::map_header(&mut reply, 3 + numbers.len(), protocol);
    encode::bulk(&mut reply, b"owner");
    encode::bulk(&mut reply, owner);
    for (field, number) in numbers {
        encode::bulk(&mut reply, field.as_bytes());
        encode::bulk_number(&mut reply, number);
    }
    for text in ["kind", kind, "holds"] {
        encode::bulk(&mut reply, text.as_bytes());
    }
    encode::bulk_number(&mut reply, holding.holds);
    reply.freeze()
}

fn scan_reply(cursor: u64, names: &[Vec<u8>]) -> Bytes {
    let mut reply = BytesMut::new();
    encode::array_header(&mut reply, 2);
    encode::bulk_number(&mut reply, cursor);
    reply.extend_from_slice(&encode::command(names));
    reply.freeze()
}
