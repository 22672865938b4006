//! TLS on `--admin-addr`.

use std::fs;

use testbed::{Certificates, Port, Proxy, Signal, https_get, proxy, servers};

fn secured(pem: &Certificates, pool: String) -> Proxy {
    let flags = [
        "--admin-cert",
        &pem.server_cert,
        "--admin-key",
        &pem.server_key,
    ];
    proxy!().pool(pool).admin().args(flags).start()
}

#[test]
fn the_port_speaks_tls_and_a_reload_renews_its_certificate() {
    let (pem, renewed) = (Certificates::generate(), Certificates::generate());
    let proxy = secured(&pem, servers([Port::reserve()]));
    let health = |pem: &Certificates| {
        let response = https_get(proxy.admin_addr(), "/healthz", pem.anonymous_client());
        response.ok().map(|it| it.status)
    };
    assert_eq!([health(&pem), health(&renewed)], [Some(200), None]);

    fs::copy(&renewed.server_cert, &pem.server_cert).unwrap();
    proxy.signal(Signal::SIGHUP);
    proxy.wait_for_log("cannot use --admin-cert");
    assert_eq!(health(&pem), Some(200));
    fs::copy(&renewed.server_key, &pem.server_key).unwrap();
    proxy.signal(Signal::SIGHUP);
    proxy.wait_for_log("reloaded");
    assert_eq!([health(&pem), health(&renewed)], [None, Some(200)]);
}
