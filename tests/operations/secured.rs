//! A whole deployment with TLS, client certificates and ACLs on every hop.

use std::fs;

use tempfile::NamedTempFile;
use testbed::{
    Certificates, Client, Proxy, ProxyBuilder, Redis, locks, proxy, servers, wait_until,
};

pub const CLIENT_PASSWORD: &str = "client-s3cret";
pub const SHARD_PASSWORD: &str = "shard-s3cret";
pub const MASTER_PASSWORD: &str = "master-s3cret";
const EVERYTHING: &str = "~* &* +@all";

/// The servers. Each kind has its own password, and gives it to the proxy in its own way.
pub struct Secured {
    pub pem: Certificates,
    pub shard: Redis,
    pub masters: Vec<Redis>,
    pub shard_password_file: NamedTempFile,
}

impl Secured {
    pub fn start() -> Self {
        let pem = Certificates::generate();
        let server = Redis::builder().mutual_tls(&pem).password("admin-s3cret");
        let shard_password_file = NamedTempFile::new().unwrap();
        fs::write(&shard_password_file, format!("{SHARD_PASSWORD}\n")).unwrap();
        Self {
            shard: server
                .clone()
                .user("data", SHARD_PASSWORD, EVERYTHING)
                .start(),
            masters: server
                .user("locks", MASTER_PASSWORD, EVERYTHING)
                .start_many(3),
            pem,
            shard_password_file,
        }
    }

    pub fn body(&self) -> String {
        let (client_tls, tls) = (self.pem.inbound_block(), self.pem.outbound_block());
        let password_file = self.shard_password_file.path().display();
        let lock_settings = [
            "timeout: 5000",
            "auth: {user: locks, password_env: MASTER_PASSWORD}",
            &format!("tls: {tls}"),
        ];
        format!(
            "client_auth: {{user: app, password: {CLIENT_PASSWORD}}}
client_tls: {client_tls}
server_auth: {{user: data, password_file: {password_file}}}
server_tls: {tls}\n{}{}",
            servers([&self.shard]),
            locks(&self.masters, &lock_settings)
        )
    }

    pub fn builder(&self) -> ProxyBuilder {
        let builder = proxy!().pool(self.body()).admin();
        builder.env("MASTER_PASSWORD", MASTER_PASSWORD)
    }

    /// Two workers, ready to grant.
    pub fn proxy(&self) -> Proxy {
        ready(self.builder().args(["--threads", "2"]))
    }

    pub fn stranger(&self, proxy: &Proxy) -> Client {
        Client::connect_tls(proxy, self.pem.certified_client())
    }

    pub fn client(&self, proxy: &Proxy) -> Client {
        let mut client = self.stranger(proxy);
        assert_eq!(client.call(format!("AUTH app {CLIENT_PASSWORD}")), "OK");
        client
    }
}

pub fn ready(builder: ProxyBuilder) -> Proxy {
    let proxy = builder.start();
    wait_until("readiness", || proxy.http_get("/readyz").status == 200);
    proxy
}

/// Waits until the samples of this metric add up to `value`.
#[track_caller]
pub fn wait_for_metric(proxy: &Proxy, name: &str, value: u32) {
    wait_until(&format!("{name} to be {value}"), || {
        proxy.metric(name, &[]) == Some(value.into())
    });
}
