//! twemproxy's flags, and our own.

use std::fs;
use std::net::TcpListener;

use tempfile::NamedTempFile;
use testbed::{Client, Port, Process, Redis, pool, proxy, servers};

use crate::setup::{assert_has, finish, program};

fn file(yaml: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, yaml).unwrap();
    let path = file.path().display().to_string();
    (file, path)
}

#[test]
fn test_conf_accepts_a_good_file_in_twemproxys_words() {
    let (_file, path) = file(&pool("main", Port::reserve(), &servers([Port::reserve()])));
    for flags in [["-t", "-c"], ["--test-conf", "--conf-file"]] {
        let outcome = finish(program(&flags).arg(&path));
        let verdict = format!("redlock-proxy: configuration file '{path}' syntax is ok\n");
        assert_eq!((outcome.code, outcome.stderr), (Some(0), verdict));
    }
}

#[test]
fn test_conf_names_the_cause_of_a_bad_file() {
    let body = "timeuot: 5\n".to_owned() + &servers([Port::reserve()]);
    let (_file, path) = file(&pool("main", Port::reserve(), &body));
    let outcome = finish(&mut program(&["-t", "-c", &path]));
    assert_eq!(outcome.code, Some(1));
    assert_has(
        &outcome.stderr,
        &["timeuot", "timeout", "syntax is invalid"],
    );
}

#[test]
fn test_conf_warns_of_a_misspelt_command() {
    let body = "deny_commands: [KYES, KEYS, CONFIG|GET]\n".to_owned() + &servers([Port::reserve()]);
    let (_file, path) = file(&pool("main", Port::reserve(), &body));
    let outcome = finish(&mut program(&["-t", "-c", &path]));
    assert_eq!(outcome.code, Some(0));
    assert_has(&outcome.stderr, &["main.deny_commands: \"kyes\""]);
    assert_eq!(outcome.stderr.matches("warning").count(), 1);
}

#[test]
fn a_missing_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = finish(program(&["-s", "0"]).current_dir(&folder));
    assert_eq!(outcome.code, Some(1));
    assert_has(&outcome.stderr, &["conf/nutcracker.yml"]);
}

#[test]
fn help_version_and_stats_descriptions_print_and_exit() {
    for (flags, text) in [
        (&["-h", "-?", "--help"][..], "--conf-file"),
        (&["-V", "--version"], env!("CARGO_PKG_VERSION")),
        (&["-D", "--describe-stats"], "out_queue_bytes"),
    ] {
        for flag in flags {
            let outcome = finish(&mut program(&[flag]));
            assert_eq!(outcome.code, Some(0), "{flag}");
            assert_has(&outcome.stdout, &[text]);
        }
    }
}

#[test]
fn every_flag_is_in_the_manual() {
    let manual = include_str!("../../docs/cli.md");
    for command in [&["-h"][..], &["dev", "-h"], &["run", "-h"]] {
        let help = finish(&mut program(command)).stdout;
        let is_flag = |word: &&str| word.starts_with("--") && word.len() > 2;
        let flags: Vec<&str> = help.split_whitespace().filter(is_flag).collect();
        assert!(!flags.is_empty());
        assert_has(manual, &flags);
    }
}

#[test]
fn the_man_pages_and_completions_have_the_flags() {
    let folder = tempfile::tempdir().unwrap();
    let written = finish(program(&["generate"]).arg(folder.path().join("new")));
    assert_eq!(written.code, Some(0));
    for (file, flag) in [
        ("man/redlock-proxy.1", "threads"),
        ("man/redlock-proxy-run.1", "once"),
        ("completions/redlock-proxy.bash", "--once"),
        ("completions/redlock-proxy.fish", "-l once"),
        ("completions/_redlock-proxy", "--once"),
    ] {
        let text = std::fs::read_to_string(folder.path().join("new").join(file));
        assert_has(&text.unwrap(), &[flag]);
    }
    let refused = finish(&mut program(&["generate", "/dev/null/x"]));
    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stderr, &["cannot write into /dev/null/x"]);
}

#[test]
fn twemproxys_flags_are_accepted_in_every_spelling() {
    let shard = Redis::start();
    for flags in [
        "-v 6 -a 127.0.0.1 -i 1000 -m 512",
        "-v6 -m512 -m1024",
        "--verbose=99 --stats-addr=localhost --stats-interval=1000 --mbuf-size=65536",
    ] {
        let proxy = proxy!()
            .pool(servers([&shard]))
            .args(flags.split(' '))
            .start();
        assert_eq!(proxy.call("SET k v"), "OK");
    }
}

#[test]
fn a_wrong_flag_value_says_what_to_give() {
    for (flags, mend) in [
        (["--threads", "0"], "or auto"),
        (["--drain-timeout", "10"], "its unit"),
        (["--drain-timeout", "99999years"], "at most"),
        (
            ["--drain-timeout", "18446744073709551615s 1000ms"],
            "such as",
        ),
        (["--log-format", "xml"], "json"),
    ] {
        let outcome = finish(&mut program(&flags));
        assert_eq!(outcome.code, Some(2));
        assert_has(&outcome.stderr, &[flags[0], mend]);
    }
}

#[test]
fn clients_are_spread_over_the_threads() {
    let shard = Redis::start();
    let builder = proxy!().pool(servers([&shard])).admin();
    let proxy = builder.args(["--threads", "3"]).start();
    let mut clients = Vec::new();
    for count in 1..=9 {
        clients.push(proxy.client());
        assert_eq!(clients.last_mut().unwrap().call("INCR n"), count);
    }
    // Each worker has a connection of its own.
    assert_eq!(proxy.metric("redlock_shard_connections", &[]), Some(3.0));
}

#[test]
fn a_taken_port_stops_the_start() {
    let port = Port::reserve();
    let _taken = TcpListener::bind(port.addr()).unwrap();
    let builder = proxy!().pool(servers([Port::reserve()]));
    for (builder, cause) in [
        (builder.clone().port(port.clone()), "\"main\" cannot listen"),
        (
            builder.clone().args(["--admin-addr", &port.addr()]),
            "--admin-addr",
        ),
        (
            builder.args(["-s", &port.number().to_string()]),
            "stats port",
        ),
    ] {
        let proxy = builder.spawn();
        assert_eq!(proxy.wait_for_exit().code(), Some(1));
        assert_has(&proxy.log(), &[cause, "in use"]);
    }
}

#[test]
fn a_taken_default_stats_port_is_only_a_warning() {
    // If this fails, something else has it, which serves as well.
    let _taken = TcpListener::bind("127.0.0.1:22222");
    let port = Port::reserve();
    let (_file, path) = file(&pool("main", &port, &servers([Port::reserve()])));
    let proxy = Process::spawn("proxy", &mut program(&["-c", &path]));
    proxy.wait_for_log("started");
    assert_has(&proxy.log(), &["WARN", "stats port 22222 on 127.0.0.1"]);
    assert_eq!(Client::connect(&port).call("PING"), "PONG");
}

#[test]
fn json_logs_keep_odd_names_as_text() {
    let name = r#""shard\1""#;
    let body = format!("servers:\n  - {}:1 {name}\n", Port::reserve());
    let proxy = proxy!().pool(body).args(["--log-format", "json"]).start();
    assert!(proxy.call("GET k").is_error());
    proxy.wait_for_log("is down");
    proxy.terminate();
    let parse = |line| serde_json::from_str(line).unwrap();
    let log = proxy.log();
    let lines: Vec<serde_json::Value> = log.lines().map(parse).collect();
    let warning = lines.iter().find(|line| line["level"] == "WARN").unwrap();
    assert_has(warning["message"].as_str().unwrap(), &[name]);
    assert!(lines.iter().all(|line| line["timestamp"].is_string()));
}
