//! The proxy's own commands, as COMMAND INFO and COMMAND DOCS describe them.

use bytes::{Bytes, BytesMut};

use crate::resp::{Protocol, encode};

pub struct Page {
    pub name: &'static str,
    arity: i64,
    is_read_only: bool,
    summary: &'static str,
    arguments: &'static [Argument],
}

/// Each has a name and then a type; an option starts with its keyword.
enum Argument {
    Required(&'static str, &'static str),
    Optional(&'static str, &'static str, &'static str),
    Rest(&'static str),
    /// One or more.
    Several(&'static Argument),
    /// These in turn.
    Block(&'static [Argument]),
    /// One of these. If the first is optional, so is the choice.
    OneOf(&'static [Argument]),
    /// An option that is not optional.
    Keyword(&'static str, &'static str),
}

use Argument::{Block, Keyword, OneOf, Optional, Required, Rest, Several};

const NAME: Argument = Required("name", "string");
const TOKEN: Argument = Required("token", "string");
const COUNT: Argument = Required("count", "integer");
const TTL: Argument = Required("ttl", "integer");
const FENCE: Argument = Required("fence", "integer");
const COMMAND: Argument = Required("command", "string");
const WAIT: Argument = Optional("WAIT", "ms", "integer");
const KEEPALIVE: Argument = Optional("KEEPALIVE", "ms", "integer");
const OWNER: Argument = Optional("OWNER", "label", "string");
const ID: Argument = Optional("ID", "id", "string");
const HOLDER: Argument = Optional("HOLDER", "id", "string");
const SHARED: Argument = Optional("SHARED", "shared", "pure-token");

pub static MANUAL: &[Page] = &[
    Page {
        name: "lock",
        arity: -3,
        is_read_only: false,
        summary: "Takes a lock. Returns its token, validity, fence and time waited, or nil if it is busy.",
        arguments: &[
            NAME,
            TTL,
            WAIT,
            KEEPALIVE,
            OWNER,
            ID,
            HOLDER,
            OneOf(&[SHARED, Optional("PERMITS", "n", "integer")]),
        ],
    },
    Page {
        name: "lockall",
        arity: -4,
        is_read_only: false,
        summary: "Takes several locks under one token and one fence, or none of them.",
        arguments: &[
            COUNT,
            Several(&NAME),
            TTL,
            WAIT,
            KEEPALIVE,
            OWNER,
            ID,
            HOLDER,
            SHARED,
        ],
    },
    Page {
        name: "unlock",
        arity: -3,
        is_read_only: false,
        summary: "Releases a lock. Returns 1, or 0 if it is not held with this token.",
        arguments: &[NAME, OneOf(&[TOKEN, Keyword("ID", "id")])],
    },
    Page {
        name: "extend",
        arity: -4,
        is_read_only: false,
        summary: "Lengthens a lease. Returns the new validity, or 0 if it is not held with this token.",
        arguments: &[
            NAME,
            TOKEN,
            Required("ms", "integer"),
            Optional("RESET", "reset", "pure-token"),
            KEEPALIVE,
        ],
    },
    Page {
        name: "fenced",
        arity: -4,
        is_read_only: false,
        summary: "Runs a data command, unless its shard has seen a higher fence for this lock.",
        arguments: &[NAME, FENCE, COMMAND, Rest("arg")],
    },
    Page {
        name: "fenced_ro",
        arity: -4,
        is_read_only: true,
        summary: "Runs a read for a shared holder, unless its shard has seen a writer's higher fence.",
        arguments: &[NAME, FENCE, COMMAND, Rest("arg")],
    },
    Page {
        name: "fencedall",
        arity: -5,
        is_read_only: false,
        summary: "Runs a data command, unless its shard has seen a higher fence for any of these locks.",
        arguments: &[COUNT, Several(&Block(&[NAME, FENCE])), COMMAND, Rest("arg")],
    },
    Page {
        name: "lockwatch",
        arity: 4,
        is_read_only: true,
        summary: "Waits until a lock's fence differs from this one, and then describes the lock.",
        arguments: &[NAME, FENCE, Required("ms", "integer")],
    },
    Page {
        name: "lockinfo",
        arity: -2,
        is_read_only: true,
        summary: "Describes a lock, or returns nil if it is free.",
        arguments: &[NAME, Optional("FULL", "full", "pure-token")],
    },
    Page {
        name: "lockhistory",
        arity: -2,
        is_read_only: true,
        summary: "Lists a lock's grants through all proxies, newest first, and how each ended.",
        arguments: &[
            NAME,
            Optional("COUNT", "n", "integer"),
            Optional("UNTIL", "unix-ms", "integer"),
        ],
    },
    Page {
        name: "lockscan",
        arity: -2,
        is_read_only: true,
        summary: "Iterates over the names of held locks.",
        arguments: &[
            Required("cursor", "integer"),
            Optional("MATCH", "glob", "pattern"),
            Optional("COUNT", "n", "integer"),
        ],
    },
    Page {
        name: "lockbreak",
        arity: 2,
        is_read_only: false,
        summary: "Releases a lock by force.",
        arguments: &[NAME],
    },
];

impl Page {
    pub fn info(&self, protocol: Protocol) -> Bytes {
        let mut out = BytesMut::new();
        encode::array_header(&mut out, 10);
        encode::bulk(&mut out, self.name.as_bytes());
        encode::integer(&mut out, self.arity);
        let access = if self.is_read_only {
            "readonly"
        } else {
            "write"
        };
        flags(&mut out, &[access, "noscript"], protocol);
        // No keys, and no categories, tips, key specifications or subcommands.
        (0..3).for_each(|_| encode::integer(&mut out, 0));
        (0..4).for_each(|_| flags(&mut out, &[], protocol));
        out.freeze()
    }

    pub fn docs(&self, protocol: Protocol) -> Bytes {
        let mut out = BytesMut::new();
        encode::map_header(&mut out, 4, protocol);
        texts(
            &mut out,
            &[
                "summary",
                self.summary,
                "since",
                "0.1.0",
                "group",
                "lock",
                "arguments",
            ],
        );
        encode::array_header(&mut out, self.arguments.len());
        for argument in self.arguments {
            argument.describe(&mut out, argument.traits(), protocol);
        }
        out.freeze()
    }
}

impl Argument {
    fn traits(&self) -> &'static [&'static str] {
        match self {
            Optional(..) | OneOf([Optional(..), ..]) => &["optional"],
            Rest(_) => &["optional", "multiple"],
            Several(_) => &["multiple"],
            _ => &[],
        }
    }

    fn describe(&self, out: &mut BytesMut, traits: &[&str], protocol: Protocol) {
        let (name, kind, token, parts): (_, _, _, &[Self]) = match *self {
            Required(name, kind) => (name, kind, None, &[]),
            Optional(token, name, kind) => (name, kind, Some(token), &[]),
            Keyword(token, name) => (name, "string", Some(token), &[]),
            Rest(name) => (name, "string", None, &[]),
            Several(one) => return one.describe(out, traits, protocol),
            Block(parts) => ("block", "block", None, parts),
            OneOf(parts) => ("choice", "oneof", None, parts),
        };
        let extras = [token.is_some(), !traits.is_empty(), !parts.is_empty()];
        encode::map_header(
            out,
            2 + extras.map(usize::from).iter().sum::<usize>(),
            protocol,
        );
        texts(out, &["name", name, "type", kind]);
        if let Some(token) = token {
            texts(out, &["token", token]);
        }
        if !traits.is_empty() {
            texts(out, &["flags"]);
            flags(out, traits, protocol);
        }
        if !parts.is_empty() {
            texts(out, &["arguments"]);
            encode::array_header(out, parts.len());
            parts
                .iter()
                .for_each(|part| part.describe(out, &[], protocol));
        }
    }
}

fn texts(out: &mut BytesMut, texts: &[&str]) {
    texts
        .iter()
        .for_each(|text| encode::bulk(out, text.as_bytes()));
}

fn flags(out: &mut BytesMut, flags: &[&str], protocol: Protocol) {
    let kind = if protocol == Protocol::Resp3 {
        b'~'
    } else {
        b'*'
    };
    encode::line(out, kind, flags.len());
    for flag in flags {
        out.extend_from_slice(format!("+{flag}\r\n").as_bytes());
    }
}
