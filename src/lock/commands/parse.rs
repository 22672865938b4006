//! Reads the lock commands.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Command;
use crate::lock::ops::{
    self, Action, ExtendRequest, LockRequest, MAX_NAME_BYTES, ScanRequest, WatchRequest,
};
use crate::lock::wire::{Extension, HoldKind, Id, MAX_PERMITS, Tag, Terms, Token};
use crate::resp::{Protocol, Request, encode, parse_integer};

const MAX_OWNER_BYTES: usize = 256;
const MAX_ID_BYTES: usize = 256;
const MAX_NAMES: u64 = 64;
/// Longer times mean the same as this one, which is safe to add to an `Instant`.
const FOR_EVER: Duration = Duration::from_secs(20 * 365 * 24 * 3600);
const DEFAULT_PAGE: usize = 10;
const MAX_PAGE: usize = 1000;

/// One lock command. `read` takes the arguments that follow the lock's name, if that comes first.
struct Form {
    verb: &'static str,
    usage: &'static str,
    read: fn(&mut Arguments<'_>) -> Result<Action, String>,
}

const FORMS: [Form; 8] = [
    Form {
        verb: "LOCK",
        usage: "name ttl [WAIT ms] [KEEPALIVE ms] [OWNER label] [ID id] [HOLDER id] [SHARED | PERMITS n]",
        read: |args| lock(args).map(Action::Lock),
    },
    Form {
        verb: "UNLOCK",
        usage: "name token, or UNLOCK name ID id",
        read: unlock,
    },
    Form {
        verb: "EXTEND",
        usage: "name token ms [RESET] [KEEPALIVE ms]",
        read: extend,
    },
    Form {
        verb: "LOCKALL",
        usage: "count name [name ...] ttl [WAIT ms] [KEEPALIVE ms] [OWNER label] [ID id] [HOLDER id] [SHARED]",
        read: lock_all,
    },
    Form {
        verb: "LOCKWATCH",
        usage: "name fence ms",
        read: watch,
    },
    Form {
        verb: "LOCKINFO",
        usage: "name [FULL]",
        read: info,
    },
    Form {
        verb: "LOCKBREAK",
        usage: "name",
        read: |_| Ok(Action::Break),
    },
    Form {
        verb: "LOCKSCAN",
        usage: "cursor [MATCH glob] [COUNT n]",
        read: scan,
    },
];

impl Command {
    /// `label` is the OWNER of a LOCK that names none. The error is the reply to send.
    pub fn parse_at(
        request: &Request,
        protocol: Protocol,
        label: &Rc<[u8]>,
        received: Instant,
    ) -> Result<Self, Bytes> {
        let is_named = |form: &&Form| request.name().eq_ignore_ascii_case(form.verb.as_bytes());
        let Some(Form { verb, usage, read }) = FORMS.iter().find(is_named) else {
            return Err(encode::error("ERR unknown lock command"));
        };
        let mut args = Arguments {
            request,
            next: 1,
            name: b"",
            label,
            received,
        };
        let mut parse = || {
            if usage.starts_with("name") {
                args.name = args.name()?;
            }
            let (action, name) = (read(&mut args)?, args.name.into());
            match args.take() {
                None => Ok(ops::Request { name, action }),
                Some(_) => Err("wrong number of arguments: there are too many".to_owned()),
            }
        };
        let explain = |fault| encode::error(format!("ERR {fault}. The form is: {verb} {usage}"));
        let request = parse().map_err(explain)?;
        Ok(Self { request, protocol })
    }
}

fn lock(args: &mut Arguments<'_>) -> Result<LockRequest, String> {
    let (ttl, label) = (args.time("ttl", 1)?, args.label);
    let (mut wait, mut keepalive, mut owner) = (None, None, None);
    let (mut id, mut holder, mut shared, mut permits) = (None, None, None, None);
    while let Some(option) = args.take() {
        match &option.to_ascii_uppercase()[..] {
            b"WAIT" => once(&mut wait, args.time("WAIT's time", 0)?, option)?,
            b"KEEPALIVE" => once(&mut keepalive, args.keepalive_limit()?, option)?,
            b"OWNER" => once(&mut owner, args.required("OWNER's label")?, option)?,
            b"ID" => once(&mut id, Id::of(args.id("ID's id")?), option)?,
            b"HOLDER" => once(&mut holder, Tag::of_holder(args.id("HOLDER's id")?), option)?,
            b"SHARED" => once(&mut shared, (), option)?,
            b"PERMITS" => once(
                &mut permits,
                args.count("PERMITS", MAX_PERMITS.into())?,
                option,
            )?,
            _ => return Err(unknown(option)),
        }
    }
    let owner = match owner {
        Some(owner) if owner.len() <= MAX_OWNER_BYTES => owner.into(),
        Some(_) => {
            return Err(format!(
                "OWNER's label is longer than {MAX_OWNER_BYTES} bytes"
            ));
        }
        None if label.len() <= MAX_OWNER_BYTES => Rc::clone(label),
        None => label[..MAX_OWNER_BYTES].into(),
    };
    let kind = match (shared, permits) {
        (None, None) => HoldKind::Exclusive,
        (Some(()), None) => HoldKind::Shared,
        (None, Some(_)) => HoldKind::Permit,
        _ => return Err("a hold is either SHARED or one of PERMITS, not both".to_owned()),
    };
    let permits = permits.unwrap_or(0) as u16;
    Ok(LockRequest {
        ttl,
        wait: wait.unwrap_or_default(),
        keepalive,
        owner,
        terms: Terms {
            is_adopted: false,
            kind,
            permits,
            id,
            holder,
        },
        more_names: Vec::new(),
        received: args.received,
    })
}

fn lock_all(args: &mut Arguments<'_>) -> Result<Action, String> {
    let count = args.count("the count", MAX_NAMES)?;
    args.name = args.name()?;
    let mut more_names = Vec::new();
    for _ in 1..count {
        let name = Box::from(args.name()?);
        if *name != *args.name && !more_names.contains(&name) {
            more_names.push(name);
        }
    }
    let request = lock(args)?;
    if request.terms.kind == HoldKind::Permit {
        return Err("PERMITS is for one name, so use LOCK".to_owned());
    }
    Ok(Action::Lock(LockRequest {
        more_names,
        ..request
    }))
}

fn unlock(args: &mut Arguments<'_>) -> Result<Action, String> {
    let token = args.required("the token")?;
    Ok(Action::Unlock(match token.eq_ignore_ascii_case(b"ID") {
        true => Some((Token::NOBODY, Some(Id::of(args.id("ID's id")?)))),
        false => Token::parse_with_id(token),
    }))
}

fn watch(args: &mut Arguments<'_>) -> Result<Action, String> {
    Ok(Action::Watch(WatchRequest {
        fence: args.number("the fence", "", 0)?,
        wait: args.time("ms", 0)?,
        received: args.received,
    }))
}

fn extend(args: &mut Arguments<'_>) -> Result<Action, String> {
    let (token, time) = (args.token()?, args.time("ms", 1)?);
    let (mut reset, mut keepalive) = (None, None);
    while let Some(option) = args.take() {
        match &option.to_ascii_uppercase()[..] {
            b"RESET" => once(&mut reset, Extension::To(time), option)?,
            b"KEEPALIVE" => once(&mut keepalive, args.keepalive_limit()?, option)?,
            _ => return Err(unknown(option)),
        }
    }
    let extension = reset.unwrap_or(Extension::By(time));
    Ok(Action::Extend(
        token,
        ExtendRequest {
            extension,
            keepalive,
        },
    ))
}

fn info(args: &mut Arguments<'_>) -> Result<Action, String> {
    let option = args.request.arg(args.next);
    let is_full = option.is_some_and(|word| word.eq_ignore_ascii_case(b"FULL"));
    args.next += usize::from(is_full);
    Ok(Action::Info { is_full })
}

fn scan(args: &mut Arguments<'_>) -> Result<Action, String> {
    let cursor = args.number("the cursor", "", 0)?;
    let (mut pattern, mut count) = (None, None);
    while let Some(option) = args.take() {
        match &option.to_ascii_uppercase()[..] {
            b"MATCH" => once(&mut pattern, args.required("MATCH's glob")?, option)?,
            b"COUNT" => once(&mut count, args.number("COUNT's value", "", 1)?, option)?,
            _ => return Err(unknown(option)),
        }
    }
    if pattern.is_some_and(|pattern| pattern.len() > MAX_NAME_BYTES * 2) {
        return Err(format!(
            "MATCH's glob is longer than {} bytes",
            MAX_NAME_BYTES * 2
        ));
    }
    Ok(Action::Scan(ScanRequest {
        cursor,
        pattern: pattern.unwrap_or(b"*").to_vec(),
        page_size: count.map_or(DEFAULT_PAGE, |count| count.min(MAX_PAGE as u64) as usize),
    }))
}

fn once<T>(slot: &mut Option<T>, value: T, option: &[u8]) -> Result<(), String> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(format!("option {} is given twice", encode::quoted(option))),
    }
}

fn unknown(option: &[u8]) -> String {
    format!("unknown option {}", shown(option))
}

/// An argument in the wrong place may be a token, which no error repeats.
fn shown(argument: &[u8]) -> String {
    match Token::parse_with_id(argument) {
        Some(_) => "(a token)".to_owned(),
        None => encode::quoted(argument),
    }
}

struct Arguments<'a> {
    request: &'a Request,
    next: usize,
    /// Of the command's first lock, once that is read.
    name: &'a [u8],
    label: &'a Rc<[u8]>,
    received: Instant,
}

impl<'a> Arguments<'a> {
    fn take(&mut self) -> Option<&'a [u8]> {
        self.next += 1;
        self.request.arg(self.next - 1)
    }

    fn required(&mut self, what: &str) -> Result<&'a [u8], String> {
        self.take()
            .ok_or_else(|| format!("wrong number of arguments: {what} is missing"))
    }

    fn name(&mut self) -> Result<&'a [u8], String> {
        match self.required("the name")? {
            name if (1..=MAX_NAME_BYTES).contains(&name.len()) => Ok(name),
            _ => Err(format!(
                "a lock's name must have 1 to {MAX_NAME_BYTES} bytes"
            )),
        }
    }

    fn token(&mut self) -> Result<Option<Token>, String> {
        let token = self.required("the token").map(Token::parse_with_id)?;
        Ok(token.map(|(token, _)| token))
    }

    fn id(&mut self, what: &str) -> Result<&'a [u8], String> {
        match self.required(what)? {
            id if (1..=MAX_ID_BYTES).contains(&id.len()) => Ok(id),
            _ => Err(format!("{what} must have 1 to {MAX_ID_BYTES} bytes")),
        }
    }

    fn count(&mut self, what: &str, most: u64) -> Result<u64, String> {
        match self.number(what, "", 1)? {
            count if count <= most => Ok(count),
            count => Err(format!("{what} must be at most {most}, and is {count}")),
        }
    }

    fn time(&mut self, what: &str, least: i64) -> Result<Duration, String> {
        let millis = self.number(what, " of milliseconds", least)?;
        Ok(Duration::from_millis(millis).min(FOR_EVER))
    }

    fn keepalive_limit(&mut self) -> Result<Duration, String> {
        let limit = self.time("KEEPALIVE's time", 0)?;
        Ok(if limit.is_zero() { FOR_EVER } else { limit })
    }

    fn number(&mut self, what: &str, unit: &str, least: i64) -> Result<u64, String> {
        let text = self.required(what)?;
        match parse_integer(text) {
            Some(number) if number >= least => Ok(number.unsigned_abs()),
            _ => Err(format!(
                "{what} must be a whole number{unit}, at least {least}, and is {}",
                shown(text)
            )),
        }
    }
}
