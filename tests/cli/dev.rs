//! `redlock-proxy dev`.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use testbed::{Client, Port, Process, Signal, http_get_with, redis_program};

use crate::setup::{PROGRAM, assert_has, finish, has_ended, program, signal};

/// `home` is its whole PATH, and holds its temporary folder.
fn dev(port: &Port, home: &Path) -> Command {
    let mut command = program(&["dev", "--port", &port.number().to_string()]);
    command.env("PATH", home).env("TMPDIR", home);
    command
}

/// Stops `dev` gently when a test fails, so that it takes its servers along.
struct Running(Process);

impl Drop for Running {
    fn drop(&mut self) {
        if self.0.is_running() {
            self.0.terminate();
        }
    }
}

fn assert_the_page_is_open_to_loopback_only(log: &str) {
    let address = log.split("status page is at http://").nth(1).unwrap();
    let address = address.split('/').next().unwrap();
    let port = address.strip_prefix("127.0.0.1:").unwrap();
    let get = |path, host: &str| http_get_with(address, path, &[&format!("Host: {host}:{port}")]);
    for host in ["127.0.0.1", "localhost"] {
        assert!(get("/api/hot?pool=dev", host).body.contains("greeting"));
    }
    // What a browser sends for a site whose name has been pointed at 127.0.0.1.
    for host in [
        "rebound.test",
        "localhost.rebound.test",
        "127.0.0.1.rebound.test",
    ] {
        for path in ["/", "/api/hot?pool=dev", "/api/status", "/metrics"] {
            assert_eq!(get(path, host).status, 403, "{host}{path}");
        }
    }
}

fn try_it_out(server_name: &str, stop: Signal) {
    let (home, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    symlink(redis_program(), home.path().join(server_name)).unwrap();
    let running = Running(Process::spawn("dev", &mut dev(&port, home.path())));
    let dev = &running.0;
    dev.wait_until_ready(|| dev.log().contains("Ctrl-C"));
    let log = dev.log();
    let pid = |line: &str| line.split_once(" pid ")?.1.parse().ok();
    let servers: Vec<i32> = log.lines().filter_map(pid).collect();
    assert_eq!(servers.len(), 7);

    let mut client = Client::connect(&port);
    let mut token = String::new();
    let prefix = format!("  redis-cli -p {} ", port.number());
    for suggestion in log.lines().filter_map(|line| line.strip_prefix(&prefix)) {
        let command = suggestion
            .split('#')
            .next()
            .unwrap()
            .replace("TOKEN", &token);
        let reply = client.call(&command);
        assert!(
            !reply.is_error() && !reply.is_nil() && reply != 0,
            "{command}: {reply:?}"
        );
        if command.starts_with("LOCK ") {
            token = reply.grant().token;
        }
    }
    assert_eq!(client.call("GET greeting"), "hello");
    assert_eq!(
        *client.call("LOCKHISTORY orders")[0].field("ended"),
        "released"
    );
    assert_the_page_is_open_to_loopback_only(&log);
    signal(servers[5], Signal::SIGKILL);
    signal(servers[6], Signal::SIGKILL);
    client.call("LOCK another 5000 WAIT 30000").grant();

    dev.signal(stop);
    assert_eq!(dev.wait_for_exit().code(), Some(0));
    assert!(servers.into_iter().all(has_ended));
    assert_eq!(fs::read_dir(&home).unwrap().count(), 1);
}

#[test]
fn its_suggestions_work_and_interrupt_leaves_nothing_behind() {
    try_it_out("redis-server", Signal::SIGINT);
}

#[test]
fn valkey_will_do_and_terminate_leaves_nothing_behind() {
    try_it_out("valkey-server", Signal::SIGTERM);
}

#[test]
fn it_suggests_its_own_path_unless_it_is_on_the_path() {
    let home = tempfile::tempdir().unwrap();
    symlink(redis_program(), home.path().join("redis-server")).unwrap();
    let suggested = || {
        let port = Port::reserve();
        let running = Running(Process::spawn("dev", &mut dev(&port, home.path())));
        running.0.wait_for_log("Ctrl-C");
        let log = running.0.log();
        let found = log.lines().find_map(|line| line.split_once(" run nightly"));
        found.unwrap().0.trim().to_owned()
    };
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &(suggested() + " --version")]);
    assert_eq!(finish(shell.env("PATH", home.path())).code, Some(0));

    symlink(PROGRAM, home.path().join("redlock-proxy")).unwrap();
    assert_eq!(suggested(), "redlock-proxy");
}

#[test]
fn without_a_server_it_says_how_to_install_one() {
    let home = tempfile::tempdir().unwrap();
    let outcome = finish(&mut dev(&Port::reserve(), home.path()));
    assert_eq!(outcome.code, Some(1));
    assert_has(&outcome.stderr, &["valkey-server", "apt-get install"]);
    assert_eq!(fs::read_dir(&home).unwrap().count(), 0);
}

#[test]
fn a_server_that_will_not_start_is_quoted() {
    let home = tempfile::tempdir().unwrap();
    let server = home.path().join("redis-server");
    // Written by another process: a file that this one has had open may be busy in a fork.
    let write = "printf '#!/bin/sh\\necho no room; exit 1\\n' > \"$0\"";
    finish(Command::new("sh").args(["-c", write]).arg(&server));
    fs::set_permissions(&server, fs::Permissions::from_mode(0o755)).unwrap();
    let outcome = finish(&mut dev(&Port::reserve(), home.path()));
    assert_eq!(outcome.code, Some(1));
    assert_has(&outcome.stderr, &["would not start", "no room"]);
}

#[test]
fn a_taken_port_points_to_the_flag() {
    let (home, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let _taken = TcpListener::bind(port.addr()).unwrap();
    let outcome = finish(&mut dev(&port, home.path()));
    assert_eq!(outcome.code, Some(1));
    assert_has(&outcome.stderr, &["--port"]);
}
