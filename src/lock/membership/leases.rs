//! When the leases that a pool gave out will have ended, for a reload that moves its locks.
//!
//! The workers of a process share this, since each must wait for the others' leases too.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::lock::wire::{Key, quick_hash};

/// Leases beyond these are not followed one by one, and count until their expiry.
const SLOTS: usize = 4096;

/// One for each placement of a pool that may still have leases.
#[derive(Default, Clone)]
pub struct LeaseBooks(Arc<Mutex<Vec<Arc<Book>>>>);

/// The leases of one pool under one placement.
struct Book {
    placement: String,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    slots: Vec<Option<Entry>>,
    others_end: Option<Instant>,
    /// Workers that may still give out leases.
    writers: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    key: u64,
    fence: u64,
    end: Instant,
}

impl Entries {
    fn slot(&mut self, key: u64) -> &mut Option<Entry> {
        self.slots.resize(SLOTS, None);
        &mut self.slots[key as usize % SLOTS]
    }

    fn live_until(&self, now: Instant) -> Option<Instant> {
        let ends = self.slots.iter().flatten().map(|entry| entry.end);
        ends.chain(self.others_end).max().filter(|end| *end > now)
    }
}

/// What keeps a placement from granting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hindrance {
    /// Another worker has not seen the reload yet.
    OtherWorkers,
    LeasesUntil(Instant),
}

pub struct Leases {
    books: LeaseBooks,
    book: Arc<Book>,
    is_writer: Cell<bool>,
}

impl Leases {
    pub fn open(all: &LeaseBooks, placement: &str) -> Self {
        let mut books = locked(&all.0);
        let existing = books.iter().find(|book| book.placement == placement);
        let book = existing.cloned().unwrap_or_else(|| {
            let book = Arc::new(Book {
                placement: placement.to_owned(),
                entries: Mutex::default(),
            });
            books.push(Arc::clone(&book));
            book
        });
        locked(&book.entries).writers += 1;
        Self {
            books: all.clone(),
            book,
            is_writer: Cell::new(true),
        }
    }

    pub fn record(&self, key: &Key, fence: u64, end: Instant) {
        let key = quick_hash(key);
        let mut entries = locked(&self.book.entries);
        let slot = entries.slot(key);
        match slot.replace(Entry { key, fence, end }) {
            // A later grant of the same lock shows that the earlier lease is over.
            Some(earlier) if earlier.key == key && earlier.fence < fence => {}
            Some(same) if same.key == key && same.fence == fence => {
                *slot = Some(Entry {
                    end: end.max(same.end),
                    ..same
                });
            }
            Some(other) => entries.others_end = entries.others_end.max(Some(other.end)),
            None => {}
        }
    }

    pub fn record_release(&self, key: &Key, fence: u64) {
        let key = quick_hash(key);
        let mut entries = locked(&self.book.entries);
        entries
            .slot(key)
            .take_if(|entry| entry.key == key && entry.fence == fence);
    }

    pub fn any_live(&self, now: Instant) -> bool {
        locked(&self.book.entries).live_until(now).is_some()
    }

    /// Promises that this worker gives out no more leases.
    pub fn close(&self) {
        if self.is_writer.replace(false) {
            locked(&self.book.entries).writers -= 1;
        }
    }

    /// Looks at the pool's other placements, and forgets those that are over.
    pub fn hindrance(&self, now: Instant) -> Option<Hindrance> {
        let mut worst = None;
        locked(&self.books.0).retain(|book| {
            if Arc::ptr_eq(book, &self.book) {
                return true;
            }
            let entries = locked(&book.entries);
            let hindrance = entries.live_until(now).map(Hindrance::LeasesUntil);
            let hindrance = hindrance.or((entries.writers > 0).then_some(Hindrance::OtherWorkers));
            worst = worst.max(hindrance);
            hindrance.is_some()
        });
        worst
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        self.close();
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_new_placement_waits_for_every_worker_and_every_lease() {
        let now = Instant::now();
        let after = |seconds| now + Duration::from_secs(seconds);
        let key = |name: u32| Key::new(b"", &name.to_be_bytes());
        let books = LeaseBooks::default();
        let (old, new) = (Leases::open(&books, "old"), Leases::open(&books, "new"));
        assert_eq!(new.hindrance(now), Some(Hindrance::OtherWorkers));

        old.record(&key(0), 1, after(100));
        old.record_release(&key(0), 2);
        assert_eq!(new.hindrance(now), Some(Hindrance::LeasesUntil(after(100))));
        old.record_release(&key(0), 1);

        old.record(&key(1), 3, after(50));
        (2..50_000).for_each(|name| old.record(&key(name), 4, after(10)));
        old.close();
        assert_eq!(new.hindrance(now), Some(Hindrance::LeasesUntil(after(50))));
        assert_eq!(new.hindrance(after(50)), None);
    }
}
