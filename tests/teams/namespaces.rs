//! No command lets a user outside its `locks`.

use std::collections::BTreeSet;

use testbed::{Client, Grant, Proxy, Redis, Value, servers};

use crate::rig::{OPS, Servers, log_in, start, users};

/// With every right but other teams' names.
const TENANT: &str = "billing: {admin: true, locks: ['billing:*']";
const CORPUS: &str = include_str!("../proxying/corpus.txt");

/// Every way in which a command takes a lock's name.
const FORMS: &[&str] = &[
    "LOCK $name 5000",
    "LOCK $name 5000 WAIT 1 KEEPALIVE 0",
    "EXTEND $name $token 1000",
    "LOCKALL 1 $name 5000",
    "LOCKALL 3 billing:a billing:b $name 5000 SHARED",
    "LOCKWATCH $name 0 1",
    "LOCKINFO $name",
    "LOCKINFO $name FULL",
    "LOCKHISTORY $name",
    "FENCED_RO $name $fence GET k",
    "FENCEDALL 2 billing:a $fence $name $fence SET k v",
    "UNLOCK $name ID some",
    "FENCED $name $fence SET k v",
    "FENCED $name $fence HGETALL h",
    "UNLOCK $name $token",
    "LOCKBREAK $name",
];

/// The proxy's own commands, from the table that it serves by.
fn lock_commands(client: &mut Client) -> BTreeSet<String> {
    let docs = client.call("COMMAND DOCS");
    let own = (docs.items().chunks(2)).filter(|pair| *pair[1].field("group") == "lock");
    own.map(|pair| pair[0].text().to_uppercase()).collect()
}

fn filled(form: &str, name: &str, grant: &Grant) -> String {
    let form = form.replace("$name", name).replace("$token", &grant.token);
    form.replace("$fence", &grant.fence.to_string())
}

fn mentions(reply: &Value, name: &str) -> bool {
    format!("{reply:?}").contains(name)
}

fn scan(client: &mut Client, verb: &str) -> BTreeSet<String> {
    let (mut cursor, mut names) = ("0".to_owned(), BTreeSet::new());
    loop {
        let page = client.call(format!("{verb} {cursor} COUNT 1"));
        names.extend(page[1].texts().into_iter().map(str::to_owned));
        cursor = page[0].text().to_owned();
        if cursor == "0" {
            return names;
        }
    }
}

#[test]
fn every_lock_command_refuses_a_name_outside_the_users_locks() {
    let servers = Servers::start();
    let history = format!("history: {{server: '{}'}}", servers.shards[0]);
    let proxy = start(servers.pool(&[&history]) + &users(&[TENANT, OPS]));
    let (mut billing, mut ops) = (log_in(&proxy, "billing"), log_in(&proxy, "ops"));
    let verbs = FORMS.iter().map(|form| form.split(' ').next().unwrap());
    let covered = BTreeSet::from_iter(verbs.chain(["LOCKSCAN"]).map(str::to_owned));
    assert_eq!(
        covered,
        lock_commands(&mut ops),
        "FORMS must have every command"
    );

    let theirs = ops.call("LOCK payroll 60000 OWNER them").grant();
    let own = billing.call("LOCK billing:own 60000").grant();
    assert_eq!(
        Vec::from_iter(scan(&mut billing, "LOCKSCAN")),
        ["billing:own"]
    );
    assert_eq!(scan(&mut ops, "LOCKSCAN").len(), 2);
    for form in FORMS {
        let command = filled(form, "payroll", &theirs);
        billing
            .call(&command)
            .assert_error("NOPERM", &["'payroll'"]);
        // Behind a slow command, some start before their turn.
        billing.pipeline(&["DBSIZE", &command])[1].assert_error("NOPERM", &[]);
        let login = [
            "AUTH ops ops-pw",
            "DBSIZE",
            "AUTH billing billing-pw",
            &command,
        ];
        billing.pipeline(&login)[3].assert_error("NOPERM", &[]);
        let reply = billing.call(filled(form, "billing:own", &own));
        assert!(!reply.is_error(), "{form}: {reply:?}");
    }
    assert!(ops.call("LOCK payroll 1000").is_nil());
    assert!(mentions(&ops.call("PROXY HOTLOCKS"), "payroll"));
    assert!(!mentions(&billing.call("PROXY HOTLOCKS"), "payroll"));
    assert_eq!(*ops.call("LOCKINFO payroll").field("owner"), "them");
    assert_eq!(ops.call(format!("UNLOCK payroll {}", theirs.token)), 1);
}

/// A pool whose locks are on its shard, where another team holds `payroll` and has a fence mark.
fn among_data() -> (Redis, Proxy, Grant) {
    let shard = Redis::start();
    let proxy = start(servers([&shard]) + "locks: {timeout: 20s}\n" + &users(&[TENANT, OPS]));
    let mut ops = log_in(&proxy, "ops");
    let grant = ops.call("LOCK payroll 600000 OWNER them").grant();
    assert_eq!(
        ops.call(format!("FENCED payroll {} SET k v", grant.fence)),
        "OK"
    );
    (shard, proxy, grant)
}

#[test]
fn no_command_of_the_table_shows_or_changes_anothers_lock_or_mark() {
    let (shard, proxy, grant) = among_data();
    let targets = ["payroll", "lock:payroll", "redlock-proxy:fences:v1"];
    let stored = || Vec::from_iter(targets.map(|key| shard.call(format!("DUMP {key}"))));
    let before = stored();
    let names = log_in(&proxy, "ops").call("COMMAND LIST");
    assert!(names.items().len() > 300);
    let (fence, mut refusals) = (grant.fence.to_string(), 0);
    for name in names.texts() {
        let mut commands = Vec::new();
        // The first target is a lock's name; as a key it is anybody's.
        let is_own = name.starts_with("lock") || name.starts_with("fenced");
        for target in &targets[usize::from(!is_own)..] {
            for count in 1..=6 {
                // All arguments are the target, but for one or two that are numbers.
                for number_at in 0..=count + 1 {
                    let is_number = |at| at == number_at || number_at > count && at == count;
                    let args = (1..=count).map(|at| if is_number(at) { "1" } else { target });
                    let args = Vec::from_iter(args).join(" ");
                    commands.extend(
                        args.contains(target)
                            .then(|| format!("{} {args}", name.replace('|', " "))),
                    );
                }
            }
        }
        // One that does not name the target may block on another key.
        let mut billing = log_in(&proxy, "billing");
        billing.send_all(&commands);
        billing.half_close();
        while let Ok(reply) = billing.try_read_raw() {
            let reply = String::from_utf8_lossy(&reply);
            refusals += usize::from(reply.starts_with("-NOPERM"));
            for secret in [&grant.token, &fence, "\r\nthem\r\n"] {
                assert!(!reply.contains(secret), "{name}: {reply}");
            }
        }
    }
    assert!(refusals > 2000, "{refusals}");
    assert_eq!(stored(), before);
    assert!(shard.call("PTTL lock:payroll").int() > 300_000);
}

#[test]
fn whatever_the_server_takes_for_a_key_may_not_be_anothers_lock() {
    let (shard, proxy, _) = among_data();
    let (mut billing, mut compared) = (log_in(&proxy, "billing"), 0);
    for line in CORPUS
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let Value::Array(keys) = shard.call(format!("COMMAND GETKEYS {line}")) else {
            continue;
        };
        for key in keys {
            let word = |word| {
                if word == key.text() {
                    "lock:payroll"
                } else {
                    word
                }
            };
            let command = Vec::from_iter(line.split(' ').map(word)).join(" ");
            if mentions(
                &shard.call(format!("COMMAND GETKEYS {command}")),
                "lock:payroll",
            ) {
                assert!(billing.call(&command).is_error_with("NOPERM"), "{command}");
                compared += 1;
            }
        }
    }
    assert!(compared > 200, "{compared}");
}

#[test]
fn listings_patterns_and_channels_tell_of_no_other_lock() {
    let (_shard, proxy, grant) = among_data();
    let (mut billing, mut ops) = (log_in(&proxy, "billing"), log_in(&proxy, "ops"));
    billing.call("LOCK billing:own 60000").grant();
    let own = BTreeSet::from(["k", "lock:billing:own"].map(str::to_owned));
    assert_eq!(scan(&mut billing, "SCAN"), own);
    assert_eq!(billing.call("KEYS *").items().len(), 2);
    assert!((0..50).all(|_| own.contains(billing.call("RANDOMKEY").text())));
    for listing in ["KEYS *", "SCAN 0", "RANDOMKEY"] {
        billing.pipeline(&["MULTI", listing, "DISCARD"])[1].assert_error("ERR", &["`locks`"]);
    }
    assert!(ops.call("GET lock:payroll").contains(&grant.token));
    assert!(mentions(&ops.call("PROXY HOTKEYS"), "payroll"));
    assert!(!mentions(&billing.call("PROXY HOTKEYS"), "payroll"));
    for command in [
        "SORT list GET *",
        "SORT list BY lock:*",
        "SORT_RO list GET redlock-proxy:fences:*->floor",
        "PSUBSCRIBE *",
        "PSUBSCRIBE __keyspace@0__:lock:*",
        "SUBSCRIBE __keyevent@0__:set",
        "PUBLISH redlock-proxy:v1:wake:1 x",
        "CLIENT TRACKING ON BCAST",
        "CLIENT TRACKING ON BCAST PREFIX lo",
        "FENCED billing:own 1 DEL lock:payroll",
    ] {
        billing.call(command).assert_error("NOPERM", &[]);
    }
    for command in [
        "SORT list GET weight:*",
        "CLIENT TRACKING ON BCAST PREFIX cache:",
        "PSUBSCRIBE news:*",
    ] {
        assert!(!billing.call(command).is_error(), "{command}");
    }
    assert!(
        proxy
            .log()
            .contains("a script can use keys that it does not declare")
    );
}
