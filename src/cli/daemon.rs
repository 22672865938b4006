//! Life as a service: going into the background, the pid file, and telling systemd.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode, Stdio};

use anyhow::{Context, Result, bail};
use nix::unistd;
use socket2::{Domain, SockAddr, Socket, Type};

/// Marks the copy that `-d` started.
const IN_BACKGROUND: &str = "REDLOCK_PROXY_IN_BACKGROUND";
/// The line by which that copy says that it serves.
const READY: &str = "serving";

pub fn is_in_background() -> bool {
    env::var_os(IN_BACKGROUND).is_some()
}

/// This program with the same arguments, told by a variable what part it plays. A new process
/// stands in for `fork`, which safe Rust does not have.
pub fn copy_of_self(part: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe().context("cannot find my own program")?);
    let mut arguments = env::args_os();
    command.arg0(arguments.next().unwrap_or_default());
    command.args(arguments).env(part, "1");
    Ok(command)
}

/// Returns when the copy serves or has failed. Until then it shares our standard error.
pub fn start_in_background() -> Result<ExitCode> {
    let mut copy = copy_of_self(IN_BACKGROUND)?
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start in the background")?;
    let said = copy.stdout.take().context("no pipe from the background")?;
    for line in BufReader::new(said).split(b'\n').map_while(Result::ok) {
        if line == READY.as_bytes() {
            return Ok(ExitCode::SUCCESS);
        }
        // With `-o /dev/stdout`, the log comes this way too.
        super::say(String::from_utf8_lossy(&line));
    }
    let status = copy.wait()?;
    if status.code().is_none() {
        bail!("the background process ended early: {status}");
    }
    Ok(ExitCode::FAILURE)
}

/// Leaves the terminal, and lets `start_in_background` return.
pub fn detach() -> Result<()> {
    unistd::setsid().context("cannot leave the terminal")?;
    let null = File::options().write(true).open("/dev/null")?;
    unistd::dup2_stderr(&null)?;
    super::say(READY);
    Ok(unistd::dup2_stdout(&null)?)
}

/// Sends a state such as `READY=1` to a service manager that asked for it (`Type=notify`).
pub fn notify(state: &str) {
    let Some(mut path) = env::var_os("NOTIFY_SOCKET").map(OsStringExt::into_vec) else {
        return;
    };
    if let Some(abstract_mark @ b'@') = path.first_mut() {
        *abstract_mark = 0;
    }
    let sent = SockAddr::unix(OsStr::from_bytes(&path)).and_then(|address| {
        Socket::new(Domain::UNIX, Type::DGRAM, None)?.send_to(state.as_bytes(), &address)
    });
    if let Err(error) = sent {
        tracing::warn!(%error, "cannot notify the service manager");
    }
}

/// Removed on drop, unless a successor has written its own id there.
pub struct PidFile(PathBuf);

impl PidFile {
    pub fn write(path: &Path) -> Result<Self> {
        fs::write(path, process::id().to_string())
            .with_context(|| format!("cannot write the pid file {}", path.display()))?;
        Ok(Self(path.to_owned()))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        if fs::read_to_string(&self.0).is_ok_and(|id| id == process::id().to_string()) {
            let _ = fs::remove_file(&self.0);
        }
    }
}
