//! A successor that listens before the old process stops.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use testbed::{Port, Redis, Signal, locks, pool, proxy, servers};

use crate::secured::ready;

const SHARED: &str = "reuseport: true\n";

#[test]
fn a_successor_takes_every_port_while_a_holder_finishes() {
    let masters = Redis::start_many(3);
    let body = locks(&masters, &["timeout: 20s"]);
    let old = ready(proxy!().pool(&body).admin().args(["--drain-timeout", "5m"]));
    old.reload_pool(body + SHARED);
    old.wait_for_log("reloaded");
    let (mut holder, mut idle) = (old.client(), old.client());
    let grant = holder.call("LOCK job 60000").grant();
    assert_eq!(idle.call("PING"), "PONG");

    let _successor = old.start_successor();
    old.signal(Signal::SIGTERM);
    assert!(idle.is_closed());
    for round in 0..20 {
        old.call(format!("LOCK n{round} 60000")).grant();
        assert_ne!(old.http_get("/readyz").body, "draining\n");
        assert!(old.stats().contains("main"));
    }
    assert!(old.call("LOCK job 60000").is_nil());
    assert_eq!(holder.call(format!("UNLOCK job {}", grant.token)), 1);
    assert_eq!(old.wait_for_exit().code(), Some(0));
    old.call("LOCK job 60000").grant();
}

#[test]
fn clients_in_the_old_backlog_are_answered() {
    let old = proxy!(servers([Port::reserve()]) + SHARED);
    old.wait_for_log("started");
    let _successor = old.start_successor();
    old.freeze();
    let mut clients: Vec<_> = (0..100).map(|_| old.client()).collect();
    clients.iter_mut().for_each(|client| client.send("PING"));
    old.signal(Signal::SIGTERM);
    old.thaw();
    clients
        .iter_mut()
        .for_each(|client| assert_eq!(client.read(), "PONG"));
}

#[test]
fn a_rival_is_refused_unless_both_ask_to_share() {
    let body = servers([Port::reserve()]);
    let shared = body.clone() + SHARED;
    for (first, second) in [(&body, &shared), (&shared, &body)] {
        let running = proxy!(first);
        let rival = proxy!().pool(second).listen(&running).spawn();
        assert_eq!(rival.wait_for_exit().code(), Some(1));
    }
}

#[test]
fn a_unix_socket_passes_to_a_successor_only_if_that_can_start() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("proxy.sock");
    let body = servers([Port::reserve()]) + SHARED;
    let yaml = pool("main", "{listen} 0660", &body);
    let builder = proxy!().listen(path.display());
    let old = builder.clone().config(&yaml).start();

    let taken = Port::reserve();
    let _taken = TcpListener::bind(taken.addr()).unwrap();
    let failing = builder.config(yaml + &pool("other", &taken, &body)).spawn();
    assert_eq!(failing.wait_for_exit().code(), Some(1));
    let mut client = old.client();
    assert_eq!(client.call("PING"), "PONG");

    let successor = old.start_successor();
    assert_eq!(client.call("PING"), "PONG");
    drop(client);
    assert_eq!(old.terminate().code(), Some(0));
    assert_eq!(old.call("PING"), "PONG");
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o660
    );
    successor.terminate();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
