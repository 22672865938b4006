//! Waiting on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long any wait lasts before the test fails. Generous, because test machines are busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// Polls until `condition` holds. `what` completes "timed out waiting for ...".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `attempt` gives a value, and returns it.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
