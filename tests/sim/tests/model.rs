//! The model of Redis against a real server.

use redlock_proxy::resp::{self, Value};
use simulator::dice::Dice;
use simulator::redis::{Scripts, Store};
use simulator::run::Simulator;
use simulator::scenario::{Scenario, Settings};
use testbed::{Client, Redis};

/// No key here expires sooner, so that the real server's clock does not matter.
const MINUTE_MS: u64 = 60_000;

struct Pair {
    real: Client,
    model: (Scripts, Store, Vec<usize>),
}

impl Pair {
    fn new(server: &Redis) -> Self {
        server.call("FLUSHALL");
        // Late enough for an expiry at 1 ms to have passed.
        let store = Store {
            clock_us: 1_000_000,
            ..Store::default()
        };
        let (real, model) = (server.client(), (Scripts::new(None), store, Vec::new()));
        Self { real, model }
    }

    fn compare(&mut self, args: &[&[u8]]) {
        let ((scripts, store, cache), mut modelled) = (&mut self.model, Vec::new());
        scripts.eval(store, cache, args).encode(&mut modelled);
        self.real.send_args(args);
        let [real, modelled] =
            [self.real.read_raw(), modelled].map(|it| resp::decode(&it).unwrap());
        let command = args[3..].join(&b' ');
        assert!(
            agree(&real, &modelled),
            "{}: {real:?}, {modelled:?}",
            command.escape_ascii()
        );
    }
}

fn agree(real: &Value, modelled: &Value) -> bool {
    match (real, modelled) {
        (Value::Integer(real), Value::Integer(modelled)) if *modelled >= MINUTE_MS as i64 => {
            real.abs_diff(*modelled) < MINUTE_MS
        }
        (Value::Error(real), Value::Error(modelled)) => {
            real.split(' ').next() == modelled.split(' ').next()
        }
        (Value::Array(real), Value::Array(modelled)) => {
            real.len() == modelled.len() && real.iter().zip(modelled).all(|(a, b)| agree(a, b))
        }
        _ => real == modelled,
    }
}

#[test]
fn random_commands_get_the_same_replies() {
    const FORMS: &str = "GET k, MGET k k, SET k v, SET k v NX PX t, SET k v PX t, SET k v PX t GET, \
        SET k v PX 0, SET k v NX PXAT 1, \
        DEL k k, EXISTS k, PTTL k, PEXPIRE k t, PEXPIRE k 0, HGET k v, HMGET k v v, \
        HSET k v v v v, HDEL k v, ZADD k CH n v, ZADD k GT n v, ZREM k v, ZREM k v v, \
        ZRANGEBYSCORE k -inf n, ZADD lex 0 v 0 v, ZREM lex v, ZRANGE lex [x (z BYLEX LIMIT 0 -1, \
        ZRANGE lex [ (zz BYLEX LIMIT 0 1, ZRANGE lex (z [x BYLEX REV LIMIT 0 1, ZRANGE k 0 0, \
        ZRANGE k 0 -1, ZRANGEBYSCORE k n +inf WITHSCORES, ZREMRANGEBYSCORE k -inf n, PUBLISH k v";
    let (server, forms) = (Redis::start(), FORMS.split(", ").collect::<Vec<_>>());
    for seed in 0..50 {
        let (dice, mut pair) = (Dice::new(seed, "commands", 0), Pair::new(&server));
        for _ in 0..400 {
            let words = dice.pick(&forms).split(' ').map(|word| match word {
                "k" => dice.pick(&["a", "b", "c"]),
                "v" => dice.pick(&["x", "y", "z", ""]),
                "n" => dice.pick(&["1", "2", "1800000000000001"]),
                "t" => dice.pick(&["10000000", "20000000"]),
                word => word,
            });
            let eval = ["EVAL", "return redis.pcall(unpack(ARGV))", "0"].into_iter();
            pair.compare(&eval.chain(words).map(str::as_bytes).collect::<Vec<_>>());
        }
    }
}

#[test]
fn the_proxys_batches_get_the_same_replies() {
    let (server, simulator, mut batches) = (Redis::start(), Simulator::new(None), 0);
    for seed in 0..60 {
        let mut scenario = Scenario::from_seed(seed);
        (scenario.guard, scenario.faults) = ("off", Vec::new());
        let long = MINUTE_MS * 1000 * 100;
        for proxy in &mut scenario.proxies {
            let (timeout, max_ttl) = (MINUTE_MS * 1000, long * 2);
            proxy.settings = Settings {
                timeout,
                max_ttl,
                left_out: 0,
            };
        }
        for client in &mut scenario.clients {
            (client.ttl, client.waits, client.keeps_alive) = (long, 0.0, 0.0);
        }
        scenario.has_calm = false;
        let mut pair = Pair::new(&server);
        for request in simulator.replay(&scenario).requests {
            // A probe's reply is about the server itself.
            if request[3] != b"plain" {
                pair.compare(&request.iter().map(Vec::as_slice).collect::<Vec<_>>());
                batches += 1;
            }
        }
    }
    assert!(batches > 1000, "{batches}");
}
