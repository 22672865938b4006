//! The same commands to a release and to today's build get replies that a program reads alike.

use std::fs;

use testbed::{Client, Proxy, Redis, Value, servers, wait_until};

use crate::builds::{Build, beside_each_release};

/// `$token` and `$fence` are those of the last grant. Lines are sent in order, on one connection.
const COMMANDS: &str = include_str!("commands.txt");

/// Replies that hold tokens, times, ids or versions, of which only the kinds are compared.
const VARYING: [&str; 7] = [
    "LOCK", "EXTEND", "LOCKINFO", "HELLO", "TIME", "INFO", "CLIENT",
];

struct Served {
    proxy: Proxy,
    masters: Vec<Redis>,
    shards: Vec<Redis>,
}

impl Served {
    fn by(build: &Build, more: &str) -> Self {
        let (masters, shards) = (Redis::start_many(3), Redis::start_many(2));
        Self {
            proxy: build.locking(&masters, &(servers(&shards) + more)),
            masters,
            shards,
        }
    }
}

fn commands(text: &str) -> Vec<&str> {
    let lines = text.lines();
    (lines.filter(|line| !line.is_empty() && !line.starts_with('#'))).collect()
}

fn replies(client: &mut Client, commands: &[&str]) -> Vec<Value> {
    let (mut token, mut fence) = (String::new(), String::new());
    let call = |command: &&str| {
        let reply = client.call(command.replace("$token", &token).replace("$fence", &fence));
        if let Some(grant) = reply.try_grant() {
            (token, fence) = (grant.token, grant.fence.to_string());
        }
        reply
    };
    commands.iter().map(call).collect()
}

/// An error keeps its first word. The rest is for people.
fn is_alike(old: &Value, new: &Value, is_exact: bool) -> bool {
    match (old, new) {
        (Value::Error(old), Value::Error(new)) => old.split(' ').next() == new.split(' ').next(),
        (Value::Array(old), Value::Array(new)) => {
            let mut pairs = old.iter().zip(new);
            old.len() == new.len() && pairs.all(|(old, new)| is_alike(old, new, is_exact))
        }
        _ if is_exact => old == new,
        (Value::Int(old), Value::Int(new)) => old.signum() == new.signum() || old.min(new) == &0,
        (Value::Bulk(_), Value::Bulk(_)) | (Value::Verbatim(_), Value::Verbatim(_)) => true,
        _ => old == new,
    }
}

/// More fields may follow those that there were.
fn has_the_fields(old: &Value, new: &Value) -> bool {
    let flat = |value: &Value| match value {
        Value::Map(pairs) => (pairs.iter().cloned()).flat_map(<[_; 2]>::from).collect(),
        other => other.items().to_vec(),
    };
    let (was, is) = (flat(old), flat(new));
    let mut pairs = was.chunks(2).zip(is.chunks(2));
    std::mem::discriminant(old) == std::mem::discriminant(new)
        && was.len() <= is.len()
        && pairs.all(|(was, is)| was[0] == is[0] && is_alike(&was[1], &is[1], false))
}

fn assert_alike(old: &mut Client, new: &mut Client, commands: &[&str]) {
    let (old, new) = (replies(old, commands), replies(new, commands));
    for ((command, old), new) in commands.iter().zip(&old).zip(&new) {
        let verb = command.split(' ').next().unwrap().to_ascii_uppercase();
        let lists = |value: &Value| matches!(value, Value::Array(_) | Value::Map(_));
        let alike = match verb.as_str() {
            "LOCKINFO" | "HELLO" if lists(old) && lists(new) => has_the_fields(old, new),
            // 0 is a refusal, and not a time.
            "EXTEND" if *old == 0 || *new == 0 => old == new,
            verb => is_alike(old, new, !VARYING.contains(&verb)),
        };
        assert!(alike, "{command}\n was: {old:?}\n now: {new:?}");
    }
}

fn in_each_protocol(more: &str, test: impl Fn(&Build, [&Served; 2], &mut Client, &mut Client)) {
    beside_each_release(|release, today| {
        for protocol in ["HELLO 2", "HELLO 3"] {
            let (was, is) = (Served::by(release, more), Served::by(today, more));
            let (mut old, mut new) = (was.proxy.client(), is.proxy.client());
            assert_alike(&mut old, &mut new, &[protocol]);
            test(release, [&was, &is], &mut old, &mut new);
        }
    });
}

#[test]
fn the_proxys_own_commands_and_refusals() {
    in_each_protocol("deny_commands: [GETEX]\n", |_, _, old, new| {
        assert_alike(old, new, &commands(COMMANDS));
    });
}

#[test]
fn the_data_commands_that_the_release_was_tested_with() {
    in_each_protocol("", |release, _, old, new| {
        let corpus = fs::read_to_string(release.source.join("tests/proxying/corpus.txt")).unwrap();
        assert!(commands(&corpus).len() > 300);
        assert_alike(old, new, &commands(&corpus));
    });
}

#[test]
fn logging_in() {
    let login = "client_auth: {user: app, password: pw}\n";
    in_each_protocol(login, |_, _, old, new| {
        let commands = [
            "GET k",
            "LOCK orders 1000",
            "AUTH pw",
            "AUTH app wrong",
            "HELLO 3 AUTH app wrong",
            "AUTH app pw",
            "GET k",
            "RESET",
            "GET k",
            "HELLO 3 AUTH app pw SETNAME me",
            "GET k",
        ];
        assert_alike(old, new, &commands);
    });
}

#[test]
fn errors_when_the_servers_are_down() {
    in_each_protocol("", |_, served, old, new| {
        assert_alike(old, new, &["LOCK orders 60000"]);
        for served in served {
            (served.masters.iter().chain(&served.shards)).for_each(Redis::kill);
            wait_until("the proxy to notice", || {
                served.proxy.http_get("/readyz").status == 503
            });
        }
        let token = "0006636f36b8c3a91e7a2a7324a584f4d6281a22";
        let commands = [
            "LOCK other 1000",
            "LOCK other 1000 WAIT 50",
            &format!("UNLOCK orders {token}"),
            &format!("EXTEND orders {token} 1000"),
            "LOCKINFO orders",
            "LOCKSCAN 0",
            "LOCKBREAK orders",
            "GET k",
            "MGET a b c d",
            "FENCED orders 1 GET k",
            "PING",
        ];
        assert_alike(old, new, &commands);
    });
}
