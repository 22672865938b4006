//! `locks.fence_namespace`: pools that share shards, and keep their fence marks apart.

use testbed::{Proxy, Redis, proxy, servers};

/// Two pools with a namespace each, and one with none.
fn pools(shard: &Redis) -> [Proxy; 3] {
    ["{fence_namespace: a}", "{fence_namespace: b}", "{}"]
        .map(|locks| proxy!(format!("{}locks: {locks}", servers([shard]))))
}

#[track_caller]
fn passes(proxy: &Proxy, name: &str, fence: usize) -> bool {
    // One runs inside the script, and the other in a transaction.
    let commands = ["SET k v", "PFADD p x"].map(|write| format!("FENCED {name} {fence} {write}"));
    let replies = proxy.client().pipeline(&commands);
    let is_stale = replies[0].is_error();
    for reply in replies {
        assert_eq!(reply.is_error(), is_stale, "{reply:?}");
        assert_eq!(reply.is_error_with("STALE"), is_stale, "{reply:?}");
    }
    !is_stale
}

/// With no namespace, every earlier fence counts, as it always has. In a namespace, its own count,
/// and those that came with none: they may be from a proxy that still has the old settings.
#[test]
fn every_short_history_refuses_exactly_what_it_must() {
    let shard = Redis::start();
    let pools = pools(&shard);
    for history in 0..9_usize.pow(3) {
        let mut highest = [0; 3];
        for step in [history % 9, history / 9 % 9, history / 81] {
            let (pool, fence) = (step / 3, step % 3);
            let others = if pool == 2 {
                highest[0].max(highest[1])
            } else {
                highest[2]
            };
            let is_due = fence >= highest[pool].max(others);
            let name = format!("lock{history}");
            assert_eq!(passes(&pools[pool], &name, fence), is_due, "{history}");
            if is_due {
                highest[pool] = fence;
            }
        }
    }
}

#[test]
fn stored_marks_hold_also_once_they_are_dropped() {
    const MARKS: &str = "redlock-proxy:fences:v1";
    let shard = Redis::start();
    let [a, b, _] = pools(&shard);
    shard.call_args(&["HSET", MARKS, "lock:inv", "50 4000000000"]);
    assert!(!passes(&a, "inv", 49) && passes(&a, "inv", 70));
    assert!(!passes(&b, "inv", 49) && passes(&b, "inv", 60));
    for (field, fence) in [("lock:inv", "070"), ("ns:a:inv", "70"), ("ns::inv", "50")] {
        let mark = shard.call(format!("HGET {MARKS} {field}"));
        assert_eq!(mark.text().split(' ').next(), Some(fence));
    }
    shard.call_args(&["HSET", MARKS, "ns:a:inv", "70 1", "sweep", "0 0"]);
    assert!(passes(&b, "inv", 61));
    assert_eq!(shard.call(format!("HEXISTS {MARKS} ns:a:inv")), 0);
    assert!(!passes(&a, "inv", 69) && passes(&b, "inv", 61));
}
