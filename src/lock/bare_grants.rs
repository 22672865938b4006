//! The locks that one worker granted while only a bare quorum voted.

use std::cell::RefCell;

use tokio::sync::Notify;

use super::wire::{Key, Token};

/// Only the latest matter, since a rejoin copies those from before it began.
const MOST: usize = 32 * 1024;

#[derive(Default)]
pub struct BareGrants {
    list: RefCell<Vec<(Key, Token)>>,
    added: Notify,
}

impl BareGrants {
    pub fn add(&self, key: &Key, token: Token, is_live: impl Fn(&Key, Token) -> bool) {
        let mut list = self.list.borrow_mut();
        if list.len() >= MOST {
            list.retain(|(key, token)| is_live(key, *token));
            let excess = list.len().saturating_sub(MOST / 2);
            list.drain(..excess);
        }
        list.push((key.clone(), token));
        self.added.notify_one();
    }

    pub async fn any(&self) {
        while self.list.borrow().is_empty() {
            self.added.notified().await;
        }
    }

    pub fn take(&self) -> Vec<(Key, Token)> {
        self.list.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brief_locks_do_not_push_out_one_that_is_held() {
        let (grants, key) = (BareGrants::default(), Key::new(b"", b"a"));
        let token = |fence| Token::new(fence, false, [0; 12]);
        for fence in 0..3 * MOST as u64 {
            grants.add(&key, token(fence), |_, it| it == token(0));
        }
        let kept = grants.take();
        assert!(kept.len() <= MOST && kept[0].1 == token(0));
    }
}
