//! Times one connection's requests, for the histograms and the slow log.
//!
//! Nobody knows that a request is slow until its bytes have gone, so the start of each is copied.
//! Keeping the request itself would keep the whole buffer that it was read into.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::{Client, Diagnosis, SlowEntry, excerpt};
use crate::backend::arrival;
use crate::command::{Route, Spec};

const EXCERPT_BYTES: usize = 512;
/// Excerpts that are of no more use are dropped once there is this much.
const SPARE_BYTES: usize = 4096;

/// Of one request.
#[derive(Debug, Clone, Copy, Default)]
pub struct Timing {
    /// `None` for a request that is not timed.
    pub spec: Option<&'static Spec>,
    pub started_us: u64,
    /// Counted over all the excerpts that the connection has had.
    excerpt_at: usize,
    excerpt_bytes: usize,
}

pub struct Stopwatch {
    diagnosis: Arc<Diagnosis>,
    client: Arc<Client>,
    /// Of the request that is being taken.
    pub next: Timing,
    excerpts: Vec<u8>,
    dropped_bytes: usize,
    /// A pipeline's requests mostly start together and end together, and are then counted at once.
    alike: Option<(&'static Spec, u64)>,
    alike_count: u64,
}

impl Stopwatch {
    pub fn new(diagnosis: Arc<Diagnosis>, client: Arc<Client>) -> Self {
        Self {
            diagnosis,
            client,
            next: Timing::default(),
            excerpts: Vec::new(),
            dropped_bytes: 0,
            alike: None,
            alike_count: 0,
        }
    }

    /// `oldest` is the first request that has no reply yet.
    #[inline]
    pub fn start(&mut self, frame: &[u8], now_us: u64, oldest: Option<&Timing>) {
        match oldest {
            None => {
                self.dropped_bytes += self.excerpts.len();
                self.excerpts.clear();
            }
            Some(oldest) if self.excerpts.len() > SPARE_BYTES => self.drop_excerpts_before(*oldest),
            Some(_) => {}
        }
        let excerpt = &frame[..frame.len().min(EXCERPT_BYTES)];
        self.next = Timing {
            spec: None,
            started_us: now_us,
            excerpt_at: self.dropped_bytes + self.excerpts.len(),
            excerpt_bytes: excerpt.len(),
        };
        self.excerpts.extend_from_slice(excerpt);
    }

    #[inline]
    pub fn stop(&mut self, timing: &Timing, now_us: u64) {
        let Some(spec) = timing.spec else { return };
        let took_us = now_us.saturating_sub(timing.started_us);
        if took_us >= self.diagnosis.slowlog.threshold_us() {
            self.log(spec, timing, took_us);
        }
        if !(self.alike).is_some_and(|it| std::ptr::eq(it.0, spec) && it.1 == took_us) {
            self.publish();
            self.alike = Some((spec, took_us));
        }
        self.alike_count += 1;
    }

    #[inline]
    pub fn publish(&mut self) {
        if let Some((spec, took_us)) = self.alike.take() {
            let count = std::mem::take(&mut self.alike_count);
            self.diagnosis
                .commands
                .of(spec)
                .observe_many(took_us, count);
        }
    }

    /// For a connection that awaits no reply.
    #[inline]
    pub fn shrink(&mut self) {
        if self.excerpts.capacity() > SPARE_BYTES {
            self.drop_excerpts_before(self.next);
            self.excerpts.shrink_to_fit();
        }
    }

    #[inline]
    pub fn kept_bytes(&self) -> usize {
        self.excerpts.capacity()
    }

    fn drop_excerpts_before(&mut self, oldest: Timing) {
        let unused = oldest.excerpt_at.saturating_sub(self.dropped_bytes);
        if unused >= self.excerpts.len() / 2 {
            self.excerpts.drain(..unused);
            self.dropped_bytes += unused;
        }
    }

    #[cold]
    fn log(&self, spec: &Spec, timing: &Timing, took_us: u64) {
        self.diagnosis
            .slowlog
            .add(timing.started_us + took_us, |id| {
                let start = timing.excerpt_at.saturating_sub(self.dropped_bytes);
                let excerpt = self.excerpts.get(start..start + timing.excerpt_bytes);
                let shard = arrival::server().filter(|_| spec.route != Route::Lock);
                let profile = self.client.profile();
                SlowEntry {
                    id,
                    unix_ms: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
                    took_us,
                    arguments: excerpt::arguments(
                        spec,
                        excerpt.unwrap_or_default(),
                        profile.has_secret_values,
                    ),
                    peer: self.client.peer.clone(),
                    client_name: profile.name.clone(),
                    client_id: self.client.id,
                    user: profile.user.clone(),
                    shard: shard.as_deref().unwrap_or_default().to_owned(),
                }
            });
    }
}
