//! Every key that twemproxy writes is found through this proxy, from the same file.

use testbed::{Redis, list, proxy, servers};

use crate::{assert_same_placement, compare, file, twemproxy};

const HASHES: [&str; 12] = [
    "one_at_a_time",
    "md5",
    "crc16",
    "crc32",
    "crc32a",
    "fnv1_64",
    "fnv1a_64",
    "fnv1_32",
    "fnv1a_32",
    "hsieh",
    "murmur",
    "jenkins",
];

/// Runs `check` with the settings of each hash under ketama and modula.
fn for_each_scheme(check: impl Fn(&str)) {
    for hash in HASHES {
        for distribution in ["ketama", "modula"] {
            check(&format!("hash: {hash}\ndistribution: {distribution}\n"));
        }
    }
}

fn compare_each_scheme(settings: &str, shards: &[Redis]) {
    for_each_scheme(|scheme| {
        let used = compare(&file(&format!("{scheme}{settings}")), shards);
        let is_lopsided = scheme == "hash: crc32\ndistribution: ketama\n";
        assert!(
            used > shards.len() / 2 || is_lopsided,
            "{used} shards used with {scheme}"
        );
    });
}

fn lines(shards: &[Redis], line: impl Fn(usize, &Redis) -> String) -> String {
    list(
        "servers",
        shards.iter().enumerate().map(|(n, shard)| line(n, shard)),
    )
}

#[test]
fn named_servers_with_a_hash_tag() {
    let shards = Redis::start_many(4);
    let long = "n".repeat(270);
    let names = ["s10", "zz", "s9", &long];
    let servers = lines(&shards, |n, shard| format!("{shard}:1 {}", names[n]));
    compare_each_scheme(&format!("hash_tag: \"{{}}\"\n{servers}"), &shards);
}

#[test]
fn unnamed_servers() {
    let shards = Redis::start_many(3);
    compare_each_scheme(&lines(&shards, |_, shard| format!("{shard}:1")), &shards);
}

#[test]
fn weighted_servers() {
    let shards = Redis::start_many(4);
    let weights = [7, 1, 13, 3];
    let servers = lines(&shards, |n, shard| format!("{shard}:{} w{n}", weights[n]));
    compare_each_scheme(&servers, &shards);
}

#[test]
fn unix_socket_servers() {
    let shards = Redis::start_many(3);
    let endings = [":1", ":2", ":1 named"];
    compare_each_scheme(
        &lines(&shards, |n, shard| shard.socket() + endings[n]),
        &shards,
    );
}

/// The smallest pool in which twemproxy's rounding drops ketama points.
#[test]
fn twenty_five_servers() {
    let shards = Redis::start_many(25);
    compare_each_scheme(&servers(&shards), &shards);
}

#[test]
fn a_server_too_light_for_any_ketama_point() {
    let shards = Redis::start_many(2);
    let servers = lines(&shards, |n, shard| format!("{shard}:{}", [1, 1000][n]));
    assert_eq!(compare(&file(&servers), &shards), 1);
}

#[test]
fn one_shard_ejected() {
    let (shards, dead) = (Redis::start_many(3), Redis::stopped());
    let live = lines(&shards, |n, shard| format!("{shard}:{} s{}", n + 1, 2 * n));
    let settings =
        "auto_eject_hosts: true\nserver_failure_limit: 1\nserver_retry_timeout: 3600000\n";
    for_each_scheme(|scheme| {
        let file = file(&format!("{scheme}{settings}{live}  - {dead}:2 s1\n"));
        let proxies = [twemproxy(&file), proxy!().config(&file).start()];
        for proxy in &proxies {
            // A key that meets the dead shard ejects it.
            crate::for_each_key(&mut proxy.client(), &crate::keys(), |key| {
                testbed::encode(&[b"GET", key])
            });
        }
        assert_same_placement(&proxies[0], &proxies[1], &shards);
    });
}

#[test]
fn twemproxy_finds_what_this_proxy_wrote() {
    let shards = Redis::start_many(3);
    let file = file(&servers(&shards));
    assert_same_placement(&proxy!().config(&file).start(), &twemproxy(&file), &shards);
}

#[test]
fn random_ignores_the_key_and_the_weights() {
    let shards = Redis::start_many(2);
    let servers = lines(&shards, |n, shard| format!("{shard}:{}", [1, 1000][n]));
    let proxy = proxy!(format!("distribution: random\n{servers}"));
    proxy.client().pipeline(&["INCR count"; 1000]);
    for shard in &shards {
        let count: u32 = shard.call("GET count").text().parse().unwrap();
        assert!((350..650).contains(&count), "{count}");
    }
}
