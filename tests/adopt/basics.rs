use testbed::{Redis, Value, locks, proxy, wait_for, wait_until};

use crate::rig::*;

#[test]
fn an_adopted_key_is_a_lock_on_the_masters() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    assert_eq!(client.call("CLIENT SETNAME web-1"), "OK");
    assert_eq!(client.call("SET lock:orders s3cret NX PX 60000"), "OK");
    assert_eq!(client.call("SET lock-free data"), "OK");
    rig.wait_for_keys("lock:orders", 3);
    assert_eq!(rig.shard.call("KEYS *"), ["lock-free"]);

    assert!(client.call("LOCK orders 1000").is_nil());
    let info = client.call("LOCKINFO orders");
    assert_eq!(*info.field("owner"), "web-1");
    assert!(!format!("{info:?}").contains("s3cret"));
    assert!((30_000..=60_000).contains(&client.call("PTTL lock:orders").int()));
    assert_eq!(client.call("LOCKSCAN 0 COUNT 1000")[1], ["orders"]);

    assert_eq!(eval(&mut client, RELEASE, "1 lock:orders other"), 0);
    assert_eq!(eval(&mut client, RELEASE, "1 lock:orders s3cret"), 1);
    rig.wait_for_keys("lock:orders", 0);
    assert_eq!(rig.refusals(), 0.0);
}

#[test]
fn a_native_hold_keeps_libraries_out_and_is_safe_from_them() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    for options in ["", "SHARED"] {
        let grant = client.call(format!("LOCK a 60000 {options}")).grant();
        assert!(client.call("SET lock:a x NX PX 60000").is_nil());
        assert_eq!(client.call("EXISTS lock:a"), 1);
        let shown = client.call("GET lock:a");
        assert!(!shown.contains(&grant.token));
        for refused in ["DEL lock:a", "PEXPIRE lock:a 1"] {
            client.call(refused).assert_error("ERR", &["LOCKBREAK"]);
        }
        let release = ["EVAL", RELEASE, "1", "lock:a", shown.text()];
        client
            .call_args(&release)
            .assert_error("ERR", &["LOCKBREAK"]);
        assert_eq!(client.call(format!("UNLOCK a {}", grant.token)), 1);
    }
}

#[test]
fn a_release_wakes_a_native_waiter_and_lockbreak_ends_the_hold() {
    let rig = Rig::new();
    let (mut client, mut waiter) = (rig.proxy.client(), rig.proxy.client());
    assert_eq!(client.call("SET lock:a x NX PX 60000"), "OK");
    waiter.send("LOCK a 60000 WAIT 50000");
    assert_eq!(client.call("PEXPIRE lock:a 59000"), 1);
    assert_eq!(client.call("DEL lock:a"), 1);
    waiter.read().grant();

    assert_eq!(client.call("SET lock:b x NX PX 60000"), "OK");
    assert_eq!(client.call("PEXPIRE lock:b 59000"), 1);
    assert_eq!(client.call("LOCKBREAK b"), 1);
    assert_eq!(eval(&mut client, RELEASE, "1 lock:b x"), 0);
}

#[test]
fn the_masters_keep_a_key_for_its_ttl_and_the_drift_even_at_max_ttl() {
    let rig = Rig::with(3, &[ADOPT, PATIENT, "max_ttl: 10000s"]);
    for command in ["SET lock:a x NX EX 10000", "SET lock:a x XX EX 10000"] {
        assert_eq!(rig.proxy.call(command), "OK");
        rig.wait_for_keys("lock:a", 3);
        assert!(rig.masters[0].call("TTL lock:a").int() > 10_050);
        assert!((9950..=10_000).contains(&rig.proxy.call("TTL lock:a").int()));
    }
    (rig.proxy.call("LOCK b 10000001")).assert_error("ERR", &["max_ttl"]);
}

#[test]
fn a_lock_can_be_shortened() {
    let rig = Rig::new();
    assert_eq!(rig.proxy.call("SET lock:a x NX PX 60000"), "OK");
    assert_eq!(rig.proxy.call("PEXPIRE lock:a 1"), 1);
    rig.wait_for_keys("lock:a", 0);
    assert_eq!(rig.proxy.call("SET lock:a y NX PX 60000"), "OK");
}

#[test]
fn only_a_default_ttl_fills_in_for_a_missing_one() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    assert_eq!(client.call("SETNX mutex:a x"), 1);
    assert!((1..=30).contains(&client.call("TTL mutex:a").int()));
    assert_eq!(client.call("EXPIRE mutex:a 60"), 1);
    assert!(client.call("TTL mutex:a").int() > 30);
    assert!(client.call("LOCK mutex:a 1000").is_nil());
}

#[test]
fn each_database_has_its_own_locks() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    assert_eq!(client.call("SET lock:a home NX PX 60000"), "OK");
    assert_eq!(client.call("SELECT 3"), "OK");
    assert_eq!(client.call("SET lock:a away NX PX 60000"), "OK");
    assert!(client.call("LOCK db3:a 1000").is_nil());
    let select = "redis.pcall('select', ARGV[1]) return redis.call('get', KEYS[1])";
    assert_eq!(eval(&mut client, select, "1 lock:a 3"), "away");
    eval(&mut client, select, "1 lock:a 0").assert_error("ERR", &["database"]);
    assert_eq!(rig.proxy.call("GET lock:a"), "home");
    (rig.proxy.call("DEL lock:db3:a")).assert_error("ERR the key", &["other databases"]);
    assert_eq!(rig.proxy.call("SET lock:db:a x NX PX 60000"), "OK");
    assert_eq!(client.call("GET lock:a"), "away");
}

#[test]
fn a_stale_guess_changes_nothing() {
    let rig = Rig::new();
    let other = start(&rig.shard, &rig.masters, &[ADOPT, PATIENT]);
    let mut client = rig.proxy.client();
    for (next, released) in [("mine", 1), ("theirs", 0)] {
        assert_eq!(client.call("SET lock:a mine NX PX 60000"), "OK");
        rig.wait_for_keys("lock:a", 3);
        assert_eq!(other.call("DEL lock:a"), 1);
        assert_eq!(other.call(format!("SET lock:a {next} NX PX 60000")), "OK");
        assert_eq!(eval(&mut client, RELEASE, "1 lock:a mine"), released);
        assert_eq!(other.call("DEL lock:a"), 1 - released);
        assert_eq!(client.call("EXISTS lock:a"), 0);
    }
    assert_eq!(client.call("SET lock:a mine NX PX 60000"), "OK");
    assert_eq!(other.call("PEXPIRE lock:a 50000"), 1);
    assert_eq!(eval(&mut client, RELEASE, "1 lock:a mine"), 1);
    rig.wait_for_keys("lock:a", 0);
}

#[test]
fn polling_a_held_lock_only_reads() {
    let rig = Rig::new();
    let other = start(&rig.shard, &rig.masters, &[ADOPT, PATIENT]);
    assert_eq!(other.call("SET lock:a x NX PX 60000"), "OK");
    for _ in 0..20 {
        assert!(rig.proxy.call("SET lock:a y NX PX 60000").is_nil());
    }
    let attempts = rig
        .proxy
        .metric("redlock_locks_total", &[("outcome", "busy")]);
    assert_eq!(attempts, Some(1.0));
}

#[test]
fn a_pipeline_keeps_its_order_among_data_and_on_each_lock() {
    let rig = Rig::new();
    let (mut client, mut watcher) = (rig.proxy.client(), rig.proxy.client());
    let round = [
        "SET lock:a x NX PX 60000",
        "GET lock:a",
        "INCR n",
        "DEL lock:a",
        "EXISTS lock:a",
    ];
    let replies = client.pipeline(&round.repeat(20));
    for (count, replies) in (1..).zip(replies.chunks(round.len())) {
        assert_eq!(Value::Array(replies[..2].to_vec()), ["OK", "x"]);
        assert_eq!(Value::Array(replies[2..].to_vec()), [count, 1, 0]);
    }

    rig.shard.freeze();
    client.send_all(&["SET lock:a x NX PX 60000", "INCR n", "DEL lock:a"]);
    assert_eq!(client.read(), "OK");
    assert_eq!(watcher.call("GET lock:a"), "x");
    rig.shard.thaw();
    assert_eq!(Value::Array(vec![client.read(), client.read()]), [21, 1]);

    rig.masters.iter().for_each(Redis::freeze);
    client.send_all(&["SET lock:a x NX PX 60000", "INCR n"]);
    assert_eq!(watcher.call("GET n"), "21");
    rig.masters.iter().for_each(Redis::thaw);
    assert_eq!(client.read(), "OK");
    assert_eq!(client.read(), 22);
}

#[test]
fn a_release_runs_though_its_client_has_left() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    assert_eq!(client.call("SET lock:a x NX PX 60000"), "OK");
    client.send("DEL lock:a");
    drop(client);
    wait_until("the release", || rig.proxy.call("EXISTS lock:a") == 0);
}

#[test]
fn a_release_tells_waiters_on_the_shard() {
    let rig = Rig::new();
    let [mut client, mut popping, mut listening] = [(); 3].map(|()| rig.proxy.client());
    listening.call("SUBSCRIBE freed");
    popping.send("BLPOP signal:a 50");
    let release = "if redis.call('get', KEYS[1]) ~= ARGV[1] then return 0 end \
        redis.call('del', KEYS[2]) redis.call('lpush', KEYS[2], 1) redis.call('pexpire', KEYS[2], 50000) \
        redis.call('publish', 'freed', ARGV[1]) return redis.call('del', KEYS[1])";
    assert_eq!(client.call("SET lock:a x NX PX 60000"), "OK");
    assert_eq!(eval(&mut client, release, "2 lock:a signal:a y"), 0);
    assert_eq!(eval(&mut client, release, "2 lock:a signal:a x"), 1);
    assert_eq!(popping.read(), ["signal:a", "1"]);
    assert_eq!(listening.read(), ["message", "freed", "x"]);
}

#[test]
fn scripts_are_shared_by_workers_and_need_no_shard() {
    let masters = Redis::start_many(3);
    let proxy = proxy!()
        .pool(locks(&masters, &[ADOPT, PATIENT]))
        .args(["--threads", "2"])
        .start();
    let sha = proxy.client().call_args(&["SCRIPT", "LOAD", RELEASE]);
    let (sha, unknown) = (sha.text(), "0".repeat(40));
    assert_eq!(proxy.call(format!("SCRIPT EXISTS {sha} {unknown}")), [1, 0]);
    for mut client in [(); 4].map(|()| proxy.client()) {
        wait_for("the lock", || {
            (client.call("SET lock:a x NX PX 60000") == "OK").then_some(())
        });
        assert_eq!(
            client.call(format!("EVALSHA {} 1 lock:a x", sha.to_uppercase())),
            1
        );
    }
    assert_eq!(proxy.call("SCRIPT FLUSH"), "OK");
    (proxy.call(format!("EVALSHA {sha} 1 lock:a x"))).assert_error("NOSCRIPT", &[]);
}

#[test]
fn a_script_that_only_the_shard_has_does_not_exist() {
    let rig = Rig::new();
    let sha = rig.shard.call_args(&["SCRIPT", "LOAD", RELEASE]);
    let exists = format!("SCRIPT EXISTS {}", sha.text());
    assert_eq!(rig.proxy.call(&exists), [0]);
    assert_eq!(
        rig.proxy.client().call_args(&["SCRIPT", "LOAD", RELEASE]),
        sha
    );
    assert_eq!(rig.proxy.call(&exists), [1]);
    assert_eq!(
        rig.proxy.call(format!("EVALSHA {} 1 data x", sha.text())),
        0
    );
}

#[test]
fn a_client_that_caches_is_told_to_forget_a_lock() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    client.call("HELLO 3");
    assert_eq!(client.call("CLIENT TRACKING ON"), "OK");
    assert_eq!(client.call_raw("GET lock:a"), b"_\r\n");
    assert!(format!("{:?}", client.read()).contains("lock:a"));
}

#[test]
fn the_records_of_a_hold_do_not_show_its_value() {
    let (masters, shard) = (Redis::start_many(3), Redis::start());
    let history = format!("history: {{server: '{shard}'}}");
    let settings = [ADOPT, PATIENT, &history, "log_events: true"];
    let proxy = proxy!(body(&shard, &masters, &settings));
    let mut client = proxy.client();
    assert_eq!(client.call("CLIENT SETNAME web-1"), "OK");
    assert_eq!(client.call("SET lock:a s3cret NX PX 60000"), "OK");
    let info = format!("{:?}", client.call("LOCKINFO a FULL"));
    assert_eq!(eval(&mut client, RELEASE, "1 lock:a s3cret"), 1);
    let history = wait_for("the release to be recorded", || {
        Some(format!("{:?}", client.call("LOCKHISTORY a"))).filter(|it| it.contains("released"))
    });
    for record in [info, history, proxy.log()] {
        assert!(
            record.contains("web-1") && !record.contains("s3cret"),
            "{record}"
        );
    }
}
