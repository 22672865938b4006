//! When the leases that a pool gave out will have ended, for a reload that moves its locks.
//!
//! The workers of a process share this, since each must wait for the others' leases too.

use std::cell::Cell;
use std::collections::hash_map::Entry::Occupied;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::lock::wire::{Key, Token, quick_hash};

/// Leases beyond these are not followed one by one, and count until their expiry.
const MAX_ENTRIES: usize = 256 * 1024;

/// One for each placement of a pool that may still have leases.
#[derive(Default, Clone)]
pub struct LeaseBooks(Arc<Mutex<Vec<Arc<Book>>>>);

/// The leases of one pool under one placement.
struct Book {
    placement: Mutex<String>,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    /// By [`slot`].
    by_key: FxHashMap<u64, Entry>,
    /// How many more may be recorded before those that ran out are dropped.
    until_sweep: usize,
    others_end: Option<Instant>,
    /// Workers that may still give out leases.
    writers: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    fence: u64,
    end: Instant,
}

impl Entries {
    fn ends(&self) -> impl Iterator<Item = Instant> {
        let ends = self.by_key.values().map(|entry| entry.end);
        self.others_end.into_iter().chain(ends)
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
        let existing = books
            .iter()
            .find(|book| *locked(&book.placement) == placement);
        let book = existing.cloned().unwrap_or_else(|| {
            let book = Arc::new(Book {
                placement: Mutex::new(placement.to_owned()),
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

    /// For a change of the list that leaves the leases valid.
    pub fn rename(&self, placement: &str) {
        placement.clone_into(&mut locked(&self.book.placement));
    }

    pub fn record(&self, key: &Key, token: Token, end: Instant, now: Instant) {
        let (key, fence) = (slot(key, token), token.fence());
        let entries = &mut *locked(&self.book.entries);
        if entries.until_sweep == 0 {
            entries.by_key.retain(|_, entry| entry.end > now);
            entries.until_sweep = entries.by_key.capacity().max(1024);
        }
        entries.until_sweep -= 1;
        let has_room = entries.by_key.len() < MAX_ENTRIES;
        match entries.by_key.get_mut(&key) {
            // A later grant of the same lock shows that the earlier lease is over.
            Some(earlier) if earlier.fence < fence => *earlier = Entry { fence, end },
            Some(same) if same.fence == fence => same.end = end.max(same.end),
            None if has_room => drop(entries.by_key.insert(key, Entry { fence, end })),
            _ => entries.others_end = entries.others_end.max(Some(end)),
        }
    }

    pub fn record_release(&self, key: &Key, token: Token) {
        let mut entries = locked(&self.book.entries);
        if let Occupied(entry) = entries.by_key.entry(slot(key, token))
            && entry.get().fence == token.fence()
        {
            entry.remove();
        }
    }

    pub fn is_live(&self, key: &Key, token: Token, now: Instant) -> bool {
        let entries = locked(&self.book.entries);
        let entry = entries.by_key.get(&slot(key, token));
        entry.is_some_and(|entry| entry.fence == token.fence() && entry.end > now)
    }

    pub fn any_live(&self, now: Instant) -> bool {
        locked(&self.book.entries).ends().any(|end| end > now)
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
            let hindrance = entries
                .ends()
                .max()
                .filter(|end| *end > now)
                .map(Hindrance::LeasesUntil);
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

/// A lock has one plain lease at a time, but may have many others.
fn slot(key: &Key, token: Token) -> u64 {
    quick_hash((key, (!token.is_plain()).then_some(token)))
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
        let token = |fence| Token::new(fence, false, [0; 12]);
        let books = LeaseBooks::default();
        let (old, new) = (Leases::open(&books, "old"), Leases::open(&books, "new"));
        assert_eq!(new.hindrance(now), Some(Hindrance::OtherWorkers));

        old.record(&key(0), token(1), after(100), now);
        old.record_release(&key(0), token(2));
        assert_eq!(new.hindrance(now), Some(Hindrance::LeasesUntil(after(100))));
        old.record_release(&key(0), token(1));

        old.record(&key(1), token(3), after(50), now);
        (2..300_000).for_each(|name| old.record(&key(name), token(4), after(10), now));
        old.close();
        assert_eq!(new.hindrance(now), Some(Hindrance::LeasesUntil(after(50))));
        assert_eq!(new.hindrance(after(50)), None);
    }
}
