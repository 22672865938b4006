//! The slow log, the hot names, the histograms, and the shards' own figures.

use testbed::{Client, Redis, Value, wait_until};

use crate::rig::{BILLING, OPS, Servers, log_in, reload, stall, users, wait_for_waiters};

fn slow_commands(ops: &mut Client) -> Vec<String> {
    let entries = ops.call("PROXY SLOWLOG GET -1");
    let entries = entries.items().iter();
    entries.map(|entry| entry[3].texts().join(" ")).collect()
}

#[test]
fn the_slow_log_names_the_client_and_the_shard_of_a_script_that_stalled_it() {
    let servers = Servers::start();
    let proxy = servers.proxy(&(users(&[OPS, "app: {"]) + "slowlog_threshold: 400ms\n"));
    let (mut ops, mut app) = (log_in(&proxy, "ops"), log_in(&proxy, "app"));
    app.pipeline(&["CLIENT SETNAME reports", "SET key v"]);
    let home = servers
        .shards
        .iter()
        .position(|it| it.call("EXISTS key") == 1);
    let (script, id) = (stall(450), app.call("CLIENT ID"));
    assert_eq!(app.call_args(&["EVAL", &script, "1", "key"]), 1);
    assert_eq!(app.call("MULTI"), "OK");
    assert_eq!(app.call_args(&["EVAL", &script, "1", "key"]), "QUEUED");
    assert_eq!(app.call("EXEC"), [1]);

    let entries = ops.call("PROXY SLOWLOG GET");
    for command in ["EVAL", "EXEC"] {
        let entry = entries
            .items()
            .iter()
            .find(|it| it[3][0] == command)
            .unwrap();
        let address = app.socket().local_addr().unwrap().as_socket().unwrap();
        let shard = format!("shard-{}", home.unwrap());
        assert!(entry[2].int() >= 450_000, "{entry:?}");
        assert_eq!(
            entry.items()[4..8],
            [&address.to_string(), "reports", &shard, "app"]
        );
        assert_eq!(entry[8], id);
        assert!(command == "EXEC" || entry[3][1].contains(&script[..100]) && entry[3][3] == "key");
    }
    assert!(entries[0][0].int() > entries[1][0].int());
    assert_eq!(ops.call("PROXY SLOWLOG GET 1").items().len(), 1);
    assert!(proxy.metric("redlock_slow_requests_total", &[]) >= Some(2.0));
    assert_eq!(
        ops.pipeline(&["PROXY SLOWLOG RESET", "PROXY SLOWLOG LEN"])[1],
        0
    );
    for wrong in [
        "SLOWLOG GET x",
        "SLOWLOG GET -2",
        "SLOWLOG ALL",
        "HOTKEYS 1 2",
        "OTHER",
    ] {
        ops.call(format!("PROXY {wrong}")).assert_error("ERR", &[]);
    }
}

#[test]
fn the_slow_log_has_no_secret_and_no_wait_that_was_asked_for() {
    let servers = Servers::start();
    let reader = BILLING.to_owned() + ", allow_commands: [proxy]";
    let pool = |threshold| servers.pool(&[]) + &users(&[OPS, &reader]) + threshold;
    let proxy = crate::rig::start(pool("slowlog_threshold: 0\n"));
    let mut ops = log_in(&proxy, "ops");
    let token = ops.call("LOCK payroll 60000").grant().token;
    ops.call(format!("EXTEND payroll {token} 1"));
    let logged = slow_commands(&mut ops);
    assert_eq!(
        logged,
        [
            "EXTEND payroll (redacted)",
            "LOCK payroll (redacted)",
            "AUTH (redacted)"
        ]
    );
    assert_eq!(
        slow_commands(&mut log_in(&proxy, "billing")),
        ["AUTH (redacted)"]
    );

    reload(&proxy, pool("slowlog_threshold: 1500ms\n"));
    ops.call("PROXY SLOWLOG RESET");
    ops.pipeline(&["LOCK payroll 1000 WAIT 1600", "GET a", "DBSIZE"]);
    ops.pipeline(&["BLPOP jobs 1.6", "GET a"]);
    assert_eq!(slow_commands(&mut ops), [""; 0]);
}

#[test]
fn each_request_of_a_long_pipeline_is_logged_with_its_own_arguments() {
    let servers = Servers::start();
    let proxy = servers.proxy(&(users(&[OPS]) + "slowlog_threshold: 0\n"));
    let mut ops = log_in(&proxy, "ops");
    let commands = Vec::from_iter((0..90).map(|n| format!("SET key:{n} {}", "v".repeat(n + 30))));
    ops.pipeline(&commands);
    let logged = slow_commands(&mut ops);
    assert!(
        commands.iter().all(|command| logged.contains(command)),
        "{logged:?}"
    );
    ops.pipeline(&["GET k"; 5000]);
    assert!(ops.call("PROXY SLOWLOG LEN").int() <= 1024);
    assert!(
        slow_commands(&mut ops)
            .iter()
            .all(|it| !it.starts_with("GET") || it == "GET k")
    );
}

#[test]
fn hot_keys_are_counted_over_all_workers() {
    let servers = Servers::start();
    let proxy = servers.proxy(&users(&[OPS]));
    let (mut first, mut second) = (log_in(&proxy, "ops"), log_in(&proxy, "ops"));
    first.pipeline(&["GET warm"; 10]);
    second.pipeline(&["MGET warm cool"; 5]);
    let hot = first.call("PROXY HOTKEYS");
    assert_eq!(
        (hot[0].text(), hot[1].int(), hot[2].text(), hot[3].int()),
        ("warm", 15, "cool", 5)
    );
    let get = |n| {
        if n % 2 == 0 {
            "GET hot".to_owned()
        } else {
            format!("GET cold:{n}")
        }
    };
    first.pipeline(&Vec::from_iter((0..20_000).map(get)));
    let hot = second.call("PROXY HOTKEYS 1");
    assert!(
        hot[0] == "hot" && (7500..12_500).contains(&hot[1].int()),
        "{hot:?}"
    );
}

#[test]
fn hot_locks_count_each_refusal_and_each_wait_once() {
    let servers = Servers::start();
    let proxy = servers.proxy(&users(&[OPS]));
    let (mut ops, mut waiter) = (log_in(&proxy, "ops"), log_in(&proxy, "ops"));
    ops.pipeline(&[
        "LOCK hot 60000",
        "LOCK warm 60000",
        "LOCK free 60000 WAIT 30000",
    ]);
    ops.pipeline(&["LOCK hot 1000", "LOCK hot 1000 WAIT 200", "LOCK hot 1000"]);
    waiter.send("LOCK warm 1000 WAIT 600000");
    wait_for_waiters(&proxy, 1);
    wait_until("both", || ops.call("PROXY HOTLOCKS").items().len() == 4);
    assert_eq!(
        ops.call_raw("PROXY HOTLOCKS"),
        b"*4\r\n$3\r\nhot\r\n:3\r\n$4\r\nwarm\r\n:1\r\n"
    );
}

#[test]
fn latencies_are_kept_by_command_and_by_shard_with_labels_that_clients_cannot_choose() {
    let servers = Servers::start();
    let proxy = servers.proxy("");
    let mut client = proxy.client();
    client.pipeline(&Vec::from_iter((0..100).map(|n| format!("SET k{n} v"))));
    client.pipeline(&["LOCK a 5000", "BLPOP jobs 0.01", "CLIENT ID", "MADE-UP x"]);
    assert_eq!(client.call_args(&["EVAL", &stall(300), "1", "k1"]), 1);
    let of = |name: &str, command| {
        proxy.metric(
            &format!("redlock_command_seconds_{name}"),
            &[("command", command)],
        )
    };
    let counts = ["set", "lock", "client|id", "blpop", "made-up"].map(|it| of("count", it));
    assert_eq!(counts, [Some(100.0), Some(1.0), Some(1.0), None, None]);
    assert!(of("sum", "eval") >= Some(0.3));
    let home = servers
        .shards
        .iter()
        .position(|it| it.call("EXISTS k1") == 1);
    let home = format!("shard-{}", home.unwrap());
    wait_until("the shards' figures", || {
        proxy.metric("redlock_shard_latency_seconds_count", &[]) >= Some(101.0)
            && proxy.metric("redlock_shard_latency_seconds_sum", &[("shard", &home)]) >= Some(0.2)
    });
}

#[test]
fn commandstats_and_the_shards_slow_logs_are_merged() {
    let servers = Servers::start();
    let proxy = servers.proxy("allow_commands: [slowlog]\n");
    let on_shards =
        |command| Vec::from_iter(servers.shards.iter().map(|it: &Redis| it.call(command)));
    on_shards("CONFIG SET slowlog-log-slower-than 0");
    let mut client = proxy.client();
    client.pipeline(&Vec::from_iter((0..30).map(|n| format!("SET {n}:key v"))));
    on_shards("CONFIG SET slowlog-log-slower-than -1");
    assert!(on_shards("DBSIZE").iter().all(|keys| keys.int() > 0));
    assert!(
        client
            .call("INFO commandstats")
            .contains("cmdstat_set:calls=30,")
    );
    assert!(client.call("INFO all").contains("cmdstat_set:calls=30,"));
    assert!(!client.call("INFO").contains("cmdstat"));

    let total: i64 = on_shards("SLOWLOG LEN").iter().map(Value::int).sum();
    assert_eq!(client.call("SLOWLOG LEN"), total);
    for (count, wanted) in [("", 10), ("3", 3), ("0", 0), ("-1", total)] {
        let entries = client.call(format!("SLOWLOG GET {count}"));
        assert_eq!(entries.items().len() as i64, wanted);
        assert!(entries.items().is_sorted_by_key(|entry| -entry[1].int()));
    }
    client.call("SLOWLOG GET x").assert_error("ERR", &[]);
}
