//! The calls that the later masters have not been sent yet: when each must go, and which need not.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::lock::wire::{Key, Token};

/// An acquire waits for this part of its timeout, so that the later masters can still vote in time.
const DELAY_PART: u32 = 25;
const LONGEST_DELAY: Duration = Duration::from_millis(10);
/// Timers are no finer than this.
const SHORTEST_DELAY: Duration = Duration::from_millis(1);
/// Keeps the searches short.
const CAPACITY: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    Acquire(Token),
    AcquireInLine(Token),
    Release(Token),
    /// What remains to be done of a refused acquire in line.
    Ticket(Key),
}

impl Kind {
    /// `None` if the timeout leaves no time to wait.
    pub fn delay(&self, timeout: Duration) -> Option<Duration> {
        let delay = (timeout / DELAY_PART).min(LONGEST_DELAY);
        (delay >= SHORTEST_DELAY).then(|| match self {
            Self::Acquire(_) | Self::AcquireInLine(_) => delay,
            // These should arrive before the next holder's acquire, which another proxy may have.
            Self::Release(_) | Self::Ticket(_) => delay * 2 / 3,
        })
    }

    fn is_ticket(&self) -> bool {
        matches!(self, Self::Ticket(_))
    }
}

struct Entry<T> {
    kind: Kind,
    due: Instant,
    call: T,
}

/// First in, first out.
pub struct Backlog<T> {
    entries: VecDeque<Entry<T>>,
    /// The latest acquires that left for the later masters and had not been in line, and when they were due.
    sent: VecDeque<(Token, Instant)>,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self {
            entries: VecDeque::new(),
            sent: VecDeque::new(),
        }
    }
}

impl<T> Backlog<T> {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// A release that cannot cancel its acquire should go at once, or the next holder may miss the
    /// later masters. But it takes the backlog along, whose releases would then do the same, without
    /// end. So that of a brief lock for which nobody had to wait may stay behind the others.
    /// A permit's stays only until the first quorum has answered, which then has the cores to itself.
    pub fn accepts(&self, kind: &Kind, now: Instant) -> bool {
        let was_just_sent = |token| {
            let is_recent = |(_, due): &&(Token, Instant)| now <= *due + LONGEST_DELAY;
            let mut recent = self.sent.iter().rev().take_while(is_recent);
            recent.any(|(sent, _)| *sent == token)
        };
        self.entries.len() < CAPACITY
            && match *kind {
                Kind::Release(token) => {
                    token.seat().is_some()
                        || self.place_of_acquire(token).is_some()
                        || !self.is_empty() && was_just_sent(token)
                }
                _ => true,
            }
    }

    pub fn push(&mut self, kind: Kind, now: Instant, delay: Duration, call: T) {
        let due = now + delay;
        if kind.is_ticket() {
            // It says all that an older ticket did.
            self.entries.retain(|entry| entry.kind != kind);
        } else if let Kind::Release(token) = kind
            && let Some(place) = self.place_of_acquire(token)
            && let Some(acquire) = self.entries.get_mut(place)
            && now <= acquire.due
        {
            // Nobody needs that hold any more, so it can wait to be cancelled.
            acquire.due = acquire.due.max(due);
        }
        self.entries.push_back(Entry { kind, due, call });
    }

    pub fn next_due(&self) -> Option<Instant> {
        let hurrying = self.entries.iter().filter(|entry| !entry.kind.is_ticket());
        hurrying
            .chain(self.entries.front())
            .map(|entry| entry.due)
            .min()
    }

    /// The calls that are due, with all that came before them. A ticket waits for those instead.
    pub fn take_due(&mut self, now: Instant) -> impl Iterator<Item = T> {
        let hurries = |entry: &Entry<T>| entry.due <= now && !entry.kind.is_ticket();
        let count = self
            .entries
            .iter()
            .rposition(hurries)
            .map_or(0, |last| last + 1);
        let tickets = self
            .entries
            .range(count..)
            .take_while(|entry| entry.due <= now);
        self.take_first(count + tickets.count())
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = T> {
        self.take_first(self.entries.len())
    }

    pub fn take_acquire(&mut self, token: Token) -> Option<T> {
        let place = self.place_of_acquire(token)?;
        self.entries.remove(place).map(|entry| entry.call)
    }

    /// Takes a token's acquire and its release, or neither. An acquire that is overdue stays: the
    /// proxy may have stood still for longer than the note of a heal lasts.
    pub fn take_pair(&mut self, token: Token, now: Instant) -> Option<[T; 2]> {
        let acquire = self.place_of_acquire(token)?;
        let is_release = |entry: &Entry<T>| entry.kind == Kind::Release(token);
        let release = acquire + self.entries.range(acquire..).position(is_release)?;
        if self.entries[acquire].due < now {
            return None;
        }
        let release = self.entries.remove(release)?;
        Some([self.entries.remove(acquire)?.call, release.call])
    }

    fn take_first(&mut self, count: usize) -> impl Iterator<Item = T> {
        for entry in self.entries.range(..count) {
            if let Kind::Acquire(token) = entry.kind {
                self.sent.push_back((token, entry.due));
            }
        }
        self.sent.drain(..self.sent.len().saturating_sub(CAPACITY));
        self.entries.drain(..count).map(|entry| entry.call)
    }

    fn place_of_acquire(&self, token: Token) -> Option<usize> {
        self.entries.iter().position(|entry| {
            matches!(entry.kind, Kind::Acquire(it) | Kind::AcquireInLine(it) if it == token)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn token(number: u8) -> Token {
        Token::new(7, false, [number; 12])
    }

    /// Each call is its place in the list, and is due after the given milliseconds.
    fn backlog(start: Instant, entries: &[(Kind, u32)]) -> Backlog<usize> {
        let mut backlog = Backlog::default();
        for (place, (kind, due)) in entries.iter().enumerate() {
            backlog.push(kind.clone(), start, MS * *due, place);
        }
        backlog
    }

    #[test]
    fn a_call_that_is_due_takes_those_before_it_along() {
        let start = Instant::now();
        let entries = [
            (Kind::Acquire(token(1)), 10),
            (Kind::Release(token(2)), 7),
            (Kind::Acquire(token(3)), 12),
        ];
        let mut backlog = backlog(start, &entries);
        assert_eq!(backlog.next_due(), Some(start + MS * 7));
        assert_eq!(backlog.take_due(start + MS * 6).count(), 0);
        assert!(backlog.take_due(start + MS * 7).eq([0, 1]));
        assert!(backlog.take_all().eq([2]));
    }

    #[test]
    fn a_release_cancels_only_its_own_acquire_and_only_in_time() {
        let start = Instant::now();
        let entries = [
            (Kind::Acquire(token(1)), 10),
            (Kind::Acquire(token(2)), 10),
            (Kind::Release(token(3)), 20),
            (Kind::Release(token(2)), 20),
        ];
        let mut backlog = backlog(start, &entries);
        assert_eq!(backlog.take_pair(token(1), start), None);
        assert_eq!(backlog.take_pair(token(3), start), None);
        assert_eq!(backlog.take_pair(token(2), start + MS * 21), None);
        assert_eq!(backlog.take_pair(token(2), start + MS * 11), Some([1, 3]));
        backlog.push(Kind::Release(token(1)), start + MS * 11, MS * 7, 4);
        assert_eq!(backlog.take_pair(token(1), start + MS * 11), None);
        assert!(backlog.take_all().eq([0, 2, 4]));
    }

    #[test]
    fn a_ticket_replaces_the_older_one_for_its_lock() {
        let ticket = |name: &[u8], due| (Kind::Ticket(Key::new(b"", name)), due);
        let entries = [ticket(b"a", 1), ticket(b"b", 2), ticket(b"a", 3)];
        assert!(backlog(Instant::now(), &entries).take_all().eq([1, 2]));
    }

    #[test]
    fn a_ticket_waits_for_the_calls_before_it() {
        let start = Instant::now();
        let entries = [
            (Kind::AcquireInLine(token(1)), 10),
            (Kind::Ticket(Key::new(b"", b"a")), 7),
        ];
        let mut backlog = backlog(start, &entries);
        assert_eq!(backlog.next_due(), Some(start + MS * 10));
        assert_eq!(backlog.take_due(start + MS * 8).count(), 0);
        assert_eq!(backlog.take_acquire(token(1)), Some(0));
        assert_eq!(backlog.next_due(), Some(start + MS * 7));
        assert!(backlog.take_due(start + MS * 8).eq([1]));
    }

    #[test]
    fn a_release_waits_only_with_its_acquire_or_for_a_brief_uncontended_lock() {
        let start = Instant::now();
        let accepted = |backlog: &Backlog<usize>, after: u32| {
            [1, 2, 3].map(|it| backlog.accepts(&Kind::Release(token(it)), start + MS * after))
        };
        let entries = [
            (Kind::Acquire(token(1)), 10),
            (Kind::AcquireInLine(token(2)), 10),
        ];
        let mut backlog = backlog(start, &entries);
        assert_eq!(accepted(&backlog, 1), [true, true, false]);
        assert_eq!(backlog.take_all().count(), 2);
        assert_eq!(accepted(&backlog, 1), [false; 3]);
        backlog.push(Kind::Acquire(token(4)), start, Duration::ZERO, 0);
        assert_eq!(accepted(&backlog, 1), [true, false, false]);
        assert_eq!(accepted(&backlog, 21), [false; 3]);
    }

    #[test]
    fn the_delay_is_a_small_part_of_the_timeout() {
        let delay = |timeout| Kind::Acquire(token(1)).delay(MS * timeout);
        assert_eq!(
            [24, 50, 250, 60_000].map(delay),
            [None, Some(MS * 2), Some(MS * 10), Some(MS * 10)]
        );
    }
}
