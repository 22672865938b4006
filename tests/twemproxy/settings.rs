//! What twemproxy's pool keys do.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;
use testbed::{Redis, proxy, servers, wait_until};

use crate::{file, key_on_each, twemproxy};

#[test]
fn listens_on_a_unix_socket_with_a_mode_where_twemproxy_left_one() {
    let (shard, folder) = (Redis::start(), TempDir::new().unwrap());
    let path = folder.path().join("proxy.sock");
    let listen = path.display().to_string();
    // twemproxy leaves its socket behind when it exits.
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    for mode in [0o666, 0o600] {
        let file = file(&servers([&shard])).replace("{listen}", &format!("{{listen}} 0{mode:o}"));
        let proxy = proxy!().listen(&listen).config(file).start();
        assert_eq!(proxy.call("SET k v"), "OK");
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            mode
        );
    }
}

#[test]
fn client_connections_is_enforced() {
    let shard = Redis::start();
    let proxy = proxy!(servers([&shard]) + "client_connections: 1");
    let admitted = || {
        testbed::wait_for("room for a client", || {
            let mut client = proxy.client();
            client
                .try_call("PING")
                .is_ok_and(|reply| reply == "PONG")
                .then_some(client)
        })
    };
    let mut first = admitted();
    let mut second = proxy.client();
    second.read().assert_error("ERR max number of clients", &[]);
    assert!(second.is_closed());
    assert_eq!(first.call("PING"), "PONG");
    drop(first);
    assert_eq!(admitted().call("SET k v"), "OK");
}

#[test]
fn several_server_connections_keep_each_clients_order() {
    let shard = Redis::start();
    let proxy = proxy!(servers([&shard]) + "server_connections: 4");
    let mut clients: Vec<_> = (0..8).map(|_| proxy.client()).collect();
    for (n, client) in clients.iter_mut().enumerate() {
        client.send_all(&vec![format!("INCR count-{n}"); 1000]);
    }
    for client in &mut clients {
        (1..=1000).for_each(|count| assert_eq!(client.read(), count));
    }
    let list = shard.call("CLIENT LIST");
    assert_eq!(list.text().matches("cmd=incr").count(), 4, "{list:?}");
}

#[test]
fn preconnect_dials_before_any_request() {
    let shard = Redis::start();
    let mut watcher = shard.client();
    let _proxy = proxy!(servers([&shard]) + "preconnect: true");
    wait_until("the proxy's connection", || {
        watcher.call("CLIENT LIST").text().lines().count() == 2
    });
}

#[test]
fn a_timeout_fails_one_request_and_its_late_reply_reaches_nobody() {
    let shards = Redis::start_many(2);
    let proxy = proxy!(servers(&shards) + "timeout: 1500");
    let [frozen, live] = key_on_each(&proxy, &shards);
    let mut client = proxy.client();
    assert_eq!(client.call(format!("MSET {frozen} old {live} other")), "OK");
    shards[0].freeze();
    let replies = client.pipeline(&[format!("GET {frozen}"), format!("GET {live}")]);
    replies[0].assert_error("ERR", &["shard-0"]);
    assert_eq!(replies[1], "other");
    shards[0].thaw();
    let reply = testbed::wait_for("the shard", || {
        Some(client.call(format!("STRLEN {frozen}"))).filter(|reply| !reply.is_error())
    });
    assert_eq!(reply, 3);
}

#[test]
fn with_no_timeout_a_request_waits_for_a_frozen_shard() {
    let shard = Redis::start();
    let proxy = proxy!(servers([&shard]));
    let mut client = proxy.client();
    assert_eq!(client.call("SET k v"), "OK");
    shard.freeze();
    client.send("GET k");
    assert!(client.is_silent_for(std::time::Duration::from_secs(2)));
    shard.thaw();
    assert_eq!(client.read(), "v");
}

#[test]
fn redis_db_is_the_database_that_twemproxy_used() {
    let shard = Redis::start();
    let file = file(&(servers([&shard]) + "redis_db: 3"));
    assert_eq!(twemproxy(&file).call("SET k v"), "OK");
    assert_eq!(proxy!().config(&file).start().call("GET k"), "v");
    assert_eq!(shard.call("EXISTS k"), 0);
}

#[test]
fn with_redis_auth_each_mend_of_redis_db_does_what_it_says() {
    let shard = Redis::builder().password("pw").start();
    let file = file(&(servers([&shard]) + "redis_auth: pw\nredis_db: 3"));
    assert_eq!(
        twemproxy(&file)
            .client()
            .pipeline(&["AUTH pw", "SET k old"])[1],
        "OK"
    );
    let swap = |db: &str| {
        let proxy = proxy!().config(file.replace("redis_db: 3", db)).start();
        proxy
            .client()
            .pipeline(&["AUTH pw", "GETSET k new"])
            .remove(1)
    };
    assert!(swap("db: 3").is_nil());
    assert_eq!(shard.client().pipeline(&["SELECT 3", "GET k"])[1], "new");
    assert_eq!(swap("db: 0"), "old");
}

#[test]
fn a_database_or_password_that_the_shard_refuses_is_an_error_that_says_so() {
    let shard = Redis::start();
    let proxy = proxy!(servers([&shard]) + "redis_db: 99");
    proxy
        .call("SET k v")
        .assert_error("ERR", &["shard-0", "DB index"]);
    assert_eq!(shard.call("DBSIZE"), 0);

    let shard = Redis::builder().password("right").start();
    let proxy = proxy!(servers([&shard]) + "redis_auth: wrong");
    let replies = proxy.client().pipeline(&["AUTH wrong", "GET k"]);
    replies[1].assert_error("ERR", &["shard-0", "WRONGPASS"]);
}
