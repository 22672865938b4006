//! The invalidations that wait to be pushed to one client. They may come from another worker.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use bytes::Bytes;

/// Past this, a client that does not keep up is told to forget everything instead.
pub const MAX_NOTICE_BYTES: usize = 1024 * 1024;
/// What keeping a notice costs beyond its own bytes.
const OVERHEAD_BYTES: usize = 64;

#[derive(Debug, Clone)]
pub enum Notice {
    /// The frame of an array of names.
    Keys(Bytes),
    AllKeys,
    /// The client that this one redirects to has gone.
    RedirectBroken,
}

impl Notice {
    pub fn cost(&self) -> usize {
        OVERHEAD_BYTES
            + if let Self::Keys(keys) = self {
                keys.len()
            } else {
                0
            }
    }
}

#[derive(Default)]
pub struct Inbox {
    /// Spares the clients that never get a notice the mutex.
    has_notices: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    notices: Vec<Notice>,
    bytes: usize,
    connection: Option<Waker>,
}

impl Inbox {
    /// It is woken for every notice from now on.
    pub fn set_waker(&self, connection: &Waker) {
        self.state().connection = Some(connection.clone());
    }

    pub fn add(&self, mut notice: Notice) {
        let mut state = self.state();
        if state.bytes + notice.cost() > MAX_NOTICE_BYTES {
            (state.notices, state.bytes) = Default::default();
            if !matches!(notice, Notice::RedirectBroken) {
                notice = Notice::AllKeys;
            }
        }
        state.bytes += notice.cost();
        state.notices.push(notice);
        self.has_notices.store(true, Ordering::Release);
        state.connection.iter().for_each(Waker::wake_by_ref);
    }

    pub fn wake(&self) {
        self.state().connection.iter().for_each(Waker::wake_by_ref);
    }

    #[inline]
    pub fn has_notices(&self) -> bool {
        self.has_notices.load(Ordering::Acquire)
    }

    pub fn take(&self) -> Vec<Notice> {
        let mut state = self.state();
        state.bytes = 0;
        self.has_notices.store(false, Ordering::Release);
        std::mem::take(&mut state.notices)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
