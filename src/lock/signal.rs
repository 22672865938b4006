//! Something that happens once, and that many tasks may wait for.

use std::cell::Cell;

use tokio::sync::Notify;

#[derive(Debug, Default)]
pub struct Signal {
    is_raised: Cell<bool>,
    notify: Notify,
}

impl Signal {
    pub fn raise(&self) {
        self.is_raised.set(true);
        self.notify.notify_waiters();
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised.get()
    }

    pub async fn raised(&self) {
        if !self.is_raised() {
            self.notify.notified().await;
        }
    }
}
