//! TLS, credentials, and keeping secrets.

use std::fs;

use rcgen::{BasicConstraints, IsCa};
use testbed::{Certificates, Client, Redis, Signal, locks, proxy, servers, wait_until};

use crate::secured::{CLIENT_PASSWORD, Secured, ready, wait_for_metric};

#[test]
fn locks_and_data_work_with_tls_and_acls_on_every_hop() {
    let secured = Secured::start();
    let proxy = secured.proxy();
    let mut client = secured.client(&proxy);
    let grant = client.call("LOCK orders 60000").grant();
    let value = "v".repeat(1 << 20);
    let write = format!("FENCED orders {} SET k {value}", grant.fence);
    assert_eq!(client.call(write), "OK");
    assert!(client.call("GET k") == value);
    assert!(
        client
            .call(format!("EXTEND orders {} 1000", grant.token))
            .int()
            > 0
    );
    assert_eq!(client.call(format!("UNLOCK orders {}", grant.token)), 1);
    assert!(secured.shard.call("CLIENT LIST").contains("user=data"));
    assert!(
        secured.masters[0]
            .call("CLIENT LIST")
            .contains("user=locks")
    );
}

#[test]
fn a_client_can_do_nothing_before_auth() {
    let secured = Secured::start();
    let proxy = secured.proxy();
    for password in [
        "app wrong",
        "app shard-s3cret",
        "locks master-s3cret",
        CLIENT_PASSWORD,
    ] {
        let mut client = secured.stranger(&proxy);
        assert!(client.call(format!("AUTH {password}")).is_error());
        for command in [
            "SET k v",
            "LOCK a 1000",
            "LOCKSCAN 0",
            "INFO",
            "SUBSCRIBE c",
        ] {
            client.call(command).assert_error("NOAUTH", &[]);
        }
    }
    assert_eq!(secured.shard.call("EXISTS k"), 0);
}

#[test]
fn clients_without_the_right_certificate_are_shut_out_and_stall_nobody() {
    let secured = Secured::start();
    let proxy = ready(secured.builder());
    let _silent = proxy.client();
    let mut forged = Certificates::generate();
    forged.ca = secured.pem.ca.clone();
    for config in [secured.pem.anonymous_client(), forged.certified_client()] {
        let reply = Client::try_connect_tls(&proxy, config).and_then(|mut c| c.try_call("PING"));
        assert!(reply.is_err(), "{reply:?}");
    }
    let mut plain = proxy.client();
    plain.send("PING");
    wait_until("the plain client to be closed", || {
        std::io::Read::read(&mut plain.socket(), &mut [0; 64]).map_or(true, |length| length == 0)
    });
    assert_eq!(secured.client(&proxy).call("PING"), "PONG");
    // The silent one goes when its handshake times out.
    wait_for_metric(&proxy, "redlock_clients", 0);
}

#[test]
fn servers_certificates_are_verified_unless_that_is_turned_off() {
    let pem = Certificates::for_names(&["redis.test"]);
    let other = Certificates::generate();
    let shard = Redis::builder().tls(&pem).start();
    for (tls, works) in [
        (
            format!("ca_file: {}, server_name: redis.test", pem.ca),
            true,
        ),
        (format!("ca_file: {}", pem.ca), false),
        (
            format!("ca_file: {}, server_name: redis.test", other.ca),
            false,
        ),
        ("verify: false".to_owned(), true),
    ] {
        let proxy = proxy!(format!("server_tls: {{{tls}}}\n") + &servers([&shard]));
        let reply = proxy.call("SET k v");
        match works {
            true => assert_eq!(reply, "OK", "{tls}"),
            false => reply.assert_error("ERR", &["certificate"]),
        }
    }
}

#[test]
fn a_self_signed_server_works_unless_it_is_an_authority_and_the_error_says_so() {
    let set_through = |is_ca| {
        let pem = Certificates::self_signed(|params| params.is_ca = is_ca);
        let shard = Redis::builder().tls(&pem).start();
        let tls = format!("server_tls: {{ca_file: {}}}\n", pem.ca);
        proxy!(tls + &servers([&shard])).call("SET k v")
    };
    set_through(IsCa::Ca(BasicConstraints::Unconstrained))
        .assert_error("ERR", &["CA:TRUE", "CA:FALSE"]);
    assert_eq!(set_through(IsCa::ExplicitNoCa), "OK");
}

#[test]
fn urls_carry_credentials_and_tls_and_are_not_shown() {
    let pem = Certificates::generate();
    let master = Redis::builder().tls(&pem).password("admin");
    let master = master.user("locks", "p@ss-s3cret", "~* &* +@all").start();
    let url = format!("rediss://locks:p%40ss-s3cret@{master}");
    let body = locks([url], &[&format!("tls: {{ca_file: {}}}", pem.ca)]);
    let proxy = ready(proxy!().pool(body).admin());
    proxy.call("LOCK a 5000 WAIT 30000").grant();
    master.kill();
    let error = proxy.call("LOCK b 5000").error().to_owned();
    let shown = error + &proxy.log() + &proxy.http_get("/metrics").body;
    assert!(!shown.contains("s3cret"), "{shown}");
}

#[test]
fn no_password_token_or_lock_name_is_shown_even_when_things_fail() {
    let secured = Secured::start();
    let proxy = ready(secured.builder().args(["-v", "11"]));
    let mut holder = secured.client(&proxy);
    let token = holder.call("LOCK payroll 3000 KEEPALIVE 0").grant().token;
    let mut shown = format!("{:?}", holder.call("LOCKINFO payroll"));

    assert_eq!(secured.shard.call("ACL SETUSER data resetpass >new"), "OK");
    secured.shard.call("CLIENT KILL USER data");
    for master in &secured.masters {
        assert_eq!(master.call("ACL SETUSER locks resetpass >new"), "OK");
        master.call("CLIENT KILL USER locks");
    }
    let mut client = secured.client(&proxy);
    wait_until("both refusals to be named", || {
        ["GET k", "LOCK other 1000"]
            .iter()
            .all(|c| client.call(c).contains("WRONGPASS"))
    });
    for command in [
        "GET k".to_owned(),
        "LOCK other 1000".to_owned(),
        format!("EXTEND payroll {token} 1000"),
        format!("EXTEND payroll 1000 {token}"),
        format!("EXTEND payroll {token}"),
        "AUTH app guessed-s3cret".to_owned(),
        "HELLO 3 AUTH app guessed-s3cret".to_owned(),
    ] {
        shown += client.call(command).error();
    }
    assert!(holder.is_closed());
    proxy.reload_pool(secured.body().replace("user: app,", "user: [app,"));
    proxy.wait_for_log("reload failed");

    let figures = proxy.http_get("/metrics").body + &proxy.stats();
    assert!(!figures.contains("payroll"));
    shown += &(figures + &proxy.http_get("/readyz").body + &proxy.log());
    for secret in ["s3cret", &token] {
        let leaks: Vec<_> = shown.lines().filter(|line| line.contains(secret)).collect();
        assert!(leaks.is_empty(), "{leaks:#?}");
    }
}

#[test]
fn a_reload_brings_in_new_certificates_and_passwords() {
    let secured = Secured::start();
    let proxy = secured.proxy();
    let mut old_client = secured.client(&proxy);
    assert_eq!(old_client.call("SET k v"), "OK");

    // A certificate whose key has not arrived yet changes nothing.
    let mut renewed = Certificates::generate();
    fs::copy(&renewed.server_cert, &secured.pem.server_cert).unwrap();
    proxy.signal(Signal::SIGHUP);
    proxy.wait_for_log("reload failed");
    assert_eq!(secured.client(&proxy).call("GET k"), "v");

    fs::copy(&renewed.server_key, &secured.pem.server_key).unwrap();
    fs::write(&secured.shard_password_file, "rotated").unwrap();
    secured.shard.call("ACL SETUSER data resetpass >rotated");
    proxy.signal(Signal::SIGHUP);
    proxy.wait_for_log("reloaded");
    assert!(Client::try_connect_tls(&proxy, secured.pem.certified_client()).is_err());
    renewed.client_cert = secured.pem.client_cert.clone();
    renewed.client_key = secured.pem.client_key.clone();
    let mut new_client = Client::connect_tls(&proxy, renewed.certified_client());
    assert_eq!(new_client.call(format!("AUTH app {CLIENT_PASSWORD}")), "OK");
    assert_eq!(new_client.call("GET k"), "v");
    assert_eq!(old_client.call("GET k"), "v");
}
