//! LOCKALL.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use testbed::{Client, Redis, Value, lock_groups, servers, wait_until};

use crate::rig::*;

#[test]
fn all_names_are_taken_or_none_across_groups_and_each_is_then_its_own() {
    let masters = Redis::start_many(6);
    let groups = [("east", &masters[..3]), ("west", &masters[3..])];
    let proxy = start(lock_groups(&groups, &[PATIENT]));
    wait_for_voters(&proxy, 6);
    let names: Vec<_> = (0..64).map(|number| format!("n{number}")).collect();
    let lock_all = format!("LOCKALL 64 {} 60000", names.join(" "));
    let blocker = proxy.call("LOCK n40 60000").grant();
    flush_masters(&proxy);
    let deletions = || masters.iter().map(|it| calls(it, "del")).sum::<usize>();
    let before = deletions();
    assert!(proxy.call(&lock_all).is_nil());
    assert_eq!(proxy.call("LOCKSCAN 0 COUNT 1000")[1], ["n40"]);
    assert_eq!(deletions(), before, "it took some for a moment");

    let mut waiting = waiter(&proxy, &format!("{lock_all} WAIT 50000 OWNER all"), 1);
    wait_until("its tickets", || {
        *proxy.call("LOCKINFO n40").field("waiters") == "1"
    });
    assert!(proxy.call("LOCK n3 60000").is_nil());
    assert_eq!(unlock(&proxy, "n40", &blocker), 1);
    let grant = waiting.read().grant();
    assert!(grant.fence > blocker.fence);
    for name in &names {
        assert_eq!(
            *proxy.call(format!("LOCKINFO {name}")).field("fence"),
            grant.fence.to_string()
        );
    }
    assert!(
        [0, 3]
            .iter()
            .all(|it| !masters[*it].call("KEYS lock:*").items().is_empty())
    );
    assert_eq!(unlock(&proxy, "n1", &grant), 1);
    assert!(extend(&proxy, "n2", &grant, 1000).int() > 0);
    proxy.call("LOCKALL 2 n1 n1 60000").grant();
    assert!(proxy.call("LOCK n2 60000").is_nil());
}

#[test]
fn it_takes_every_option_but_permits() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let mut client = proxy.client();
    let first = client
        .call("LOCKALL 2 a b 3000 ID x HOLDER h KEEPALIVE 0")
        .grant();
    wait_for_master_clock(&masters[0], 3100);
    assert_eq!(
        proxy
            .call("LOCKALL 2 b a 60000 ID x HOLDER h")
            .grant()
            .fence,
        first.fence
    );
    let wider = proxy.call("LOCKALL 2 a e 60000 HOLDER h").grant();
    assert!(wider.fence > first.fence);
    assert_eq!(
        proxy.call("LOCK a 60000 HOLDER h").grant().fence,
        wider.fence
    );
    proxy.call("LOCKALL 2 a c 60000 HOLDER h SHARED").grant();
    proxy.call("LOCKALL 2 c d 60000 SHARED").grant();
    assert_eq!(unlock(&proxy, "b", &first), 1);
    proxy.call("LOCK b 60000").grant();
}

#[test]
fn it_waits_for_an_earlier_unlock_of_any_of_its_names() {
    let (masters, shard) = (Redis::start_many(1), Redis::start());
    let proxy = start(named_locks(&masters, &[PATIENT]) + &servers([&shard]));
    let grant = decided(&proxy, "LOCK b 60000").grant();
    let unlock = format!("UNLOCK b {}", grant.token);
    proxy
        .client()
        .pipeline(&["SET k v", &unlock, "LOCKALL 2 a b 60000"])[2]
        .grant();
}

/// Moves 1 from one account to another. `None` unless it is known to have done so.
fn transfer(client: &mut Client, from: &str, to: &str, dawdles: bool) -> Option<()> {
    let mut call = |command: String| client.try_call(command).ok().filter(|it| !it.is_error());
    let grant = call(format!("LOCKALL 2 {from} {to} 400 WAIT 2000"))?.try_grant()?;
    let fenced = format!("FENCEDALL 2 {from} {0} {to} {0}", grant.fence);
    let balances = call(format!("{fenced} MGET {from} {to}"))?;
    let [had, has] = [0, 1].map(|at| balances[at].text().parse::<i64>().unwrap());
    if dawdles {
        // Until its lease has run out, and another has moved money.
        call(format!("LOCKWATCH {from} {} 5000", grant.fence));
        call(format!("LOCKWATCH {from} 0 100"));
    }
    let written = call(format!("{fenced} MSET {from} {} {to} {}", had - 1, has + 1));
    for name in [from, to] {
        call(format!("UNLOCK {name} {}", grant.token));
    }
    written.map(drop)
}

#[test]
fn transfers_in_opposite_directions_keep_the_total_through_faults() {
    let (masters, shard) = (Redis::start_many(3), Redis::start());
    let pool = named_locks(&masters, &["max_ttl: 1000"]) + &servers([&shard]);
    let mut proxies = [start(&pool), start(&pool)];
    shard.call("MSET a 1000 b 1000 c 1000");
    let (done, is_over) = (
        [(); 4].map(|()| AtomicUsize::new(0)),
        AtomicBool::new(false),
    );
    let all_go_on = || {
        for count in &done {
            let goal = count.load(SeqCst) + 5;
            wait_until("more transfers", || count.load(SeqCst) >= goal);
        }
    };
    thread::scope(|scope| {
        for (index, (from, to)) in [("a", "b"), ("b", "a"), ("b", "c"), ("c", "a")]
            .into_iter()
            .enumerate()
        {
            let (address, done, is_over) = (proxies[index % 2].addr(), &done[index], &is_over);
            scope.spawn(move || {
                for round in (0..).take_while(|_| !is_over.load(SeqCst)) {
                    let dawdles = index == 0 && round % 20 == 3;
                    let client = Client::try_connect(&address).ok();
                    match client.and_then(|mut it| transfer(&mut it, from, to, dawdles)) {
                        Some(()) => _ = done.fetch_add(1, SeqCst),
                        None => thread::sleep(std::time::Duration::from_millis(10)),
                    }
                }
            });
        }
        let _stop = Stop(&is_over);
        all_go_on();
        masters[0].freeze();
        all_go_on();
        masters[0].thaw();
        proxies[0].kill();
        proxies[0].restart();
        all_go_on();
        masters[1].restart();
        all_go_on();
    });
    let balance = |it: &Value| it.text().parse::<i64>().unwrap();
    assert_eq!(
        shard
            .call("MGET a b c")
            .items()
            .iter()
            .map(balance)
            .sum::<i64>(),
        3000
    );
}

/// Ends the threads after a failure too.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
