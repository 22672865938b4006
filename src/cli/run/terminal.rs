//! Lends the terminal to the job, as a shell does. The caller blocks SIGTTOU.
//!
//! Only one process group can read a terminal, and the job has a group of its own. It gets the
//! terminal from the start when both its input and its output are the terminal. Otherwise it gets
//! it on first use, so that `run ... | less` leaves the keyboard to `less`.

use std::fs::File;
use std::io::{IsTerminal, stdin, stdout};

use nix::unistd::{getpgrp, tcgetpgrp, tcsetpgrp};

use super::job::Job;

pub struct Terminal {
    device: Option<File>,
    wanted: bool,
    lent: bool,
}

impl Terminal {
    pub fn find() -> Self {
        Self {
            device: File::open("/dev/tty").ok(),
            wanted: stdin().is_terminal() && stdout().is_terminal(),
            lent: false,
        }
    }

    pub fn note_wanted(&mut self) {
        self.wanted = true;
    }

    /// Lends it if the job wants it and it is ours to lend. Tells whether it did.
    pub fn offer(&mut self, job: &Job) -> bool {
        let Some(device) = self.device.as_ref().filter(|_| self.wanted) else {
            return false;
        };
        let holder = tcgetpgrp(device);
        self.lent = holder == Ok(job.leader)
            || holder == Ok(getpgrp()) && tcsetpgrp(device, job.leader).is_ok();
        self.lent
    }

    pub fn is_lent(&self) -> bool {
        self.lent
    }

    /// Tells whether it had been lent.
    pub fn take_back(&mut self) -> bool {
        let was_lent = std::mem::take(&mut self.lent);
        if let Some(device) = self.device.as_ref().filter(|_| was_lent) {
            let _ = tcsetpgrp(device, getpgrp());
        }
        was_lent
    }
}
