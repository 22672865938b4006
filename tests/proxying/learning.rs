//! Commands that the proxy's table lacks are learned from a shard.

use std::net::TcpListener;
use std::thread;

use testbed::{Redis, proxy, servers};

use crate::Rig;

/// A stand-in for a server with a module. It describes two commands, answers the proxy's trailers,
/// and answers any other command with its own name.
fn module_server(name: &'static str) -> String {
    use std::io::{BufRead, BufReader, Write};
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let answer = move |request: &[String]| match request
        .iter()
        .map(String::as_str)
        .collect::<Vec<_>>()[..]
    {
        ["COMMAND", "INFO", "DOC.COPY"] => {
            "*1\r\n*6\r\n$8\r\ndoc.copy\r\n:4\r\n*1\r\n+write\r\n:2\r\n:3\r\n:1\r\n".to_owned()
        }
        ["COMMAND", "INFO", "DOC.MODE"] => {
            "*1\r\n*6\r\n$8\r\ndoc.mode\r\n:1\r\n*0\r\n:0\r\n:0\r\n:0\r\n".to_owned()
        }
        ["ECHO", word] => format!("${}\r\n{word}\r\n", word.len()),
        ["HELLO", "2", word] => format!("-ERR Syntax error in HELLO option '{word}'\r\n"),
        _ => format!("+{name}\r\n"),
    };
    thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        let input = BufReader::new(socket.try_clone().unwrap());
        let mut lines = input.lines().map_while(Result::ok);
        while let Some(header) = lines.next() {
            let count = header[1..].parse().unwrap();
            let request: Vec<String> = (0..count).filter_map(|_| lines.nth(1)).collect();
            let reply = answer(&request);
            socket.write_all(reply.as_bytes()).unwrap();
        }
    });
    address
}

#[test]
fn a_modules_command_is_routed_by_its_keys() {
    let proxy = proxy!(servers([module_server("a"), module_server("b")]) + "hash: md5");
    let mut client = proxy.client();
    let mut key_on = |name| {
        (0..)
            .find(|key| client.call(format!("GET {key}")) == name)
            .unwrap()
    };
    let (a, b) = (key_on("a"), key_on("b"));
    assert_eq!(client.call(format!("DOC.COPY {a} {b} {b}")), "b");
    assert_eq!(client.call(format!("doc.copy {b} {a} {a}")), "a");
    client
        .call(format!("DOC.COPY x {a} {b}"))
        .assert_error("CROSSSLOT", &[]);
    client
        .call("DOC.COPY x")
        .assert_error("ERR wrong number of arguments for 'doc.copy'", &[]);
    client
        .call("DOC.MODE")
        .assert_error("ERR", &["allow_commands"]);
}

#[test]
fn a_renamed_command_keeps_its_rules() {
    let renames = [
        "--rename-command",
        "MGET",
        "FETCH",
        "--rename-command",
        "FLUSHALL",
        "WIPE",
    ];
    let rig = Rig::on(Redis::builder().args(renames).start_many(2), "");
    let [a, b] = rig.keys();
    let replies = rig.client().pipeline(&[
        format!("MSET {a} 1 {b} 2"),
        format!("FETCH {b} {a}"),
        "WIPE".into(),
    ]);
    assert_eq!(replies[1], ["2", "1"]);
    replies[2].assert_error("ERR", &["allow_commands"]);
}
