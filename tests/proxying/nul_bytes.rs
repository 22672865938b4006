//! Redis reads an option's word only up to a NUL byte, and so must the proxy.

use testbed::{Redis, proxy};

use crate::corpus::exact;
use crate::{Rig, wait_for_info};

#[test]
fn a_read_that_blocks_holds_up_nobody_else() {
    let rig = Rig::new(1);
    let mut reader = rig.client();
    reader.send("XREAD BLOCK\0x 0 STREAMS\0 s $");
    wait_for_info(&rig.shards[0], "blocked_clients", "1");
    assert_eq!(rig.proxy.call("XADD s 1-1 f v"), "1-1");
    assert_eq!(reader.read()[0][0], "s");
}

#[test]
fn no_key_escapes_the_check_for_one_shard() {
    let rig = Rig::new(2);
    let [a, b] = rig.keys();
    for command in [
        format!("SORT {a} STORE\0 {b}"),
        format!("SORT {a} BY\0 {b}*"),
        format!("GEORADIUS {a} 0 0 1 km STOREDIST\0 {b}"),
        format!("XREAD STREAMS\0 {a} {b} 0 0"),
    ] {
        rig.proxy.call(command).assert_error("CROSSSLOT", &[]);
    }
}

#[test]
fn the_options_of_a_session_are_read_as_by_redis() {
    let rig = Rig::new(1);
    let (mut direct, mut proxied) = (rig.shards[0].client(), rig.client());
    for client in [&mut direct, &mut proxied] {
        assert!(!client.call("HELLO 2 SETNAME\0x me").is_error());
    }
    for command in ["CLIENT GETNAME", "CLIENT REPLY ON\0x"] {
        assert_eq!(exact(&mut proxied, command), exact(&mut direct, command));
    }
}

/// A server finds such a name when it happens to hash to the real one's bucket.
#[test]
fn a_name_with_a_nul_is_no_command_and_shows_no_password() {
    let redis = Redis::builder().password("secret").start();
    let proxy = proxy!(format!("servers:\n  - redis://:secret@{redis}"));
    let mut client = proxy.client();
    for round in 0..40 {
        let names = (0..100).map(|n| format!("requirepass\0{round}.{n}"));
        let commands: Vec<_> = names.map(|name| format!("CONFIG GET {name}")).collect();
        for reply in client.pipeline(&commands) {
            assert!(reply.items().is_empty(), "{reply:?}");
        }
        let commands: Vec<_> = (0..100).map(|n| format!("GET\0{round}.{n} k")).collect();
        for reply in client.pipeline(&commands) {
            reply.assert_error("ERR unknown command", &[]);
        }
    }
}
