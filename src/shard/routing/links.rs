//! The links to one server for one [`super::LinkKey`], and which of them a command takes.
//!
//! Nearly all traffic shares the first. Two kinds of command would harm their neighbours there. A
//! script may never end, and Redis answers BUSY only on other connections, so those who come after
//! it take a second link. A large request may make Redis close the connection, so it gets its own.

use std::rc::Rc;

use crate::backend::Link;

/// More than this are closed after use.
const MAX_KEPT_FOR_LARGE: usize = 64;

pub struct Links {
    first: Rc<Link>,
    second: Option<Rc<Link>>,
    for_large: Vec<Rc<Link>>,
}

impl Links {
    pub fn new(first: Rc<Link>) -> Self {
        Self {
            first,
            second: None,
            for_large: Vec::new(),
        }
    }

    /// A client stays on the link that has its unanswered commands, which keeps them in order.
    #[inline]
    pub fn choose(&mut self, client: u64, open: impl Fn() -> Rc<Link>) -> Rc<Link> {
        let (first, second) = (&self.first, self.second.as_ref());
        let is_first = match first.script_queued_at() {
            None => !second.is_some_and(|it| !it.is_idle() && it.has_requests_of(client)),
            Some(_) if first.has_requests_of(client) => true,
            // Of two scripts, the later is the less likely to be the one that does not end.
            Some(queued_at) => second.is_some_and(|second| {
                second.script_queued_at().is_some_and(|at| at < queued_at)
                    && !second.has_requests_of(client)
            }),
        };
        Rc::clone(if is_first {
            first
        } else {
            self.second.get_or_insert_with(open)
        })
    }

    /// For a client with nothing else in flight but other parts of the same command.
    pub fn choose_for_large(&mut self, client: u64, open: impl Fn() -> Rc<Link>) -> Rc<Link> {
        let links = &mut self.for_large;
        let mut idle = 0;
        links.retain(|link| {
            idle += usize::from(link.is_empty());
            !link.is_empty() || link.is_idle() && idle <= MAX_KEPT_FOR_LARGE
        });
        let own = links.iter().find(|link| link.has_requests_of(client));
        let found = own
            .or_else(|| links.iter().find(|link| link.is_idle()))
            .cloned();
        found.unwrap_or_else(|| {
            let link = open();
            links.push(Rc::clone(&link));
            link
        })
    }
}
