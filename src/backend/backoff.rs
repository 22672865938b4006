//! How long to pause before dialling again.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(10);
/// Short, because a server that has come back stays unused for up to this long.
const LONGEST: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub struct Backoff {
    next: Duration,
}

impl Backoff {
    /// The first pause is zero: most broken connections can be replaced at once.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).clamp(FIRST, LONGEST);
        pause
    }

    pub fn reset(&mut self) {
        self.next = Duration::ZERO;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_cap_and_start_again() {
        let mut backoff = Backoff::default();
        let pauses = [(); 8].map(|()| backoff.next_pause().as_millis());
        assert_eq!(pauses, [0, 10, 20, 40, 80, 160, 250, 250]);
        backoff.reset();
        assert_eq!(backoff.next_pause(), Duration::ZERO);
    }
}
