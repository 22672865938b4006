//! How much one client may do before the worker's other tasks run. Pure.

/// In requests.
const ALLOWANCE: usize = 256;
/// A lock command sets work going for every master.
const LOCK_COST: usize = 8;
/// While the worker has plenty of them running, starting more is no gain and delays the answers.
const BUSY_LOCK_COST: usize = 32;
/// Reading or queueing this much costs as much as a request.
const BYTES_PER_REQUEST: usize = 1024;

#[derive(Default)]
pub struct Turn {
    spent: usize,
}

impl Turn {
    #[inline]
    pub fn is_over(&self) -> bool {
        self.spent >= ALLOWANCE
    }

    pub fn end(&mut self) {
        self.spent = ALLOWANCE;
    }

    /// For a request, a read or a message.
    #[inline]
    pub fn spend(&mut self, bytes: usize) {
        self.spent += 1;
        self.spend_on_bytes(bytes);
    }

    #[inline]
    pub fn spend_on_bytes(&mut self, bytes: usize) {
        self.spent += bytes / BYTES_PER_REQUEST;
    }

    #[inline]
    pub fn spend_on_lock(&mut self, is_busy: bool) {
        self.spent += if is_busy { BUSY_LOCK_COST } else { LOCK_COST } - 1;
    }
}
