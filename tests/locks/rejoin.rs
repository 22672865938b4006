//! Masters that vote again without sitting out `max_ttl`.

use testbed::{Grant, Proxy, Redis, wait_until};

use crate::rig::*;

const HOUR: &str = "max_ttl: 1h";

/// Loses the master's data, and returns when it has rejoined.
fn rejoin_after(proxy: &Proxy, masters: &[Redis], forget: impl FnOnce()) {
    let before = proxy.log().matches("has rejoined").count();
    forget();
    proxy.wait_for_log_count("has rejoined", before + 1);
    wait_until("every vote", || {
        let seen = proxy.call("LOCKINFO nothing");
        seen.is_nil() && proxy.metric("redlock_master_voting", &[]) == Some(masters.len() as f64)
    });
}

fn state_of(master: &Redis, grant: &Grant) -> Option<char> {
    let value = Some(master.call("GET lock:a")).filter(|it| !it.is_nil())?;
    value.text().strip_prefix(&grant.token)?.chars().next()
}

#[test]
fn leases_that_are_never_extended_survive_the_restart_of_every_master() {
    let (masters, proxy) = rig(3, &[BRISK, HOUR]);
    let grant = proxy.call("LOCK a 3600000 OWNER billing").grant();
    let many: Vec<_> = (0..2500).map(|n| format!("LOCK n{n} 3600000")).collect();
    for reply in proxy.client().pipeline(&many) {
        reply.grant();
    }
    flush_masters(&proxy);
    for master in &masters {
        rejoin_after(&proxy, &masters, || master.restart());
        assert_eq!(state_of(master, &grant), Some('|'));
    }
    assert!(proxy.client().pipeline(&many).iter().all(|it| it.is_nil()));
    assert_eq!(*proxy.call("LOCKINFO a").field("owner"), "billing");
    assert!(extend(&proxy, "a", &grant, 1000).int() > 3_000_000);
    assert_eq!(unlock(&proxy, "a", &grant), 1);
    assert!(proxy.call("LOCK a 1000").grant().fence > grant.fence);
}

#[test]
fn a_lock_that_the_copying_missed_is_healed_when_the_master_votes() {
    let masters = Redis::start_many(3);
    let copier = proxy_on(&masters, &[BRISK, HOUR]);
    let (relays, granter) = relayed(&masters, &[BRISK, HOUR]);
    relays[0].refuse();
    wait_for_voters(&granter, 2);
    rejoin_after(&copier, &masters, || masters[0].restart());
    let grant = granter.call("LOCK a 3600000").grant();
    relays[0].heal();
    wait_until("the heal", || state_of(&masters[0], &grant) == Some('|'));
    granter.kill();
    rejoin_after(&copier, &masters, || masters[1].restart());
    assert!(extend(&copier, "a", &grant, 1000).int() > 0);
}

#[test]
fn a_lease_on_a_bare_quorum_is_protected_by_a_copy_that_cannot_be_extended() {
    let (masters, proxy) = rig(3, &[BRISK, HOUR]);
    let grant = lock_only_on(&masters, &[0, 1], &proxy, "LOCK a 3600000");
    rejoin_after(&proxy, &masters, || masters[1].restart());
    assert_eq!(state_of(&masters[1], &grant), Some('?'));
    assert!(proxy.call("LOCK a 1000").is_nil());
    assert_eq!(
        *proxy.call("LOCKINFO a").field("fence"),
        grant.fence.to_string()
    );

    // Its holder may go on to the end of the validity that it has.
    assert_eq!(extend(&proxy, "a", &grant, 1000), 0);
    wait_until("the try to end it", || {
        !masters[2].call("KEYS *:ended:*").items().is_empty()
    });
    flush_masters(&proxy);
    assert!(proxy.call("LOCK a 1000").is_nil());
    unlock(&proxy, "a", &grant);
    proxy.call("LOCK a 1000").grant();
}

#[test]
fn two_rivals_each_get_a_copy_that_its_own_release_or_heal_deals_with() {
    let (masters, proxy) = rig(3, &[BRISK, HOUR]);
    let grant = lock_only_on(&masters, &[0, 2], &proxy, "LOCK a 3600000");
    let rival = "0".repeat(39) + "1";
    masters[1].call(format!("SET lock:a {rival}|rival PX 3600000"));
    rejoin_after(&proxy, &masters, || masters[2].restart());
    assert_eq!(masters[2].call("GET lock:a"), "redlock-proxy:holds:2");
    assert_eq!(proxy.call(format!("UNLOCK a {rival}")), 0);
    wait_for_keys(&masters, "a", 2);
    assert!(proxy.call("LOCK a 1000").is_nil());

    flush_masters(&proxy);
    masters[1].call(format!("SET lock:a {}| PX 3600000", grant.token));
    assert!(extend(&proxy, "a", &grant, 1000).int() > 0);
    wait_for_metric(&proxy, "redlock_lock_heals_total", 1);

    masters[1].call(format!("SET lock:a {rival}|rival PX 3600000"));
    assert!(extend(&proxy, "a", &grant, 1000).int() > 0);
    rejoin_after(&proxy, &masters, || masters[2].restart());
    assert_eq!(proxy.call("LOCKBREAK a"), 1);
    wait_for_keys(&masters, "a", 0);
}

#[test]
fn what_a_snapshot_brings_back_is_dropped_and_other_keys_stay() {
    let (masters, proxy) = rig(3, &[BRISK, HOUR]);
    let grant = proxy.call("LOCK a 3600000").grant();
    wait_for_keys(&masters, "a", 3);
    masters[0].call("SET lock:foreign value");
    let snapshot = masters[0].snapshot();
    assert_eq!(unlock(&proxy, "a", &grant), 1);
    flush_masters(&proxy);
    rejoin_after(&proxy, &masters, || masters[0].restart_from(&snapshot));
    assert!(!has_lock(&masters[0], "a") && has_lock(&masters[0], "foreign"));
    rejoin_after(&proxy, &masters, || drop(masters[1].call("FLUSHALL")));
    assert!(!has_lock(&masters[1], "foreign"));
}

#[test]
fn a_higher_max_ttl_is_remembered_through_the_rejoin_of_every_master() {
    let (masters, patient) = rig(3, &[BRISK, HOUR]);
    patient.kill();
    let hasty = proxy_on(&masters, &[BRISK]);
    for master in &masters {
        rejoin_after(&hasty, &masters, || master.restart());
        assert!(
            !master
                .call("ZSCORE redlock-proxy:v1:waits 3636003")
                .is_nil()
        );
    }
}

#[test]
fn a_master_whose_keys_another_prefix_shares_must_wait() {
    let (masters, proxy) = rig(3, &[BRISK, HOUR]);
    let other = start(named_locks(
        &masters,
        &[BRISK, HOUR, "prefix: 'lock:inner:'"],
    ));
    wait_for_voters(&other, 3);
    proxy.freeze();
    masters[0].restart();
    other.wait_for_log("master A of pool main has no vote: it is waiting");
    proxy.thaw();
    proxy.wait_for_log("could not rejoin: the prefix 'lock:inner:' is in use on it too");
    assert!(!votes(&proxy, "A"));
}

#[test]
fn a_backup_of_every_master_costs_no_vote() {
    let (masters, proxy) = rig(3, &[PATIENT, HOUR]);
    let grant = proxy.call("LOCK a 3600000").grant();
    for master in &masters {
        let before = master.info("master_replid");
        let mut backup = master.client();
        backup.send("SYNC");
        wait_until("a new id", || master.info("master_replid") != before);
        let id = master.info("master_replid").unwrap();
        let seat = format!("seat:{} lock:", master_name(&masters, master));
        wait_until("a probe", || {
            master
                .call_args(&["HGET", "redlock-proxy:v1:state", &seat])
                .contains(&id)
        });
    }
    assert!(extend(&proxy, "a", &grant, 1000).int() > 0);
    assert!(!proxy.log().contains("has no vote"), "{}", proxy.log());
}

fn master_name(masters: &[Redis], master: &Redis) -> char {
    let index = masters.iter().position(|it| it.port() == master.port());
    char::from(b'A' + index.unwrap() as u8)
}

fn on_disk(sync: &str) -> Vec<Redis> {
    let settings = ["--appendonly", "yes", "--appendfsync", sync];
    Redis::builder().args(settings).start_many(3)
}

#[test]
fn durable_masters_that_restart_together_vote_at_once() {
    let masters = on_disk("always");
    let proxy = proxy_on(&masters, &[BRISK, HOUR, "durable: true"]);
    let grant = proxy.call("LOCK a 3600000").grant();
    wait_for_keys(&masters, "a", 3);
    masters.iter().for_each(Redis::kill);
    masters.iter().for_each(Redis::restart);
    proxy.wait_for_log("locks.durable trusts the data on its disk");
    assert!(decided(&proxy, "LOCK a 1000").is_nil());
    wait_for_voters(&proxy, 3);
    assert!(extend(&proxy, "a", &grant, 1000).int() > 0);
}

#[test]
fn masters_that_may_have_lost_their_last_writes_are_not_trusted() {
    let masters = on_disk("everysec");
    let (_, report) = crate::check::check(&named_locks(&masters, &[BRISK, "durable: true"]));
    assert!(
        report.contains("trust A after a restart, since it lacks `appendfsync always`"),
        "{report}"
    );
    let proxy = proxy_on(&masters, &[BRISK, HOUR, "durable: true"]);
    masters.iter().for_each(Redis::kill);
    masters.iter().for_each(Redis::restart);
    proxy.wait_for_log("its appendfsync is 'everysec', and locks.durable needs 'always'");
    proxy
        .call("LOCK a 1000")
        .assert_error("NOQUORUM", &["0 of 3"]);
}
