//! All that a call can reach: the virtual key, and the notices with which a library wakes its waiters.
//! Pure.

use bytes::Bytes;

use super::reply::{Refusal, Reply};
use super::virtual_key::{self, VirtualKey};
use crate::command::{self, Route, Spec};
use crate::resp::{Request, encode, parse_integer};

const MAX_NOTICES: usize = 8;

/// A command for a shard, which is sent once the call has taken effect.
pub type Notice = (&'static Spec, Request);

#[derive(Default)]
pub struct Stage {
    pub key: VirtualKey,
    /// As the client knows it.
    pub key_name: Bytes,
    pub db: u32,
    pub notices: Vec<Notice>,
    /// What a script is told that a notice has answered.
    pub notice_reply: i64,
    /// Those of the running script, but for the lock's.
    pub other_keys: Vec<Vec<u8>>,
    pub is_read_only: bool,
}

impl Stage {
    /// For a script's `redis.call`.
    pub fn call(&mut self, args: &[&[u8]]) -> Result<Reply, Refusal> {
        let Some(name) = args.first() else {
            return Ok(Reply::error(
                "ERR Please specify at least one argument for this redis lib call",
            ));
        };
        let spec = command::named(name).ok_or_else(|| virtual_key::not_served(name))?;
        if !spec.accepts(args.len()) {
            return Ok(Reply::error(
                "ERR Wrong number of args calling Redis command from script",
            ));
        } else if self.is_read_only && !spec.only_reads() {
            return Ok(Reply::error(
                "ERR Write commands are not allowed from read-only scripts.",
            ));
        }
        let request = || Request::from_args(args);
        let stranger = match spec.only_key() {
            Some(index) => args.get(index).filter(|key| self.key_name != **key),
            None if args.len() == 2 && self.key_name == args[1] => None,
            None => (spec
                .keys(&request())
                .into_iter()
                .filter_map(|index| args.get(index)))
            .find(|key| self.key_name != **key),
        };
        match (spec.name, stranger) {
            _ if matches!(spec.route, Route::Publish(_)) => self.notify(spec, request()),
            ("del" | "unlink", Some(_)) if args.len() > 2 => Err(other_key(stranger)),
            ("del" | "unlink" | "lpush" | "rpush" | "expire" | "pexpire", Some(key))
                if self.other_keys.iter().any(|other| other == key) =>
            {
                self.notify(spec, request())
            }
            (_, Some(_)) => Err(other_key(stranger)),
            ("select", _) if parse_integer(args[1]) == Some(self.db.into()) => Ok(Reply::OK),
            ("select", _) => Err(Refusal::new(
                "a script on a lock cannot change the database; SELECT it on the connection",
            )),
            ("time", _) => {
                let parts = [self.key.now_ms / 1000, self.key.now_ms % 1000 * 1000];
                Ok(Reply::Array(
                    parts.map(|it| Reply::Bulk(it.to_string().into())).into(),
                ))
            }
            (name, None) => self.key.run(name, args.get(2..).unwrap_or_default()),
        }
    }

    /// Notices can be lost, so they must not be data. A write passes for one only if it is part of
    /// a release, and leaves a list that expires.
    pub fn check_notices(&self) -> Result<(), Refusal> {
        let writes =
            || (self.notices.iter()).filter(|(spec, _)| !matches!(spec.route, Route::Publish(_)));
        for key in writes().filter_map(|(_, request)| request.arg(1)) {
            let on_key = writes().filter(|(_, request)| request.arg(1) == Some(key));
            let names: Vec<_> = on_key.map(|(spec, _)| spec.name).collect();
            let is_signal = matches!(names[..], [.., "lpush" | "rpush", "expire" | "pexpire"]);
            if !is_signal || !self.key.was_deleted {
                return Err(other_key(Some(&key)));
            }
        }
        Ok(())
    }

    fn notify(&mut self, spec: &'static Spec, request: Request) -> Result<Reply, Refusal> {
        if self.notices.len() == MAX_NOTICES {
            return Err(Refusal(format!(
                "a script on a lock may send {MAX_NOTICES} commands to the shards; send the others outside it"
            )));
        }
        self.notices.push((spec, request));
        Ok(Reply::Integer(self.notice_reply))
    }
}

fn other_key(key: Option<&&[u8]>) -> Refusal {
    Refusal(format!(
        "the script uses {} too, which is not on the masters; use that key outside the script",
        encode::quoted(key.copied().unwrap_or_default())
    ))
}
