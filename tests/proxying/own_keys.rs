//! Clients can read the proxy's own keys, and cannot change them by name.

use crate::Rig;

const OWN: &str = "redlock-proxy:v1:state";

#[test]
fn a_command_that_could_change_one_is_refused() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    assert_eq!(rig.shards[0].call(format!("HSET {OWN} top 1")), 1);
    assert_eq!(client.call("RPUSH list 1"), 1);
    let commands = "HSET @ top 9999999999999999, DEL list @, MSET a 1 @ 2, EXPIRE @ 0, \
        RENAME list @, RENAME @ other, COPY list @ REPLACE, SORT list STORE @, SUNIONSTORE @ a, \
        ZUNIONSTORE @ 1 z, BITOP NOT @ a, BLMOVE list @ LEFT LEFT 0, EVAL return(1) 2 a @, \
        FCALL f 1 @, XGROUP CREATE @ g $ MKSTREAM, MOVE @ 1, GEORADIUS g 0 0 1 km STORE @";
    for command in commands.replace('@', OWN).split(", ") {
        let fenced = format!("FENCED l 1 {command}");
        let replies = client.pipeline(&[command, &fenced, "MULTI", command, "EXEC"]);
        for index in [0, 1, 3] {
            replies[index].assert_error("ERR", &[OWN, "the proxy's own"]);
        }
        replies[4].assert_error("EXECABORT", &[]);
    }
    assert_eq!(client.call(format!("HGET {OWN} top")), "1");
    assert_eq!(client.call("DBSIZE"), 2);
}

#[test]
fn reads_and_values_that_look_like_one_pass() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    assert_eq!(rig.shards[0].call(format!("SADD {OWN} 1")), 1);
    let commands = "SMEMBERS @, EXISTS a @, DUMP @, COPY @ copy, SUNIONSTORE union @, SORT @, \
        SORT @ STORE sorted, EVAL_RO return(1) 1 @, SET a @, MSET a @, EVAL return(1) 1 a @, \
        SET my-@ 1, FENCED l 1 SCARD @, WATCH @";
    for command in commands.replace('@', OWN).split(", ") {
        let reply = client.call(command);
        assert!(!reply.is_error(), "{command}: {reply:?}");
    }
}
