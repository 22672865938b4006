//! A model of a Redis server: the commands that the proxy's scripts call, and Lua to run them.

mod script;
mod store;

pub use script::{Patch, Scripts};
pub use store::{Entry, Store};

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Nil,
    Integer(i64),
    Bulk(Vec<u8>),
    Status(String),
    Error(String),
    Array(Vec<Reply>),
}

impl Reply {
    pub fn encode(&self, out: &mut Vec<u8>) {
        use std::io::Write;
        let _ = match self {
            Self::Nil => write!(out, "$-1\r\n"),
            Self::Integer(number) => write!(out, ":{number}\r\n"),
            Self::Status(text) => write!(out, "+{text}\r\n"),
            Self::Error(text) => write!(out, "-{text}\r\n"),
            Self::Bulk(bytes) => write!(out, "${}\r\n", bytes.len())
                .and_then(|()| out.write_all(bytes))
                .and_then(|()| out.write_all(b"\r\n")),
            Self::Array(items) => write!(out, "*{}\r\n", items.len())
                .map(|()| items.iter().for_each(|item| item.encode(out))),
        };
    }
}
