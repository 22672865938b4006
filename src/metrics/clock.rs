//! A steady time as a plain number, which is cheap to keep and to subtract for every request.

use std::sync::LazyLock;
use std::time::Instant;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Microseconds since the first call.
#[inline]
pub fn now_us() -> u64 {
    let elapsed = START.elapsed();
    elapsed.as_secs() * 1_000_000 + u64::from(elapsed.subsec_micros())
}
