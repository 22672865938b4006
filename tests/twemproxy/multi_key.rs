//! Commands whose keys lie on several shards.

use testbed::{Proxy, Redis, proxy, servers};

use crate::{file, key_on_each, twemproxy};

fn three_shards(settings: &str) -> (Vec<Redis>, Proxy, [String; 3]) {
    let shards = Redis::start_many(3);
    let proxy = proxy!(servers(&shards) + settings);
    let keys = key_on_each(&proxy, &shards);
    (shards, proxy, keys)
}

#[test]
fn split_commands_answer_byte_for_byte_as_one_redis_does() {
    let (_shards, proxy, [a, b, c]) = three_shards("");
    let single = Redis::start();
    let (mut ours, mut theirs) = (proxy.client(), single.client());
    for command in [
        format!("MSET {a} 1 {b} 2 {c} 3 {a} 4"),
        format!("MGET {c} absent {a} {b} {c}"),
        format!("EXISTS {a} {b} absent {c} {a}"),
        format!("TOUCH {a} {b} absent"),
        format!("DEL {a} {b} absent {a}"),
        format!("UNLINK {a} {c}"),
        format!("MGET {a} {b} {c}"),
        format!("MSET {a} 1 {b}"),
        format!("EXISTS {a} {b} {c}"),
        "MGET".to_owned(),
    ] {
        let shown = |reply: Vec<u8>| reply.escape_ascii().to_string();
        assert_eq!(
            shown(ours.call_raw(&command)),
            shown(theirs.call_raw(&command)),
            "{command}"
        );
    }
}

#[test]
fn mset_and_mget_agree_with_twemproxy() {
    let shards = Redis::start_many(3);
    let file = file(&servers(&shards));
    let (theirs, ours) = (twemproxy(&file), proxy!().config(&file).start());
    let keys: Vec<String> = (0..300).map(|n| format!("{n}-key")).collect();
    for (writer, reader, mark) in [(&theirs, &ours, "a"), (&ours, &theirs, "b")] {
        let pairs: String = keys
            .iter()
            .map(|key| format!(" {key} {mark}{key}"))
            .collect();
        assert_eq!(writer.call(format!("MSET{pairs}")), "OK");
        let values: Vec<String> = keys.iter().map(|key| format!("{mark}{key}")).collect();
        assert_eq!(
            reader.call(format!("MGET {}", keys.join(" "))).texts(),
            values
        );
    }
}

#[test]
fn a_dead_shard_gives_one_error_that_names_it() {
    let (shards, proxy, [a, b, c]) = three_shards("");
    shards[1].kill();
    let mut client = proxy.client();
    for command in [
        format!("MSET {a} 1 {b} 2 {c} 3"),
        format!("MGET {a} {b} {c}"),
        format!("EXISTS {a} {b}"),
    ] {
        client.call(command).assert_error("ERR", &["shard-1"]);
        assert_eq!(client.call("PING"), "PONG");
    }
}

#[test]
fn other_commands_across_shards_are_refused_and_change_nothing() {
    let (shards, proxy, [a, b, _]) = three_shards("");
    let mut client = proxy.client();
    assert_eq!(client.call(format!("RPUSH {a} x")), 1);
    for command in ["RPOPLPUSH", "SUNION", "RENAME"] {
        client
            .call(format!("{command} {a} {b}"))
            .assert_error("CROSSSLOT", &[]);
    }
    assert_eq!(shards[0].call("KEYS *"), [&*a]);
    assert_eq!(shards[1].call("DBSIZE"), 0);
}

#[test]
fn a_hash_tag_keeps_keys_together() {
    let (_shards, proxy, _) = three_shards("hash_tag: '{}'");
    let mut client = proxy.client();
    for n in 0..20 {
        assert_eq!(client.call(format!("RPUSH todo:{{{n}}} x")), 1);
        assert_eq!(
            client.call(format!("RPOPLPUSH todo:{{{n}}} {{{n}}}:done")),
            "x"
        );
    }
}

#[test]
fn first_key_routes_unchecked_as_twemproxy_does() {
    let (shards, ours, [a, b, _]) = three_shards("cross_shard: first_key");
    for proxy in [&twemproxy(&file(&servers(&shards))), &ours] {
        let mut client = proxy.client();
        assert_eq!(client.call(format!("RPUSH {a} x")), 1);
        assert_eq!(client.call(format!("RPOPLPUSH {a} {b}")), "x");
        assert_eq!(shards[0].call(format!("LPOP {b}")), "x");
        assert_eq!(client.call(format!("MSET {a} 1 {b} 2")), "OK");
        assert_eq!(shards[1].call(format!("GET {b}")), "2");
        assert_eq!(client.call(format!("DEL {a} {b}")), 2);
    }
}
