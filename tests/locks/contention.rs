//! Many clients, several proxies, one lock.

use std::thread;

use testbed::{Client, Redis, Value, proxy, servers};

use crate::rig::*;

/// Each holder increments a counter by GET and SET, and appends its fence to a list.
fn count_under_a_lock(lock: &str, rounds: usize) {
    const CLIENTS: usize = 32;
    let (masters, shards) = (Redis::start_many(5), Redis::start_many(2));
    let pool = servers(&shards) + &named_locks(&masters, &[PATIENT]);
    let proxies = [
        start(&pool),
        proxy!().pool(&pool).args(["--threads", "2"]).start(),
    ];
    assert_eq!(proxies[0].call("SET counter 0"), "OK");
    let work = |mut client: Client| {
        for _ in 0..rounds {
            let grant = testbed::wait_for("the lock", || {
                let reply = client.call(lock);
                (!reply.is_nil()).then(|| reply.grant())
            });
            let value: usize = client.call("GET counter").text().parse().unwrap();
            let replies = client.pipeline(&[
                format!("SET counter {}", value + 1),
                format!("RPUSH fences {}", grant.fence),
                format!("UNLOCK counter {}", grant.token),
            ]);
            assert_eq!(replies[2], 1);
        }
    };
    thread::scope(|scope| {
        for proxy in proxies.iter().cycle().take(CLIENTS) {
            let client = proxy.client();
            scope.spawn(|| work(client));
        }
    });
    assert_eq!(
        proxies[1].call("GET counter"),
        (CLIENTS * rounds).to_string()
    );
    let fence = |text: &Value| text.text().parse::<u64>().unwrap();
    let fences: Vec<_> = proxies[1]
        .call("LRANGE fences 0 -1")
        .items()
        .iter()
        .map(fence)
        .collect();
    assert_eq!(fences.len(), CLIENTS * rounds);
    assert!(fences.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn polling_clients_lose_no_update_and_see_rising_fences() {
    count_under_a_lock("LOCK counter 60000", 10);
}

#[test]
fn waiting_clients_lose_no_update_and_see_rising_fences() {
    count_under_a_lock("LOCK counter 60000 WAIT 60000", 30);
}

#[test]
fn a_proxy_whose_clock_is_behind_the_marks_catches_up_unseen() {
    let (masters, proxy) = rig(3, &[PATIENT, "retry_count: 0"]);
    let ahead = proxy.call("LOCK other 60000").grant().fence + 3_600_000_000;
    let set_marks = format!(
        "for b = 0, 4095 do redis.call('HSET', KEYS[1], b, '{ahead}', 'top', '{ahead}') end"
    );
    for master in &masters {
        master.call_args(&["EVAL", &set_marks, "1", "redlock-proxy:v1:state"]);
    }
    assert!(proxy.call("LOCK a 60000").grant().fence > ahead);
}
