//! Errors of scripts that hold line breaks, and so read as other replies than they are.

use testbed::{Client, Proxy, Redis, Value, proxy, wait_until};

use crate::Rig;

const RAISE: &str = "error('bad '..ARGV[1])";
const INJECTIONS: [&str; 5] = [
    "\r\n+second",
    "\nbare",
    "\r\n$999\r\n",
    "\r\n*9\r\n+x",
    "\r\n-BUSY x\r\n+y",
];

/// Each makes some server break its error in two.
fn garbling_commands(injection: &str) -> Vec<Vec<String>> {
    let shebang = format!("#!lua \"a{}\"\nreturn 1", injection.escape_default());
    let commands: [&[&str]; 4] = [
        &["EVAL", RAISE, "1", "k", injection],
        &["EVAL", &shebang, "1", "k"],
        &["SCRIPT", "LOAD", &shebang],
        &["FUNCTION", "LOAD", &shebang],
    ];
    let owned = |command: &[&str]| command.iter().map(ToString::to_string).collect();
    commands.map(owned).into()
}

/// The reply to the last of `after`, or else to `command`, with a GET pipelined behind them.
fn surrounded(client: &mut Client, before: &[&str], command: &[String], after: &[&str]) -> Value {
    client.send_all(before);
    client.send_args(command);
    client.send_all(&[after, &["GET mine"]].concat());
    let mut replies: Vec<Value> = (0..before.len() + after.len() + 2)
        .map(|_| client.read())
        .collect();
    assert_eq!(replies.pop().unwrap(), "right", "{command:?}");
    replies.pop().unwrap()
}

fn check_every_way_to_run_a_script(proxy: &Proxy) {
    let mut client = proxy.client();
    assert_eq!(client.call("SET mine right"), "OK");
    for command in INJECTIONS.into_iter().flat_map(garbling_commands) {
        surrounded(&mut client, &[], &command, &[]).assert_error("ERR", &[]);
        for before in [&["MULTI"][..], &["WATCH k", "MULTI"]] {
            let reply = surrounded(&mut client, before, &command, &["EXEC"]);
            match reply.is_error() {
                true => reply.assert_error("ERR", &["transaction ran"]),
                false => assert!(reply[0].is_error(), "{reply:?}"),
            }
        }
        let fenced = [&["FENCED", "l", "1"].map(String::from), &command[..]].concat();
        surrounded(&mut client, &[], &fenced, &[]).assert_error("ERR", &[]);
        assert_eq!(client.call("FENCED l 1 EVAL return(7) 1 k"), 7);
    }
}

#[test]
fn a_broken_error_is_one_reply() {
    check_every_way_to_run_a_script(&Rig::new(1).proxy);
}

#[test]
fn a_broken_error_is_one_reply_under_a_strict_acl() {
    let rules = "~* +@all -@connection";
    let redis = Redis::builder().user("app", "pw", rules).start();
    let proxy = proxy!(format!("servers:\n  - redis://app:pw@{redis}"));
    check_every_way_to_run_a_script(&proxy);
}

#[test]
fn scripts_are_pipelined_and_add_no_errors_to_the_shards_count() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    assert_eq!(client.call("EVAL return(1) 0"), 1);
    assert!(client.call("GET k").is_nil());
    assert_eq!(rig.shards[0].call("CONFIG RESETSTAT"), "OK");
    let scripts: Vec<String> = (0..500).map(|n| format!("EVAL return({n}) 0")).collect();
    for (number, reply) in (0..).zip(client.pipeline(&scripts)) {
        assert_eq!(reply, number);
    }
    assert_eq!(client.call("FENCED l 1 EVAL return(7) 1 k"), 7);
    let count = |field| rig.shards[0].info(field).unwrap().parse::<u32>().unwrap();
    assert_eq!(count("total_error_replies"), 0);
    assert!(count("total_reads_processed") < 400);
}

#[test]
fn a_busy_shard_refuses_scripts_in_its_own_words() {
    let options = Redis::builder().args(["--busy-reply-threshold", "10"]);
    let rig = Rig::on(options.start_many(1), "");
    let (mut client, mut hog, mut direct) =
        (rig.client(), rig.shards[0].client(), rig.shards[0].client());
    let commands = ["EVAL return(1) 0", "GET k", "EVAL return(2) 0"];
    assert_eq!(client.pipeline(&commands)[2], 2);
    hog.send_args(&["EVAL", "while true do end", "0"]);
    wait_until("the shard to be busy", || direct.call("PING").is_error());
    for reply in (0..3).flat_map(|_| client.pipeline(&commands)) {
        reply.assert_error("BUSY", &[]);
    }
    assert_eq!(direct.call("SCRIPT KILL"), "OK");
    assert!(hog.read().is_error());
    assert_eq!(client.pipeline(&commands)[2], 2);
}
