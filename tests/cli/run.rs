//! `redlock-proxy run` when nothing fails.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use testbed::{Certificates, Port, Process, Redis, Signal, locks, proxy, servers, wait_until};

use crate::setup::{
    Locking, PROGRAM, assert_has, finish, has_ended, program, run, signal, start_job,
    wait_for_waiters,
};

#[test]
fn the_commands_status_is_passed_on_and_the_lock_released() {
    let locking = Locking::start();
    for (script, code) in [("true", 0), ("exit 7", 7), ("kill -KILL $$", 137)] {
        let outcome = finish(&mut locking.run(&[], script));
        assert_eq!((outcome.code, &*outcome.stderr), (Some(code), ""));
        assert!(locking.is_free());
    }
}

#[test]
fn the_status_survives_a_parent_that_ignores_sigchld() {
    let locking = Locking::start();
    let mut command = Command::new("env");
    command.args(["--ignore-signal=CHLD", PROGRAM]);
    command.args(locking.run(&[], "exit 7").get_args());
    assert_eq!(finish(&mut command).code, Some(7));
}

#[test]
fn a_full_line_is_not_called_a_wrong_request() {
    let master = Redis::start();
    let body = locks([&master], &["max_waiters: 1", "timeout: 5000"]);
    let proxy = proxy!().pool(body).admin().start();
    proxy.call("LOCK job 60000 WAIT 30000").grant();
    let mut waiter = proxy.client();
    waiter.send("LOCK job 1000 WAIT 60000");
    wait_for_waiters(&proxy, 1);
    let outcome = finish(&mut run(&[&proxy], &["--wait", "2s"], "echo ran"));
    // It keeps asking, and its last try needs no place in the line.
    assert_eq!((outcome.code, &*outcome.stdout), (Some(75), ""));
}

#[test]
fn the_command_gets_the_name_token_and_fence() {
    let locking = Locking::start();
    let script = "echo $REDLOCK_NAME $REDLOCK_TOKEN $REDLOCK_FENCE pid=$$; exec sleep 60";
    let mut command = locking.run(&["--owner", "nightly backup"], script);
    command.env("REDLOCK_FENCE", "inherited");
    let (run, _) = start_job(command);
    let log = run.log();
    let words: Vec<&str> = log.split(' ').collect();
    assert_eq!(words[0], "job");
    assert!(
        locking
            .proxy
            .call(format!("EXTEND job {} 1", words[1]))
            .int()
            > 0
    );
    let info = locking.proxy.call("LOCKINFO job");
    assert_eq!(*info.field("owner"), "nightly backup");
    assert!(
        format!("{:?}", info.field("fence")).contains(words[2]),
        "{info:?}"
    );
    run.terminate();
}

#[test]
fn a_busy_lock_runs_nothing() {
    let locking = Locking::start();
    locking.proxy.call("LOCK job 60000").grant();
    for (flags, code, says) in [
        (&[][..], 75, "redlock-proxy: lock \"job\" is busy\n"),
        (
            &["--wait", "200ms"],
            75,
            "redlock-proxy: lock \"job\" is busy\n",
        ),
        (&["--busy-status", "0"], 0, ""),
    ] {
        let outcome = finish(&mut locking.run(flags, "echo ran"));
        assert_eq!(outcome.code, Some(code));
        assert_eq!(outcome.stdout + &outcome.stderr, says);
    }
}

#[test]
fn waiting_runs_take_turns() {
    let locking = Locking::start();
    let folder = tempfile::tempdir().unwrap();
    let script = "mkdir inside && echo $REDLOCK_FENCE >> fences && sleep 0.05 && rmdir inside";
    let start = |_| {
        let mut command = locking.run(&["--wait", "1m"], script);
        Process::spawn("run", command.current_dir(&folder))
    };
    for run in (0..6).map(start).collect::<Vec<_>>() {
        assert!(run.wait_for_exit().success());
    }
    let fences = std::fs::read_to_string(folder.path().join("fences")).unwrap();
    let fences: Vec<u64> = fences.lines().map(|line| line.parse().unwrap()).collect();
    assert!(
        fences.len() == 6 && fences.is_sorted_by(|a, b| a < b),
        "{fences:?}"
    );
}

#[test]
fn a_signal_while_waiting_leaves_the_line() {
    let locking = Locking::start();
    locking.proxy.call("LOCK job 60000").grant();
    let run = Process::spawn("run", &mut locking.run(&["--wait", "5m"], "echo ran"));
    wait_for_waiters(&locking.proxy, 1);
    assert_eq!(run.terminate().signal(), Some(Signal::SIGTERM as i32));
    wait_for_waiters(&locking.proxy, 0);
    assert_eq!(run.log(), "");
}

#[test]
fn signals_reach_the_command() {
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    let locking = Locking::start();
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
        let mut command = Command::new("env");
        // A test that runs in the background of a script inherits some of these as ignored.
        command.args(["--default-signal", PROGRAM]);
        let script = "ulimit -c 0; echo pid=$$; exec sleep 90";
        command.args(locking.run(&[], script).get_args());
        let (run, job) = start_job(command);
        wait_until("the shell to give way", || {
            std::fs::read_to_string(format!("/proc/{job}/comm")).unwrap() == "sleep\n"
        });
        run.signal(signal);
        let status = run.wait_for_exit();
        match signal {
            SIGINT => assert_eq!(status.signal(), Some(signal as i32)),
            _ => assert_eq!(status.code(), Some(128 + signal as i32)),
        }
        assert!(has_ended(job) && locking.is_free());
    }
}

#[test]
fn a_command_that_tidies_up_after_a_signal_keeps_the_lock_meanwhile() {
    let locking = Locking::start();
    let script = "trap 'echo tidying; wait; exit 3' TERM
        sh -c 'trap \"\" TERM; echo pid=$$; exec sleep 90' & wait";
    let (run, chore) = start_job(locking.run(&[], script));
    run.signal(Signal::SIGTERM);
    run.wait_for_log("tidying");
    assert!(!locking.is_free());
    signal(chore, Signal::SIGKILL);
    assert_eq!(run.wait_for_exit().code(), Some(3));
    assert!(locking.is_free());
}

#[test]
fn the_command_inherits_signals_as_if_it_were_started_directly() {
    let locking = Locking::start();
    let url = format!("redis://{}", locking.proxy);
    let show = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"];
    let masks = |command: &mut Command| -> Vec<u64> {
        let status = finish(command.args(show)).stdout;
        let mask = |line: &str| u64::from_str_radix(&line[8..], 16).unwrap();
        // The C library keeps the signals above 31 for itself.
        status
            .lines()
            .map(|line| mask(line) & 0x7fff_ffff)
            .collect()
    };
    let direct = masks(&mut Command::new("nohup"));
    let locked = masks(Command::new("nohup").args([PROGRAM, "run", "job", "--url", &url, "--"]));
    assert_eq!((direct.len(), &locked), (2, &direct));
}

#[test]
fn the_lock_is_held_until_the_whole_group_has_ended() {
    let locking = Locking::start();
    let (run, straggler) = start_job(locking.run(&[], "sleep 60 & echo pid=$!; exit 7"));
    run.wait_for_log("holding the lock for processes that it started");
    assert!(!locking.is_free());
    signal(straggler, Signal::SIGTERM);
    assert_eq!(run.wait_for_exit().code(), Some(7));
    assert!(locking.is_free());
}

#[test]
fn a_group_that_the_command_started_is_waited_for_and_gets_signals() {
    let locking = Locking::start();
    let script = "timeout 90 sh -c 'echo pid=$$; exec sleep 90' & exit 7";
    let (run, straggler) = start_job(locking.run(&[], script));
    run.wait_for_log("holding the lock for processes that it started");
    assert!(!locking.is_free());
    assert_eq!(run.terminate().code(), Some(7));
    assert!(has_ended(straggler) && locking.is_free());
}

#[test]
fn a_child_from_before_an_exec_is_not_part_of_the_command() {
    let locking = Locking::start();
    let mut command = Command::new("bash");
    let script = r#"set -m; sleep 90 & set +m; echo pid=$!; exec "$0" "$@""#;
    command.args(["-c", script, PROGRAM]);
    command.args(locking.run(&[], "exit 7").get_args());
    let (run, elder) = start_job(command);
    assert_eq!(run.wait_for_exit().code(), Some(7));
    assert!(!has_ended(elder));
    signal(elder, Signal::SIGTERM);
}

#[test]
fn a_script_with_no_interpreter_line_is_run_by_the_shell() {
    let locking = Locking::start();
    let folder = tempfile::tempdir().unwrap();
    // Written by another process: a file that this one had open could be "busy" to exec.
    let write = r#"echo 'echo "$1"' > plain && chmod +x plain"#;
    finish(Command::new("sh").args(["-c", write]).current_dir(&folder));
    let url = format!("redis://{}", locking.proxy);
    let mut command = program(&["run", "job", "--url", &url, "--", "./plain", "a $b"]);
    let outcome = finish(command.current_dir(&folder));
    assert_eq!((outcome.code, &*outcome.stdout), (Some(0), "a $b\n"));
}

#[test]
fn a_daemon_in_its_own_session_is_not_waited_for() {
    let locking = Locking::start();
    let (run, daemon) = start_job(locking.run(&[], "setsid sleep 90 & echo pid=$!"));
    assert!(run.wait_for_exit().success());
    assert!(!has_ended(daemon));
    signal(daemon, Signal::SIGTERM);
}

#[test]
fn a_command_that_cannot_start_has_the_shells_status() {
    let locking = Locking::start();
    let url = format!("redis://{}", locking.proxy);
    for (command, code) in [("no-such-command", 127), ("/dev/null", 126)] {
        let outcome = finish(&mut program(&["run", "job", "--url", &url, "--", command]));
        assert_eq!(outcome.code, Some(code));
        assert_has(&outcome.stderr, &[command]);
        assert!(locking.is_free());
    }
}

#[test]
fn a_wrong_request_is_refused_without_waiting() {
    let locking = Locking::start();
    let outcome = finish(&mut locking.run(&["--ttl", "2h", "--wait", "1h"], "echo ran"));
    assert_eq!((outcome.code, &*outcome.stdout), (Some(64), ""));
    assert_has(&outcome.stderr, &["max_ttl"]);

    let outcome = finish(&mut run(&[&":hunter2@127.0.0.1:port"], &[], "echo ran"));
    assert_eq!(outcome.code, Some(64));
    assert!(!outcome.stderr.contains("hunter2"), "{}", outcome.stderr);
}

#[test]
fn it_works_over_tls_with_a_password_in_single_master_mode() {
    let (shard, pem) = (Redis::start(), Certificates::generate());
    let proxy = proxy!(format!(
        "client_auth: {{user: app, password: hunter2}}
client_tls: {}\n{}",
        pem.inbound_block(),
        servers([&shard])
    ));
    let attempt = |password| {
        let mut command = program(&["run", "job", "--wait", "30s", "--cacert", &pem.ca]);
        command.args(["--cert", &pem.client_cert, "--key", &pem.client_key]);
        command.env("REDLOCK_URL", format!("rediss://app:{password}@{proxy}"));
        finish(command.args(["--", "echo", "ran"]))
    };
    assert_eq!(attempt("hunter2").stdout, "ran\n");
    let refused = attempt("hunter3");
    assert_eq!(refused.code, Some(64));
    assert!(refused.stderr.contains("WRONGPASS") && !refused.stderr.contains("hunter"));
}

#[test]
fn no_proxy_and_no_quorum_are_not_called_busy() {
    let locking = Locking::start();
    let absent = Port::reserve();
    locking.masters()[..2].iter().for_each(Redis::kill);
    wait_until("the quorum to go", || {
        locking.proxy.http_get("/readyz").status == 503
    });
    let outcome = finish(&mut run(&[&absent, &locking.proxy], &[], "echo ran"));
    assert_eq!((outcome.code, &*outcome.stdout), (Some(69), ""));
    assert_has(&outcome.stderr, &[&absent.addr(), "refused", "NOQUORUM"]);
}
