//! Listening sockets, and the options on clients' sockets.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use testbed::{Port, Redis, pool, proxy, servers, wait_for};

#[test]
fn a_unix_socket_has_its_mode_and_is_cleaned_up() {
    let (shard, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    let path = folder.path().join("proxy.sock");
    let mode = || fs::metadata(&path).unwrap().permissions().mode() & 0o777;
    let yaml = |mode| pool("main", format!("{{listen}} {mode}"), &servers([&shard]));
    let mut proxy = proxy!().config(yaml("0666")).listen(path.display()).start();
    assert_eq!(proxy.call("SET k v"), "OK");
    assert_eq!(mode(), 0o666);

    proxy.reload_config(yaml("0600"));
    proxy.wait_for_log("reloaded");
    assert_eq!(mode(), 0o600);
    // Being killed leaves the file behind.
    proxy.restart();
    assert_eq!(proxy.call("GET k"), "v");
    proxy.terminate();
    assert!(!path.exists());
}

#[test]
fn a_live_socket_or_a_plain_file_is_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (socket, file) = (folder.path().join("socket"), folder.path().join("file"));
    fs::write(&file, "precious").unwrap();
    let builder = proxy!().pool(servers([Port::reserve()]));
    let first = builder.clone().listen(socket.display()).start();
    for (path, cause) in [(&socket, "in use"), (&file, "not a socket")] {
        let second = builder.clone().listen(path.display()).spawn();
        assert_eq!(second.wait_for_exit().code(), Some(1));
        assert!(second.log().contains(cause), "{}", second.log());
    }
    assert_eq!(first.call("PING"), "PONG");
    assert_eq!(fs::read_to_string(file).unwrap(), "precious");
}

#[test]
fn a_clients_socket_is_probed_within_seconds_of_silence() {
    let proxy = proxy!(servers([Port::reserve()]));
    let mut client = proxy.client();
    assert_eq!(client.call("PING"), "PONG");
    let ours = client.socket().local_addr().unwrap().as_socket().unwrap();
    let ends = format!(":{:04X} 0100007F:{:04X} ", proxy.port(), ours.port());
    // In this table the sixth column is the timer: 02 for keepalive, and then hundredths left.
    let hundredths = wait_for("the keepalive timer", || {
        let table = fs::read_to_string("/proc/net/tcp").unwrap();
        let row = table.lines().find(|row| row.contains(&ends))?;
        let timer = row.split_whitespace().nth(5)?.strip_prefix("02:")?;
        u64::from_str_radix(timer, 16).ok()
    });
    assert!(hundredths <= 1500, "{hundredths}");
}
