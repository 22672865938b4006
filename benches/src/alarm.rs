//! Wakes an event loop on time. The timeout of its `poll` is rounded up to a millisecond.

use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use mio::unix::SourceFd;
use mio::{Interest, Poll, Token};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

pub struct Alarm {
    timer: TimerFd,
    due: Option<Instant>,
}

impl Alarm {
    pub const TOKEN: Token = Token(usize::MAX);

    pub fn new(poll: &Poll) -> Result<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        let mut source = SourceFd(&timer.as_fd().as_raw_fd());
        (poll.registry()).register(&mut source, Self::TOKEN, Interest::READABLE)?;
        Ok(Self { timer, due: None })
    }

    /// Replaces the time that was set before.
    pub fn set(&mut self, due: Instant) -> Result<()> {
        if self.due.replace(due) != Some(due) {
            // A wait of zero would turn the timer off.
            let wait = (due - Instant::now()).max(Duration::from_nanos(1));
            let once = Expiration::OneShot(wait.into());
            self.timer.set(once, TimerSetTimeFlags::empty())?;
        }
        Ok(())
    }
}
