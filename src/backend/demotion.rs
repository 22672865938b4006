//! A failover by DNS or a Kubernetes Service: the server becomes a replica, its address is pointed
//! at the new master, and nothing closes the connections that are open.
//!
//! Links, and connections for blocking commands, ask their server for its role. When one finds
//! a replica, the address is dialled again until it leads to a master, and the connections that are
//! still on the replica then close. If it never does, the pool points at a replica on purpose, and
//! they stay.

use std::cell::{Cell, RefCell};
use std::rc::Weak;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::watch;

use crate::resp::{Aggregate, Protocol};

/// How often a connection that is in use asks its server for its role.
pub const ROLE_INTERVAL: Duration = Duration::from_secs(1);
/// How long after the last sight of a replica its address is still dialled.
const SEARCH_TIME: Duration = Duration::from_secs(30);

/// HELLO tells the role, and unlike ROLE no ACL and no busy script can refuse it.
pub fn role_question(protocol: Protocol) -> Bytes {
    Bytes::from_static(match protocol {
        Protocol::Resp2 => b"*2\r\n$5\r\nHELLO\r\n$1\r\n2\r\n",
        Protocol::Resp3 => b"*2\r\n$5\r\nHELLO\r\n$1\r\n3\r\n",
    })
}

/// `None` if the reply to HELLO names no role.
pub fn is_master(hello: &[u8]) -> Option<bool> {
    let mut fields = Aggregate::open(hello)?;
    fields.find(|field| *field == b"$4\r\nrole\r\n")?;
    Some(fields.next()? == b"$6\r\nmaster\r\n")
}

pub trait MasterListener {
    fn master_found(&self);
}

/// The search for a master at one address.
#[derive(Debug, Default)]
pub struct MasterSearch {
    /// Set while it goes on.
    ends_at: Cell<Option<Instant>>,
    links: RefCell<Vec<Weak<dyn MasterListener>>>,
    found: watch::Sender<()>,
}

impl MasterSearch {
    /// Tells whether this starts it.
    pub fn extend(&self, now: Instant) -> bool {
        self.ends_at.replace(Some(now + SEARCH_TIME)).is_none()
    }

    /// Takes the result of one attempt, and tells whether the search has ended.
    pub fn record(&self, is_master: bool, now: Instant) -> bool {
        let has_ended = is_master || self.ends_at.get().is_none_or(|end| end <= now);
        if has_ended {
            self.ends_at.set(None);
        }
        if is_master {
            self.found.send_replace(());
            let links = self.links.borrow();
            links
                .iter()
                .filter_map(Weak::upgrade)
                .for_each(|link| link.master_found());
        }
        has_ended
    }

    pub fn add_link(&self, link: Weak<dyn MasterListener>) {
        let mut links = self.links.borrow_mut();
        if links.len() == links.capacity() {
            links.retain(|link| link.strong_count() > 0);
        }
        links.push(link);
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.found.subscribe()
    }
}
