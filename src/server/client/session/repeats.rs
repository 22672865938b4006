//! Invalidations that may have overtaken a reply which they make stale.
//!
//! A reply can wait in the proxy, behind that of a slower shard or a waiting LOCK. An invalidation
//! must not wait with it. So it is sent at once, and again behind each batch of the replies that
//! were owed at that moment.

use crate::shard::{MAX_NOTICE_BYTES, Notice};

#[derive(Default)]
pub struct Repeats {
    /// Each with the number of the first request that came after it.
    notices: Vec<(u64, Notice)>,
    bytes: usize,
    /// The number of the first request whose reply was still owed at the last repetition.
    first_owed: u64,
}

impl Repeats {
    pub fn add(&mut self, next_request: u64, mut notice: Notice) {
        if self.bytes + notice.cost() > MAX_NOTICE_BYTES {
            (self.notices, self.bytes, notice) = (Vec::new(), 0, Notice::AllKeys);
        }
        self.bytes += notice.cost();
        self.notices.push((next_request, notice));
    }

    pub fn take_due(&mut self, first_owed: u64) -> Vec<Notice> {
        if std::mem::replace(&mut self.first_owed, first_owed) == first_owed {
            return Vec::new();
        }
        let due = self
            .notices
            .iter()
            .map(|(_, notice)| notice.clone())
            .collect();
        self.notices
            .retain(|(next_request, _)| *next_request > first_owed);
        self.bytes = self.notices.iter().map(|(_, notice)| notice.cost()).sum();
        due
    }
}
