//! Finds one lock's latest grants, by reading its stream from the end.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::timeout;

use super::grants::{Grant, grants};
use super::streams::{Streams, stream_of};
use super::{Event, History, Kind, unix_ms};
use crate::backend::{Connection, Dialect, Error};
use crate::resp::{self, Value};

const TIMEOUT: Duration = Duration::from_secs(5);
const PAGE_ENTRIES: usize = 128;
/// How far the history server's clock may be behind a proxy's.
const SKEW_MS: u64 = 5000;
/// Of one lock's events.
const MAX_KEPT_BYTES: usize = 16 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("this pool keeps no history; set locks.history")]
    Off,
    #[error("the history server cannot be read ({0})")]
    Server(#[from] Error),
    #[error("this lock has too many events since then; ask for a later time, or fewer grants")]
    TooMany,
}

impl History {
    /// The newest `count` that were granted by `until_ms`, newest first.
    pub async fn grants(
        &self,
        name: &[u8],
        count: usize,
        until_ms: u64,
    ) -> Result<Vec<Grant>, Unreadable> {
        let streams = self.store.streams().ok_or(Unreadable::Off)?;
        self.store.queue.flushed().await;
        let now_ms = unix_ms();
        let oldest_ms = now_ms.saturating_sub(streams.settings.keep.as_millis() as u64);
        let mut search = Search {
            name,
            count,
            until_ms,
            times: BTreeSet::new(),
            found: Vec::new(),
            kept_bytes: 0,
        };
        let read = async {
            let _turn = self.readers.acquire().await;
            search.read(&streams, oldest_ms).await
        };
        timeout(TIMEOUT, read)
            .await
            .map_err(|_| Error::TimedOut)??;
        let events = (search.found.iter()).flat_map(|(proxy, events)| {
            Event::read_all(events).map(|(event, _)| (event, &proxy[..]))
        });
        let mut grants = grants(&Vec::from_iter(events), now_ms);
        grants.retain(|grant| grant.granted_at_ms <= until_ms);
        grants.truncate(count);
        Ok(grants)
    }
}

struct Search<'a> {
    name: &'a [u8],
    count: usize,
    until_ms: u64,
    /// Of the newest `count` grants so far that are wanted, with their holds.
    times: BTreeSet<(u64, u64)>,
    /// The lock's events of each entry, after their proxy's name.
    found: Vec<(Vec<u8>, Vec<u8>)>,
    kept_bytes: usize,
}

impl Search<'_> {
    async fn read(&mut self, streams: &Streams, oldest_ms: u64) -> Result<(), Unreadable> {
        let mut connection = Connection::open(&streams.settings.server, Dialect::default()).await?;
        let (key, mut end) = (streams.key(stream_of(self.name)), "+".to_owned());
        loop {
            // An event is stored after it happens, so earlier entries say nothing of these grants.
            let enough = self
                .times
                .first()
                .filter(|_| self.times.len() == self.count);
            let start = enough.map_or(oldest_ms, |(time, _)| {
                oldest_ms.max(time.saturating_sub(SKEW_MS))
            });
            let range = [
                "XREVRANGE",
                &key,
                &end,
                &start.to_string(),
                "COUNT",
                &PAGE_ENTRIES.to_string(),
            ];
            let page = connection.demand(&range).await?;
            let page = resp::decode(&page).map_err(Error::from)?;
            let Some(last_id) = members(&page)
                .iter()
                .filter_map(|entry| self.take(entry))
                .last()
            else {
                return Ok(());
            };
            if self.kept_bytes > MAX_KEPT_BYTES {
                return Err(Unreadable::TooMany);
            }
            end = format!("({}", String::from_utf8_lossy(last_id));
        }
    }

    /// Returns the entry's id.
    fn take<'e>(&mut self, entry: &'e Value) -> Option<&'e [u8]> {
        let [id, fields] = members(entry) else {
            return None;
        };
        let mut values = members(fields).iter().skip(1).step_by(2).filter_map(text);
        let (proxy, mut own) = (values.next().unwrap_or_default(), Vec::new());
        let events = Event::read_all(values.next().unwrap_or_default());
        for (event, bytes) in events.filter(|(event, _)| event.name == self.name) {
            own.extend_from_slice(bytes);
            if event.kind == Kind::Granted && event.unix_ms <= self.until_ms {
                self.times.insert((event.unix_ms, event.hold));
            }
            if self.times.len() > self.count {
                self.times.pop_first();
            }
        }
        if !own.is_empty() {
            self.kept_bytes += proxy.len() + own.len();
            self.found.push((proxy.to_vec(), own));
        }
        text(id)
    }
}

fn members(value: &Value) -> &[Value] {
    match value {
        Value::Array(members) => members,
        _ => &[],
    }
}

fn text(value: &Value) -> Option<&[u8]> {
    match value {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}
