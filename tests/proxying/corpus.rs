//! The commands that the differential tests send.

use testbed::Client;

pub fn commands() -> Vec<&'static str> {
    let lines = include_str!("corpus.txt").lines();
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect()
}

/// The reply's exact bytes, made readable.
pub fn exact(client: &mut Client, command: &str) -> String {
    client.call_raw(command).escape_ascii().to_string()
}

pub fn speaking(protocol: u8, mut client: Client) -> Client {
    assert!(!client.call(format!("HELLO {protocol}")).is_error());
    client
}

pub fn assert_same_replies(mut direct: Client, mut proxied: Client) {
    for command in commands() {
        assert_eq!(
            exact(&mut proxied, command),
            exact(&mut direct, command),
            "{command}"
        );
    }
}

pub fn assert_same_replies_in_one_pipeline(mut direct: Client, mut proxied: Client) {
    proxied.send_all(&commands());
    for command in commands() {
        let reply = proxied.read_raw().escape_ascii().to_string();
        assert_eq!(reply, exact(&mut direct, command), "{command}");
    }
}

/// Sends each command under FENCED, or plainly where FENCED refuses it or a transaction is open.
pub fn assert_same_replies_when_fenced(mut direct: Client, mut proxied: Client) {
    let (mut fenced, mut in_transaction) = (0, false);
    for command in commands() {
        let mut reply = None;
        if !in_transaction {
            let answer = exact(
                &mut proxied,
                &format!("FENCED lock {} {command}", fenced / 3),
            );
            reply = Some(answer).filter(|answer| !answer.starts_with("-ERR FENCED cannot run"));
        }
        fenced += usize::from(reply.is_some());
        let reply = reply.unwrap_or_else(|| exact(&mut proxied, command));
        assert_eq!(reply, exact(&mut direct, command), "{command}");
        in_transaction =
            command == "MULTI" || in_transaction && !matches!(command, "EXEC" | "DISCARD");
    }
    assert!(fenced > 240, "only {fenced} commands were fenced");
}
