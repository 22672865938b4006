//! Redis's string and expiry commands, on one key whose time stands still. Pure.

use bytes::Bytes;

use super::reply::{Refusal, Reply};
use crate::resp::{self, encode, parse_integer};

type Args<'a> = &'a [&'a [u8]];
/// The error is a reply too: one that Redis would give.
type Answer = Result<Reply, Reply>;
/// Takes the command's name in lower case, and the arguments after the key.
type Handler = fn(&mut VirtualKey, &str, Args<'_>) -> Answer;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub value: Bytes,
    pub ttl_ms: Option<i64>,
}

#[derive(Debug, Default)]
pub struct VirtualKey {
    pub entry: Option<Entry>,
    /// For the commands that speak in Unix time.
    pub now_ms: i64,
    pub was_value_read: bool,
    pub was_ttl_read: bool,
    /// Even to what it was: the client then counts on that time from now.
    pub was_expiry_written: bool,
    pub was_deleted: bool,
}

pub fn serves(name: &str) -> bool {
    handler(name).is_some()
}

pub fn not_served(name: &[u8]) -> Refusal {
    Refusal(format!(
        "{} is not served on a lock, which is a string with an expiry; if the key holds data, narrow the pattern",
        encode::quoted(name)
    ))
}

fn handler(name: &str) -> Option<Handler> {
    Some(match name {
        "get" => |key, _, _| Ok(key.get()),
        "mget" => |key, _, others| Ok(Reply::Array(vec![key.get(); others.len() + 1])),
        "getrange" | "substr" => VirtualKey::get_range,
        "strlen" => |key, _, _| Ok(Reply::Integer(key.value().map_or(0, |it| it.len() as i64))),
        "exists" | "touch" => |key, _, others| {
            Ok(Reply::Integer(
                i64::from(key.exists()) * (others.len() as i64 + 1),
            ))
        },
        "type" => |key, _, _| {
            Ok(Reply::Status(
                if key.exists() { "string" } else { "none" }.into(),
            ))
        },
        "ttl" | "pttl" | "expiretime" | "pexpiretime" => VirtualKey::time_left,
        "set" => VirtualKey::set,
        "setnx" | "msetnx" | "mset" => VirtualKey::set_plainly,
        "setex" | "psetex" => VirtualKey::set_with_expiry,
        "getset" => |key, name, args| key.set(name, &[args[0], b"get"]),
        "getex" => VirtualKey::get_and_expire,
        "expire" | "pexpire" | "expireat" | "pexpireat" => VirtualKey::expire,
        "persist" => |key, _, _| Ok(flag(key.has_expiry() && key.set_ttl(None))),
        "del" | "unlink" => |key, _, _| Ok(flag(key.delete())),
        "getdel" => |key, _, _| Ok((key.get(), key.delete()).0),
        "delifeq" => |key, name, args| key.delete_if(name, &[b"ifeq", args[0]]),
        "delex" => VirtualKey::delete_if,
        _ => return None,
    })
}

impl VirtualKey {
    /// The caller has checked the number of arguments, and that this is the command's only key.
    pub fn run(&mut self, name: &str, args: Args<'_>) -> Result<Reply, Refusal> {
        let handler = handler(name).ok_or_else(|| not_served(name.as_bytes()))?;
        let is_digest = |word: &&[u8]| ["ifdeq", "ifdne"].iter().any(|it| resp::is_word(word, it));
        match handler(self, name, args) {
            Err(_) if matches!(name, "set" | "delex") && args.iter().any(is_digest) => Err(
                Refusal::new("digests are not served on a lock; compare with IFEQ or IFNE"),
            ),
            Ok(reply) | Err(reply) => Ok(reply),
        }
    }

    fn exists(&self) -> bool {
        self.entry.is_some()
    }

    fn has_expiry(&self) -> bool {
        self.entry.as_ref().is_some_and(|it| it.ttl_ms.is_some())
    }

    fn value(&mut self) -> Option<Bytes> {
        self.was_value_read = true;
        self.entry.as_ref().map(|entry| entry.value.clone())
    }

    fn ttl_ms(&mut self) -> Option<i64> {
        self.was_ttl_read = true;
        self.entry.as_ref()?.ttl_ms
    }

    fn get(&mut self) -> Reply {
        self.value().map_or(Reply::Nil, Reply::Bulk)
    }

    fn delete(&mut self) -> bool {
        self.was_deleted = true;
        self.entry.take().is_some()
    }

    /// Tells whether there was a key.
    fn set_ttl(&mut self, ttl_ms: Option<i64>) -> bool {
        match &mut self.entry {
            Some(_) if ttl_ms.is_some_and(|ttl| ttl <= 0) => return self.delete(),
            Some(entry) => (entry.ttl_ms, self.was_expiry_written) = (ttl_ms, true),
            None => {}
        }
        self.exists()
    }

    /// Keeps the expiry.
    fn set_value(&mut self, value: &[u8]) {
        let ttl_ms = self.entry.as_ref().and_then(|entry| entry.ttl_ms);
        let value = Bytes::copy_from_slice(value);
        self.entry = Some(Entry { value, ttl_ms });
    }

    fn get_range(&mut self, _: &str, args: Args<'_>) -> Answer {
        let (start, end) = (integer(args[0])?, integer(args[1])?);
        let value = self.value().unwrap_or_default();
        let length = value.len() as i64;
        let place = |index: i64| {
            if index < 0 {
                (index + length).max(0)
            } else {
                index
            }
        };
        let (first, last) = (place(start), place(end).min(length - 1));
        Ok(Reply::Bulk(
            match first > last || start < 0 && start > end {
                true => Bytes::new(),
                false => value.slice(first as usize..=last as usize),
            },
        ))
    }

    fn time_left(&mut self, name: &str, _: Args<'_>) -> Answer {
        let Some(ttl) = self.ttl_ms() else {
            return Ok(Reply::Integer(if self.exists() { -1 } else { -2 }));
        };
        let time = if name.ends_with("time") {
            ttl + self.now_ms
        } else {
            ttl
        };
        Ok(Reply::Integer(match name.starts_with('p') {
            true => time,
            false => time.saturating_add(500) / 1000,
        }))
    }

    fn set(&mut self, name: &str, args: Args<'_>) -> Answer {
        let options = Options::parse(&args[1..], true)?;
        let ttl_ms = options.expiry.map(|it| self.ttl_of(name, it)).transpose()?;
        let old = options.gets.then(|| self.get());
        let holds = options.condition.is_none_or(|it| self.meets(it));
        if holds {
            self.set_value(args[0]);
            if !options.keeps_ttl {
                self.set_ttl(ttl_ms);
            }
        }
        Ok(old.unwrap_or(if holds { Reply::OK } else { Reply::Nil }))
    }

    fn set_plainly(&mut self, name: &str, args: Args<'_>) -> Answer {
        let (Some(value), 1) = (args.last(), args.len() % 2) else {
            return Err(wrong_arity(name));
        };
        let is_set = name == "mset" || !self.exists();
        if is_set {
            self.set_value(value);
            self.set_ttl(None);
        }
        Ok(if name == "mset" {
            Reply::OK
        } else {
            flag(is_set)
        })
    }

    fn set_with_expiry(&mut self, name: &str, args: Args<'_>) -> Answer {
        let unit: &[u8] = if name == "setex" { b"ex" } else { b"px" };
        self.set(name, &[args[1], unit, args[0]])
    }

    fn get_and_expire(&mut self, name: &str, args: Args<'_>) -> Answer {
        let options = Options::parse(args, false)?;
        let value = self.get();
        if self.exists() && (options.persists || options.expiry.is_some()) {
            let ttl_ms = options.expiry.map(|it| self.ttl_of(name, it)).transpose()?;
            self.set_ttl(ttl_ms);
        }
        Ok(value)
    }

    fn expire(&mut self, name: &str, args: Args<'_>) -> Answer {
        let mut is_given = [false; 4];
        for option in &args[1..] {
            let place = ["nx", "xx", "gt", "lt"]
                .iter()
                .position(|it| resp::is_word(option, it));
            let word = String::from_utf8_lossy(resp::word(option));
            is_given
                [place.ok_or_else(|| Reply::error(format!("ERR Unsupported option {word}")))?] =
                true;
        }
        let [nx, xx, gt, lt] = is_given;
        let clash = |which| {
            Reply::error(format!(
                "ERR {which} options at the same time are not compatible"
            ))
        };
        if nx && (xx || gt || lt) {
            return Err(clash("NX and XX, GT or LT"));
        } else if gt && lt {
            return Err(clash("GT and LT"));
        }
        let unit = Unit {
            ms: if name.starts_with('p') { 1 } else { 1000 },
            is_unix_time: name.ends_with("at"),
        };
        let ttl = unit.ttl_ms(integer(args[0])?, self.now_ms);
        let ttl = ttl.ok_or_else(|| invalid_time(name))?;
        let is_barred = nx && self.has_expiry()
            || xx && !self.has_expiry()
            || gt && self.ttl_ms().is_none_or(|old| ttl <= old)
            || lt && self.ttl_ms().is_some_and(|old| ttl >= old);
        Ok(flag(!is_barred && self.set_ttl(Some(ttl))))
    }

    fn delete_if(&mut self, name: &str, args: Args<'_>) -> Answer {
        let holds = match args {
            [] => true,
            [word, value] if resp::is_word(word, "ifeq") => self.meets(Condition::Equal(value)),
            [word, value] if resp::is_word(word, "ifne") => self.meets(Condition::Unequal(value)),
            [_, _] => return Err(syntax_error()),
            _ => return Err(wrong_arity(name)),
        };
        Ok(flag(holds && self.delete()))
    }

    fn meets(&mut self, condition: Condition<'_>) -> bool {
        match condition {
            Condition::Absent => !self.exists(),
            Condition::Present => self.exists(),
            Condition::Equal(value) => self.value().as_deref() == Some(value),
            Condition::Unequal(value) => self.value().as_deref() != Some(value),
        }
    }

    fn ttl_of(&self, name: &str, (unit, time): (Unit, &[u8])) -> Result<i64, Reply> {
        let time = Some(integer(time)?).filter(|time| *time > 0);
        let ttl = time.and_then(|time| unit.ttl_ms(time, self.now_ms));
        ttl.ok_or_else(|| invalid_time(name))
    }
}

#[derive(Clone, Copy)]
enum Condition<'a> {
    Absent,
    Present,
    Equal(&'a [u8]),
    Unequal(&'a [u8]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Unit {
    ms: i64,
    is_unix_time: bool,
}

impl Unit {
    /// `None` if the Unix time of the expiry would overflow.
    fn ttl_ms(self, time: i64, now_ms: i64) -> Option<i64> {
        let ms = time.checked_mul(self.ms)?;
        match self.is_unix_time {
            true => Some(ms.saturating_sub(now_ms)),
            false => ms.checked_add(now_ms).map(|_| ms),
        }
    }
}

/// Those of SET and GETEX. As in Redis, an option may be repeated, but not joined by its rivals.
#[derive(Default)]
struct Options<'a> {
    condition: Option<Condition<'a>>,
    expiry: Option<(Unit, &'a [u8])>,
    keeps_ttl: bool,
    persists: bool,
    gets: bool,
}

impl<'a> Options<'a> {
    fn parse(args: &[&'a [u8]], is_set: bool) -> Result<Self, Reply> {
        let (mut options, mut args) = (Self::default(), args.iter().copied());
        let (mut condition_word, mut expiry_word) = (None, None);
        while let Some(word) = args.next() {
            let known = [
                "nx", "xx", "ifeq", "ifne", "get", "keepttl", "persist", "ex", "px", "exat", "pxat",
            ];
            let word = known.into_iter().find(|it| resp::is_word(word, it));
            let word = word.ok_or_else(syntax_error)?;
            let mut value = || args.next().ok_or_else(syntax_error);
            let earlier = match (word, is_set) {
                ("nx" | "xx" | "ifeq" | "ifne", true) => {
                    options.condition = Some(match word {
                        "nx" => Condition::Absent,
                        "xx" => Condition::Present,
                        "ifeq" => Condition::Equal(value()?),
                        _ => Condition::Unequal(value()?),
                    });
                    condition_word.replace(word)
                }
                ("get", true) => {
                    options.gets = true;
                    None
                }
                ("keepttl", true) | ("persist", false) => {
                    (options.keeps_ttl, options.persists) = (is_set, !is_set);
                    expiry_word.replace(word)
                }
                ("ex" | "px" | "exat" | "pxat", _) => {
                    let unit = Unit {
                        ms: if word.starts_with('p') { 1 } else { 1000 },
                        is_unix_time: word.ends_with("at"),
                    };
                    options.expiry = Some((unit, value()?));
                    expiry_word.replace(word)
                }
                _ => return Err(syntax_error()),
            };
            if earlier.is_some_and(|earlier| earlier != word) {
                return Err(syntax_error());
            }
        }
        Ok(options)
    }
}

fn flag(is_so: bool) -> Reply {
    Reply::Integer(is_so.into())
}

fn integer(text: &[u8]) -> Result<i64, Reply> {
    parse_integer(text).ok_or_else(|| Reply::error("ERR value is not an integer or out of range"))
}

fn syntax_error() -> Reply {
    Reply::error("ERR syntax error")
}

fn invalid_time(name: &str) -> Reply {
    Reply::error(format!("ERR invalid expire time in '{name}' command"))
}

fn wrong_arity(name: &str) -> Reply {
    Reply::error(format!(
        "ERR wrong number of arguments for '{name}' command"
    ))
}
