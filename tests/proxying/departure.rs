//! Clients that leave without reading their replies.

use testbed::{Direction, Redis, Relay, proxy, servers, wait_until};

#[test]
fn what_a_client_sent_before_it_broke_off_still_runs() {
    for is_reset in [false, true] {
        let redis = Redis::start();
        let relay = Relay::to(&redis);
        let proxy = proxy!(servers([&relay]));
        let mut client = proxy.client();
        if is_reset {
            // A socket that is closed with input unread resets its connection.
            client.send("PING");
            assert!(!client.is_closed());
        }
        relay.hold(Direction::Replies);
        client.send_all(&["INCR n"; 2000]);
        relay.wait_until_holding(Direction::Replies, ":1");
        drop(client);
        relay.release(Direction::Replies);
        wait_until("every command to run", || redis.call("GET n") == "2000");
    }
}
