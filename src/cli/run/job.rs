//! The user's command, with whatever it starts: a process group, and its offshoots.

use std::env;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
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

    /// Starts a copy of this program, with these variables, in a new process group.
    /// `std::process::Command` would pass on the signals that the front has blocked for itself.
    pub fn start(variables: &[(&str, &OsStr)], mask: &SigSet) -> nix::Result<Self> {
        let text = |bytes: &[u8]| CString::new(bytes).map_err(|_| Errno::EINVAL);
        let assign = |name: &[u8], value: &OsStr| text(&[name, value.as_bytes()].join(&b'='));
        let arguments = env::args_os().map(|argument| text(argument.as_bytes()));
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
        attributes.set_flags(
            PosixSpawnFlags::POSIX_SPAWN_SETPGROUP | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK,
        )?;
        let (program, actions) = (own_program()?, PosixSpawnFileActions::init()?);
        let offshoots = Offshoots::watch(Pid::this());
        let leader = posix_spawn(&program, &actions, &attributes, &arguments, &environment)?;
        Ok(Self::new(leader, offshoots))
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

fn own_program() -> nix::Result<PathBuf> {
    match cfg!(target_os = "linux") {
        // This works even if an upgrade has replaced the file during a long wait.
        true => Ok("/proc/self/exe".into()),
        false => env::current_exe().map_err(|_| Errno::ENOENT),
    }
}
