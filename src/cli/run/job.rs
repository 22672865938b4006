//! The user's command, with whatever it starts: a process group, and its offshoots.

use std::env;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::Pid;

use super::offshoots::Offshoots;

pub struct Job {
    pub leader: Pid,
    offshoots: Offshoots,
}

impl Job {
    pub fn new(leader: Pid, offshoots: Offshoots) -> Self {
        Self { leader, offshoots }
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
        let spawn = |program: &CStr, arguments: &[CString]| {
            posix_spawnp(program, &actions, &attributes, arguments, &environment)
        };
        let offshoots = Offshoots::watch(Pid::this());
        let leader = match spawn(program, &arguments) {
            // A script with no `#!` line.
            Err(Errno::ENOEXEC) => {
                let shell = [c"sh", c"-c", cr#"exec "$0" "$@""#].map(CString::from);
                spawn(c"/bin/sh", &[&shell[..], &arguments].concat())
            }
            spawned => spawned,
        };
        Ok(Self::new(leader?, offshoots))
    }

    /// While the command's own group lives, what its offshoots get is up to it.
    pub fn pass_on(&mut self, signal: Signal) {
        if killpg(self.leader, signal) == Err(Errno::ESRCH) {
            self.signal_all(signal);
        }
    }

    pub fn signal_all(&mut self, signal: Signal) {
        let offshoots = self.offshoots.find(self.leader);
        for &group in [&self.leader].into_iter().chain(offshoots) {
            let _ = killpg(group, signal);
        }
    }

    pub fn is_alive(&mut self) -> bool {
        killpg(self.leader, None) != Err(Errno::ESRCH)
            || kill(self.leader, None).is_ok()
            || !self.offshoots.find(self.leader).is_empty()
    }
}
