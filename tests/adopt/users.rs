//! Adopted keys in a pool with users.

use testbed::{Client, Proxy, Redis, wait_until};

use crate::rig::*;

fn users(locks_of_app: &str) -> String {
    format!(
        "users:\n  app: {{passwords: [{{password: pw}}], locks: [{locks_of_app}]}}\n  \
         ops: {{passwords: [{{password: pw}}], admin: true}}\n"
    )
}

fn log_in(proxy: &Proxy, user: &str) -> Client {
    let mut client = proxy.client();
    assert_eq!(client.call(format!("AUTH {user} pw")), "OK");
    client
}

#[test]
fn a_reload_that_narrows_a_user_takes_its_adopted_locks_out_of_reach() {
    let (masters, shard) = (Redis::start_many(1), Redis::start());
    let pool = |locks| body(&shard, &masters, &[ADOPT, PATIENT]) + &users(locks);
    let proxy = start_pool(pool("a, z"), 1);
    let [mut ops, mut open, mut holder] = ["ops", "app", "app"].map(|it| log_in(&proxy, it));
    let id = holder.call("CLIENT ID").int();
    assert_eq!(holder.call("SET lock:z x NX PX 60000"), "OK");
    assert_eq!(open.pipeline(&["MULTI", "DEL lock:z"])[1], "QUEUED");
    assert!(!is_closed(&mut ops, id));

    assert!(reload(&proxy, pool("a")));
    wait_until("the closing", || is_closed(&mut ops, id));
    open.call("EXEC").assert_error("NOPERM", &["`locks`"]);
    assert_eq!(ops.call("GET lock:z"), "x");
}

#[test]
fn the_history_names_the_user_who_sent_the_command() {
    let (masters, shard) = (Redis::start_many(1), Redis::start());
    let history = format!("history: {{server: '{shard}'}}");
    let proxy = start_pool(
        body(&shard, &masters, &[ADOPT, PATIENT, &history]) + &users("'*'"),
        1,
    );
    for (take, login, name) in [
        ("SET lock:a x NX PX 60000", "AUTH ops pw", "a"),
        ("LOCK b 60000", "HELLO 2 AUTH ops pw", "b"),
    ] {
        let mut client = log_in(&proxy, "app");
        assert_eq!(client.pipeline(&[take, login, "ACL WHOAMI"])[2], "ops");
        let ask = format!("LOCKHISTORY {name}");
        wait_until("the grant", || client.call(&ask).items().len() == 1);
        assert_eq!(client.call(&ask)[0].field("user").text(), "app");
    }
}
