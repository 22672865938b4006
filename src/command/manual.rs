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
}

use Argument::{Optional, Required, Rest};

const NAME: Argument = Required("name", "string");
const TOKEN: Argument = Required("token", "string");

pub static MANUAL: &[Page] = &[
    Page {
        name: "lock",
        arity: -3,
        is_read_only: false,
        summary: "Takes a lock. Returns its token, validity, fence and time waited, or nil if it is busy.",
        arguments: &[
            NAME,
            Required("ttl", "integer"),
            Optional("WAIT", "ms", "integer"),
            Optional("KEEPALIVE", "ms", "integer"),
            Optional("OWNER", "label", "string"),
        ],
    },
    Page {
        name: "unlock",
        arity: 3,
        is_read_only: false,
        summary: "Releases a lock. Returns 1, or 0 if it is not held with this token.",
        arguments: &[NAME, TOKEN],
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
            Optional("KEEPALIVE", "ms", "integer"),
        ],
    },
    Page {
        name: "fenced",
        arity: -4,
        is_read_only: false,
        summary: "Runs a data command, unless its shard has seen a higher fence for this lock.",
        arguments: &[
            NAME,
            Required("fence", "integer"),
            Required("command", "string"),
            Rest("arg"),
        ],
    },
    Page {
        name: "lockinfo",
        arity: 2,
        is_read_only: true,
        summary: "Describes a lock, or returns nil if it is free.",
        arguments: &[NAME],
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
            argument.describe(&mut out, protocol);
        }
        out.freeze()
    }
}

impl Argument {
    fn describe(&self, out: &mut BytesMut, protocol: Protocol) {
        let (name, kind, token, traits): (_, _, _, &[&str]) = match *self {
            Required(name, kind) => (name, kind, None, &[]),
            Optional(token, name, kind) => (name, kind, Some(token), &["optional"]),
            Rest(name) => (name, "string", None, &["optional", "multiple"]),
        };
        let fields = 2 + usize::from(token.is_some()) + usize::from(!traits.is_empty());
        encode::map_header(out, fields, protocol);
        texts(out, &["name", name, "type", kind]);
        if let Some(token) = token {
            texts(out, &["token", token]);
        }
        if !traits.is_empty() {
            texts(out, &["flags"]);
            flags(out, traits, protocol);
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
