//! A server's reply to INFO.

use crate::backend::{Connection, Error};
use crate::resp::Value;

/// Empty if the server refuses INFO, as an ACL can make it.
pub struct Info(pub String);

impl Info {
    pub async fn ask(connection: &mut Connection) -> Result<Self, Error> {
        Ok(Self(match connection.call(&[b"INFO"]).await? {
            Value::BulkString(text) => String::from_utf8_lossy(&text).into_owned(),
            _ => String::new(),
        }))
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    /// The major and minor numbers. Valkey gives those of the Redis that it follows.
    pub fn redis_version(&self) -> Option<(u32, u32)> {
        let mut numbers = self.field("redis_version")?.split('.').map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    /// The policy by which it can evict keys, `none`, or `None` if it does not say.
    pub fn eviction(&self) -> Option<&str> {
        match (self.field("maxmemory"), self.field("maxmemory_policy")) {
            (Some("0"), _) | (_, Some("noeviction")) => Some("none"),
            (limit, policy) => limit.and(policy),
        }
    }
}
