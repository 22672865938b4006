//! The locks that one worker granted and that may be on only a bare quorum.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::Notify;

use super::master::Call;
use super::wire::{Key, Token};

/// Only the latest matter, since a rejoin copies those from before it began.
const MOST: usize = 32 * 1024;

/// With the call that granted it.
pub type BareGrant = (Key, Token, Rc<Call>);

#[derive(Default)]
pub struct BareGrants {
    list: RefCell<Vec<BareGrant>>,
    added: Notify,
}

impl BareGrants {
    pub fn add(
        &self,
        key: &Key,
        token: Token,
        call: Rc<Call>,
        is_live: impl Fn(&Key, Token) -> bool,
    ) {
        let mut list = self.list.borrow_mut();
        if list.len() >= MOST {
            list.retain(|(key, token, _)| is_live(key, *token));
            let excess = list.len().saturating_sub(MOST / 2);
            list.drain(..excess);
        }
        list.push((key.clone(), token, call));
        self.added.notify_one();
    }

    pub async fn any(&self) {
        while self.list.borrow().is_empty() {
            self.added.notified().await;
        }
    }

    pub fn take(&self) -> Vec<BareGrant> {
        self.list.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::wire::Operation;

    #[test]
    fn brief_locks_do_not_push_out_one_that_is_held() {
        let (grants, key) = (BareGrants::default(), Key::new(b"", b"a"));
        let token = |fence| Token::new(fence, false, [0; 12]);
        let call = Call::new(Operation::leave_line(&key), 3, None);
        for fence in 0..3 * MOST as u64 {
            grants.add(&key, token(fence), Rc::clone(&call), |_, it| it == token(0));
        }
        let kept = grants.take();
        assert!(kept.len() <= MOST && kept[0].1 == token(0));
    }
}
