//! The soak's servers, with TLS and ACLs on every hop, and the trouble that they are given.

use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use testbed::{Certificates, Client, Proxy, Redis, locks, servers};

use crate::rig::{MASTERS, start_voting};

/// Short, so that a restarted master votes again before the next one is hit.
pub const MAX_TTL_MS: u32 = 3000;
const OUTAGE: Duration = Duration::from_millis(2500);
const CALM: Duration = Duration::from_millis(2500);
const USER: &str = "soak";
const PASSWORD: &str = "soak-password";

pub struct Stage {
    pub proxy: Proxy,
    /// The fence of the contended lock's latest holder.
    pub last_fence: Mutex<i64>,
    servers: Servers,
}

struct Servers {
    shards: Vec<Redis>,
    masters: Vec<Redis>,
    pem: Certificates,
}

impl Servers {
    fn pool(&self, shard_timeout_ms: usize) -> String {
        let (client_tls, tls) = (self.pem.inbound_block(), self.pem.outbound_block());
        let auth = format!("{{user: {USER}, password: {PASSWORD}}}");
        let lock_settings = format!("max_ttl: {MAX_TTL_MS}\nauth: {auth}\ntls: {tls}");
        format!(
            "client_auth: {auth}
client_tls: {client_tls}
server_auth: {auth}
server_tls: {tls}
timeout: {shard_timeout_ms}\n{}{}",
            servers(&self.shards),
            locks(&self.masters, &[&lock_settings])
        )
    }
}

impl Stage {
    pub fn start(program: &Path) -> Self {
        let pem = Certificates::generate();
        let server = Redis::builder().mutual_tls(&pem).password("admin-password");
        let server = server.user(USER, PASSWORD, "~* &* +@all");
        let servers = Servers {
            shards: server.clone().start_many(2),
            masters: server.start_many(MASTERS),
            pem,
        };
        let builder = Proxy::builder(program).pool(servers.pool(1000));
        Self {
            proxy: start_voting(builder.args(["--threads", "2"])),
            last_fence: Mutex::new(0),
            servers,
        }
    }

    /// A client that has logged in.
    pub fn client(&self) -> io::Result<Client> {
        let tls = self.servers.pem.certified_client();
        let mut client = Client::try_connect_tls(&self.proxy, tls)?;
        let reply = client.try_call_args(&["AUTH", USER, PASSWORD])?;
        (reply == "OK")
            .then_some(client)
            .ok_or_else(|| io::Error::other(format!("AUTH got {reply:?}")))
    }

    /// Freezes and kills one server at a time, with a reload for each, and says how many it hit.
    pub fn make_trouble(&self, stop: &AtomicBool) -> usize {
        let mut count = 0;
        while !stop.load(Relaxed) {
            let Servers {
                masters, shards, ..
            } = &self.servers;
            let kind = [masters, shards][count % 2];
            let victim = &kind[rand::random_range(..kind.len())];
            let is_freeze = count % 4 < 2;
            if is_freeze {
                victim.freeze();
            } else {
                victim.kill();
            }
            // Some reloads meet the outage and some the recovery. Every other one changes the file.
            let reload = || {
                self.proxy
                    .reload_pool(self.servers.pool(1000 + count / 2 % 2))
            };
            let is_reload_early = count.is_multiple_of(3);
            if is_reload_early {
                reload();
            }
            sleep(OUTAGE);
            if is_freeze {
                victim.thaw();
            } else {
                victim.restart();
            }
            if !is_reload_early {
                reload();
            }
            sleep(CALM);
            count += 1;
        }
        count
    }
}
