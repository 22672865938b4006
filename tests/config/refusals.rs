//! Good YAML with wrong or ambiguous settings.

use crate::{HEAD, SERVERS, Verdict};

/// Each row: the settings from line 4, then the line and key that are blamed, then the mend.
#[track_caller]
fn assert_each_refused(rows: &[(&str, &str, &str)]) {
    for (settings, place, words) in rows {
        Verdict::of_settings(settings).assert_refused(&format!("line {place}: "), words);
    }
}

#[test]
fn an_unknown_key_gets_the_nearest_right_one() {
    assert_each_refused(&[
        ("timout: 1", "4: main.timout", "did you mean `timeout`?"),
        ("Hash: md5", "4: main.Hash", "did you mean `hash`?"),
        (
            "hash-tag: ab",
            "4: main.hash-tag",
            "did you mean `hash_tag`?",
        ),
        ("zzz: 1", "4: main.zzz", "use one of: listen, servers"),
        ("protocol: redis", "4: main.protocol", "`redis: true`"),
        ("database: 1", "4: main.database", "write `db`"),
        ("masters: [a:1]", "4: main.masters", "under `locks`"),
        ("locks:\n  maxttl: 1", "5: main.locks.maxttl", "`max_ttl`"),
        (
            "locks:\n  hash: md5",
            "5: main.locks.hash",
            "indent it less",
        ),
    ]);
}

#[test]
fn a_wrong_value_gets_the_right_form() {
    assert_each_refused(&[
        ("timeout: -1", "4: main.timeout", "from 0 to 2147483647"),
        ("timeout: 1.5", "4: main.timeout", "`1.5` is not valid"),
        ("timeout: 5x", "4: main.timeout", "400ms, 10s or 1m"),
        ("timeout: 500us", "4: main.timeout", "whole milliseconds"),
        ("timeout: 1,5s", "4: main.timeout", "with a unit"),
        ("timeout: 1.500s", "4: main.timeout", "with a unit"),
        ("timeout: 1m 30", "4: main.timeout", "with a unit"),
        (
            "timeout: 18446744073709551615s 1000ms",
            "4: main.timeout",
            "from 0 to",
        ),
        ("timeout: 25d", "4: main.timeout", "from 0 to 2147483647"),
        ("locks: {timeout: 2m}", "4: main.locks.timeout", "to 60000"),
        ("timeout: 99999999999", "4: main.timeout", "from 0 to"),
        ("timeout:", "4: main.timeout", "give a value"),
        (
            "server_connections: 0",
            "4: main.server_connections",
            "from 1",
        ),
        ("locks: none", "4: main.locks", "write false"),
        ("read_from: replica", "4: main.read_from", "`sentinels`"),
        ("read_from: replicas", "4: main.read_from", "`replica`?"),
        ("preconnect: 2", "4: main.preconnect", "true or false"),
        ("hash: fnv1a64", "4: main.hash", "did you mean `fnv1a_64`?"),
        (
            "distribution: x",
            "4: main.distribution",
            "ketama, modula, random",
        ),
        ("hash_tag: {}", "4: main.hash_tag", "in quotes"),
        ("hash_tag: '{'", "4: main.hash_tag", "two characters"),
        (
            "cross_shard: firstkey",
            "4: main.cross_shard",
            "`first_key`",
        ),
        (
            "deny_commands: KEYS",
            "4: main.deny_commands",
            "must be a list",
        ),
        (
            "deny_commands: [a b c]",
            "4: main.deny_commands",
            "one command",
        ),
        (
            "allow_commands: [KEYS]\ndeny_commands: [keys]",
            "5: main.deny_commands",
            "first on line 4",
        ),
    ]);
}

#[test]
fn a_wrong_server_is_found_by_its_own_line() {
    for (line, words) in [
        ("h", "host:port"),
        ("h:0:1", "from 1 to 65535"),
        ("h:65536", "from 1 to 65535"),
        ("h:1:0", "weight"),
        ("h:1:1 two words", "no spaces"),
        ("/r.sock:1 two words", "no spaces"),
        ("/a b/r.sock", "/path:weight"),
        ("${HOST}:1:1", "not a name or an IP address"),
        ("h:1:1\u{a0}name", "not an address"),
        ("h: 1", "reads this as a map"),
        ("", "reads this as null"),
        ("b:2:1 first", "`first` is repeated (first on line 5)"),
        ("http://h:1", "rediss://"),
        ("redis://h:1/2", "set `db`"),
        ("redis://word@h:1", "user:password@"),
    ] {
        Verdict::of_settings(&format!("servers:\n- a:1:1 first\n- {line}"))
            .assert_refused("line 6: main.servers: ", words);
    }
}

#[test]
fn a_wrong_listen_address() {
    let long = "/x".repeat(60);
    for (listen, words) in [
        ("22121", "127.0.0.1:22121"),
        (":22121", "0.0.0.0:22121"),
        ("h:0", "from 1 to 65535"),
        ("/p.sock 0999", "octal"),
        (&long, "107 bytes"),
    ] {
        Verdict::of(HEAD.replace("127.0.0.1:22121", listen) + SERVERS)
            .assert_refused("line 2: main.listen: ", words);
    }
}

#[test]
fn two_pools_on_one_address_however_it_is_written() {
    let verdict = |first: &str, second: &str| {
        let pool = |at| HEAD.replace("127.0.0.1:22121", &format!("'{at}'")) + SERVERS;
        Verdict::of(pool(first) + &pool(second).replace("main", "other"))
    };
    for (one, other) in [
        ("127.0.0.1:1", "0.0.0.0:1"),
        ("127.0.0.1:1", "LocalHost:1"),
        ("127.0.0.1:1", "[::ffff:127.0.0.1]:1"),
        ("localhost:1", "0.0.0.0:1"),
        ("[::]:1", "h:1"),
        ("[::1]:1", "[0::1]:01"),
        ("h:1", "H:1"),
        ("/run/p.sock", "/run//p.sock 0660"),
    ] {
        verdict(one, other).assert_refused("line 7: other.listen: ", "first on line 2");
        verdict(other, one).assert_refused("line 7: other.listen: ", "first on line 2");
    }
    for (one, other) in [
        ("127.0.0.1:1", "127.0.0.2:1"),
        ("0.0.0.0:1", "0.0.0.0:2"),
        ("0.0.0.0:1", "[::1]:1"),
    ] {
        verdict(one, other).assert_accepted();
    }
}

#[test]
fn wrong_lock_settings() {
    for (setting, key, words) in [
        ("masters: []", "masters", "empty"),
        ("masters: [a:1 x, A:1 y]", "masters", "a:1 is repeated"),
        ("masters: [a:1 x, a:2 x]", "masters", "`x` is repeated"),
        ("masters: [a:1:2]", "masters", "only shards have weights"),
        ("groups: {}", "groups", "empty"),
        ("groups: {x: [a:1], y: [a:1]}", "groups.y", "repeated"),
        (
            "{masters: [a:1], groups: {x: [a:2]}}",
            "groups",
            "remove one",
        ),
        ("prefix: 'redlock-proxy:x'", "prefix", "the proxy's own"),
        ("prefix: “lock:”", "prefix", "curly quotes"),
        ("prefix:", "prefix", "null"),
        ("max_ttl: 2592000001", "max_ttl", "to 2592000000"),
        ("timeout: 0", "timeout", "from 1"),
        ("max_waiters: 0", "max_waiters", "from 1"),
        (
            "clock_drift_factor: NaN",
            "clock_drift_factor",
            "from 0 to 0.5",
        ),
        (
            "clock_drift_factor: 1",
            "clock_drift_factor",
            "from 0 to 0.5",
        ),
        ("restart_guard: on", "restart_guard", "auto, strict, off"),
        ("auth: {password: x}", "auth", "there are none"),
    ] {
        Verdict::of_settings(&format!("locks:\n  {setting}"))
            .assert_refused(&format!("line 5: main.locks.{key}: "), words);
    }
    Verdict::of_settings("locks:").assert_refused("line 4: main.locks: ", "list `masters`");
}

#[test]
fn an_even_number_of_masters_is_only_a_warning() {
    let verdict = Verdict::of_settings("locks:\n  masters: [a:1, a:2, a:3, a:4]");
    verdict.assert_accepted();
    assert!(verdict.output.contains("4 masters is an even number"));
}

#[test]
fn a_redis_db_that_twemproxy_ignored_gets_both_mends() {
    for settings in [
        "redis_auth: pw\nredis_db: 3",
        "servers: [/r.sock:1]\nredis_db: 3",
    ] {
        let verdict = Verdict::of_settings(settings);
        verdict.assert_refused("line 5: main.redis_db: ", "`db: 0`");
        verdict.assert_refused("line 5: main.redis_db: ", "`db: 3`");
        Verdict::of_settings(&settings.replace("redis_db", "db")).assert_accepted();
        Verdict::of_settings(&settings.replace('3', "0")).assert_accepted();
    }
}

#[test]
fn settings_that_contradict_each_other() {
    assert_each_refused(&[
        ("db: 1\nredis_db: 2", "5: main.redis_db", "remove one"),
        (
            "servers: [redis://a/0]\ndb: 1",
            "4: main.servers",
            "remove the `/0`",
        ),
        ("cluster: [a:1]\ndb: 1", "5: main.db", "only database 0"),
        (
            "cluster: [a:1]\nservers: [a:1]",
            "5: main.servers",
            "remove one",
        ),
        (
            "cluster: [a:1]\nsentinels: [a:1]",
            "5: main.sentinels",
            "remove one",
        ),
        (
            "sentinels: [a:1]",
            "6: main.servers",
            "Sentinel master name",
        ),
        ("sentinel_tls: {}", "4: main.sentinel_tls", "no `sentinels`"),
        ("servers: []", "1: main", "nothing to serve"),
        (
            "redis_auth: a\nclient_auth: {password: b}\nserver_auth: {password: c}",
            "4: main.redis_auth",
            "remove it",
        ),
    ]);
}

#[test]
fn a_memcached_pool_beside_redis_pools() {
    let other = format!("{HEAD}{SERVERS}other:\n  listen: h:1\n");
    Verdict::of(format!("{other}{SERVERS}")).assert_refused("line 6: other: ", "memcached");
    Verdict::of(format!("{other}  redis: false\n  locks: {{}}\n{SERVERS}"))
        .assert_refused("line 8: other.redis: ", "memcached");
    for plainly_redis in [
        "locks: {masters: [a:1]}",
        "cluster: [a:1]",
        "sentinels: [a:1]\n  servers: [a]",
    ] {
        Verdict::of(format!("{other}  {plainly_redis}\n")).assert_accepted();
    }
}

#[test]
fn pools_that_are_repeated_missing_or_unfinished() {
    let pool = format!("{HEAD}{SERVERS}");
    for (file, place, words) in [
        (pool.repeat(2), "line 6: main: ", "first on line 1"),
        (
            format!("{pool}  redis: true"),
            "line 6: redis: ",
            "first on line 3",
        ),
        (
            pool.clone() + &pool.replace("main", "other"),
            "line 7: other.listen: ",
            "first on line 2",
        ),
        (
            format!("{pool}other:\n{SERVERS}"),
            "line 6: other: ",
            "no `listen`",
        ),
        (
            format!("{pool}unused: &unused\n{SERVERS}"),
            "line 6: unused: ",
            "no `listen`",
        ),
        (
            pool.replace("listen", "lisen"),
            "line 2: main.lisen: ",
            "`listen`",
        ),
        (
            format!("{pool}locks:\n  masters: [a:1]"),
            "line 6: locks: ",
            "indent it",
        ),
        ("listen: h:1".into(), "line 1: listen: ", "indent it"),
        (String::new(), "line 1: ", "no pools"),
        ("# nothing\n".into(), "line 1: ", "no pools"),
        ("- a\n".into(), "line 1: ", "no pools"),
    ] {
        Verdict::of(file).assert_refused(place, words);
    }
}
