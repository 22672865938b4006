//! Where the replies that this thread is handing out came from, and when. It is noted once for all
//! that one read brings, so that timing a request costs no look at the clock.

use std::cell::Cell;
use std::rc::Rc;

use crate::metrics::clock;

thread_local! {
    static TIME_US: Cell<u64> = const { Cell::new(0) };
    static SERVER: Cell<Option<Rc<str>>> = const { Cell::new(None) };
}

#[inline]
pub fn note(server: &Rc<str>) {
    TIME_US.set(clock::now_us());
    set_server(Some(Rc::clone(server)));
}

/// For a reply that no one server gave.
pub fn note_own() {
    TIME_US.set(clock::now_us());
    set_server(None);
}

#[inline]
pub fn time_us() -> u64 {
    TIME_US.get()
}

pub fn server() -> Option<Rc<str>> {
    let server = SERVER.take();
    SERVER.set(server.clone());
    server
}

#[inline]
pub fn set_server(server: Option<Rc<str>>) {
    SERVER.set(server);
}
