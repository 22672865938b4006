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
        ("server_tls:".to_owned(), "server_tls", "write `{}`"),
        (
            "locks: {masters: [m:1], tls: null}".to_owned(),
            "locks.tls",
            "write `{}`",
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

#[test]
fn a_certificate_that_is_out_of_date_draws_a_warning() {
    for (from, to, warning) in [
        (2000, 2001, Some("has expired")),
        (3000, 3001, Some("not valid yet")),
        (2000, 3000, None),
    ] {
        let pem = Certificates::self_signed(|params| {
            params.not_before = rcgen::date_time_ymd(from, 1, 1);
            params.not_after = rcgen::date_time_ymd(to, 1, 1);
        });
        let own = format!(
            "cert_file: {}, key_file: {}",
            pem.server_cert, pem.server_key
        );
        for block in [
            format!("client_tls: {{{own}}}"),
            format!("server_tls: {{{own}, ca_file: {}}}", pem.ca),
        ] {
            let verdict = Verdict::of_settings(&block);
            verdict.assert_accepted();
            let has = |words| verdict.output.contains(words);
            assert!(warning.map_or(!has("warning"), has), "{}", verdict.output);
        }
    }
}
