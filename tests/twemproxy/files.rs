//! twemproxy files as people publish them.

use testbed::{Port, Redis, list, proxy, servers};

use crate::{assert_same_placement, compare, file, twemproxy};

#[test]
fn quote_marks_in_a_name_are_hashed_too() {
    let shards = Redis::start_many(3);
    let lines = shards
        .iter()
        .zip(1..)
        .map(|(shard, n)| format!("{shard}:1 \"shard0{n}\""));
    assert_eq!(compare(&file(&list("servers", lines)), &shards), 3);
}

#[test]
fn hash_tags_of_letters_and_of_equal_characters() {
    let shards = Redis::start_many(3);
    for tag in ["P:", "::"] {
        let file = file(&format!("hash_tag: \"{tag}\"\n{}", servers(&shards)));
        assert_eq!(compare(&file, &shards), 3);
    }
}

#[test]
fn odd_indents_and_endings() {
    let shards = Redis::start_many(2);
    let file = file(&servers(&shards)).replace("    - ", "   - ");
    for file in [
        file.clone() + "   ",
        file.trim_end().to_owned(),
        file.replace('\n', "\r\n"),
    ] {
        assert_eq!(compare(&file, &shards), 2);
    }
}

#[test]
fn sixty_four_unnamed_servers_under_modula() {
    let shards = Redis::start_many(64);
    let servers = list("servers", shards.iter().map(|shard| format!("{shard}:1")));
    assert!(compare(&file(&format!("distribution: modula\n{servers}")), &shards) > 60);
}

#[test]
fn a_tidied_file_places_keys_as_the_original_does() {
    let shards = Redis::start_many(3);
    let original = file(&format!(
        "hash: murmur\ndistribution: modula\n{}",
        servers(&shards)
    ));
    let tidied = original
        .replace(":1 shard", " shard")
        .replace("murmur", "MURMUR")
        .replace("true", "yes");
    let ours = proxy!().config(format!("\u{feff}---\n{tidied}")).start();
    assert_same_placement(&twemproxy(&original), &ours, &shards);
}

#[test]
fn an_unquoted_numeric_password_keeps_its_digits() {
    for password in ["007", "1.10"] {
        let shard = Redis::builder().password(password).start();
        let file = file(&format!("redis_auth: {password}\n{}", servers([&shard])));
        for proxy in [twemproxy(&file), proxy!().config(&file).start()] {
            let mut client = proxy.client();
            client.call("GET k").assert_error("NOAUTH", &[]);
            assert_eq!(client.call(format!("AUTH {password}")), "OK");
            assert_eq!(client.call("SET k v"), "OK");
        }
    }
}

#[test]
fn a_host_that_does_not_resolve_yet_does_not_stop_the_start() {
    // No resolver sends a name with an empty label anywhere.
    let proxy = proxy!("preconnect: true\nservers:\n - not..yet.invalid:6379:1 later");
    let mut client = proxy.client();
    client.call("GET k").assert_error("ERR", &["later"]);
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn the_mbuf_size_flag_is_accepted_and_limits_nothing() {
    let shard = Redis::start();
    let proxy = proxy!()
        .pool(servers([&shard]))
        .args(["--mbuf-size=512"])
        .start();
    assert_eq!(proxy.call(format!("SET {} v", "k".repeat(20_000))), "OK");
}

#[test]
fn a_memcached_pool_stops_the_start() {
    let (shard, port) = (Port::reserve(), Port::reserve());
    let memcached = format!("old:\n  listen: {port}\n  servers:\n   - {shard}:1\n");
    let proxy = proxy!()
        .config(file(&servers([&shard])) + &memcached)
        .spawn();
    assert_eq!(proxy.wait_for_exit().code(), Some(1));
    proxy.wait_for_log(
        "line 6: old: with no `redis` key, twemproxy takes this for a memcached pool",
    );
}
