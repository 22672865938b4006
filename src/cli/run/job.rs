//! The user's command, with whatever it starts: a process group.

use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::Pid;

#[derive(Clone, Copy)]
pub struct Job {
    pub leader: Pid,
}

impl Job {
    pub fn led_by(leader: Pid) -> Self {
        Self { leader }
    }

    /// `std::process::Command` would pass on the signals that the front has blocked for itself.
    pub fn start(
        command: &[OsString],
        variables: &[(&str, &OsStr)],
        mask: &SigSet,
    ) -> nix::Result<Self> {
        let text = |bytes: &[u8]| CString::new(bytes).map_err(|_| Errno::EINVAL);
        let assign = |name: &[u8], value: &OsStr| text(&[name, value.as_bytes()].join(&b'='));
        let arguments = command.iter().map(|argument| text(argument.as_bytes()));
        let arguments = arguments.collect::<nix::Result<Vec<_>>>()?;
        let environment = env::vars_os()
            .filter(|(name, _)| variables.iter().all(|(ours, _)| name != ours))
            .map(|(name, value)| assign(name.as_bytes(), &value))
            .chain(
                variables
                    .iter()
                    .map(|(name, value)| assign(name.as_bytes(), value)),
            )
            .collect::<nix::Result<Vec<_>>>()?;

        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_pgroup(Pid::from_raw(0))?;
        attributes.set_sigmask(mask)?;
        // Rust programs ignore SIGPIPE, and that would be inherited.
        attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
        attributes.set_flags(
            PosixSpawnFlags::POSIX_SPAWN_SETPGROUP
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
        )?;
        let program = arguments.first().ok_or(Errno::ENOENT)?;
        let actions = PosixSpawnFileActions::init()?;
        posix_spawnp(program, &actions, &attributes, &arguments, &environment).map(Self::led_by)
    }

    pub fn signal(self, signal: Signal) {
        let _ = killpg(self.leader, signal);
    }

    pub fn is_alive(self) -> bool {
        killpg(self.leader, None) != Err(Errno::ESRCH) || kill(self.leader, None).is_ok()
    }
}
