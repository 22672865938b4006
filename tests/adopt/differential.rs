//! Random sequences of commands, scripts and transactions, on an adopted key and on a plain Redis.

use std::cell::RefCell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, TestRunner};
use testbed::{Client, Redis, Value};

use crate::rig::*;

const KEY: &str = "lock:a";
/// The two servers run a step at different moments. Any two ttls differ by more than twice this.
const SLACK_S: i64 = 40;

/// K is the key, V and W are values, N is any number, and S and M are a ttl in seconds and
/// milliseconds. U and Q are the same as Unix times.
const COMMANDS: &str = "GET K, MGET K K, STRLEN K, GETRANGE K N N, SUBSTR K N N, EXISTS K K, TOUCH K, \
    TYPE K, TTL K, PTTL K, EXPIRETIME K, PEXPIRETIME K, SET K V NX PX M, SET K V nx ex S, SET K V EX S NX, \
    SET K V XX PX M, SET K V PX M, SET K V, SET K V NX GET PX M, SET K V GET EXAT U, SET K V XX PXAT Q, \
    SET K V XX KEEPTTL, SET K V XX GET KEEPTTL, SET K V PXAT 1, SET K V NX XX, SET K V EX S PX M, \
    SET K V EX S EX S, SET K V EX S KEEPTTL, SET K V PX 0, SET K V EX x, SET K V EX, SET K V PERSIST, \
    SET K V EX 9223372036854775807, SETNX K V, SETEX K S V, PSETEX K M V, SETEX K 0 V, MSET K V, \
    MSETNX K V, MSET K V K W, GETSET K V, GETDEL K, GETEX K, GETEX K PX M, GETEX K EXAT U, GETEX K PXAT 1, \
    GETEX K PERSIST, GETEX K NX, EXPIRE K S, PEXPIRE K M, EXPIREAT K U, PEXPIREAT K Q, \
    EXPIRE K S NX, EXPIRE K S XX, PEXPIRE K M GT, PEXPIRE K M LT, EXPIRE K S XX GT, EXPIRE K S NX GT, \
    EXPIRE K S GT LT, EXPIRE K S soon, EXPIRE K 0, PEXPIRE K -1 GT, PEXPIRE K -1 LT, EXPIRE K 1.5, \
    EXPIRE K 9223372036854775807, PERSIST K, DEL K, UNLINK K K";

/// Each runs with K as its key, and V and M as its arguments.
const SCRIPTS: &[&str] = &[
    RELEASE,
    TAKE_OR_EXTEND,
    // On a missing key, Valkey refuses this ttl and Redis does not.
    "return redis.call('get', KEYS[1]) and redis.pcall('getex', KEYS[1], 'ex', 0)",
    "if redis.call('get', KEYS[1]) ~= ARGV[1] then return redis.error_reply('NOT mine') end \
     return redis.call('pexpire', KEYS[1], ARGV[2] + 0)",
    "if redis.call('setnx', KEYS[1], ARGV[1]) == 1 then return redis.call('pexpire', KEYS[1], ARGV[2]) end \
     return {0, redis.call('pttl', KEYS[1]), redis.call('get', KEYS[1])}",
    "local reply = redis.call('set', KEYS[1], ARGV[1], 'nx', 'px', ARGV[2]) return {type(reply), reply}",
    "return {redis.pcall('pexpire', KEYS[1], 'soon'), redis.pcall('get').err ~= nil, 3.9, true, false, nil, 1}",
    "redis.call('del', KEYS[1]) return redis.call('expire', KEYS[1], 'never')",
    "redis.call('del', KEYS[1]) error('it broke')",
    "local is_ok, fault = pcall(redis.call, 'set', KEYS[1], ARGV[1], 'px', 0) return {is_ok, type(fault)}",
    "local found = {} for _, value in ipairs(redis.call('mget', unpack(KEYS))) do \
     table.insert(found, 1, tostring(value)) end table.insert(found, 'last') \
     return {table.remove(found, 1), table.concat(found, '+'), #found}",
    "local value = redis.call('get', KEYS[1]) or 'none' \
     return {value:match('^(%a)') or 0, value:find('b', 1, true) or 0, redis.sha1hex(value), ('%5s'):format(#value)}",
    "return redis.status_reply(redis.call('type', KEYS[1]).ok)",
];

/// Commands that Redis 7 lacks, with a script that does the same.
const NEWER: &[(&str, &str)] = &[
    ("DELEX K IFEQ V", RELEASE),
    ("DELIFEQ K V", RELEASE),
    ("DELEX K", "return redis.call('del', KEYS[1])"),
    (
        "DELEX K IFNE V",
        "return redis.call('get', KEYS[1]) == ARGV[1] and 0 or redis.call('del', KEYS[1])",
    ),
    (
        "SET K V IFEQ V PX M",
        "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2])",
    ),
];

#[derive(Debug, Clone)]
enum Form {
    Command(&'static str),
    /// The command from inside a script.
    Called(&'static str),
    Script(&'static str),
    Newer(&'static str, &'static str),
}

#[derive(Debug, Clone)]
struct Action {
    form: Form,
    values: [&'static str; 2],
    numbers: [i64; 2],
    ttl_rank: i64,
}

#[derive(Debug, Clone)]
struct Step {
    /// Several make a transaction.
    actions: Vec<Action>,
    is_watched: bool,
    /// Each proxy's guesses go stale through the other.
    proxy: usize,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let commands = || select(Vec::from_iter(COMMANDS.split(", ")));
    let form = prop_oneof![
        2 => Just(Form::Command("SET K V NX PX M")),
        8 => commands().prop_map(Form::Command),
        2 => commands().prop_map(Form::Called),
        4 => select(SCRIPTS).prop_map(Form::Script),
        1 => select(NEWER).prop_map(|(command, script)| Form::Newer(command, script)),
    ];
    let value = || select(&["abc", "abc", "abc", "1", "", "a\0|\r\n"][..]);
    let action = (form, [value(), value()], [-5..5_i64, -5..5], 1..20_i64).prop_map(
        |(form, values, numbers, ttl_rank)| Action {
            form,
            values,
            numbers,
            ttl_rank,
        },
    );
    let actions = prop_oneof![4 => vec(action.clone(), 1), 1 => vec(action, 2..4)];
    let step = (actions, proptest::bool::weighted(0.1), 0..2_usize).prop_map(
        |(actions, is_watched, proxy)| Step {
            actions,
            is_watched,
            proxy,
        },
    );
    vec(step, 1..30)
}

impl Action {
    /// `place` makes its ttl unlike any other in the sequence.
    fn words(&self, place: usize, now_s: i64, is_for_proxy: bool) -> Vec<String> {
        let ttl_s = self.ttl_rank * 20_000 + place as i64 * 100;
        let mut numbers = self.numbers.iter();
        let (mut words, rest) = match self.form {
            Form::Command(command) => (Vec::new(), command.to_owned()),
            Form::Newer(command, _) if is_for_proxy => (Vec::new(), command.to_owned()),
            Form::Called(command) => (
                vec!["EVAL", "return redis.pcall(unpack(ARGV))"],
                format!("1 K {command}"),
            ),
            Form::Script(script) | Form::Newer(_, script) => {
                (vec!["EVAL", script], "1 K V M".to_owned())
            }
        };
        words.extend(rest.split(' '));
        let fill = |word: &str| match word {
            "K" => KEY.to_owned(),
            "V" => self.values[0].to_owned(),
            "W" => self.values[1].to_owned(),
            "N" => numbers.next().unwrap().to_string(),
            "S" => ttl_s.to_string(),
            "M" => (ttl_s * 1000).to_string(),
            "U" => (now_s + ttl_s).to_string(),
            "Q" => ((now_s + ttl_s) * 1000).to_string(),
            word => word.to_owned(),
        };
        words.into_iter().map(fill).collect()
    }
}

impl Step {
    fn run(&self, client: &mut Client, place: usize, now_s: i64, is_for_proxy: bool) -> Value {
        let actions = (place * 4..).zip(&self.actions);
        let mut commands = actions.map(|(place, action)| action.words(place, now_s, is_for_proxy));
        if self.actions.len() == 1 && !self.is_watched {
            return client.call_args(&commands.next().unwrap());
        } else if self.is_watched {
            assert_eq!(client.call_args(&["WATCH", KEY]), "OK");
        }
        assert_eq!(client.call("MULTI"), "OK");
        commands.for_each(|command| assert_eq!(client.call_args(&command), "QUEUED"));
        client.call("EXEC")
    }
}

fn is_alike(ours: &Value, theirs: &Value) -> bool {
    // A script's error also says where it was raised.
    let cause = |text: &str| text.split(" script: ").next().map(str::to_owned);
    match (ours, theirs) {
        (Value::Int(ours), Value::Int(theirs @ 10_000..)) => {
            let is_in_ms =
                (10_000_000..1_000_000_000).contains(theirs) || *theirs > 100_000_000_000;
            (ours - theirs).abs() <= SLACK_S * if is_in_ms { 1000 } else { 1 }
        }
        (Value::Error(ours), Value::Error(theirs)) => cause(ours) == cause(theirs),
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| is_alike(a, b))
        }
        _ => ours == theirs,
    }
}

fn state(client: &mut Client) -> Value {
    Value::Array(client.pipeline(&[format!("GET {KEY}"), format!("PTTL {KEY}")]))
}

#[test]
fn served_commands_answer_as_one_redis_does() {
    let settings = [ADOPT, PATIENT, "max_ttl: 10d"];
    let (rig, reference) = (Rig::with(3, &settings), Redis::start());
    let other = start(&rig.shard, &rig.masters, &settings);
    let clients = RefCell::new([rig.proxy.client(), other.client(), reference.client()]);
    let mut runner = TestRunner::new(Config {
        cases: 128,
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    });
    let outcome = runner.run(&steps(), |steps| {
        let [proxies @ .., redis] = &mut *clients.borrow_mut();
        for client in [&mut proxies[0], &mut *redis] {
            client.call(format!("DEL {KEY}"));
        }
        let now_s = redis.call("TIME")[0].text().parse().unwrap();
        for (place, step) in steps.iter().enumerate() {
            // A master that is asked later could still have the last hold, and refuse this one.
            proxies
                .iter_mut()
                .for_each(|proxy| drop(proxy.call("LOCKINFO a")));
            let (proxy, before) = (&mut proxies[step.proxy], state(redis));
            let ours = step.run(proxy, place, now_s, true);
            let (theirs, after) = (step.run(redis, place, now_s, false), state(redis));
            let changes_value = !before[0].is_nil() && !after[0].is_nil() && before[0] != after[0];
            if changes_value || after[1] == -1 {
                prop_assert!(ours.is_error_with("ERR the key"), "step {place}: {ours:?}");
                redis.call(format!("DEL {KEY}"));
                if let (Value::Bulk(value), ttl) = (&before[0], before[1].int().to_string()) {
                    redis.call_args(&[b"PSETEX", KEY.as_bytes(), ttl.as_bytes(), value]);
                }
            } else {
                prop_assert!(
                    is_alike(&ours, &theirs),
                    "step {place}: {ours:?}, and not {theirs:?}"
                );
            }
        }
        let (ours, theirs) = (state(&mut proxies[0]), state(redis));
        prop_assert!(
            is_alike(&ours, &theirs),
            "at the end: {ours:?}, and not {theirs:?}"
        );
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(rig.shard.call("DBSIZE"), 0);
}
