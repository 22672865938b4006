//! The signals that twemproxy has. Reload and drain are in `tests/operations`.

use std::fs;

use testbed::{Port, Signal, proxy, servers, wait_until};

#[test]
fn interrupt_exits_at_once_with_1() {
    let proxy = proxy!(servers([Port::reserve()]));
    let _idle = proxy.client();
    proxy.signal(Signal::SIGINT);
    assert_eq!(proxy.wait_for_exit().code(), Some(1));
}

#[test]
fn user_signals_are_only_logged() {
    let proxy = proxy!(servers([Port::reserve()]));
    for signal in [Signal::SIGUSR1, Signal::SIGUSR2] {
        proxy.signal(signal);
        proxy.wait_for_log(&format!("{signal} ignored"));
    }
    assert_eq!(proxy.call("PING"), "PONG");
}

#[test]
fn ttin_and_ttou_change_the_log_level() {
    let builder = proxy!().pool(servers([Port::reserve()]));
    let proxy = builder.args(["-v", "4"]).start();
    assert_eq!(proxy.call("PING"), "PONG");
    proxy.signal(Signal::SIGTTIN);
    proxy.wait_for_log("log level is now 5");
    proxy.signal(Signal::SIGHUP);
    proxy.wait_for_log("reloaded");
    proxy.signal(Signal::SIGTTOU);
    proxy.wait_for_log("log level is now 4");
    proxy.terminate();
    let log = proxy.log();
    assert!(
        !log.contains("started") && !log.contains("stopped"),
        "{log}"
    );
}

#[test]
fn hangup_reopens_the_log_even_when_the_file_is_bad() {
    let folder = tempfile::tempdir().unwrap();
    let (log, rotated) = (folder.path().join("log"), folder.path().join("log.1"));
    let has = |path, text| fs::read_to_string(path).is_ok_and(|log| log.contains(text));
    let builder = proxy!().pool(servers([Port::reserve()]));
    let proxy = builder.args(["-o", log.to_str().unwrap()]).start();
    wait_until("the first log", || has(&log, "started"));
    fs::rename(&log, &rotated).unwrap();
    proxy.reload_config("nonsense");
    wait_until("the second log", || has(&log, "reload failed"));
    assert!(!has(&rotated, "reload"));
    assert_eq!(proxy.log(), "");
}
