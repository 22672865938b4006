//! `verify: false` takes any certificate.

use testbed::{Certificates, Redis, proxy, servers};

/// Self-signed, and of X.509 version 1, as `openssl x509 -req` made them before OpenSSL 3.2.
const CERTIFICATE: &str = "\
-----BEGIN CERTIFICATE-----
MIIBGjCBwQIUIe4QCRRLdVey9M5dtvqsTtA5Xu0wCgYIKoZIzj0EAwIwDzENMAsG
A1UEAwwEdGVzdDAgFw0yNjEyMjUxMjU3NTZaGA8yMTI2MTIwMTEyNTc1NlowDzEN
MAsGA1UEAwwEdGVzdDBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABGioqmzYQhSa
olat/IrqETRfuxrU7C+skz+vVCE6jp/qufeZhQyqtgoyVSfhu16xCLl63QXPexBh
SMDAcEOAO68wCgYIKoZIzj0EAwIDSAAwRQIhAIsm7BDZVa1ly/8yjpwPEsZTMdsc
MDFEceH6z0OOMlHDAiAVkCoeWE5l+ySuqzr0S9Zu01xsObWZ4mgRKEBPs59PWg==
-----END CERTIFICATE-----
";
/// Made for this test, and used nowhere else.
const KEY: &str = "\
-----BEGIN PRIVATE KEY-----
MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgD1CVyGYOZiXK6mEz
FjHUab3EDJ+8hlnwmmx7El55HIWhRANCAARoqKps2EIUmqJWrfyK6hE0X7sa1Owv
rJM/r1QhOo6f6rn3mYUMqrYKMlUn4btesQi5et0Fz3sQYUjAwHBDgDuv
-----END PRIVATE KEY-----
";

#[test]
fn a_version_1_certificate_is_accepted() {
    let files = Certificates::generate();
    std::fs::write(&files.server_cert, CERTIFICATE).unwrap();
    std::fs::write(&files.server_key, KEY).unwrap();
    for version in ["TLSv1.2", "TLSv1.3"] {
        let redis = Redis::builder()
            .tls(&files)
            .args(["--tls-protocols", version])
            .start();
        let proxy = proxy!(servers([&redis]) + "server_tls: {verify: false}");
        assert_eq!(proxy.call("SET k v"), "OK");
        let strict = proxy!(servers([&redis]) + "server_tls: " + &files.outbound_block());
        strict
            .call("GET k")
            .assert_error("ERR", &["TLS handshake failed"]);
    }
}
