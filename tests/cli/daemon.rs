//! `-d`, `-p`, and systemd's `Type=notify`.

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use nix::unistd::{Pid, getsid};
use testbed::{Client, PATIENCE, Port, Signal, pool, proxy, servers, wait_until};

use crate::setup::{Outcome, assert_has, finish, has_ended, program, signal};

/// The paths are relative, since a daemon must keep its folder.
fn daemonize(folder: &Path, port: &Port, log: &str) -> Outcome {
    let yaml = pool("main", port, &servers([Port::reserve()]));
    fs::write(folder.join("conf"), yaml).unwrap();
    let flags = ["-d", "-c", "conf", "-p", "pid", "-o", log, "-s", "0"];
    finish(program(&flags).current_dir(folder))
}

struct Daemon(i32);

impl Drop for Daemon {
    fn drop(&mut self) {
        if !has_ended(self.0) {
            signal(self.0, Signal::SIGKILL);
        }
    }
}

#[test]
fn a_daemon_serves_as_soon_as_the_command_returns() {
    let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let read = |name| fs::read_to_string(folder.path().join(name));
    let outcome = daemonize(folder.path(), &port, "log");
    let daemon = Daemon(read("pid").unwrap().parse().unwrap());
    assert_eq!(outcome.code, Some(0));
    assert_eq!(outcome.stdout + &outcome.stderr, "");
    assert_eq!(Client::connect(&port).call("PING"), "PONG");
    let pid = Pid::from_raw(daemon.0);
    assert_eq!(getsid(Some(pid)), Ok(pid));

    signal(daemon.0, Signal::SIGHUP);
    wait_until("a reload", || read("log").unwrap().contains("reloaded"));
    signal(daemon.0, Signal::SIGTERM);
    wait_until("the daemon to exit", || has_ended(daemon.0));
    assert!(read("pid").is_err());
}

#[test]
fn a_daemon_that_cannot_start_says_so_in_the_foreground() {
    let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let _taken = TcpListener::bind(port.addr()).unwrap();
    for log in ["log", "/dev/stdout"] {
        let outcome = daemonize(folder.path(), &port, log);
        assert_eq!(outcome.code, Some(1), "{log}");
        assert_has(&outcome.stderr, &["cannot listen", &port.addr()]);
        assert!(!folder.path().join("pid").exists());
    }
}

#[test]
fn a_log_on_standard_output_is_not_taken_for_readiness() {
    let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let outcome = daemonize(folder.path(), &port, "/dev/stdout");
    let pid = fs::read_to_string(folder.path().join("pid")).unwrap();
    let _daemon = Daemon(pid.parse().unwrap());
    assert_eq!(outcome.code, Some(0));
    assert_has(&outcome.stdout, &["started"]);
    assert_eq!(Client::connect(&port).call("PING"), "PONG");
}

#[test]
fn an_unwritable_pid_or_log_file_stops_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("absent/file").display().to_string();
    for flag in ["-p", "-o"] {
        let builder = proxy!().pool(servers([Port::reserve()]));
        let proxy = builder.args([flag, &path]).spawn();
        assert_eq!(proxy.wait_for_exit().code(), Some(1));
        assert_has(&proxy.log(), &[&path]);
    }
}

#[test]
fn the_service_manager_is_told_of_start_and_stop() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let heard = || {
        let mut state = [0; 64];
        let length = manager.recv(&mut state).unwrap();
        state[..length].to_vec()
    };
    let builder = proxy!().pool(servers([Port::reserve()]));
    let proxy = builder.env("NOTIFY_SOCKET", path.to_str().unwrap()).spawn();
    assert_eq!(heard(), b"READY=1");
    assert_eq!(proxy.call("PING"), "PONG");
    proxy.terminate();
    assert_eq!(heard(), b"STOPPING=1");
}
