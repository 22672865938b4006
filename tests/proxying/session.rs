//! What a connection says about itself stays its own.

use testbed::{Redis, Value, locks, proxy};

use crate::Rig;

fn guarded_shard() -> Vec<Redis> {
    vec![Redis::builder().password("secret").start()]
}

#[test]
fn before_auth_a_client_can_do_nothing() {
    let rig = Rig::on(guarded_shard(), "redis_auth: secret");
    let mut client = rig.client();
    for command in [
        "PING",
        "GET k",
        "LOCK l 1000",
        "FENCED l 1 GET k",
        "HELLO 3",
        "MULTI",
        "INFO",
        "SUBSCRIBE c",
        "BOGUS",
        "MONITOR",
    ] {
        client.call(command).assert_error("NOAUTH", &[]);
    }
    for command in [
        "AUTH wrong",
        "AUTH other secret",
        "HELLO 3 AUTH default wrong",
    ] {
        client.call(command).assert_error("WRONGPASS", &[]);
    }
    let replies = client.pipeline(&[
        "AUTH secret".into(),
        format!("SET k {}", "v".repeat(100_000)),
    ]);
    assert!(replies.iter().all(|reply| *reply == "OK"));
    client.call("AUTH wrong").assert_error("WRONGPASS", &[]);
    assert_eq!(client.call("EXISTS k"), 1);
    assert_eq!(client.call("RESET"), "RESET");
    client.call("GET k").assert_error("NOAUTH", &[]);
}

#[test]
fn hello_logs_in_names_and_switches_protocol_at_once() {
    let rig = Rig::on(guarded_shard(), "redis_auth: secret");
    let mut client = rig.client();
    let hello = client.call("HELLO 3 AUTH default secret SETNAME worker");
    assert!(matches!(hello, Value::Map(_)));
    assert_eq!(
        hello.field("version"),
        rig.shards[0].call("HELLO 2").field("version")
    );
    assert_eq!(hello.field("id"), &client.call("CLIENT ID"));
    assert_eq!(client.call("CLIENT GETNAME"), "worker");
    assert_eq!(client.call_raw("GET missing"), b"_\r\n");
}

#[test]
fn shards_may_need_a_password_that_clients_neither_need_nor_learn() {
    let shards = guarded_shard();
    let proxy = proxy!(format!("servers:\n  - redis://:secret@{}", shards[0]));
    let mut client = proxy.client();
    assert_eq!(client.call("SET k v"), "OK");
    let settings = client.call("CONFIG GET *");
    assert_eq!(settings.field("maxmemory"), "0");
    assert!(!settings.texts().contains(&"secret"));
    assert!(client.pipeline(&["MULTI", "CONFIG GET requirepass", "EXEC"])[2].is_error());
}

#[test]
fn protocol_database_and_name_do_not_leak() {
    let rig = Rig::new(1);
    let (mut changed, mut plain) = (rig.client(), rig.client());
    let changes = [
        "HELLO 3 SETNAME x",
        "SELECT 2",
        "SET k two",
        "MULTI",
        "SELECT 5",
        "SET k five",
        "EXEC",
        "WATCH k",
        "SELECT 0",
        "HELLO 2",
        "MULTI",
        "PING",
        "EXEC",
    ];
    assert!(!changed.pipeline(&changes).iter().any(Value::is_error));
    assert_eq!(plain.call_raw("GET k"), b"$-1\r\n");
    assert_eq!(
        plain.pipeline(&["WATCH k", "MULTI", "GET k", "EXEC"])[3],
        Value::Array(vec![Value::Nil])
    );
    assert!(plain.call("CLIENT GETNAME").is_nil());
    assert_eq!(
        rig.shards[0].client().pipeline(&["SELECT 5", "GET k"])[1],
        "five"
    );
}

#[test]
fn a_change_of_protocol_does_not_reorder_a_pipeline() {
    let rig = Rig::new(1);
    let round = ["HELLO 3", "INCR n", "INCR n", "HELLO 2", "INCR n"];
    let replies = rig.client().pipeline(&round.repeat(100));
    let counts = replies
        .iter()
        .filter(|reply| matches!(reply, Value::Int(_)));
    assert!(counts.map(Value::int).eq(1..=300));
}

#[test]
fn a_pinned_pool_keeps_to_its_database() {
    let rig = Rig::on(guarded_shard(), "redis_auth: secret\ndb: 3");
    let mut client = rig.client();
    assert!(
        client
            .pipeline(&["AUTH secret", "SELECT 3", "SET k v"])
            .iter()
            .all(|reply| *reply == "OK")
    );
    client.call("SELECT 0").assert_error("ERR", &["database 3"]);
    assert!(client.pipeline(&["MULTI", "SELECT 0", "EXEC"])[2].is_error_with("EXECABORT"));
    assert_eq!(
        rig.shards[0].client().pipeline(&["SELECT 3", "GET k"])[1],
        "v"
    );
}

#[test]
fn client_list_shows_the_proxys_clients_on_every_thread() {
    let redis = Redis::start();
    let proxy = proxy!()
        .args(["--threads", "2"])
        .pool(testbed::servers([&redis]))
        .start();
    let mut clients: Vec<_> = (0..4).map(|_| proxy.client()).collect();
    for (n, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.call(format!("CLIENT SETNAME w{n}")), "OK");
    }
    assert_eq!(clients[0].call("CLIENT SETINFO LIB-NAME mine"), "OK");
    assert_eq!(
        clients[0]
            .call("CLIENT LIST")
            .text()
            .matches(" name=w")
            .count(),
        4
    );
    let own = clients[0].call("CLIENT INFO");
    assert!(own.contains(" name=w0 ") && own.contains("lib-name=mine") && !own.contains("w1"));
    clients[0]
        .call("CLIENT MAINT_NOTIFICATIONS ON")
        .assert_error("ERR unknown subcommand", &[]);
}

#[test]
fn client_reply_silences_replies() {
    let rig = Rig::new(2);
    let mut client = rig.client();
    client.send_all(&[
        "CLIENT REPLY SKIP",
        "INCR n",
        "INCR n",
        "CLIENT REPLY OFF",
        "INCR n",
        "DBSIZE",
        "CLIENT REPLY ON",
        "INCR n",
    ]);
    assert_eq!(
        [client.read(), client.read(), client.read()],
        [Value::Int(2), Value::Status("OK".into()), Value::Int(4)]
    );
}

#[test]
fn quit_comes_after_the_earlier_replies_and_ends_the_pipeline() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    client.send_all(&["INCR n", "QUIT", "INCR n"]);
    assert_eq!(client.read(), 1);
    assert_eq!(client.read(), "OK");
    assert!(client.is_closed());
    assert_eq!(rig.proxy.call("GET n"), "1");
}

#[test]
fn info_describes_the_whole_pool() {
    for shards in [1, 3] {
        let rig = Rig::new(shards);
        assert_eq!(rig.proxy.call("MSET a 1 b 2 c 3 d 4 e 5"), "OK");
        let info = rig.proxy.call("INFO");
        let version = format!(
            "redis_version:{}\r\n",
            rig.shards[0].info("redis_version").unwrap()
        );
        for part in [
            &version,
            "redlock_proxy_version:",
            "loading:0",
            "role:master",
            "maxmemory_policy:noeviction",
            "db0:keys=5,",
        ] {
            assert!(info.contains(part), "{part} is not in {info:?}");
        }
        assert!(!rig.proxy.call("INFO keyspace").contains("version"));
    }
}

#[test]
fn command_tells_of_the_lock_commands_too() {
    let rig = Rig::new(2);
    for protocol in [2, 3] {
        let mut client = crate::corpus::speaking(protocol, rig.client());
        let docs = client.call("COMMAND DOCS");
        assert_eq!(
            docs.field("lock").field("arguments")[2].field("token"),
            "WAIT"
        );
        assert_eq!(docs.field("get").field("group"), "string");
        let info = client.call("COMMAND INFO unlock nothing get");
        assert!(info[0][1] == -3 && info[1].is_nil() && info[2][0] == "get");
        assert_eq!(
            client.call("COMMAND COUNT"),
            client.call("COMMAND").items().len() as i64
        );
        assert!(client.call("COMMAND LIST").texts().contains(&"fenced"));
    }
}

#[test]
fn a_pool_without_shards_still_greets_clients() {
    let master = Redis::start();
    let proxy = proxy!(locks([&master], &[]));
    let mut client = proxy.client();
    for command in [
        "HELLO 3",
        "SELECT 1",
        "INFO",
        "TIME",
        "CONFIG GET save",
        "COMMAND",
        "COMMAND DOCS",
        "CLIENT ID",
    ] {
        assert!(!client.call(command).is_error(), "{command}");
    }
    for command in [
        "GET k",
        "MGET a b",
        "SCAN 0",
        "SUBSCRIBE c",
        "WATCH k",
        "BLPOP k 0",
        "FENCED l 1 GET k",
    ] {
        client.call(command).assert_error("ERR", &["locks only"]);
    }
    client
        .call("BOGUS")
        .assert_error("ERR unknown command", &[]);
}

#[test]
fn a_heartbeat_does_not_hold_an_unlock_behind_a_waiting_lock() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    let grant = testbed::wait_for("the lock", || client.call("LOCK l 600000").try_grant());
    let unlock = format!("UNLOCK l {}", grant.token);
    let replies = client.pipeline(&[
        "LOCK l 1000 WAIT 600000",
        "INFO",
        "TIME",
        "HELLO 2",
        "COMMAND COUNT",
        &unlock,
    ]);
    assert!(replies[0].grant().fence > grant.fence);
    assert_eq!(replies[5], 1);
}

#[test]
fn an_idle_client_does_not_keep_a_removed_shard_connected() {
    let (rig, other) = (Rig::new(1), Redis::start_many(1));
    let mut idle = rig.client();
    assert_eq!(idle.call("SET k old"), "OK");
    rig.proxy.reload_pool(crate::pool_body(&other, ""));
    // The one that remains is the one that asks.
    crate::wait_for_info(&rig.shards[0], "connected_clients", "1");
    assert!(idle.call("GET k").is_nil());
}

#[test]
fn a_renamed_pool_still_lists_its_clients() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    assert_eq!(client.call("CLIENT SETNAME early"), "OK");
    let body = crate::pool_body(&rig.shards, "deny_commands: [get]");
    rig.proxy
        .reload_config(testbed::pool("renamed", "{listen}", &body));
    testbed::wait_until("the reload", || client.call("GET k").is_error());
    assert!(client.call("CLIENT INFO").contains("name=early"));
    assert!(rig.proxy.call("CLIENT LIST").contains("name=early"));
}

#[test]
fn info_on_several_shards_has_all_that_redis_cli_stat_shows() {
    let rig = Rig::new(2);
    let mut clients = [rig.client(), rig.client()];
    assert_eq!(clients[0].call("PING"), "PONG");
    let info = clients[1].call("INFO");
    let number = |field: &str| -> u64 {
        let value = |line: &str| line.strip_prefix(field)?.strip_prefix(':')?.parse().ok();
        info.text().lines().find_map(value).expect(field)
    };
    assert!(number("total_connections_received") >= number("connected_clients").max(2));
    assert!(number("used_memory") > 0 && number("total_commands_processed") > 0);
    for field in [
        "blocked_clients",
        "rdb_bgsave_in_progress",
        "aof_rewrite_in_progress",
        "loading",
    ] {
        assert_eq!(number(field), 0);
    }
}
