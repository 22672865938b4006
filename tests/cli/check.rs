//! What `check` finds out about servers, beyond their standing. That is tested in `tests/locks`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use tempfile::NamedTempFile;
use testbed::{Cluster, Redis, Sentinels, list, locks, pool, proxy, servers, wait_until};

use crate::setup::{Outcome, assert_has, finish, program};

const AS_LOCKER: [&str; 2] = ["auth: {user: locker, password: secret}", "timeout: 20s"];

fn check(body: &str) -> Outcome {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, pool("main", "127.0.0.1:1", body)).unwrap();
    finish(program(&["check", "-c"]).arg(file.path()))
}

#[track_caller]
pub fn assert_says(outcome: &Outcome, code: i32, parts: &[&str]) {
    assert_eq!(
        outcome.code,
        Some(code),
        "{}{}",
        outcome.stdout,
        outcome.stderr
    );
    assert_has(&outcome.stdout, parts);
}

fn least_acl() -> &'static str {
    let mut lines = include_str!("../../docs/servers.md").lines().map(str::trim);
    lines.find(|line| line.starts_with("ACL SETUSER")).unwrap()
}

fn with_the_least_acl(count: usize) -> Vec<Redis> {
    let masters = Redis::start_many(count);
    for master in &masters {
        assert_eq!(master.call(least_acl()), "OK");
    }
    masters
}

#[test]
fn the_least_acl_passes_and_grants() {
    let masters = with_the_least_acl(3);
    let outcome = check(&locks(&masters, &AS_LOCKER));
    assert_says(&outcome, 0, &["3 of 3 masters may vote"]);
    assert!(!outcome.stdout.contains("forbids"), "{}", outcome.stdout);
    let proxy = proxy!(locks(&masters, &AS_LOCKER));
    let grant = proxy.call("LOCK orders 60000 WAIT 50000").grant();
    assert!(proxy.call("LOCK orders 60000 WAIT 300").is_nil());
    assert!(
        proxy
            .call(format!("EXTEND orders {} 1000", grant.token))
            .int()
            > 0
    );
    assert_eq!(proxy.call(format!("UNLOCK orders {}", grant.token)), 1);
}

#[test]
fn each_command_that_is_taken_from_the_least_acl_is_missed() {
    let masters = with_the_least_acl(1);
    let pool = locks(
        &masters,
        &[AS_LOCKER[0], AS_LOCKER[1], "restart_guard: auto"],
    );
    let words = least_acl().split(' ');
    let commands = words.filter_map(|word| word.strip_prefix('+'));
    // Only the first release runs HGET.
    for command in commands.filter(|command| *command != "hget") {
        assert_eq!(
            masters[0].call(format!("ACL SETUSER locker -{command}")),
            "OK"
        );
        let outcome = check(&pool);
        let verb = command.to_uppercase();
        let said = &outcome.stdout;
        let is_noted = said.contains(&format!("forbids {verb} to the proxy, so"));
        let is_refused = said.contains(&format!("it forbids {verb} ")) || said.contains("probe");
        assert!(is_noted || is_refused, "{command}: {said}");
        assert_eq!(outcome.code, Some(i32::from(is_refused)), "{said}");
        assert_eq!(
            masters[0].call(format!("ACL SETUSER locker +{command}")),
            "OK"
        );
    }
}

#[test]
fn a_prefix_that_the_acl_does_not_cover_fails() {
    let masters = with_the_least_acl(1);
    let outcome = check(&locks(
        &masters,
        &[AS_LOCKER[0], AS_LOCKER[1], "prefix: 'app:'"],
    ));
    assert_says(&outcome, 1, &["it forbids GET, MGET, SET", "CANNOT"]);
}

#[test]
fn another_live_prefix_draws_a_warning_even_among_many_keys() {
    let masters = with_the_least_acl(3);
    for master in &masters {
        assert_eq!(master.call("DEBUG POPULATE 100000 lock"), "OK");
    }
    let with = |prefix: &str| {
        let prefix = format!("prefix: '{prefix}'");
        locks(
            &masters,
            &[AS_LOCKER[0], AS_LOCKER[1], "max_ttl: 1s", &prefix],
        )
    };
    let old = proxy!(with("lock:old:"));
    old.call("LOCK orders 1000 WAIT 50000").grant();
    let warning = "also serve the prefix 'lock:old:'";
    assert_says(&check(&with("lock:new:")), 0, &[warning]);

    let file = NamedTempFile::new().unwrap();
    let both = pool("old", "127.0.0.1:1", &with("lock:old:"))
        + &pool("new", "127.0.0.1:2", &with("lock:new:"));
    fs::write(&file, both).unwrap();
    let outcome = finish(program(&["check", "-c"]).arg(file.path()));
    assert_says(&outcome, 0, &["Pool new"]);
    assert!(!outcome.stdout.contains("prefix"), "{}", outcome.stdout);

    old.kill();
    wait_until("the warning to go", || {
        !check(&with("lock:new:")).stdout.contains("prefix")
    });
}

#[test]
fn eviction_that_an_acl_hides_is_said_to_be_unverified() {
    let evicting = ["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"];
    let shard = Redis::builder().args(evicting).start();
    assert_eq!(shard.call("ACL SETUSER default -info"), "OK");
    let pool = servers([&shard]) + "locks: {timeout: 20s}\n";
    let doubt = "whether shard-0 can evict a held lock";
    assert_says(&check(&pool), 0, &["Not verified", doubt, "NOT VERIFIED"]);

    let proxy = proxy!(pool);
    proxy.call("LOCK orders 60000 WAIT 50000").grant();
    proxy.wait_for_log("cannot verify that it never evicts a lock");
}

#[test]
fn a_pool_with_locks_off_passes_whatever_its_shards_are() {
    let evicting = ["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"];
    let (shard, cluster) = (
        Redis::builder().args(evicting).start(),
        Cluster::start(1, 0),
    );
    assert_says(
        &check(&servers([&shard])),
        1,
        &["can evict", "`locks: false`"],
    );
    for shards in [servers([&shard]), list("cluster", &cluster.nodes)] {
        let outcome = check(&(shards + "locks: false\n"));
        assert_says(&outcome, 0, &["Locks are turned off", " master "]);
    }
}

#[test]
fn with_locks_off_their_commands_are_refused_and_the_others_work() {
    let shard = Redis::start();
    let with =
        |locks| servers([&shard]) + &format!("allow_commands: [LOCKBREAK]\nlocks: {locks}\n");
    let proxy = proxy!().pool(with("false")).admin().start();
    for command in [
        "LOCK orders 1000",
        "LOCK orders 1000 WAIT 1000",
        "UNLOCK orders token",
        "EXTEND orders token 1000",
        "LOCKINFO orders",
        "LOCKSCAN 0",
        "LOCKBREAK orders",
    ] {
        proxy.call(command).assert_error("ERR", &["locks: false"]);
    }
    assert_eq!(shard.call("DBSIZE"), 0);
    // The fence may be from another pool's lock.
    assert_eq!(proxy.call("FENCED orders 1 SET k v"), "OK");
    assert_eq!(proxy.call("GET k"), "v");
    assert_eq!(proxy.http_get("/readyz").status, 200);

    let is_off = || proxy.call("LOCKINFO orders").contains("locks: false");
    proxy.reload_pool(with("true"));
    wait_until("locks to be on", || !is_off());
    proxy.call("LOCK orders 60000 WAIT 50000").grant();
    proxy.reload_pool(with("false"));
    wait_until("locks to be off", is_off);
    proxy.reload_pool(with("true"));
    wait_until("locks to be on again", || !is_off());
    assert!(proxy.call("LOCK orders 60000 WAIT 500").is_nil());
}

#[test]
fn a_data_shard_that_hides_info_is_not_called_down() {
    let (masters, shard) = (Redis::start_many(1), Redis::start());
    assert_eq!(shard.call("ACL SETUSER default -info"), "OK");
    let outcome = check(&(servers([&shard]) + &locks(&masters, &["timeout: 20s"])));
    assert_says(&outcome, 0, &["shard-0"]);
    assert!(!outcome.stdout.contains("DOWN"), "{}", outcome.stdout);
}

#[test]
fn a_master_that_takes_debug_is_pointed_out() {
    let masters = ["yes", "local", "no"].map(|setting| {
        let options = Redis::builder().args(["--enable-debug-command", setting]);
        options.start()
    });
    let outcome = check(&locks(&masters, &["timeout: 20s"]));
    let note = |master: &Redis| format!("{master} takes the DEBUG command");
    assert_says(&outcome, 0, &[&note(&masters[0]), &note(&masters[1])]);
    assert!(!outcome.stdout.contains(&note(&masters[2])));
}

#[test]
fn a_sentinel_shard_without_role_is_named() {
    let shard = Redis::start();
    let sentinels = Sentinels::start(1, &[("a", &shard)]);
    assert_eq!(shard.call("ACL SETUSER default -role"), "OK");
    let outcome = check(&(list("sentinels", &sentinels.nodes) + "servers: [a]\n"));
    assert_says(&outcome, 1, &["ROLE was refused", "NOPERM"]);
}

#[test]
fn a_service_that_wants_scripts_to_declare_their_keys_fails() {
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = service.local_addr().unwrap();
    thread::spawn(move || {
        for mut client in service.incoming().flatten() {
            thread::spawn(move || {
                let refusal = b"-ERR script tried accessing undeclared key\r\n";
                let mut request = [0; 1 << 16];
                while client.read(&mut request).is_ok_and(|count| count > 0) {
                    let _ = client.write_all(refusal);
                }
            });
        }
    });
    let outcome = check(&locks([address], &["timeout: 20s"]));
    assert_says(
        &outcome,
        1,
        &["undeclared key", "docs/servers.md", "CANNOT"],
    );
}
