//! The test bed does to servers and connections what it says.

use std::time::{Duration, Instant};

use testbed::Direction::{Replies, Requests};
use testbed::*;

#[test]
fn a_server_restarts_empty_or_from_a_snapshot() {
    let redis = Redis::start();
    redis.call("SET k old");
    let snapshot = redis.snapshot();
    redis.call("SET k new");
    redis.restart_from(&snapshot);
    assert_eq!(redis.call("GET k"), "old");
    redis.restart();
    assert!(redis.call("GET k").is_nil());
}

#[test]
fn a_frozen_server_answers_once_thawed() {
    let redis = Redis::start();
    let mut client = redis.client();
    redis.freeze();
    client.send("PING");
    assert!(client.no_reply_yet());
    redis.thaw();
    assert_eq!(client.read_raw(), b"+PONG\r\n");
    redis.kill();
    assert!(client.is_closed());
}

#[test]
fn the_client_reads_resp3() {
    let redis = Redis::start();
    let mut client = Client::connect(redis.socket());
    assert_eq!(*client.call("HELLO 3").field("proto"), 3);
    assert_eq!(client.call("DEBUG PROTOCOL true"), Value::Bool(true));
    assert_eq!(client.call("DEBUG PROTOCOL set"), [0, 1, 2]);
    assert!(client.call("DEBUG PROTOCOL attrib").contains("real reply"));
    assert!(client.call("INFO server").text().starts_with("# Server"));
    client.call("NOPE").assert_error("ERR", &["NOPE"]);
}

#[test]
fn a_server_can_demand_a_certificate_and_a_user() {
    let certificates = Certificates::generate();
    let options = Redis::builder().mutual_tls(&certificates).password("p");
    let redis = options.user("app", "secret", "~* +get").start();
    assert_eq!(redis.call("SET k v"), "OK");

    let mut client = Client::connect_tls(&redis, certificates.certified_client());
    let replies = client.pipeline(&["AUTH app secret", "GET k", "DEL k"]);
    assert_eq!(replies[1], "v");
    replies[2].assert_error("NOPERM", &[]);
    assert!(client.no_reply_yet());

    let anonymous = Client::try_connect_tls(&redis, certificates.anonymous_client());
    assert!(anonymous.and_then(|mut c| c.try_call("PING")).is_err());
}

#[test]
fn a_held_request_can_land_after_its_sender_has_gone_and_been_overtaken() {
    let redis = Redis::start();
    let relay = Relay::to(&redis);
    let mut first = Client::connect(&relay);
    first.call("PING");
    relay.hold_open(Requests);
    first.send("SET k late");
    relay.wait_until_holding(Requests, "late");
    relay.hang_up();
    assert!(first.is_closed());
    drop(first);
    assert_eq!(Client::connect(&relay).call("SET k early"), "OK");
    relay.release(Requests);
    wait_until("the late write", || redis.call("GET k") == "late");
}

#[test]
fn a_connection_that_lost_bytes_never_resumes() {
    let redis = Redis::start();
    let relay = Relay::to(&redis);
    let mut client = Client::connect(&relay);
    relay.discard(Replies);
    client.send("SET k v");
    wait_until("the write", || redis.call("GET k") == "v");
    assert!(client.no_reply_yet());
    redis.kill();
    assert!(client.no_reply_yet());
    relay.heal();
    assert!(client.is_closed());
}

#[test]
fn a_relay_delays_refuses_and_changes_its_target() {
    let servers = Redis::start_many(2);
    servers[1].call("SET k second");
    let relay = Relay::to(&servers[0]);
    let delay = Duration::from_millis(50);
    relay.delay(Replies, delay);
    let start = Instant::now();
    assert!(Client::connect(&relay).call("GET k").is_nil());
    assert!(start.elapsed() >= delay);

    relay.refuse();
    assert!(Client::connect(&relay).is_closed());
    relay.point_at(&servers[1]);
    relay.heal();
    assert_eq!(Client::connect(&relay).call("GET k"), "second");
}

#[test]
fn a_cluster_moves_a_slot_with_its_keys() {
    let cluster = Cluster::start(3, 1);
    let (from, to) = (cluster.master_of("foo"), &cluster.nodes[0]);
    assert_eq!(from.addr(), cluster.nodes[2].addr());
    assert_eq!(cluster.replica_of(from).addr(), cluster.nodes[5].addr());
    from.call("SET foo v");
    cluster.move_slot(cluster.slot_of("foo"), from, to);
    assert_eq!(to.call("GET foo"), "v");
}

#[test]
fn sentinels_fail_over() {
    let servers = Redis::start_many(2);
    servers[1].replicate(&servers[0]);
    let sentinels = Sentinels::start(3, &[("a", &servers[0])]);
    sentinels.fail_over("a");
    assert_eq!(sentinels.master_addr("a"), servers[1].addr());
}

#[test]
fn a_metric_is_summed_over_the_samples_with_the_labels() {
    let page = "# TYPE n counter\nn{a=\"1\",b=\"x y\"} 2\nn{a=\"2\",b=\"x y\"} 3\nn_more 7\n";
    assert_eq!(metric_in(page, "n", &[("b", "x y")]), Some(5.0));
    assert_eq!(metric_in(page, "n", &[("a", "2")]), Some(3.0));
    assert_eq!(metric_in(page, "n_more", &[]), Some(7.0));
    assert_eq!(metric_in(page, "n", &[("a", "3")]), None);
}
