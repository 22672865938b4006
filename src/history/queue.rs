//! Events on their way from the workers to one task.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::Event;

/// About 100,000 events.
const MAX_BYTES: usize = 8 * 1024 * 1024;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Queue {
    state: Mutex<State>,
    has_news: Notify,
    /// How many events the task has dealt with, well or badly.
    finished: watch::Sender<u64>,
}

#[derive(Debug, Default)]
struct State {
    batch: Batch,
    added: u64,
    is_closed: bool,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub events: Vec<u8>,
    pub count: usize,
}

impl Queue {
    /// Tells whether there was room.
    pub fn add(&self, event: &Event<'_>) -> bool {
        let mut state = self.state();
        if state.batch.events.len() >= MAX_BYTES {
            return false;
        }
        event.write(&mut state.batch.events);
        state.added += 1;
        state.batch.count += 1;
        if state.batch.count == 1 {
            self.has_news.notify_one();
        }
        true
    }

    /// `None` once it is closed and empty. Call [`Self::finish`] with each batch.
    pub async fn take(&self) -> Option<Batch> {
        loop {
            let (batch, is_closed) = {
                let mut state = self.state();
                (std::mem::take(&mut state.batch), state.is_closed)
            };
            if batch.count > 0 || is_closed {
                return (batch.count > 0).then_some(batch);
            }
            self.has_news.notified().await;
        }
    }

    pub fn finish(&self, batch: &Batch) {
        self.finished
            .send_modify(|count| *count += batch.count as u64);
    }

    pub async fn flushed(&self) {
        let (added, mut finished) = (self.state().added, self.finished.subscribe());
        let _ = timeout(FLUSH_PATIENCE, finished.wait_for(|count| *count >= added)).await;
    }

    pub fn close(&self) {
        self.state().is_closed = true;
        self.has_news.notify_one();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
