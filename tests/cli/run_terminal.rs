//! `redlock-proxy run` typed at an interactive shell on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command};

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use testbed::wait_until;

use crate::setup::{Locking, PROGRAM};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const PROMPT: &str = "prompt>";

/// Here `$RUN command` runs under the lock. Nothing typed is echoed.
struct Terminal {
    master: PtyMaster,
    shell: Child,
    unread: String,
}

impl Terminal {
    fn open(locking: &Locking) -> Self {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
        let master = posix_openpt(flags).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let mut options = File::options();
        options
            .read(true)
            .write(true)
            .custom_flags(OFlag::O_NOCTTY.bits());
        let slave = options.open(ptsname_r(&master).unwrap()).unwrap();
        let url = format!("redis://{}", locking.proxy);
        let shell = Command::new("env")
            .args(["--default-signal", "setsid", "--ctty"])
            .args(["bash", "--norc", "--noediting", "-i"])
            .envs([("PS1", PROMPT), ("HISTFILE", ""), ("LC_ALL", "C")])
            .env("RUN", format!("{PROGRAM} run job --url {url} --"))
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave)
            .spawn()
            .unwrap();
        let unread = String::new();
        let mut terminal = Self {
            master,
            shell,
            unread,
        };
        terminal.expect(PROMPT);
        terminal.press("stty -echo\n").expect(PROMPT);
        terminal
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Returns what came before `text`.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        wait_until(&format!("{text:?} on the terminal"), || {
            let mut bytes = [0; 4096];
            let length = self.master.read(&mut bytes).unwrap_or(0);
            self.unread += &String::from_utf8_lossy(&bytes[..length]);
            self.unread.contains(text)
        });
        let (before, after) = self.unread.split_once(text).unwrap();
        let before = before.to_owned();
        self.unread = after.to_owned();
        before
    }

    #[track_caller]
    fn expect_status(&mut self, status: u8) -> String {
        let before = self.expect(PROMPT);
        let shown = self.press("echo $?\n").expect(PROMPT);
        assert_eq!(shown.trim(), status.to_string(), "after {before:?}");
        before
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("unread on the terminal: {:?}", self.unread);
        }
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn the_command_reads_the_terminal_and_then_gives_it_back() {
    let locking = Locking::start();
    let mut terminal = Terminal::open(&locking);
    let script = r#"$RUN sh -c "read a; echo inner \$a"; read b; echo outer $b"#;
    terminal
        .press(&format!("sh -c '{script}'\none\n"))
        .expect("inner one");
    terminal.press("two\n").expect("outer two");
    terminal.expect_status(0);
}

#[test]
fn a_command_with_redirected_input_can_still_ask_for_a_password() {
    let locking = Locking::start();
    let mut terminal = Terminal::open(&locking);
    terminal.press("$RUN sh -c 'read a </dev/tty; echo got $a' </dev/null\nsecret\n");
    terminal.expect("got secret");
    terminal.expect_status(0);
}

#[test]
fn a_pager_after_it_keeps_the_keyboard() {
    let locking = Locking::start();
    let mut terminal = Terminal::open(&locking);
    let pager = "sh -c 'read page; read key </dev/tty; echo $page $key; cat'";
    terminal.press(&format!(
        "$RUN sh -c 'echo text; exec sleep 60' | {pager}\nq\n"
    ));
    terminal.expect("text q");
    terminal.press(CTRL_C).expect_status(130);
}

#[test]
fn ctrl_c_ends_the_command_and_the_script_around_it() {
    let locking = Locking::start();
    let mut terminal = Terminal::open(&locking);
    for redirect in ["", "</dev/null"] {
        let script = format!("$RUN sh -c \"echo working; exec sleep 60\" {redirect}; echo after");
        terminal
            .press(&format!("bash -c '{script}'\n"))
            .expect("working");
        let output = terminal.press(CTRL_C).expect_status(130);
        assert!(!output.contains("after"), "{output}");
        assert!(locking.is_free());
    }
}

#[test]
fn an_interactive_shell_has_job_control_and_survives_ctrl_c() {
    let locking = Locking::start();
    let mut terminal = Terminal::open(&locking);
    terminal
        .press("PS1='inner>' $RUN bash --norc --noediting\n")
        .expect("inner>");
    terminal
        .press("sh -c 'echo working; exec sleep 60'\n")
        .expect("working");
    terminal.press(CTRL_C).expect("inner>");
    assert!(!locking.is_free());
    terminal.press("exit 7\n").expect_status(7);
    assert!(locking.is_free());
}

#[test]
fn ctrl_z_suspends_it_with_the_lock_still_renewed() {
    let locking = Locking::start();
    let mut terminal = Terminal::open(&locking);
    let renewals = || locking.proxy.metric("redlock_extends_total", &[]).unwrap();
    terminal.press("$RUN sh -c 'read a; echo working; read a; echo got $a'\nfirst\n");
    terminal.expect("working");
    terminal.press(CTRL_Z).expect("Stopped");
    terminal.expect(PROMPT);
    let before = renewals();
    wait_until("a renewal", || renewals() > before);
    terminal.press("fg\nsecond\n").expect("got second");
    terminal.expect_status(0);
}

#[test]
fn in_the_background_it_stops_for_input_until_fg() {
    let locking = Locking::start();
    let mut terminal = Terminal::open(&locking);
    terminal
        .press("set -b; $RUN sh -c 'read a; echo got $a' &\n")
        .expect("Stopped");
    terminal.press("fg\nword\n").expect("got word");
}
