//! For `--once`: the key `done:NAME` on a shard, which says that the command has succeeded.

use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use super::proxies::{Failure, Grant, Proxies, Tries};
use crate::cli::flags::RunFlags;
use crate::resp::Value;

pub struct Record {
    /// Apart from those that renew the lock meanwhile.
    proxies: Proxies,
    key: Vec<u8>,
    fence: i64,
    patience: Duration,
}

impl Record {
    pub fn new(flags: &RunFlags, proxies: &Proxies, grant: &Grant) -> Self {
        Self {
            proxies: proxies.duplicate(),
            key: [b"done:", flags.name.as_bytes()].concat(),
            fence: grant.fence,
            patience: grant.lease.patience(proxies.count()),
        }
    }

    /// Fenced too, so that an earlier holder cannot write the record after this has found none.
    pub async fn exists(self) -> Result<bool, Failure> {
        let key = self.key.clone();
        Ok(self.ask(&[b"EXISTS", &key]).await? != Value::Integer(0))
    }

    pub async fn write(self, keep: Duration) -> Result<(), Failure> {
        let (key, keep_ms) = (self.key.clone(), keep.as_millis().to_string());
        let command: [&[u8]; 5] = [b"SET", &key, b"1", b"PX", keep_ms.as_bytes()];
        self.ask(&command).await.map(drop)
    }

    async fn ask(mut self, command: &[&[u8]]) -> Result<Value, Failure> {
        let mut tries = Tries::new(&self.proxies);
        loop {
            let by = Instant::now() + self.patience;
            match self.proxies.fenced(self.fence, command, by).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => tries.pause_after(failure).await?,
            }
        }
    }
}
