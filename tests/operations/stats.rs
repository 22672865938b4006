//! twemproxy's stats port, held against the real one.

use serde_json::Value;
use testbed::{Port, Proxy, Redis, encode, pool, proxy, servers, wait_until};

fn stats(proxy: &Proxy) -> Value {
    let text = proxy.stats();
    assert_eq!(text.find('\n'), Some(text.len() - 1), "{text}");
    serde_json::from_str(&text).unwrap()
}

/// Every field's path and JSON type, in order.
fn shape(path: &str, value: &Value) -> Vec<String> {
    let Some(fields) = value.as_object() else {
        return vec![format!("{path} number={}", value.is_number())];
    };
    let inner = |(name, value)| shape(&format!("{path}/{name}"), value);
    fields.iter().flat_map(inner).collect()
}

#[test]
fn the_fields_and_their_order_are_twemproxys() {
    let (shard, other) = (Port::reserve(), Port::reserve());
    let body = format!("servers:\n  - {shard}:1 s10\n  - {shard}:1 zz\n  - {shard}:1\n");
    let yaml = pool("alpha", "{listen}", &body) + &pool("zed", &other, &body);
    let judge = Proxy::builder("nutcracker").config(&yaml);
    let log = tempfile::NamedTempFile::new().unwrap();
    let judge = judge
        .args(["-a", "127.0.0.1", "-o", log.path().to_str().unwrap()])
        .start();
    wait_until("its stats port", || {
        std::net::TcpStream::connect(("127.0.0.1", judge.stats_port())).is_ok()
    });
    let expected = shape("", &stats(&judge));
    drop(judge);
    let proxy = proxy!().config(yaml).start();
    assert_eq!(proxy.call("PING"), "PONG");
    assert_eq!(shape("", &stats(&proxy)), expected);
}

#[test]
fn the_figures_are_true() {
    let shard = Redis::start();
    let proxy = proxy!(servers([&shard]));
    let mut client = proxy.client();
    assert_eq!(client.pipeline(&["SET k v", "GET k"]), ["OK", "v"]);
    let sent = encode(&["SET", "k", "v"]).len() + encode(&["GET", "k"]).len();
    wait_until("the first visitor to go", || {
        stats(&proxy)["main"]["client_eof"] == 1
    });
    let report = stats(&proxy);
    let (pool, server) = (&report["main"], &report["main"]["shard-0"]);
    assert_eq!(pool["client_connections"], 1);
    assert_eq!(
        (&server["requests"], &server["responses"]),
        (&2.into(), &2.into())
    );
    assert_eq!(server["request_bytes"], sent);
    assert_eq!(server["response_bytes"], "+OK\r\n$1\r\nv\r\n".len());
    assert_eq!(server["server_connections"], 1);

    shard.freeze();
    client.send("GET k");
    wait_until("a queue", || {
        stats(&proxy)["main"]["shard-0"]["out_queue"] == 1
    });
    shard.kill();
    assert!(client.read().is_error());
    let report = stats(&proxy);
    assert_eq!(report["main"]["forward_error"], 1);
    assert_eq!(report["main"]["shard-0"]["out_queue_bytes"], 0);
}

#[test]
fn a_name_with_quote_marks_is_still_json() {
    let proxy = proxy!(format!("servers:\n  - {}:1 \"shard01\"\n", Port::reserve()));
    assert_eq!(proxy.call("PING"), "PONG");
    assert_eq!(stats(&proxy)["main"]["\"shard01\""]["requests"], 0);
}
