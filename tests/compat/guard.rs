//! The restart guard's markers and the placement records, written by one build and read by the other.

use testbed::{Proxy, Redis, wait_until};

use crate::builds::{in_both_directions, lock_settings, wait_for_metric};

const VOTING: &str = "redlock_master_voting";
/// A wait that outlasts the test.
const AN_HOUR: &str = "max_ttl: 3600000";

fn is_marked(master: &Redis) -> bool {
    let fields = master.call("HKEYS redlock-proxy:v1:state");
    let mut fields = fields.texts().into_iter();
    fields.any(|field| field.starts_with("seat:"))
}

fn assert_grants_nothing(proxy: &Proxy) {
    let reply = proxy.call("LOCK orders 1000 WAIT 1500");
    reply.assert_error("NOQUORUM", &[]);
}

#[test]
fn masters_that_one_admitted_vote_at_once_for_the_other() {
    in_both_directions(|first, second| {
        let masters = Redis::start_many(3);
        let p = first.serve(lock_settings(&masters, &[AN_HOUR]));
        wait_for_metric(&p, VOTING, 3);
        let grant = p.call("LOCK orders 1000").grant();
        p.terminate();
        // Under `strict`, only the markers can spare it the wait.
        let q = second.serve(lock_settings(&masters, &[AN_HOUR, "restart_guard: strict"]));
        wait_for_metric(&q, VOTING, 3);
        assert!(q.call("LOCK orders 1000 WAIT 50000").grant().fence > grant.fence);
    });
}

#[test]
fn masters_that_lost_what_one_stored_do_not_vote_for_the_other() {
    in_both_directions(|first, second| {
        let masters = Redis::start_many(3);
        let pool = lock_settings(&masters, &[AN_HOUR]);
        let p = first.serve(&pool);
        wait_for_metric(&p, VOTING, 3);
        let snapshot = masters[1].snapshot();
        p.call("LOCK orders 3600000").grant();
        p.kill();
        masters[1].restart_from(&snapshot);
        masters[2].restart();
        let q = second.serve(&pool);
        wait_for_metric(&q, VOTING, 1);
        assert_grants_nothing(&q);
    });
}

#[test]
fn a_wait_that_one_began_binds_the_other_whose_own_is_shorter() {
    in_both_directions(|first, second| {
        let masters = Redis::start_many(3);
        let p = first.serve(lock_settings(&masters, &[AN_HOUR, "restart_guard: strict"]));
        wait_until("markers", || masters.iter().all(is_marked));
        p.terminate();
        let q = second.serve(lock_settings(&masters, &["max_ttl: 1000"]));
        assert_grants_nothing(&q);
        assert_eq!(q.metric(VOTING, &[]), Some(0.0));
    });
}

#[test]
fn a_restarted_master_comes_back_for_both() {
    in_both_directions(|first, second| {
        let masters = Redis::start_many(3);
        let pool = lock_settings(&masters, &["max_ttl: 1500"]);
        let p = first.serve(&pool);
        wait_for_metric(&p, VOTING, 3);
        masters[0].restart();
        wait_until("its marker", || is_marked(&masters[0]));
        let q = second.serve(&pool);
        masters[1].kill();
        for proxy in [&p, &q] {
            proxy.call("LOCK orders 1500 WAIT 50000").grant();
        }
    });
}

#[test]
fn another_list_of_masters_is_held_back_by_the_others_record() {
    in_both_directions(|first, second| {
        let masters = Redis::start_many(5);
        let p = first.serve(lock_settings(&masters, &[AN_HOUR]));
        wait_for_metric(&p, VOTING, 5);
        p.call("LOCK other 1000").grant();
        let q = second.serve(lock_settings(&masters[..3], &[AN_HOUR]));
        assert_grants_nothing(&q);
    });
}
