//! The same commands to a plain Redis and through the proxy give the same bytes.

use testbed::{Client, Redis};

use crate::Rig;
use crate::corpus::{self, exact, speaking};

fn compare(shards: usize, check: fn(Client, Client)) {
    for protocol in [2, 3] {
        let (redis, rig) = (Redis::start(), Rig::new(shards));
        check(
            speaking(protocol, redis.client()),
            speaking(protocol, rig.client()),
        );
    }
}

#[test]
fn on_one_shard() {
    compare(1, corpus::assert_same_replies);
}

#[test]
fn on_three_shards() {
    compare(3, corpus::assert_same_replies);
}

#[test]
fn in_one_pipeline() {
    compare(1, corpus::assert_same_replies_in_one_pipeline);
    compare(3, corpus::assert_same_replies_in_one_pipeline);
}

#[test]
fn under_fenced() {
    compare(3, corpus::assert_same_replies_when_fenced);
}

#[test]
fn for_commands_that_are_split() {
    compare(3, |mut direct, mut proxied| {
        let keys: Vec<String> = (0..100).map(|n| format!("k{}", n % 70)).collect();
        let pairs: Vec<String> = keys[20..]
            .iter()
            .zip(0..)
            .map(|(key, n)| format!("{key} {n}"))
            .collect();
        let (keys, pairs) = (keys.join(" "), pairs.join(" "));
        let verbs = [
            "MGET",
            "EXISTS",
            "TOUCH",
            "UNLINK k1 k2 k3 k1",
            "DEL",
            "MGET",
        ];
        let commands = verbs.map(|verb| format!("{verb} {keys}"));
        for command in commands
            .iter()
            .flat_map(|command| [format!("MSET {pairs}"), command.clone(), "DBSIZE".into()])
        {
            assert_eq!(
                exact(&mut proxied, &command),
                exact(&mut direct, &command),
                "{command}"
            );
        }
    });
}

#[test]
fn for_what_only_one_shard_can_do() {
    compare(1, |mut direct, mut proxied| {
        let commands = "RANDOMKEY, RPUSH l 1 2, MSET w1 9 w2 8, SORT l BY w* GET w* GET #, RENAME w1 b, \
            MOVE b 3, SELECT 3, SCAN 0, RANDOMKEY, SELECT 99, SELECT -1, MULTI, SELECT 0, DBSIZE, \
            SELECT 99, KEYS l, EXEC, LLEN l, CLUSTER INFO, RESET, GET b";
        for command in commands.split(", ") {
            assert_eq!(
                exact(&mut proxied, command),
                exact(&mut direct, command),
                "{command}"
            );
        }
    });
}

#[test]
fn for_a_subscriber() {
    compare(3, |mut direct, mut proxied| {
        let commands = "SUBSCRIBE a b a, PSUBSCRIBE p*, SSUBSCRIBE s, PING, PING x, GET k, \
            UNSUBSCRIBE b none, PUNSUBSCRIBE, SUNSUBSCRIBE, SUNSUBSCRIBE, UNSUBSCRIBE, GET k, \
            SUBSCRIBE a, RESET, ECHO end";
        assert_eq!(
            transcript(&mut proxied, commands),
            transcript(&mut direct, commands)
        );
    });
}

#[test]
fn under_client_reply() {
    compare(3, |mut direct, mut proxied| {
        let commands = "CLIENT REPLY OFF, SET k 1, NOSUCH, SUBSCRIBE a b, PING, UNSUBSCRIBE a, \
            PSUBSCRIBE p*, UNSUBSCRIBE b, PUNSUBSCRIBE, CLIENT REPLY SKIP, INCR k, CLIENT REPLY ON, \
            CLIENT REPLY SKIP, SSUBSCRIBE s, SUNSUBSCRIBE, CLIENT REPLY SKIP, MGET k a b, GET k, \
            CLIENT REPLY maybe, CLIENT REPLY OFF, MULTI, INCR k, EXEC, CLIENT REPLY ON, GET k, ECHO end";
        assert_eq!(
            transcript(&mut proxied, commands),
            transcript(&mut direct, commands)
        );
    });
}

/// All that a pipeline of commands, with commas between them, yields before the word `end`.
fn transcript(client: &mut Client, commands: &str) -> Vec<String> {
    client.send_all(&commands.split(", ").collect::<Vec<_>>());
    let replies = std::iter::repeat_with(|| client.read_raw().escape_ascii().to_string());
    replies.take_while(|reply| !reply.contains("end")).collect()
}
