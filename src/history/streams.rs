//! Where a pool's events are stored: in a fixed number of streams, by a hash of the lock's name.
//!
//! A stream for each lock would cost the server a command for each event, and have no bound on
//! their size together.

use crate::command::OWN_KEY_PREFIX;
use crate::config;

/// A stored format.
pub const STREAMS: usize = 128;

#[derive(Debug)]
pub struct Streams {
    pub settings: config::History,
    pub proxy: String,
    name: String,
}

impl Streams {
    pub fn of(pool: &config::Pool) -> Option<Self> {
        let settings = pool.locks.history.clone()?;
        Some(Self {
            proxy: super::proxy_name(pool),
            name: settings.name.clone().unwrap_or_else(|| pool.name.clone()),
            settings,
        })
    }

    pub fn key(&self, stream: usize) -> String {
        format!("{OWN_KEY_PREFIX}history:v1:{}:{stream}", self.name)
    }

    pub fn max_bytes_each(&self) -> usize {
        self.settings.max_bytes / STREAMS
    }
}

pub fn stream_of(lock: &[u8]) -> usize {
    crc32fast::hash(lock) as usize % STREAMS
}
