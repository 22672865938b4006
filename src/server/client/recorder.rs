//! Passes on what one connection's locks do, to the history and to the count of hot locks.

use std::rc::Rc;
use std::sync::Arc;

use crate::diagnosis::{Client, Diagnosis, Sampler};
use crate::history::{Event, History, Kind, unix_ms};
use crate::lock::Witness;
use crate::metrics::clock;
use crate::server::pool::Pool;

pub struct Recorder {
    client: Arc<Client>,
    history: Arc<History>,
    diagnosis: Arc<Diagnosis>,
    sampler: Rc<Sampler>,
}

impl Recorder {
    pub fn new(pool: &Pool, client: &Arc<Client>) -> Self {
        Self {
            client: Arc::clone(client),
            history: Arc::clone(&pool.history),
            diagnosis: Arc::clone(&pool.diagnosis),
            sampler: Rc::clone(&pool.lock_sampler),
        }
    }

    pub fn stale(&self, name: &[u8], fence: u64) {
        self.record(Event {
            kind: Kind::Stale,
            name,
            fence,
            ..Event::default()
        });
    }
}

impl Witness for Recorder {
    fn contended(&self, name: &[u8]) {
        self.sampler.set_time(clock::now_us());
        if self.sampler.is_due() {
            self.sampler
                .count([name].into_iter(), &self.diagnosis.hot_locks);
        }
    }

    fn is_recording(&self) -> bool {
        self.history.is_on()
    }

    fn record(&self, event: Event<'_>) {
        let profile = self.client.profile();
        let owner = match event.kind {
            Kind::Broken if profile.name.is_empty() => self.client.peer.as_bytes(),
            Kind::Broken => profile.name.as_bytes(),
            _ => event.owner,
        };
        let (unix_ms, client, user) = (unix_ms(), self.client.id, profile.user.as_bytes());
        self.history.record(&Event {
            unix_ms,
            client,
            user,
            owner,
            ..event
        });
    }
}
