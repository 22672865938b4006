//! Limits on clients and descriptors.

use std::process::Command;
use std::time::Duration;

use testbed::{Client, Port, Process, Proxy, Redis, pool, proxy, servers, wait_until};

use crate::secured::{Secured, ready, wait_for_metric};

const FULL: &str = "ERR max number of clients reached";

/// The connection that waited for the proxy to start must not count against a limit.
fn start_empty(builder: testbed::ProxyBuilder) -> Proxy {
    let proxy = builder.admin().start();
    wait_for_metric(&proxy, "redlock_clients_accepted_total", 1);
    wait_for_metric(&proxy, "redlock_clients", 0);
    proxy
}

/// Connects until a client is refused. Returns those who got in, and the refusal.
fn fill(proxy: &Proxy) -> (Vec<Client>, String) {
    let mut admitted = Vec::new();
    loop {
        let mut client = proxy.client();
        // A refusal may come before the command has been written.
        let _ = client.try_send("PING");
        match client.read() {
            reply if reply == "PONG" => admitted.push(client),
            reply => return (admitted, reply.error().to_owned()),
        }
    }
}

#[test]
fn client_connections_holds_over_all_threads() {
    let body = "client_connections: 3\n".to_owned() + &servers([Port::reserve()]);
    let proxy = start_empty(proxy!().pool(body).args(["--threads", "2"]));
    let (mut admitted, refusal) = fill(&proxy);
    assert_eq!(admitted.len(), 3);
    assert_eq!(refusal, format!("{FULL} (client_connections is 3)"));
    for _ in 0..20 {
        let mut refused = proxy.client();
        assert!(refused.read().is_error_with(FULL) && refused.is_closed());
    }
    assert_eq!(
        proxy.metric("redlock_clients_refused_total", &[]),
        Some(21.0)
    );
    assert!(proxy.log().matches("refusing clients").count() < 5);

    admitted.pop();
    wait_for_metric(&proxy, "redlock_clients", 2);
    assert_eq!(proxy.call("PING"), "PONG");
}

#[test]
fn max_clients_holds_over_all_pools() {
    let (body, other) = (servers([Port::reserve()]), Port::reserve());
    let yaml = pool("main", "{listen}", &body) + &pool("other", &other, &body);
    let proxy = start_empty(proxy!().config(yaml).args(["--max-clients", "2"]));
    let mut elsewhere = Client::connect(&other);
    assert_eq!(elsewhere.call("PING"), "PONG");
    let (admitted, refusal) = fill(&proxy);
    assert_eq!(admitted.len(), 1);
    assert_eq!(refusal, format!("{FULL} (--max-clients is 2)"));
}

#[test]
fn a_tls_client_is_refused_in_words_too() {
    let secured = Secured::start();
    let body = secured.body() + "client_connections: 1\n";
    let proxy = ready(secured.builder().pool(body));
    wait_for_metric(&proxy, "redlock_clients_accepted_total", 1);
    wait_for_metric(&proxy, "redlock_clients", 0);
    let _first = secured.client(&proxy);
    secured
        .stranger(&proxy)
        .call("PING")
        .assert_error(FULL, &[]);
}

#[test]
fn by_default_a_crowd_leaves_descriptors_for_shards_and_reloads() {
    let shard = Redis::start();
    let proxy = start_empty(proxy!().pool(servers([&shard])).max_descriptors(128));
    let (mut admitted, _) = fill(&proxy);
    assert_eq!(admitted.len(), 64);
    assert_eq!(admitted[0].call("SET k v"), "OK");
    proxy.reload_pool(servers([&shard]));
    wait_for_metric(&proxy, "redlock_reloads_total", 1);
}

#[test]
fn out_of_descriptors_it_refuses_clearly_does_not_spin_and_recovers() {
    let shard = Redis::start();
    let builder = proxy!().pool(servers([&shard])).max_descriptors(64);
    let proxy = start_empty(builder.args(["--max-clients", "1000"]));
    let mut first = proxy.client();
    assert_eq!(first.call("INCR n"), 1);
    let (admitted, refusal) = fill(&proxy);
    assert_eq!(
        refusal,
        format!("{FULL} (the proxy is out of file descriptors)")
    );
    let crowd: Vec<Client> = (0..50).map(|_| proxy.client()).collect();
    for mut client in crowd {
        let _ = client.try_send("PING");
        let reply = client.read();
        assert!(reply == "PONG" || reply.is_error_with(FULL), "{reply:?}");
    }

    // A scrape that cannot be accepted must not make it spin either.
    let _scrape = Client::connect(proxy.admin_addr());
    let before = proxy.cpu_time();
    assert!(first.is_silent_for(Duration::from_secs(1)));
    assert!(proxy.cpu_time() - before < Duration::from_millis(200));
    assert_eq!(first.call("INCR n"), 2);

    drop(admitted);
    wait_for_metric(&proxy, "redlock_clients", 1);
    assert_eq!(proxy.call("INCR n"), 3);
}

#[test]
fn the_soft_descriptor_limit_is_raised() {
    let template = proxy!(servers([Port::reserve()]));
    template.terminate();
    let mut command = Command::new("sh");
    command.args([
        "-c",
        "ulimit -Sn 100 && ulimit -Hn 900 && exec \"$@\"",
        "sh",
    ]);
    command.args([env!("CARGO_BIN_EXE_redlock-proxy"), "-s", "0", "-c"]);
    let proxy = Process::spawn("proxy", command.arg(template.config_path()));
    proxy.wait_for_log("started");
    let mut clients: Vec<Client> = (0..150).map(|_| Client::connect(&template)).collect();
    assert!(
        clients
            .iter_mut()
            .all(|client| client.call("PING") == "PONG")
    );
}

#[test]
fn idle_visitors_do_not_shut_out_health_checks() {
    let proxy = start_empty(proxy!().pool(servers([Port::reserve()])));
    let before = proxy.descriptors();
    let _idle: Vec<Client> = (0..100)
        .map(|_| Client::connect(proxy.admin_addr()))
        .collect();
    assert_eq!(proxy.http_get("/healthz").status, 200);
    wait_until("visitors to be bounded", || {
        proxy.descriptors() <= before + 16
    });
}
