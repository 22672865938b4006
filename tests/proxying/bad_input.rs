//! Nothing that a client or a shard sends crashes the proxy, stalls it, or reaches another client.

use std::io::{Read, Write};
use std::net::TcpListener;

use testbed::{Redis, encode, proxy, servers};

use crate::Rig;

#[test]
fn a_request_may_be_cut_at_any_byte() {
    let rig = Rig::new(2);
    let (mut client, mut other) = (rig.client(), rig.client());
    let request = [encode(&["SET", "k", "a\r\nb"]), b"GET k\r\n".to_vec()].concat();
    for cut in 1..request.len() {
        client.send_raw(&request[..cut]);
        assert_eq!(other.call("PING"), "PONG");
        client.send_raw(&request[cut..]);
        assert_eq!(client.read(), "OK");
        assert_eq!(client.read(), "a\r\nb");
    }
}

#[test]
fn inline_commands_work() {
    let rig = Rig::new(2);
    let mut client = rig.client();
    client.send_raw("\r\nset k \"a b\\x21\"\n*0\r\nGET  k\r\n");
    assert_eq!(client.read(), "OK");
    assert_eq!(client.read(), "a b!");
}

#[test]
fn a_protocol_error_gets_rediss_words_and_a_close() {
    let (redis, rig) = (Redis::start(), Rig::new(1));
    let mut bystander = rig.client();
    let faults = [
        "*x\r\n",
        "*99999999999\r\n",
        "*1\r\n$-2\r\n",
        "*1\r\n$9999999999999\r\n",
        "*1\r\n*1\r\n",
        "GET \"k\r\n",
    ];
    for (n, fault) in (1..).zip(faults) {
        let (mut direct, mut client) = (redis.client(), rig.client());
        direct.send_raw(fault);
        client.send_raw(format!("INCR n\r\n{fault}INCR n\r\n"));
        assert_eq!(client.read(), n);
        client.read().assert_error(direct.read().error(), &[]);
        assert!(client.is_closed());
        assert_eq!(bystander.call("GET n"), n.to_string());
    }
}

#[test]
fn an_http_request_is_hung_up_on_before_its_body_runs() {
    let rig = Rig::new(1);
    let mut browser = rig.client();
    browser.send_raw("POST / HTTP/1.1\r\nHost: x\r\n\r\nSET k v\r\n");
    assert!(browser.is_closed());
    assert!(rig.proxy.call("GET k").is_nil());
}

#[test]
fn garbage_harms_nobody_else() {
    let rig = Rig::new(2);
    let mut bystander = rig.client();
    let pieces = "*|$|\r\n|\r\n|\r\n| | |1|2|-1|0|\0|\"|k|GET|MSET|MULTI|EXEC|WATCH|FENCED|SCAN|HELLO|SELECT|EVAL|SORT|CLIENT|COMMAND|XREAD|SUBSCRIBE";
    let pieces: Vec<&str> = pieces.split('|').collect();
    let mut state = 22121_u64;
    let mut piece = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        pieces[(state >> 33) as usize % pieces.len()]
    };
    for round in 1..=300 {
        let separator = if round % 2 == 0 { " " } else { "" };
        let garbage: Vec<&str> = (0..200).map(|_| piece()).collect();
        let mut client = rig.client();
        client.send_raw(garbage.join(separator));
        client.half_close();
        while client.try_read_raw().is_ok() {}
        assert_eq!(bystander.call("INCR bystander"), round);
    }
}

#[test]
fn a_deeply_nested_reply_passes() {
    let (redis, rig) = (Redis::start(), Rig::new(1));
    let script = "local t = {} for _ = 1, 1500 do t = {t} end return t";
    let reply = move |mut client: testbed::Client| {
        client.send_args(&["EVAL", script, "1", "k"]);
        client.send("QUIT");
        let mut bytes = Vec::new();
        client.socket().read_to_end(&mut bytes).unwrap();
        bytes
    };
    let direct = reply(redis.client());
    assert!(direct.len() > 6000);
    assert_eq!(reply(rig.client()), direct);
}

#[test]
fn a_shard_that_talks_nonsense_is_an_error() {
    for nonsense in [
        "HTTP/1.1 400\r\n",
        "$-7\r\n",
        "$2\r\nabcd\r\n",
        "*99999999999999999999999\r\n",
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = proxy!(servers([listener.local_addr().unwrap()]));
        let mut client = proxy.client();
        client.send("GET k");
        let (mut shard, _) = listener.accept().unwrap();
        shard.read_exact(&mut [0; 20]).unwrap();
        shard.write_all(nonsense.as_bytes()).unwrap();
        client
            .read()
            .assert_error("ERR Protocol error", &["shard-0"]);
        assert_eq!(client.call("PING"), "PONG");
    }
}
