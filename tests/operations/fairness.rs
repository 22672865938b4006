//! No client takes the event loop, or the log, for itself.

use testbed::{Redis, locks, proxy, servers, wait_for};

use crate::secured::ready;

#[test]
fn a_pipeline_is_served_in_turns_with_other_clients() {
    const PIPELINE: usize = 2000;
    let proxy = proxy!(servers([Redis::stopped()]));
    let (mut greedy, mut other) = (proxy.client(), proxy.client());
    let id = greedy.call("CLIENT ID").int();
    assert_eq!(other.call("PING"), "PONG");
    // Both are there when the proxy next looks. The name tells how far the pipeline has come.
    proxy.freeze();
    let names: Vec<String> = (0..PIPELINE)
        .map(|n| format!("CLIENT SETNAME n{n}"))
        .collect();
    greedy.send_raw(names.join("\r\n") + "\r\n");
    other.send(format!("CLIENT LIST ID {id}"));
    proxy.thaw();
    let listing = String::from_utf8(other.read().bytes().to_vec()).unwrap();
    assert!(
        !listing.contains(&format!("name=n{} ", PIPELINE - 1)),
        "{listing}"
    );
    (0..PIPELINE).for_each(|_| assert_eq!(greedy.read(), "OK"));
}

#[test]
fn a_flood_of_one_log_line_is_summed_up() {
    const BREAKS: usize = 400;
    let master = Redis::start();
    let body = "allow_commands: [lockbreak]\n".to_owned() + &locks([&master], &["timeout: 5000"]);
    let proxy = ready(proxy!().pool(body).admin());
    let mut client = proxy.client();
    for _ in 0..BREAKS {
        wait_for("a lock", || client.call("LOCK a 60000").try_grant());
        client.send("LOCKBREAK a");
        assert_eq!(client.read(), 1);
    }
    assert!(proxy.terminate().success());
    let log = proxy.log();
    let lines: Vec<&str> = log
        .lines()
        .filter(|line| line.contains("LOCKBREAK"))
        .collect();
    let stands_for = |line: &&str| match line.split_once("left_out=") {
        Some((_, count)) => count.parse().unwrap(),
        None => 1,
    };
    assert!(lines.len() < BREAKS / 4 * 3, "{log}");
    assert_eq!(lines.iter().map(stands_for).sum::<usize>(), BREAKS);
}
