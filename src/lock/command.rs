//! Reads the lock commands. Pure but for the time of receipt.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::token::{Token, quick_hash};
use crate::resp::{Protocol, Request, encode, parse_integer};

pub(super) const MAX_NAME_BYTES: usize = 1024;
const MAX_OWNER_BYTES: usize = 256;
/// Longer times mean the same as this one, which is safe to add to an `Instant`.
const FOR_EVER: Duration = Duration::from_secs(20 * 365 * 24 * 3600);
const DEFAULT_PAGE: usize = 10;
const MAX_PAGE: usize = 1000;

#[derive(Debug)]
pub struct Command {
    pub(super) name: Box<[u8]>,
    pub(super) action: Action,
    pub(super) protocol: Protocol,
}

/// What the order rules need to know of a command.
pub enum Verb {
    Lock { waits: bool },
    Unlock,
    Other,
}

/// A token of `None` is one that no proxy can have given out.
#[derive(Debug)]
pub(super) enum Action {
    Lock(Wish),
    Unlock(Option<Token>),
    Extend(Option<Token>, Extension),
    Info,
    Break,
    Scan(Scan),
}

#[derive(Debug)]
pub(super) struct Wish {
    pub ttl: Duration,
    pub wait: Duration,
    pub keepalive: Option<Duration>,
    pub owner: Rc<[u8]>,
    pub received: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Extension {
    By(Duration),
    To(Duration),
}

#[derive(Debug)]
pub(super) struct Scan {
    pub cursor: u64,
    pub pattern: Vec<u8>,
    pub page_size: usize,
}

impl Command {
    /// `label` is the OWNER of a LOCK that names none. The error is the reply to send.
    pub fn parse(request: &Request, protocol: Protocol, label: &Rc<[u8]>) -> Result<Self, Bytes> {
        type Read = fn(&mut Arguments<'_>, &Rc<[u8]>) -> Result<Action, String>;
        const FORMS: [(&str, &str, Read); 6] = [
            (
                "LOCK",
                "name ttl [WAIT ms] [KEEPALIVE ms] [OWNER label]",
                lock,
            ),
            ("UNLOCK", "name token", |args, _| {
                Ok(Action::Unlock(args.token()?))
            }),
            ("EXTEND", "name token ms [RESET]", extend),
            ("LOCKINFO", "name", |_, _| Ok(Action::Info)),
            ("LOCKBREAK", "name", |_, _| Ok(Action::Break)),
            ("LOCKSCAN", "cursor [MATCH glob] [COUNT n]", scan),
        ];
        let is_named =
            |form: &&(&str, _, _)| request.name().eq_ignore_ascii_case(form.0.as_bytes());
        let Some((verb, form, read)) = FORMS.iter().find(is_named) else {
            return Err(encode::error("ERR unknown lock command"));
        };
        let mut args = Arguments { request, next: 1 };
        let mut parse = || {
            let name = if *verb == "LOCKSCAN" {
                b""
            } else {
                args.name()?
            }
            .into();
            let action = read(&mut args, label)?;
            match args.take() {
                None => Ok(Self {
                    name,
                    action,
                    protocol,
                }),
                Some(_) => Err("wrong number of arguments: there are too many".to_owned()),
            }
        };
        parse().map_err(|fault| encode::error(format!("ERR {fault}. The form is: {verb} {form}")))
    }

    pub fn name_hash(&self) -> u64 {
        quick_hash(&self.name)
    }

    pub fn verb(&self) -> Verb {
        match &self.action {
            Action::Lock(wish) => Verb::Lock {
                waits: !wish.wait.is_zero(),
            },
            Action::Unlock(_) => Verb::Unlock,
            _ => Verb::Other,
        }
    }
}

fn lock(args: &mut Arguments<'_>, label: &Rc<[u8]>) -> Result<Action, String> {
    let ttl = args.time("ttl", 1)?;
    let (mut wait, mut keepalive, mut owner) = (None, None, None);
    while let Some(option) = args.take() {
        match &option.to_ascii_uppercase()[..] {
            b"WAIT" => once(&mut wait, args.time("WAIT's time", 0)?, option)?,
            b"KEEPALIVE" => once(&mut keepalive, args.time("KEEPALIVE's time", 0)?, option)?,
            b"OWNER" => once(&mut owner, args.required("OWNER's label")?, option)?,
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
    Ok(Action::Lock(Wish {
        ttl,
        wait: wait.unwrap_or_default(),
        keepalive: keepalive.map(|limit| if limit.is_zero() { FOR_EVER } else { limit }),
        owner,
        received: Instant::now(),
    }))
}

fn extend(args: &mut Arguments<'_>, _: &Rc<[u8]>) -> Result<Action, String> {
    let (token, time) = (args.token()?, args.time("ms", 1)?);
    let extension = match args.take() {
        None => Extension::By(time),
        Some(word) if word.eq_ignore_ascii_case(b"RESET") => Extension::To(time),
        Some(word) => return Err(unknown(word)),
    };
    Ok(Action::Extend(token, extension))
}

fn scan(args: &mut Arguments<'_>, _: &Rc<[u8]>) -> Result<Action, String> {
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
    Ok(Action::Scan(Scan {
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
    match Token::parse(argument) {
        Some(_) => "(a token)".to_owned(),
        None => encode::quoted(argument),
    }
}

struct Arguments<'a> {
    request: &'a Request,
    next: usize,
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
        self.required("the token").map(Token::parse)
    }

    fn time(&mut self, what: &str, least: i64) -> Result<Duration, String> {
        let millis = self.number(what, " of milliseconds", least)?;
        Ok(Duration::from_millis(millis).min(FOR_EVER))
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
