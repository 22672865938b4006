//! SCAN, and the commands that go to every shard.

use std::collections::BTreeSet;

use testbed::{Client, wait_until};

use crate::{Rig, pool_body};

fn fill(client: &mut Client) -> BTreeSet<String> {
    let keys: BTreeSet<String> = (0..500).map(|n| format!("k{n}")).collect();
    client.pipeline(
        &keys
            .iter()
            .map(|key| format!("SET {key} v"))
            .collect::<Vec<_>>(),
    );
    keys
}

/// Each page is asked for on a new connection: the cursor is all the state there is.
fn scan(rig: &Rig, options: &str) -> BTreeSet<String> {
    let (mut found, mut cursor) = (BTreeSet::new(), 0_u64);
    loop {
        let page = rig.proxy.call(format!("SCAN {cursor} {options}"));
        found.extend(page[1].texts().into_iter().map(str::to_owned));
        cursor = page[0].text().parse().unwrap();
        assert!(cursor < 1 << 53);
        if cursor == 0 {
            return found;
        }
    }
}

#[test]
fn scan_keys_and_dbsize_cover_every_shard() {
    let rig = Rig::new(3);
    let mut client = rig.client();
    let keys = fill(&mut client);
    assert_eq!(scan(&rig, ""), keys);
    assert_eq!(scan(&rig, "MATCH k49? COUNT 100").len(), 10);
    assert!(scan(&rig, "TYPE hash COUNT 1000").is_empty());
    assert_eq!(client.call("KEYS *").items().len(), 500);
    assert_eq!(client.call("DBSIZE"), 500);
    client
        .call("SCAN 0 BOGUS")
        .assert_error("ERR syntax error", &[]);
}

#[test]
fn a_scan_that_a_change_of_shards_would_spoil_is_refused() {
    let rig = Rig::new(3);
    fill(&mut rig.client());
    let cursor = rig.proxy.call("SCAN 0")[0].text().to_owned();
    rig.proxy.reload_pool(pool_body(&rig.shards[..2], ""));
    wait_until("the reload", || rig.proxy.call("DBSIZE") != 500);
    rig.proxy
        .call(format!("SCAN {cursor}"))
        .assert_error("ERR invalid cursor", &["start again"]);
}

#[test]
fn randomkey_draws_from_every_shard_that_has_keys() {
    let rig = Rig::new(3);
    let [a, b, _] = rig.keys();
    let mut client = rig.client();
    assert!(client.call("RANDOMKEY").is_nil());
    assert_eq!(client.call(format!("MSET {a} 1 {b} 2")), "OK");
    let drawn = client.pipeline(&["RANDOMKEY"; 100]);
    assert_eq!(
        drawn.iter().map(|key| key.text()).collect::<BTreeSet<_>>(),
        [&*a, &*b].into()
    );
}

#[test]
fn the_proxys_own_keys_are_not_listed() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    assert!(client.call("FENCED l 5 GET k").is_nil());
    assert_eq!(rig.shards[0].call("DBSIZE"), 1);
    assert!(client.call("RANDOMKEY").is_nil());
    assert_eq!(client.call("SET k v"), "OK");
    assert_eq!(client.call("KEYS *"), ["k"]);
    assert_eq!(scan(&rig, ""), ["k".to_owned()].into());
    assert!(
        client
            .pipeline(&["RANDOMKEY"; 20])
            .iter()
            .all(|key| *key == "k")
    );
}

#[test]
fn scripts_and_functions_are_loaded_everywhere() {
    let rig = Rig::new(3);
    let keys: [String; 3] = rig.keys();
    let mut client = rig.client();
    let sha = client.call("SCRIPT LOAD return(KEYS[1])").text().to_owned();
    let library =
        "#!lua name=lib\nredis.register_function('first', function(keys) return keys[1] end)";
    assert_eq!(client.call_args(&["FUNCTION", "LOAD", library]), "lib");
    for key in keys {
        assert_eq!(client.call(format!("EVALSHA {sha} 1 {key}")), key);
        assert_eq!(client.call(format!("FCALL first 1 {key}")), key);
    }
    assert_eq!(client.call(format!("SCRIPT EXISTS {sha}")), [1]);
    assert_eq!(rig.shards[2].call("SCRIPT FLUSH"), "OK");
    assert_eq!(client.call(format!("SCRIPT EXISTS {sha}")), [0]);
    assert_eq!(client.call("FUNCTION DELETE lib"), "OK");
    assert!(
        rig.shards
            .iter()
            .all(|shard| shard.call("FUNCTION LIST").items().is_empty())
    );
}

#[test]
fn script_kill_reaches_a_script_that_holds_the_shared_connection() {
    let rig = Rig::on(
        testbed::Redis::builder()
            .args(["--lua-time-limit", "10"])
            .start_many(2),
        "",
    );
    let [_, key] = rig.keys();
    let mut stuck = rig.client();
    let script =
        "local stop = redis.call('time')[1] + 100 while redis.call('time')[1] + 0 < stop do end";
    stuck.send_args(&["EVAL", script, "1", &key]);
    wait_until("the kill", || rig.proxy.call("SCRIPT KILL") == "OK");
    assert!(stuck.read().contains("killed"));
}
