use std::time::Duration;

use super::*;
use crate::placement::{Distribution, Hash};

const MS: fn(u64) -> Duration = Duration::from_millis;

#[test]
fn defaults_are_twemproxys() {
    let pool = pool_with("servers: [a:1:1], auto_eject_hosts: true");
    assert_eq!(
        (pool.backlog, pool.tcp_keepalive, pool.client_limit),
        (512, false, None)
    );
    let data = pool.data;
    assert_eq!(data.scheme.hash, Hash::Fnv1a64);
    assert_eq!(
        (data.scheme.distribution, data.scheme.hash_tag),
        (Distribution::Ketama, None)
    );
    assert_eq!(
        (data.timeout, data.db, data.preconnect),
        (None, None, false)
    );
    assert_eq!(
        (data.server_connections, data.cross_shard),
        (1, CrossShard::Refuse)
    );
    let eject = data.eject.unwrap();
    assert_eq!((eject.failure_limit, eject.retry_after), (2, MS(30_000)));
}

#[test]
fn every_plain_key_is_read() {
    let pool = pool_with(
        "servers: [a:1:1], backlog: 7, tcpkeepalive: true, client_connections: 9, hash: murmur,
         distribution: modula, hash_tag: 'P:', timeout: 400, redis_db: 3, preconnect: true,
         server_connections: 4, cross_shard: first_key, auto_eject_hosts: true,
         server_failure_limit: 0, server_retry_timeout: 50,
         allow_commands: [CONFIG SET, 'config|set', FlushAll], deny_commands: [JSON.DEL]",
    );
    assert_eq!(
        (pool.backlog, pool.tcp_keepalive, pool.client_limit),
        (7, true, Some(9))
    );
    assert_eq!(pool.allow_commands, ["config|set", "flushall"]);
    assert_eq!(pool.deny_commands, ["json.del"]);
    let data = pool.data;
    assert_eq!(data.scheme.hash, Hash::Murmur);
    assert_eq!(
        (data.scheme.distribution, data.scheme.hash_tag),
        (Distribution::Modula, Some(*b"P:"))
    );
    assert_eq!(
        (data.timeout, data.db, data.preconnect),
        (Some(MS(400)), Some(3), true)
    );
    assert_eq!(
        (data.server_connections, data.cross_shard),
        (4, CrossShard::FirstKey)
    );
    let eject = data.eject.unwrap();
    assert_eq!((eject.failure_limit, eject.retry_after), (1, MS(50)));
}

#[test]
fn zero_means_no_timeout_and_no_client_limit() {
    let pool = pool_with("servers: [a:1:1], timeout: 0, client_connections: 0");
    assert_eq!((pool.data.timeout, pool.client_limit), (None, None));
}

#[test]
fn server_lines_give_twemproxys_names() {
    for (line, address, weight, name) in [
        ("h:6379:2", "h:6379", 2, "h:6379"),
        ("h:6379", "h:6379", 1, "h:6379"),
        ("h:06379:1", "h:6379", 1, "h:06379"),
        ("h:11211:1", "h:11211", 1, "h"),
        ("h:6379:3 \"shard01\"", "h:6379", 3, "\"shard01\""),
        ("h:6379:1 \t a", "h:6379", 1, "a"),
        ("h:6379 old:6379", "h:6379", 1, "old:6379"),
        ("h:6379:1 a\u{a0}", "h:6379", 1, "a\u{a0}"),
        ("/r.sock:2", "/r.sock", 2, "/r.sock:"),
        ("/r.sock", "/r.sock", 1, "/r.sock:"),
        ("/a b/r.sock:2 a", "/a b/r.sock", 2, "a"),
        ("::1:6379:2", "[::1]:6379", 2, "::1:6379"),
        ("::1:6379", "[::1]:6379", 1, "::1:6379"),
        ("[::1]:6379:2", "[::1]:6379", 2, "::1:6379"),
        ("[fe80::1:2]:6379", "[fe80::1:2]:6379", 1, "fe80::1:2:6379"),
        ("redis://h", "h:6379", 1, "h:6379"),
        ("redis://u:secret@h:7000/0", "h:7000", 1, "h:7000"),
        ("rediss://:secret@[::1]:7000 a", "[::1]:7000", 1, "a"),
    ] {
        let pool = pool_with(&format!("servers: ['{line}']"));
        let server = &shards(&pool)[0];
        assert_eq!(server.endpoint.address.to_string(), address, "{line}");
        assert_eq!(
            (server.weight, server.name.as_str()),
            (weight, name),
            "{line}"
        );
        assert!(!format!("{server:?}").contains("secret\""), "{line}");
    }
}

#[test]
fn servers_sort_by_name_length_and_then_bytes() {
    let pool = pool_with("servers: [h:1:1 s10, h:1:1 zz, h:1:1 s9]");
    let names: Vec<&str> = shards(&pool)
        .iter()
        .map(|server| server.name.as_str())
        .collect();
    assert_eq!(names, ["s9", "zz", "s10"]);
}

#[test]
fn listen_takes_each_form() {
    let listen = |text| {
        let file = format!("p: {{listen: '{text}', redis: true, servers: [a:1]}}");
        config(file).pools[0].listen.clone()
    };
    let (host, port, path) = ("::1".to_owned(), 22121, Path::new("/p.sock").to_owned());
    assert_eq!(listen("::1:22121"), Listen::Tcp { host, port });
    assert_eq!(listen("[::1]:22121"), listen("::1:22121"));
    assert!(matches!(listen("/p.sock"), Listen::Unix { mode: None, .. }));
    assert_eq!(
        listen("/p.sock 0660"),
        Listen::Unix {
            path,
            mode: Some(0o660)
        }
    );
}

#[test]
fn the_guard_and_max_ttl_default_by_the_number_of_masters() {
    let (day, minute) = (MS(86_400_000), MS(60_000));
    for (settings, guard, max_ttl) in [
        ("servers: [a:1]", RestartGuard::Off, day),
        ("locks: {masters: [a:1]}", RestartGuard::Off, day),
        (
            "locks: {masters: [a:1], restart_guard: strict}",
            RestartGuard::Strict,
            minute,
        ),
        (
            "locks: {masters: [a:1, a:2, a:3]}",
            RestartGuard::Auto,
            minute,
        ),
        (
            "locks: {masters: [a:1, a:2, a:3], restart_guard: off}",
            RestartGuard::Off,
            day,
        ),
        (
            "locks: {groups: {x: [a:1], y: [a:2]}}",
            RestartGuard::Auto,
            minute,
        ),
    ] {
        let locks = pool_with(settings).locks;
        assert_eq!(
            (locks.restart_guard, locks.max_ttl),
            (guard, max_ttl),
            "{settings}"
        );
        assert_eq!(
            (locks.timeout, locks.retry_count, locks.retry_delay),
            (MS(250), 3, MS(5))
        );
        assert_eq!(
            (locks.prefix.as_str(), locks.clock_drift_factor),
            ("lock:", 0.01)
        );
        assert_eq!((locks.allow_eviction, locks.max_waiters), (false, 10_000));
    }
}

#[test]
fn every_lock_key_is_read() {
    let locks = pool_with(
        "locks: {groups: {west: [b:1], east: [a:2 m2, a:1:1 m1, /m.sock m3]}, prefix: '',
         max_ttl: 2592000000, timeout: 9, clock_drift_factor: 0.02, retry_count: 0, retry_delay: 7,
         allow_eviction: true, max_waiters: 8}",
    )
    .locks;
    let [east, west] = &locks.groups[..] else {
        panic!("{:?}", locks.groups)
    };
    assert_eq!((east.name.as_str(), west.name.as_str()), ("east", "west"));
    let names: Vec<&str> = east
        .masters
        .iter()
        .map(|master| master.name.as_str())
        .collect();
    assert_eq!(names, ["m1", "m2", "m3"]);
    assert_eq!(
        (locks.prefix.as_str(), locks.max_ttl),
        ("", MS(2_592_000_000))
    );
    assert_eq!(
        (locks.timeout, locks.retry_count, locks.retry_delay),
        (MS(9), 0, MS(7))
    );
    assert_eq!(
        (locks.clock_drift_factor, locks.allow_eviction),
        (0.02, true)
    );
    assert_eq!(locks.max_waiters, 8);
}

#[test]
fn redis_auth_is_for_clients_and_shards_but_not_masters() {
    let pool = pool_with("servers: [a:1], redis_auth: pw, locks: {masters: [m:1]}");
    assert_eq!(login(&pool.client_credentials).unwrap(), ":pw");
    assert_eq!(
        login(&shards(&pool)[0].endpoint.credentials).unwrap(),
        ":pw"
    );
    assert_eq!(pool.locks.groups[0].masters[0].endpoint.credentials, None);
}

#[test]
fn the_most_particular_credentials_win() {
    let pool = pool_with(
        "servers: [a:1, 'redis://u%40x:p%2Fq@b:1'], redis_auth: pw,
         server_auth: {user: app, password_env: PASSWORD},
         locks: {masters: [m:1], auth: {user: default, password_file: password.txt}}",
    );
    assert_eq!(login(&pool.client_credentials).unwrap(), ":pw");
    assert_eq!(
        login(&shards(&pool)[0].endpoint.credentials).unwrap(),
        "app:from env"
    );
    assert_eq!(
        login(&shards(&pool)[1].endpoint.credentials).unwrap(),
        "u@x:p/q"
    );
    let master = &pool.locks.groups[0].masters[0];
    assert_eq!(login(&master.endpoint.credentials).unwrap(), ":from file ");
}

#[test]
fn a_block_or_a_rediss_url_turns_tls_on() {
    let tls = |settings: &str| shards(&pool_with(settings))[0].endpoint.tls.is_some();
    assert!(!tls("servers: ['redis://a:1']"));
    assert!(tls("servers: ['rediss://a:1']"));
    assert!(tls("servers: ['redis://a:1'], server_tls: {}"));
    assert!(!tls("servers: [a:1], locks: {masters: [m:1], tls: {}}"));
}

#[test]
fn tls_settings_are_equal_until_a_file_or_an_option_changes() {
    let (fixtures, renewed) = (Fixtures::new(), Fixtures::new());
    let load = |settings: &str, sources| {
        parse(
            file_with(&format!("servers: [a:1], {settings}")).as_bytes(),
            sources,
        )
        .unwrap()
        .pools
    };
    let variants = [
        "client_tls: {cert_file: cert.pem, key_file: key.pem}",
        "client_tls: {cert_file: cert.pem, key_file: key.pem, client_ca_file: cert.pem}",
        "server_tls: {ca_file: cert.pem}",
        "server_tls: {ca_file: cert.pem, verify: false}",
        "server_tls: {ca_file: cert.pem, server_name: other}",
        "server_tls: {ca_file: cert.pem, cert_file: cert.pem, key_file: key.pem}",
    ];
    for one in variants {
        assert_ne!(load(one, &fixtures), load(one, &renewed), "{one}");
        for other in variants {
            assert_eq!(load(one, &fixtures) == load(other, &fixtures), one == other);
        }
    }
}

#[test]
fn with_sentinels_each_name_is_a_master_name() {
    let pool = pool_with(
        "sentinels: [s:26379], sentinel_auth: {password: s}, sentinel_tls: {}, server_auth: {password: d},
         servers: [one, old:6379:3 two]",
    );
    for (server, (name, weight)) in shards(&pool).iter().zip([("one", 1), ("two", 3)]) {
        let Address::Sentinel {
            master_name,
            sentinels,
        } = &server.endpoint.address
        else {
            panic!("{server:?}");
        };
        assert_eq!(
            (&**master_name, &*server.name, server.weight),
            (name, name, weight)
        );
        assert_eq!(login(&server.endpoint.credentials).unwrap(), ":d");
        assert_eq!(login(&sentinels[0].credentials).unwrap(), ":s");
        assert!(sentinels[0].tls.is_some() && server.endpoint.tls.is_none());
    }
}

#[test]
fn cluster_seeds_take_the_shards_credentials() {
    let pool = pool_with("cluster: [b:1, a:1], server_auth: {password: d}, db: 0");
    let Source::Cluster(seeds) = &pool.data.source else {
        panic!("{pool:?}")
    };
    assert_eq!(seeds[0].address.to_string(), "b:1");
    assert_eq!(login(&seeds[1].credentials).unwrap(), ":d");
}

#[test]
fn unwise_settings_draw_one_warning_each() {
    for (settings, warning) in [
        (
            "locks: {masters: [a:1, a:2]}",
            "main.locks.masters: 2 masters is an even number",
        ),
        (
            "locks: {masters: [a:1, a:2, a:3], restart_guard: false}",
            "with the guard off",
        ),
        ("servers: [a:1], server_tls: {verify: no}", "not verified"),
        (
            "servers: [a:1], hash: crc32",
            "nearly every key on one shard",
        ),
        (
            "cluster: [a:1], hash_tag: '{}'",
            "main.hash_tag: has no effect",
        ),
        (
            "locks: {masters: [a:1]}, server_auth: {password: x}",
            "`locks.auth`",
        ),
        ("servers: [a:1], locks: {max_ttl: 60}", "write `60s`"),
        ("servers: [a:1], locks: {timeout: 1}", "write `1s`"),
        ("servers: [a:1], timeout: 5", "write `5s`"),
        ("servers: [a:1], server_retry_timeout: 30", "write `30s`"),
        ("servers: [a:1], server_connections: 1025", "1024 is used"),
        ("servers: ['a:1 ${NAME}']", "main.servers: looks like a"),
        (
            "servers: [a:1], locks: {prefix: '$APP:'}",
            "main.locks.prefix: looks like a variable",
        ),
    ] {
        let warnings = config(file_with(settings)).warnings;
        assert!(
            matches!(&warnings[..], [only] if only.contains(warning)),
            "{warnings:?}"
        );
    }
}

#[test]
fn every_time_takes_a_unit() {
    for (spelled, millis) in [
        ("400ms", 400),
        ("60 ms", 60),
        ("60s", 60_000),
        ("1m", 60_000),
        ("1M", 60_000),
        ("1min", 60_000),
        ("1.5s", 1_500),
        ("0.250s", 250),
        ("2 Seconds", 2_000),
        ("1s 500ms", 1_500),
    ] {
        let with = |time: &str| {
            config(file_with(&format!(
                "servers: [a:1], timeout: {time}, auto_eject_hosts: true, server_retry_timeout: {time},
                 locks: {{max_ttl: {time}, timeout: {time}, retry_delay: {time}}}"
            )))
        };
        assert_eq!(with(spelled).pools, with(&millis.to_string()).pools);
        assert_eq!(with(spelled).pools[0].locks.max_ttl.as_millis(), millis);
        assert_eq!(with(spelled).warnings, [""; 0], "{spelled}");
    }
}

#[test]
fn too_many_server_connections_are_capped() {
    let pool = pool_with("servers: [a:1], server_connections: 10000");
    assert_eq!(pool.data.server_connections, 1024);
}

#[test]
fn a_url_on_the_command_line_reads_like_one_in_the_file() {
    let endpoint = endpoint_from_url("redis://u:secret@h:7000", None, None, None).unwrap();
    assert_eq!(endpoint.address.to_string(), "h:7000");
    assert_eq!(login(&endpoint.credentials).unwrap(), "u:secret");
    let error = endpoint_from_url("redis://u:secret@h:x", None, None, None).unwrap_err();
    assert!(error.starts_with("not a usable URL") && !error.contains("secret"));
}
