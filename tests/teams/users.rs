//! Logins, rights, and what a reload does to them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{fs, thread};

use testbed::{Redis, proxy, servers, wait_until};

use crate::rig::{BILLING, OPS, Servers, log_in, reload, start, users, wait_for_waiters};

#[test]
fn any_of_a_users_passwords_works_in_any_form_and_failures_are_counted() {
    let (shard, file) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, "from-file\n").unwrap();
    // Of "abc", from FIPS 180.
    let hash = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let body = format!(
        "client_auth: {{password: old}}\nusers:\n  app:\n    passwords:\n    - password: plain\n    \
         - password_env: NEXT\n    - password_file: {}\n    - password_sha256: {hash}\n",
        file.path().display()
    );
    let builder = proxy!().pool(body + &servers([&shard])).admin();
    let proxy = builder.env("NEXT", "from-env").start();
    let mut client = proxy.client();
    client.call("GET k").assert_error("NOAUTH", &[]);
    for password in ["plain", "from-env", "from-file", "abc"] {
        assert_eq!(client.call(format!("AUTH app {password}")), "OK");
    }
    for login in ["app old", &format!("app {hash}"), "s3cret plain", "plain"] {
        client
            .call(format!("AUTH {login}"))
            .assert_error("WRONGPASS", &[]);
    }
    assert_eq!(client.call("ACL WHOAMI"), "app");
    assert_eq!(client.call("AUTH old"), "OK");
    assert_eq!(client.call("ACL WHOAMI"), "default");
    assert_eq!(client.call("RESET"), "RESET");
    client.call("GET k").assert_error("NOAUTH", &[]);
    assert!(!client.call("HELLO 3 AUTH app abc").is_error());
    assert!(client.call("CLIENT INFO").contains(" user=app "));

    client.pipeline(&["AUTH app s3cret"; 1000]);
    assert_eq!(
        proxy.metric("redlock_login_failures_total", &[]),
        Some(1004.0)
    );
    let log = proxy.log();
    assert!(
        (4..250).contains(&log.matches("a login failed").count()),
        "{log}"
    );
    assert!(!log.contains("s3cret"), "{log}");
}

#[test]
fn a_password_is_rotated_across_two_proxies_with_no_failed_login() {
    let shard = Redis::start();
    let pool = |passwords: &[&str]| {
        let list = Vec::from_iter(passwords.iter().map(|it| format!("{{password: {it}}}")));
        format!("users: {{app: {{passwords: [{}]}}}}\n", list.join(", ")) + &servers([&shard])
    };
    let proxies = [start(pool(&["old"])), start(pool(&["old"]))];
    let mut connected = proxies[0].client();
    assert_eq!(connected.call("AUTH app old"), "OK");
    let (has_new, is_over, rounds) = (
        AtomicBool::new(false),
        AtomicBool::new(false),
        AtomicUsize::new(0),
    );
    thread::scope(|scope| {
        let application = scope.spawn(|| {
            while !is_over.load(SeqCst) {
                let login = if has_new.load(SeqCst) {
                    "AUTH app new"
                } else {
                    "AUTH app old"
                };
                for proxy in &proxies {
                    assert_eq!(proxy.client().pipeline(&[login, "SET k v"]), ["OK", "OK"]);
                }
                rounds.fetch_add(1, SeqCst);
            }
        });
        let let_it_log_in = || {
            let wanted = rounds.load(SeqCst) + 5;
            wait_until("logins", || {
                rounds.load(SeqCst) >= wanted || application.is_finished()
            });
        };
        let roll_out = |passwords: &[&str]| {
            for proxy in &proxies {
                let_it_log_in();
                reload(proxy, pool(passwords));
            }
        };
        roll_out(&["old", "new"]);
        has_new.store(true, SeqCst);
        roll_out(&["new"]);
        let_it_log_in();
        is_over.store(true, SeqCst);
    });
    for proxy in &proxies {
        assert_eq!(proxy.metric("redlock_login_failures_total", &[]), Some(0.0));
        proxy.call("AUTH app old").assert_error("WRONGPASS", &[]);
    }
    assert_eq!(connected.call("GET k"), "v");
}

#[test]
fn rights_decide_which_commands_a_user_may_give() {
    let servers = Servers::start();
    let entries = [
        OPS,
        "app: {deny_commands: [del]",
        "cron: {data: false, allow_commands: [lockbreak, proxy hotkeys]",
    ];
    let proxy = servers.proxy(&(users(&entries) + "deny_commands: [keys]\n"));
    let [mut ops, mut app, mut cron] = ["ops", "app", "cron"].map(|user| log_in(&proxy, user));
    for command in [
        "LOCKBREAK a",
        "CLIENT KILL ID 999",
        "CLIENT UNBLOCK 999",
        "PROXY SLOWLOG LEN",
        "PROXY HOTKEYS",
    ] {
        assert!(!ops.call(command).is_error(), "{command}");
        app.call(command).assert_error("NOPERM", &["admin: true"]);
    }
    ops.call("FLUSHALL")
        .assert_error("NOPERM", &["allow_commands"]);
    ops.call("KEYS *").assert_error("ERR", &["deny_commands"]);
    assert_eq!(ops.call("DEL k"), 0);
    app.call("DEL k").assert_error("NOPERM", &["deny_commands"]);
    app.call("FENCED a 1 DEL k")
        .assert_error("NOPERM", &["deny_commands"]);

    for command in [
        "GET k",
        "FENCED a 1 SET k v",
        "MULTI",
        "SUBSCRIBE c",
        "SCAN 0",
        "CONFIG GET port",
    ] {
        cron.call(command).assert_error("NOPERM", &["data: false"]);
    }
    for command in [
        "HELLO 3",
        "CLIENT SETNAME me",
        "PING",
        "INFO",
        "LOCK a 5000",
        "LOCKBREAK a",
        "PROXY HOTKEYS",
    ] {
        assert!(!cron.call(command).is_error(), "{command}");
    }
    cron.call("PROXY SLOWLOG LEN").assert_error("NOPERM", &[]);
}

#[test]
fn a_reload_closes_a_removed_users_connections_and_narrows_the_others_at_once() {
    let servers = Servers::start();
    let proxy = servers.proxy(&users(&[OPS, "gone: {", "billing: {", "app: {"]));
    let (mut ops, mut gone) = (log_in(&proxy, "ops"), log_in(&proxy, "gone"));
    let [mut idle, mut holder, mut waiter] = ["billing"; 3].map(|user| log_in(&proxy, user));
    let [mut in_multi, mut subscriber] = ["app"; 2].map(|user| log_in(&proxy, user));
    gone.call("LOCK left 30000 KEEPALIVE 0").grant();
    assert_eq!(gone.call("RESET"), "RESET");
    idle.call("LOCK billing:kept 30000").grant();
    holder.call("LOCK other 30000 KEEPALIVE 0").grant();
    waiter.send("LOCK other 30000 WAIT 600000");
    wait_for_waiters(&proxy, 1);
    assert_eq!(in_multi.pipeline(&["MULTI", "SET k v"]), ["OK", "QUEUED"]);
    subscriber.call("SUBSCRIBE news");

    reload(
        &proxy,
        servers.pool(&[]) + &users(&["ops: {", BILLING, "app: {data: false"]),
    );
    for client in [&mut gone, &mut holder, &mut waiter, &mut subscriber] {
        assert!(client.is_closed());
    }
    wait_until("no renewals", || {
        proxy.metric("redlock_lock_keepalives", &[]) == Some(0.0)
    });
    idle.call("LOCK another 1000").assert_error("NOPERM", &[]);
    idle.call("LOCK billing:1 5000").grant();
    in_multi.call("EXEC").assert_error("EXECABORT", &[]);
    ops.call("LOCKBREAK other").assert_error("NOPERM", &[]);
    assert!(ops.call("GET k").is_nil());
}

#[test]
fn a_client_that_gave_no_password_never_becomes_a_listed_user() {
    let shard = Redis::start();
    let proxy = start(servers([&shard]));
    let mut early = proxy.client();
    assert_eq!(early.call("AUTH default anything"), "OK");
    reload(
        &proxy,
        servers([&shard]) + "client_auth: {password: default-pw}\n",
    );
    assert_eq!(early.call("PING"), "PONG");
    let mut known = log_in(&proxy, "default");
    reload(
        &proxy,
        servers([&shard]) + &users(&["default: {admin: true"]),
    );
    assert!(early.is_closed());
    assert_eq!(known.call("PROXY SLOWLOG RESET"), "OK");
}
