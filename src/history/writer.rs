//! Stores the events in batches. What the server does not take is dropped and counted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::streams::{STREAMS, Streams, stream_of};
use super::{Event, Store};
use crate::backend::{Connection, Dialect, Error};
use crate::resp::{self, encode};

const TRIM: &str = include_str!("trim.lua");
const TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// Between batches. It grows with their number of streams, so that the server gets few commands.
const LEAST_PAUSE: Duration = Duration::from_millis(5);
const PAUSE_FOR_A_STREAM: Duration = Duration::from_micros(750);
const ENTRY_BYTES: usize = 4096;
/// A stream that is written to is trimmed this often, and whenever it has grown by this part.
const TRIM_INTERVAL: Duration = Duration::from_secs(10);
const TRIM_PART: usize = 16;

/// A command, and the number of events that it stores.
type Write = (Bytes, usize);

struct Writer {
    streams: Arc<Streams>,
    connection: Option<Connection>,
    /// For each stream: when it was last trimmed, and the bytes added since.
    trims: [(Option<Instant>, usize); STREAMS],
}

pub(super) async fn run(store: Arc<Store>) {
    let (mut writer, mut was_failing, metrics) = (None::<Writer>, false, &store.metrics);
    while let Some(batch) = store.queue.take().await {
        let Some(streams) = store.streams() else {
            store.queue.finish(&batch);
            continue;
        };
        writer.take_if(|writer| !Arc::ptr_eq(&writer.streams, &streams));
        let writer = writer.get_or_insert_with(|| Writer {
            streams,
            connection: None,
            trims: [(None, 0); STREAMS],
        });
        let (writes, touched) = writer.commands(&batch.events);
        let mut stored = 0;
        let outcome = timeout(TIMEOUT, writer.send(&writes, &mut stored)).await;
        let outcome = outcome.unwrap_or(Err(Error::TimedOut));
        metrics.events_stored.add(stored);
        metrics.events_dropped.add(batch.count - stored);
        store.queue.finish(&batch);
        let (pool, server) = (&metrics.name, &writer.streams.settings.server.address);
        match (
            &outcome,
            std::mem::replace(&mut was_failing, outcome.is_err()),
        ) {
            (Err(error), false) => tracing::warn!(
                "history server {server} of pool {pool} fails, so events are dropped: {error}"
            ),
            (Ok(()), true) => tracing::info!("history server {server} of pool {pool} works again"),
            _ => {}
        }
        sleep(outcome.map_or(PAUSE_AFTER_FAILURE, |()| {
            LEAST_PAUSE + PAUSE_FOR_A_STREAM * touched
        }))
        .await;
    }
}

impl Writer {
    /// Also tells how many streams they are for.
    fn commands(&mut self, events: &[u8]) -> (Vec<Write>, u32) {
        let mut entries = vec![(Vec::new(), 0); STREAMS];
        let (mut writes, mut touched) = (Vec::new(), 0);
        for (event, bytes) in Event::read_all(events) {
            let stream = stream_of(event.name);
            if entries[stream].0.len() >= ENTRY_BYTES {
                writes.push(self.add(stream, std::mem::take(&mut entries[stream])));
            }
            entries[stream].0.extend_from_slice(bytes);
            entries[stream].1 += 1;
        }
        for (stream, entry) in entries
            .into_iter()
            .enumerate()
            .filter(|(_, entry)| entry.1 > 0)
        {
            writes.push(self.add(stream, entry));
            writes.extend(self.trim_if_due(stream));
            touched += 1;
        }
        (writes, touched)
    }

    fn add(&mut self, stream: usize, (events, count): (Vec<u8>, usize)) -> Write {
        self.trims[stream].1 += events.len();
        let (key, proxy) = (self.streams.key(stream), self.streams.proxy.as_bytes());
        let command: [&[u8]; 7] = [
            b"XADD",
            key.as_bytes(),
            b"*",
            b"proxy",
            proxy,
            b"events",
            &events,
        ];
        (encode::command(&command), count)
    }

    fn trim_if_due(&mut self, stream: usize) -> Option<Write> {
        let (keep, max_bytes) = (self.streams.settings.keep, self.streams.max_bytes_each());
        let (trimmed, added_bytes) = self.trims[stream];
        if trimmed.is_some_and(|it| it.elapsed() < TRIM_INTERVAL)
            && added_bytes < max_bytes / TRIM_PART
        {
            return None;
        }
        self.trims[stream] = (Some(Instant::now()), 0);
        let numbers = [
            keep.as_millis(),
            max_bytes as u128,
            (keep + TRIM_INTERVAL).as_millis(),
        ];
        let ([keep, max_bytes, life], key) =
            (numbers.map(|it| it.to_string()), self.streams.key(stream));
        Some((
            encode::command(&["EVAL", TRIM, "1", &key, &keep, &max_bytes, &life]),
            0,
        ))
    }

    async fn send(&mut self, writes: &[Write], stored: &mut usize) -> Result<(), Error> {
        if let Some(mut used) = self.connection.take() {
            match exchange(&mut used, writes, stored).await {
                // The server may have closed it while it was idle.
                Err(Error::Closed | Error::Io(_)) if *stored == 0 => {}
                outcome => return outcome.map(|()| self.connection = Some(used)),
            }
        }
        let mut connection =
            Connection::open(&self.streams.settings.server, Dialect::default()).await?;
        exchange(&mut connection, writes, stored).await?;
        self.connection = Some(connection);
        Ok(())
    }
}

async fn exchange(
    connection: &mut Connection,
    writes: &[Write],
    stored: &mut usize,
) -> Result<(), Error> {
    writes
        .iter()
        .for_each(|(command, _)| connection.output.push(command));
    let mut refusal = None;
    for (_, count) in writes {
        match resp::error_text(&connection.receive().await?) {
            None => *stored += count,
            Some(text) => {
                refusal = refusal.or(Some(Error::Refused {
                    command: if *count > 0 { "XADD" } else { "trimming" }.to_owned(),
                    reply: String::from_utf8_lossy(text).into_owned(),
                }))
            }
        }
    }
    refusal.map_or(Ok(()), Err)
}
