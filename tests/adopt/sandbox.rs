//! Bad scripts end in an error, and leave the proxy as it was.
//!
//! The release build aborts on a panic. To run these on it, set `TEST_PROXY` to its path.

use testbed::{Proxy, Redis, locks};

use crate::rig::*;

fn start_build(master: &Redis) -> Proxy {
    let program =
        std::env::var("TEST_PROXY").unwrap_or(env!("CARGO_BIN_EXE_redlock-proxy").to_owned());
    let proxy = Proxy::builder(program).pool(locks([master], &[ADOPT, PATIENT]));
    proxy.args(["--threads", "1"]).start()
}

#[test]
fn a_script_over_a_limit_is_stopped_and_takes_no_effect() {
    let master = Redis::start();
    let proxy = start_build(&master);
    let mut client = proxy.client();
    let long = format!("return '{}'", "x".repeat(16 * 1024));
    let big = "local big = string.rep('a', 1000):rep(40)";
    for script in [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "local function f() return f() end f()",
        "local function f() f() end f()",
        "local function f() pcall(f) pcall(f) end f()",
        "local function f(...) return f(1, ...) end f()",
        "local s = 'x' while true do s = s .. s end",
        "local t = {} while true do t = {t, t, t, t, t, t, t, t} end",
        "pcall(function() local s = 'x' while true do s = s .. s end end) return 1",
        "return #string.rep('x', 1e9)",
        "return #('').rep('', 2^31 - 1)",
        "return string.rep('', -2^31 - 1)",
        "return string.rep('', 0/0)",
        "return string.find(string.rep('a', 200), string.rep('a*', 20) .. 'b')",
        "return string.rep('a', 40):match(string.rep('a?', 40) .. string.rep('a', 40))",
        "return string.rep('(', 50000):find('%b()')",
        "return string.rep('a', 20000):find(string.rep('a', 9000) .. 'b', 1, true)",
        "return ('a'):gsub('a', 'b')",
        "table.insert({}, -2^31, 1)",
        "local t = {1, 2, 3, 4} for i = 28, 2, -1 do t[2^i] = 1 end while true do table.remove(t, 1) end",
        &format!("{big} while true do local _ = big:upper() end"),
        &format!("{big} while true do redis.sha1hex(big) end"),
        &format!("{big} return {{big, big}}"),
        &format!("{big} redis.call('get', big)"),
        "redis.call('mget', string.rep('a', 4000):byte(1, -1))",
        "local t = {} t[1] = t return t",
        "local t = {} for i = 1, 200 do t[i] = t end return t",
        "while true do redis.call('get', KEYS[1]) end",
        "while true do redis.call('publish', 'channel', 'x') end",
    ] {
        let script = format!("redis.call('set', KEYS[1], 'x', 'px', 60000) {script}");
        let reply = eval(&mut client, &script, "1 lock:a");
        assert!(
            reply.is_error_with("ERR the key 'lock:a'"),
            "{script}: {reply:?}"
        );
        assert_eq!(
            eval(
                &mut client,
                "return redis.call('exists', KEYS[1])",
                "1 lock:a"
            ),
            0
        );
    }
    eval(&mut client, &long, "1 lock:a").assert_error("ERR the key", &["too long"]);
}

/// Wherever in the interpreter or the proxy the last byte is asked for.
#[test]
fn memory_may_run_out_at_any_step() {
    let master = Redis::start();
    let proxy = start_build(&master);
    let mut client = proxy.client();
    let script = "local kept = {} \
        for i = 1, 31 do kept[i] = string.rep(string.rep('x', 80) .. i, 95) end \
        kept[32] = string.rep('y', ARGV[1]) \
        for i = 1, 99 do \
          kept[32 + i] = {redis.pcall('mget', KEYS[1]), redis.pcall('ttl'), redis.sha1hex(i), pcall(error, i)} \
        end";
    for length in (0..8000).step_by(61) {
        eval(&mut client, script, &format!("1 lock:a {length}")).assert_error("ERR the key", &[]);
    }
    assert_eq!(eval(&mut client, "return 1", "1 lock:a"), 1);
}

#[test]
fn a_script_reaches_nothing_outside_and_leaves_nothing_behind() {
    let master = Redis::start();
    let proxy = start_build(&master);
    let mut client = proxy.client();
    let absent = "os io debug package require dofile loadfile load loadstring string.dump getfenv \
        setfenv getmetatable setmetatable rawset newproxy coroutine collectgarbage xpcall print _G";
    for name in absent.split_whitespace() {
        eval(&mut client, &format!("return {name}"), "1 lock:a")
            .assert_error("ERR the key", &[name]);
    }
    assert!(eval(&mut client, "return ('').dump", "1 lock:a").is_error());
    for change in [
        "left = 1",
        "redis.call = nil",
        "string.len = 1",
        "table.insert(math, 1)",
    ] {
        eval(&mut client, change, "1 lock:a").assert_error("ERR", &["readonly"]);
    }
    assert_eq!(
        eval(&mut client, "KEYS[2] = 'left' return #KEYS", "1 lock:a"),
        2
    );
    assert_eq!(eval(&mut client, "return #KEYS", "1 lock:a"), 1);

    let nested = format!("return {}1{}", "(".repeat(5000), ")".repeat(5000));
    for uncompilable in ["\x1bLuaQ\0\x01\x04\x08\x04\x08\0", "return +", &nested] {
        eval(&mut client, uncompilable, "1 lock:a").assert_error("ERR Error compiling", &[]);
    }
    let wide = "return unpack({1, 2}, -2^31, 2^31 - 1)";
    eval(&mut client, wide, "1 lock:a").assert_error("ERR", &["too many results"]);
    let two_lines = "return {err = 'ERR a\\r\\n+OK'}";
    assert_eq!(
        eval(&mut client, two_lines, "1 lock:a").error(),
        "ERR a  +OK"
    );
}

#[test]
fn a_pipeline_of_slow_scripts_lets_other_clients_through() {
    let master = Redis::start();
    let proxy = start_build(&master);
    let (mut hog, mut other) = (proxy.client(), proxy.client());
    let slow = "local big = string.rep('a', 1000):rep(40) while true do local _ = big:upper() end";
    let request = |key| testbed::encode(&["EVAL", slow, "1", &format!("lock:{key}")]);
    hog.send_raw((0..400).flat_map(request).collect::<Vec<u8>>());
    assert!(hog.read().is_error());
    assert_eq!(other.call("SET lock:other x NX PX 60000"), "OK");
    assert!(proxy.log().matches("refused a command").count() < 50);
}

#[test]
fn many_scripts_leave_memory_bounded() {
    let master = Redis::start();
    let proxy = start_build(&master);
    let mut client = proxy.client();
    let mut load = |number: i64| {
        let script = format!("return {number} --{}", "x".repeat(1000));
        client
            .call_args(&["SCRIPT", "LOAD", &script])
            .text()
            .to_owned()
    };
    let digests: Vec<_> = (0..1100).map(&mut load).collect();
    (client.call(format!("EVALSHA {} 1 lock:a", digests[0]))).assert_error("NOSCRIPT", &[]);
    for (number, sha) in (0..).zip(&digests).skip(100) {
        assert_eq!(client.call(format!("EVALSHA {sha} 1 lock:a")), number);
    }
}

#[test]
fn a_few_slow_comparisons_use_up_the_time() {
    let master = Redis::start();
    let proxy = start_build(&master);
    let script = format!(
        "local s = ARGV[1] {} return 1",
        "if s < s then end ".repeat(200)
    );
    let rest = format!("1 lock:a {}", "\0".repeat(60_000));
    eval(&mut proxy.client(), &script, &rest).assert_error("ERR the key", &["too long"]);
}

#[test]
fn many_results_and_positions_in_strings_are_as_in_redis() {
    let (master, plain) = (Redis::start(), Redis::start());
    let proxy = start_build(&master);
    let mut client = proxy.client();
    for count in 15..45 {
        assert!(
            eval(
                &mut client,
                &format!("return unpack({{}}, 1, {count})"),
                "1 lock:a"
            )
            .is_nil()
        );
        let script = format!("return select('#', pcall(unpack, {{}}, 1, {count}))");
        assert_eq!(eval(&mut client, &script, "1 lock:a"), count + 1_i64);
    }
    for script in [
        "local t = {1, 2, 3} table.insert(t, '2', 9) return t",
        "local t = {1, 2, 3} return {table.remove(t, '1'), t}",
        "return {unpack(ARGV, ARGV[1])}",
        "return select('#', pcall(function() end))",
    ] {
        let args = script_args(script, "1 lock:a 2 b c");
        assert_eq!(
            client.call_args(&args),
            plain.client().call_args(&args),
            "{script}"
        );
    }
}
