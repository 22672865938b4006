//! A failover by DNS or a Kubernetes Service: the address moves, and open connections stay.

use testbed::{Proxy, Redis, Relay, proxy, servers, wait_until};

use crate::wait_for_info;

struct Service {
    proxy: Proxy,
    address: Relay,
    old: Redis,
    new: Redis,
}

impl Service {
    fn start() -> Self {
        let (old, new) = (Redis::start(), Redis::start());
        let address = Relay::to(&old);
        let proxy = proxy!(servers([&address]));
        Self {
            proxy,
            address,
            old,
            new,
        }
    }

    fn fail_over(&self) {
        self.address.point_new_at(&self.new);
        self.old.replicate(&self.new);
    }
}

#[test]
fn every_kind_of_write_reaches_the_new_master() {
    let kinds: [&[&str]; 7] = [
        &["SET k v"],
        &["HELLO 3", "SELECT 2", "SET k v"],
        &["EVAL return(redis.call('set',KEYS[1],1)) 1 k"],
        &["MULTI", "SET k v", "EXEC"],
        &["WATCH k", "MULTI", "SET k v", "EXEC"],
        &["FENCED l 1 PFADD p x"],
        &["BLPOP q 0.01"],
    ];
    for commands in kinds {
        let service = Service::start();
        let works = || {
            !service
                .proxy
                .client()
                .pipeline(commands)
                .iter()
                .any(|reply| reply.is_error())
        };
        assert!(works());
        service.fail_over();
        wait_until(&format!("{commands:?} to work"), works);
    }
}

#[test]
fn the_address_may_move_after_the_demotion() {
    let service = Service::start();
    let mut client = service.proxy.client();
    assert_eq!(client.call("SET k v"), "OK");
    service.old.replicate(&service.new);
    client.call("SET k v").assert_error("READONLY", &[]);
    service.address.point_new_at(&service.new);
    wait_until("the proxy to leave the replica by itself", || {
        !service
            .old
            .call("CLIENT LIST TYPE normal")
            .contains("cmd=hello")
            && service.proxy.log().contains("leads to a master")
    });
    wait_until("a write", || client.call("SET k v") == "OK");
}

#[test]
fn readers_and_subscribers_leave_the_replica_too() {
    let service = Service::start();
    let mut client = service.proxy.client();
    assert_eq!(client.call("ROLE")[0], "master");
    service.fail_over();
    wait_until("the new master", || {
        let role = client.call("ROLE");
        !role.is_error() && role[0] == "master"
    });

    let service = Service::start();
    let mut subscriber = service.proxy.client();
    assert_eq!(subscriber.call("SUBSCRIBE c")[2], 1);
    wait_until("both connections", || service.address.accepted() == 2);
    service.fail_over();
    assert!(subscriber.is_closed());
}

#[test]
fn a_consumer_that_is_already_on_the_new_master_is_left_alone() {
    let service = Service::start();
    let (mut client, mut consumer) = (service.proxy.client(), service.proxy.client());
    assert_eq!(client.call("SET k v"), "OK");
    service.fail_over();
    consumer.send("BLPOP q 0");
    wait_for_info(&service.new, "blocked_clients", "1");
    wait_until("a write", || client.call("RPUSH q job") == 1);
    assert_eq!(consumer.read(), ["q", "job"]);
}

#[test]
fn a_pool_may_point_at_a_replica_on_purpose() {
    let service = Service::start();
    assert_eq!(service.new.call("SET k v"), "OK");
    service.old.replicate(&service.new);
    let (mut client, mut subscriber) = (service.proxy.client(), service.proxy.client());
    assert_eq!(subscriber.call("SUBSCRIBE c")[2], 1);
    wait_until("two more looks at the address", || {
        client.call("SET k w").assert_error("READONLY", &[]);
        assert_eq!(client.call("GET k"), "v");
        service.address.accepted() >= 4
    });
    assert_eq!(service.old.call("PUBLISH c hello"), 1);
    assert_eq!(subscriber.read()[2], "hello");
}

#[test]
fn a_script_that_says_readonly_closes_nothing() {
    let service = Service::start();
    let mut client = service.proxy.client();
    for _ in 0..20 {
        let reply = client.call_args(&["EVAL", "return {err = 'READONLY fake'}", "0"]);
        reply.assert_error("READONLY", &[]);
    }
    assert_eq!(service.address.accepted(), 1);
}

#[test]
fn a_client_that_only_reads_streams_leaves_the_replica() {
    let (service, nowhere) = (Service::start(), Redis::stopped());
    service.old.call("XADD s 1-1 from old");
    service.new.call("XADD s 1-1 from new");
    let mut client = service.proxy.client();
    let mut reads = |word: &str| client.call("XREAD BLOCK 0 STREAMS s 0")[0][1][0][1][1] == word;
    assert!(reads("old"));
    service.address.point_new_at(&service.new);
    let demote = format!("REPLICAOF 127.0.0.1 {}", nowhere.port());
    assert_eq!(service.old.call(demote), "OK");
    wait_until("the new master's entry", || reads("new"));
}
