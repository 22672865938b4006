//! LOCKSCAN, SCAN, KEYS and RANDOMKEY, for a user that may not know of every lock.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::{Session, Step};
use crate::command::{Merge, Route, Spec};
use crate::resp::{Aggregate, Request, encode};
use crate::shard::merge;
use crate::{lock, users};

const RANDOM_KEY_DRAWS: usize = 100;

pub fn lists_keys(spec: &Spec) -> bool {
    matches!(
        spec.route,
        Route::Scan | Route::EveryShard(Merge::Keys | Merge::RandomKey)
    )
}

impl Session {
    pub(super) fn list_own_locks(&self, scan: lock::Command) -> Step {
        let (locks, user) = (Rc::clone(&self.pool.locks), Arc::clone(&self.user));
        Step::answer(async move {
            let caller = lock::Caller::default();
            let page = locks.run(scan, caller.handle()).await.frame;
            Ok(filter_page(&page, |name| user.may_lock(name)).unwrap_or(page))
        })
    }

    pub(super) fn list_own_keys(&self, spec: &'static Spec, request: Request) -> Step {
        let (forwarder, user) = (Rc::clone(&self.forwarder), Arc::clone(&self.user));
        let request = request.detached();
        Step::answer(async move {
            let is_shown = |key: &[u8]| users::may_use_key(&user, key);
            let Route::EveryShard(how) = spec.route else {
                let page = forwarder.scan(&request).await?;
                return Ok(filter_page(&page, is_shown).unwrap_or(page));
            };
            for _ in 0..RANDOM_KEY_DRAWS {
                let reply = forwarder.ask_every_shard(how, spec, &request).await?;
                if merge::text(&reply).is_none_or(is_shown) {
                    return Ok(filter(&reply, is_shown).unwrap_or(reply));
                }
            }
            Ok(encode::nil(forwarder.dialect().protocol))
        })
    }
}

/// `None` for a reply that is no list, such as an error.
fn filter(names: &[u8], is_shown: impl Fn(&[u8]) -> bool) -> Option<Bytes> {
    let shown = Aggregate::open(names)?.filter(|name| merge::text(name).is_some_and(&is_shown));
    Some(merge::array(&Vec::from_iter(shown)))
}

fn filter_page(page: &[u8], is_shown: impl Fn(&[u8]) -> bool) -> Option<Bytes> {
    let mut members = Aggregate::open(page)?;
    let (cursor, names) = (members.next()?, filter(members.next()?, is_shown)?);
    Some(merge::array(&[cursor, &names]))
}
