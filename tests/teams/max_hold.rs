//! No renewal or extension carries one grant past its user's `max_hold`.

use std::time::Instant;

use testbed::wait_until;

use crate::rig::{OPS, Servers, log_in, reload, users, wait_for_waiters};

const LIMITED: &str = "app: {max_hold: 4s";

#[test]
fn no_extension_through_any_proxy_goes_past_it() {
    let servers = Servers::start();
    let proxies = [(); 2].map(|()| servers.proxy(&users(&[OPS, LIMITED])));
    let mut clients = proxies.each_ref().map(|proxy| log_in(proxy, "app"));
    clients[0]
        .call("LOCK job 4001")
        .assert_error("ERR", &["max_hold"]);
    let token = clients[0].call("LOCK job 3000").grant().token;
    let granted = Instant::now();
    for (turn, rest) in ["60000", "60000 RESET", "3000 KEEPALIVE 1"]
        .into_iter()
        .cycle()
        .enumerate()
    {
        let elapsed = granted.elapsed().as_millis() as i64;
        // A renewal that begins at the very end is lost at once, which closes its connection.
        let rest = if elapsed < 3000 { rest } else { "60000" };
        let reply = clients[turn % 2].call(format!("EXTEND job {token} {rest}"));
        // What is left at the very end may be less than the vote takes.
        if reply == 0 || reply.contains("left no validity") {
            break;
        }
        let validity = reply.int();
        assert!(elapsed + validity <= 4000, "{elapsed} + {validity}");
        assert!(clients[0].no_reply_yet());
    }
    assert!(granted.elapsed().as_millis() > 3000);

    let mut ops = log_in(&proxies[0], "ops");
    ops.call("LOCK job 60000 WAIT 30000").grant();
    let as_app = ops.pipeline(&["AUTH app app-pw", "LOCK other 5000"]);
    as_app[1].assert_error("ERR", &["max_hold"]);
}

#[test]
fn a_keepalive_holder_is_closed_before_its_lock_passes_on_unless_it_has_released() {
    let servers = Servers::start();
    let proxy = servers.proxy(&users(&[OPS, "app: {"]));
    let [mut holder, mut polite] = ["app"; 2].map(|user| log_in(&proxy, user));
    let mut next = log_in(&proxy, "ops");
    let began = Instant::now();
    let token = polite.call("LOCK short 6000 KEEPALIVE 0").grant().token;
    holder.call("LOCK job 6000 KEEPALIVE 0").grant();
    reload(
        &proxy,
        servers.pool(&[]) + &users(&[OPS, "app: {max_hold: 7s"]),
    );
    next.send("LOCK job 5000 WAIT 50000");
    wait_for_waiters(&proxy, 1);
    wait_until("the last renewal", || began.elapsed().as_millis() > 2500);
    assert_eq!(
        log_in(&proxy, "ops").call(format!("UNLOCK short {token}")),
        1
    );

    next.read().grant();
    assert!(began.elapsed().as_millis() >= 6900);
    assert!(!holder.no_reply_yet() && holder.is_closed());
    assert!(proxy.log().contains("it has reached its user's max_hold"));
    assert_eq!(polite.call("PING"), "PONG");
}
