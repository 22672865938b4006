//! TLS on `--admin-addr`, and who may see what there. `tests/page` has the page itself.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use testbed::{
    Certificates, HttpResponse, Port, Proxy, Signal, http_get_with, https_get, proxy, servers,
};

use crate::rig::{OPS, Servers, log_in, reload, start, users};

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

const NAMED_ROUTES: [&str; 6] = ["session", "locks", "lock", "hot", "slowlog", "clients"];

fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

fn api(proxy: &Proxy, route: &str, authorization: &str) -> HttpResponse {
    let path = format!("/api/{route}?pool=main&name=payroll");
    http_get_with(
        proxy.admin_addr(),
        &path,
        &["Host: test", &format!("Authorization: {authorization}")],
    )
}

#[test]
fn names_are_shown_only_to_an_admin_and_only_within_its_locks() {
    let servers = Servers::start();
    let entries = [OPS, "app: {", "billing: {admin: true, locks: ['billing:*']"];
    let proxy = servers.proxy(&(users(&entries) + "slowlog_threshold: 0\n"));
    let mut app = log_in(&proxy, "app");
    let token = app.call("LOCK payroll 60000 OWNER robot").grant().token;
    app.pipeline(&[
        "LOCK payroll 1000",
        "SET salaries 1",
        "CLIENT SETNAME worker",
    ]);
    let private = ["payroll", "robot", "salaries", "worker"];

    let mut public = proxy.http_get("/api/status").body + &proxy.http_get("/").body;
    assert!(public.contains(&servers.masters[0].addr()));
    for route in NAMED_ROUTES {
        for login in [
            "",
            &basic("ops:wrong"),
            &basic("app:app-pw"),
            &basic("ops"),
            "Basic !",
            "Bearer 6f7073.9999999999999.00",
        ] {
            let response = api(&proxy, route, login);
            assert_eq!(response.status, 401, "{route} {login}");
            public += &response.body;
        }
    }
    assert!(
        private.iter().all(|name| !public.contains(name)),
        "{public}"
    );
    assert_eq!(proxy.metric("redlock_login_failures_total", &[]), Some(6.0));

    let seen_by = |login| {
        NAMED_ROUTES
            .map(|route| api(&proxy, route, &basic(login)).body)
            .concat()
    };
    let (all, own) = (seen_by("ops:ops-pw"), seen_by("billing:billing-pw"));
    assert!(private.iter().all(|name| all.contains(name)), "{all}");
    assert!(!all.contains(&token) && !all.contains("-pw"), "{all}");
    assert!(!own.contains("payroll") && !own.contains("robot"), "{own}");
}

#[test]
fn a_session_ends_with_its_password_or_its_admin_right() {
    let pool = |users: String| servers([Port::reserve()]) + &users;
    let proxy = start(pool(users(&[OPS])));
    let session = api(&proxy, "session", &basic("ops:ops-pw")).body;
    let session: serde_json::Value = serde_json::from_str(&session).unwrap();
    let bearer = format!("Bearer {}", session["token"].as_str().unwrap());
    assert_eq!(api(&proxy, "clients", &bearer).status, 200);
    assert_eq!(
        api(&proxy, "clients", &bearer.replacen(".1", ".2", 1)).status,
        401
    );
    for (changed, status) in [
        (users(&["ops: {"]), 401),
        (users(&[OPS]), 200),
        (users(&[OPS]).replace("-pw", "-new"), 401),
    ] {
        reload(&proxy, pool(changed));
        assert_eq!(api(&proxy, "clients", &bearer).status, status);
    }
}
