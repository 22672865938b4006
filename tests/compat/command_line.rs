//! Flags, exit statuses and settings files.

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;
use testbed::{Port, Process, Redis, Signal, locks, pool, servers, wait_until};

use crate::builds::{Build, beside_each_release, in_both_directions};
use crate::folder::furnished_folder;

fn run(build: &Build, folder: &Path, args: &[&str]) -> Output {
    let mut command = Command::new(&build.program);
    command.args(args).current_dir(folder).stdin(Stdio::null());
    command.env_remove("REDLOCK_URL");
    command.env("CLIENT_PASSWORD", "pw").output().unwrap()
}

fn printed(build: &Build, args: &[&str]) -> String {
    let output = run(build, Path::new("."), args);
    assert!(output.status.success(), "{args:?}: {output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// Each flag in a help text, with its short form, and its default if that is a plain value.
fn flags(help: &str) -> Vec<(Vec<&str>, Option<&str>)> {
    let lines = help.lines().map(str::trim_start);
    let flag_lines = lines.filter(|line| line.starts_with('-'));
    flag_lines
        .map(|line| {
            let words = line.split([' ', ',']).filter(|word| !word.is_empty());
            let default = line.split("[default: ").nth(1);
            let default = default.and_then(|rest| rest.split(']').next());
            let names = words.take_while(|word| word.starts_with('-')).collect();
            (names, default.filter(|text| !text.contains(' ')))
        })
        .collect()
}

#[test]
fn every_flag_is_still_there_with_its_default() {
    beside_each_release(|old, new| {
        for args in [
            &["-h"][..],
            &["dev", "-h"],
            &["check", "-h"],
            &["run", "-h"],
        ] {
            let (was, is) = (printed(old, args), printed(new, args));
            assert!(flags(&was).len() >= 2, "{was}");
            for flag in flags(&was) {
                assert!(flags(&is).contains(&flag), "{flag:?} is not in:\n{is}");
            }
        }
    });
}

#[test]
fn exit_statuses_are_the_same() {
    beside_each_release(|old, new| {
        let (masters, folder) = (Redis::start_many(3), TempDir::new().unwrap());
        let (proxy, nobody) = (new.pinned().locking(&masters, ""), Port::reserve());
        proxy.call("LOCK busy 60000").grant();
        let patient = ["timeout: 10000"];
        for (file, body) in [
            ("good", locks(&masters, &patient)),
            ("unsafe", locks(&masters, &["restart_guard: off"])),
            ("down", servers([&nobody])),
            ("bad", "timout: 1\n".to_owned()),
        ] {
            fs::write(folder.path().join(file), pool("main", &proxy, &body)).unwrap();
        }
        let job = |rest: &str| format!("run job --url {proxy} {rest}");
        for (line, status) in [
            ("-V".to_owned(), 0),
            ("-?".into(), 0),
            ("-D".into(), 0),
            ("--no-such-flag".into(), 2),
            ("-t -c good -m 512 -i 1000 -v 4".into(), 0),
            ("-t -c bad".into(), 1),
            ("-t -c missing".into(), 1),
            ("-c bad -s 0".into(), 1),
            // Its address is taken.
            ("-c good -s 0".into(), 1),
            ("check -c good".into(), 0),
            ("check -c unsafe".into(), 1),
            ("check -c down".into(), 1),
            ("check -c bad".into(), 1),
            ("run job".into(), 2),
            (job("--ttl 30s --wait 1m --owner me -- true"), 0),
            (job("-- false"), 1),
            (
                job("-- printenv REDLOCK_NAME REDLOCK_TOKEN REDLOCK_FENCE"),
                0,
            ),
            (job("--ttl 2h -- true"), 64),
            (job("-- ./good"), 126),
            (job("-- ./missing"), 127),
            (format!("run job --url {nobody} -- true"), 69),
            (format!("run job --url http://{nobody} -- true"), 64),
            (format!("run busy --url {proxy} -- true"), 75),
            (format!("run busy --url {proxy} --busy-status 9 -- true"), 9),
        ] {
            let args: Vec<&str> = line.split(' ').collect();
            for build in [old, new] {
                let output = run(build, folder.path(), &args);
                assert_eq!(output.status.code(), Some(status), "{line}: {output:?}");
            }
        }
    });
}

#[test]
fn todays_run_takes_renews_and_releases_through_either_build() {
    in_both_directions(|first, second| {
        let (masters, folder) = (Redis::start_many(3), TempDir::new().unwrap());
        let (taker, keeper) = (first.locking(&masters, ""), second.locking(&masters, ""));
        let mut command = Command::new(env!("CARGO_BIN_EXE_redlock-proxy"));
        command.args(["run", "job", "--url", &format!("{taker},{keeper}")]);
        let script = "echo started; until [ -e done ]; do sleep 0.05; done";
        command
            .args(["--", "sh", "-c", script])
            .current_dir(&folder);
        let job = Process::spawn("run", &mut command);
        job.wait_for_log("started");
        taker.kill();
        let renewals = || keeper.metric("redlock_extends_total", &[("outcome", "extended")]);
        wait_until("a renewal", || renewals() >= Some(1.0));
        fs::write(folder.path().join("done"), "").unwrap();
        assert_eq!(job.wait_for_exit().code(), Some(0), "{}", job.log());
        assert!(keeper.call("LOCKINFO job").is_nil());
    });
}

#[test]
fn signals_end_a_proxy_with_the_same_status() {
    beside_each_release(|old, new| {
        let shard = Redis::start();
        for signal in [Signal::SIGTERM, Signal::SIGINT] {
            let [was, is] = [old, new].map(|build| {
                let proxy = build.serve(servers([&shard]));
                assert_eq!(proxy.call("PING"), "PONG");
                proxy.signal(signal);
                proxy.wait_for_exit()
            });
            assert_eq!(was, is, "{signal}");
        }
    });
}

/// The files in `config/`, the container's, and those in the manual.
fn example_files(source: &Path) -> Vec<String> {
    let read = |path: &Path| fs::read_to_string(source.join(path)).unwrap();
    let entries = fs::read_dir(source.join("config")).unwrap();
    let mut files: Vec<String> = entries.map(|entry| read(&entry.unwrap().path())).collect();
    files.push(read("deploy/container/redlock-proxy.yml".as_ref()));
    for page in ["docs/settings.md", "docs/twemproxy.md"] {
        let text = read(page.as_ref());
        let blocks = text.split("```yaml\n").skip(1);
        files.extend(blocks.map(|block| block.split("```").next().unwrap().to_owned()));
    }
    files
}

/// Only with `-t`, which connects to nothing: the examples' addresses are not ours.
#[test]
fn the_releases_example_settings_still_load() {
    beside_each_release(|old, new| {
        let folder = furnished_folder();
        let files = example_files(&old.source);
        assert!(files.len() >= 8);
        for file in files {
            fs::write(folder.path().join("proxy.yml"), &file).unwrap();
            let output = run(new, folder.path(), &["-t", "-c", "proxy.yml"]);
            assert!(output.status.success(), "{file}\n{output:?}");
        }
    });
}
