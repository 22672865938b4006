//! The KEEPALIVE locks that one worker is renewing in one group.

use std::cell::RefCell;
use std::collections::HashMap;

use tokio::task::AbortHandle;

use super::token::{Key, Token};

#[derive(Default)]
pub struct Renewals(RefCell<HashMap<(Key, Token), AbortHandle>>);

impl Renewals {
    pub fn add(&self, key: Key, token: Token, task: AbortHandle) {
        self.0.borrow_mut().insert((key, token), task);
    }

    pub fn stop(&self, key: &Key, token: Token) {
        if token.is_keepalive()
            && let Some(task) = self.0.borrow_mut().remove(&(key.clone(), token))
        {
            task.abort();
        }
    }
}
