//! The allocator keeps freed memory for a while, which makes large values fast. But when clients are
//! closed as fast as others grow, it can keep as much again as is in use.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mimalloc::sys::mi_option_purge_delay;

static RETURNS_AT_ONCE: AtomicBool = AtomicBool::new(false);

/// From half of the budget up, and until a quarter, freed memory goes back to the system at once.
#[inline]
pub fn follow(used: usize, limit: usize) {
    let returns_at_once = RETURNS_AT_ONCE.load(Relaxed);
    if returns_at_once && used < limit / 4 || !returns_at_once && used > limit / 2 {
        switch(!returns_at_once);
    }
}

#[cold]
fn switch(at_once: bool) {
    static USUAL_DELAY: OnceLock<std::ffi::c_long> = OnceLock::new();
    let usual = *USUAL_DELAY.get_or_init(|| mimalloc::option_get(mi_option_purge_delay));
    if RETURNS_AT_ONCE.swap(at_once, Relaxed) != at_once {
        if at_once {
            mimalloc::collect(true);
        }
        mimalloc::option_set(mi_option_purge_delay, if at_once { 0 } else { usual });
    }
}
