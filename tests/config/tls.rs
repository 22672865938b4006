use testbed::Certificates;

use crate::Verdict;

#[test]
fn certificates_are_checked_at_load() {
    let certificates = Certificates::generate();
    let (cert, key) = (&certificates.server_cert, &certificates.server_key);
    let other_key = &certificates.client_key;
    for (block, place, words) in [
        ("client_tls: {}".to_owned(), "client_tls", "add `cert_file`"),
        (
            format!("client_tls: {{cert_file: {cert}}}"),
            "client_tls",
            "give both",
        ),
        (
            format!("client_tls: {{cert_file: {cert}, key_file: {other_key}}}"),
            "client_tls",
            "the key that belongs to it",
        ),
        (
            format!("server_tls: {{cert_file: {cert}, key_file: {other_key}, ca_file: {cert}}}"),
            "server_tls",
            "the key that belongs to it",
        ),
        (
            format!("client_tls: {{cert_file: {key}, key_file: {key}}}"),
            "client_tls.cert_file",
            "no certificate",
        ),
        (
            format!("client_tls: {{cert_file: {cert}, key_file: {cert}}}"),
            "client_tls.key_file",
            "no private key",
        ),
        (
            "server_tls: {ca_file: absent.crt}".to_owned(),
            "server_tls.ca_file",
            "absent.crt: No such file",
        ),
        (
            format!("server_tls: {{ca_file: {cert}, server_name: 'h:1'}}"),
            "server_tls.server_name",
            "no port",
        ),
        (
            "server_tls: false".to_owned(),
            "server_tls",
            "remove the key",
        ),
        (
            "servers: [/r.sock]\nserver_tls: {verify: false}".to_owned(),
            "servers",
            "no TLS on Unix sockets",
        ),
    ] {
        Verdict::of_settings(&block).assert_refused(&format!("line 4: main.{place}: "), words);
    }
}
