//! Client-side caching, step by step, on a plain server and through the proxy.

use std::time::Duration;

use testbed::{Client, Redis};

/// Each step starts with who acts: `c` the caching client, `w` a writer, `r` the target of a
/// redirection. A name alone reads a push. `@` is the target's id.
const SCRIPTS: &[&str] = &[
    // Keys that were read, once each.
    "c HELLO 3, c CLIENT TRACKINGINFO, c CLIENT GETREDIR, c CLIENT TRACKING on, c CLIENT TRACKINGINFO, \
     c CLIENT GETREDIR, c GET a, w SET b 1, w SET a 1, c, w SET a 2, c MGET a b c, w DEL b, c, \
     w SET c 1, c, c SET a 3, c, c GET a, c CLIENT TRACKING on, w PEXPIRE a 900000, c, \
     c EVAL return(redis.call('get',KEYS[1])) 1 b, c EVAL return(redis.call('set',KEYS[1],1)) 1 b, c, \
     c MULTI, c GET c, c EXEC, w INCR c, c, c GET a, c CLIENT REPLY SKIP!, c GET b!, c PING, w DEL b, c, \
     c CLIENT TRACKING off, w SET a 4, c GET a, c CLIENT GETREDIR",
    "c HELLO 3, c CLIENT TRACKING on NOLOOP, c CLIENT TRACKINGINFO, c MGET a b, c SET a 1, \
     w SET b 1, c, c GET a, c RESET, w SET a 2, c CLIENT TRACKINGINFO",
    "c HELLO 3, c CLIENT TRACKING on OPTIN, c GET a, c CLIENT CACHING yes, c CLIENT TRACKINGINFO, \
     c MGET b c, c GET d, c CLIENT TRACKINGINFO, w MSET a 1 d 1, w SET b 1, c, w SET c 1, c, \
     c CLIENT CACHING yes, c MULTI, c PTTL {t}1, c GET {t}2, c EXEC, c GET a, w SET a 2, \
     w SET {t}2 1, c, c CLIENT CACHING yes, c PING, c GET a, w SET a 3",
    "c HELLO 3, c CLIENT TRACKING on OPTOUT, c CLIENT CACHING no, c CLIENT TRACKINGINFO, c GET a, \
     c GET b, w SET a 1, w SET b 1, c",
    "c HELLO 3, c CLIENT TRACKING on BCAST PREFIX b PREFIX a NOLOOP, c CLIENT TRACKINGINFO, \
     w SET a1 1, c, w SET c 1, w SET a2 1, c, w SET b1 1, c, w SET b1 2, c, c SET a3 1",
    "c HELLO 3, c CLIENT TRACKING on BCAST, c CLIENT TRACKINGINFO, w SET a 1, c, c SET b 1, c",
    // Redirection, in both protocols.
    "r SUBSCRIBE __redis__:invalidate, c CLIENT TRACKING on REDIRECT @, c CLIENT GETREDIR, \
     c CLIENT TRACKINGINFO, c HGETALL a, c MGET b c, w HSET a f v, r, c SET b 1, r, w SET c 1, r",
    "r SUBSCRIBE __redis__:invalidate, c CLIENT TRACKING on REDIRECT @ BCAST PREFIX a, \
     w SET b 1, w SET a 1, r",
    "r HELLO 3, c HELLO 3, c CLIENT TRACKING on REDIRECT @, c MGET a b, w SET a 1, r, r QUIT, \
     r closed, w SET b 1, c, c CLIENT TRACKINGINFO",
    "c CLIENT TRACKING on, c GET a, c SET a 1, c GET a",
    // Mistakes.
    "c CLIENT CACHING yes, c CLIENT TRACKING maybe, c CLIENT TRACKING on PREFIX a, \
     c CLIENT TRACKING on PREFIX, c CLIENT TRACKING on REDIRECT 99999, c CLIENT TRACKING on REDIRECT x, \
     c CLIENT TRACKING on REDIRECT @ REDIRECT @, c CLIENT TRACKING on OPTIN OPTOUT, \
     c CLIENT TRACKING on BCAST OPTIN, c CLIENT TRACKING on BCAST PREFIX a PREFIX ab, \
     c CLIENT TRACKING on OPTIN, c CLIENT CACHING no, c CLIENT CACHING x, c CLIENT TRACKING on OPTOUT, \
     c CLIENT TRACKING on BCAST, c CLIENT TRACKING off, c CLIENT TRACKING on BCAST PREFIX a, \
     c CLIENT CACHING yes, c CLIENT TRACKING on BCAST PREFIX ab, \
     c CLIENT TRACKINGINFO, c CLIENT TRACKING on",
];

fn transcript(script: &str, connect: &impl Fn() -> Client) -> Vec<String> {
    let mut clients = [connect(), connect(), connect()];
    clients[1].call("DEL a b c d {t}2");
    let id = clients[2].call("CLIENT ID").int();
    let mut said = Vec::new();
    for step in script.split(", ") {
        let (who, command) = step.split_at(1);
        let client = &mut clients["cwr".find(who).unwrap()];
        let command = command.trim().replace('@', &id.to_string());
        let reply = match (&*command, command.strip_suffix('!')) {
            (_, Some(unanswered)) => {
                client.send(unanswered);
                continue;
            }
            ("closed", _) => client.is_closed().to_string().into(),
            ("", _) => client
                .try_read_raw()
                .unwrap_or_else(|_| panic!("no push after {said:?}")),
            _ => client.call_raw(&command),
        };
        let mut reply = reply.escape_ascii().to_string();
        if script.contains('@') {
            reply = reply.replace(&format!(":{id}\\r"), ":@\\r");
        }
        if !command.starts_with("HELLO") {
            said.push(format!("{step}: {reply}"));
        }
    }
    assert!(
        clients[0].is_silent_for(Duration::from_millis(50)),
        "{said:?}"
    );
    said
}

pub fn assert_same_as_redis(connect: impl Fn() -> Client) {
    let redis = Redis::start();
    // So that no id is a number that a reply holds for another reason.
    for _ in 0..10 {
        redis.call("PING");
        connect().call("PING");
    }
    for script in SCRIPTS {
        let expected = transcript(script, &|| redis.client());
        let proxied = transcript(script, &connect);
        for (proxied, expected) in proxied.iter().zip(&expected) {
            assert_eq!(proxied, expected, "in {script}");
        }
    }
}

/// A RESP3 client that has turned tracking on with these options.
pub fn tracking(mut client: Client, options: &str) -> Client {
    let commands = [
        "HELLO 3".to_owned(),
        format!("CLIENT TRACKING on {options}"),
    ];
    assert_eq!(client.pipeline(&commands)[1], "OK");
    client
}

#[track_caller]
pub fn assert_told_to_flush(client: &mut Client) {
    let push = client.read();
    assert!(push[0] == "invalidate" && push[1].is_nil(), "{push:?}");
}
