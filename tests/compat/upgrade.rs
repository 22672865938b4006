//! A fleet is moved from one build to another, one proxy at a time, while clients lock through it.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use testbed::{Client, Port, Proxy, Redis, Value, locks, wait_for, wait_until};

use crate::builds::{Build, beside_each_release, wait_for_metric};

const TTL_MS: u64 = 5000;
const PINNED: &str = "layout: 1";
const CONTENDERS: usize = 4;
/// Between a client's calls, so that the test is no load.
const PAUSE: Duration = Duration::from_millis(5);

/// From the grant's receipt to its deadline, or to the sending of its UNLOCK.
#[derive(Debug)]
struct Lease {
    from: Instant,
    until: Instant,
    fence: i64,
}

struct Fleet {
    masters: Vec<Redis>,
    ports: [Port; 2],
    proxies: Mutex<Vec<Proxy>>,
    leases: Mutex<Vec<Lease>>,
    grants_by_proxy: [AtomicUsize; 2],
}

impl Fleet {
    fn start(build: &Build) -> Self {
        let fleet = Self {
            masters: Redis::start_many(5),
            ports: [Port::reserve(), Port::reserve()],
            proxies: Mutex::default(),
            leases: Mutex::default(),
            grants_by_proxy: Default::default(),
        };
        let proxies = [0, 1].map(|index| fleet.serve(build, index, &[]));
        fleet.proxies.lock().unwrap().extend(proxies);
        fleet
    }

    fn pool(&self, settings: &[&str]) -> String {
        let max_ttl = format!("max_ttl: {TTL_MS}");
        locks(
            &self.masters,
            &[settings, &[&max_ttl, "timeout: 1000"]].concat(),
        )
    }

    fn serve(&self, build: &Build, index: usize, settings: &[&str]) -> Proxy {
        let builder = Proxy::builder(&build.program).pool(self.pool(settings));
        let builder = builder.port(self.ports[index].clone()).admin();
        let proxy = builder.args(["--drain-timeout", "500ms"]).start();
        wait_for_metric(&proxy, "redlock_master_voting", 5);
        proxy
    }

    fn roll_to(&self, build: &Build, settings: &[&str]) {
        for index in 0..2 {
            let mut proxies = self.proxies.lock().unwrap();
            assert!(proxies[index].terminate().success());
            proxies[index] = self.serve(build, index, settings);
            self.wait_for_grants();
        }
    }

    fn wait_for_grants(&self) {
        for grants in &self.grants_by_proxy {
            let before = grants.load(SeqCst);
            wait_until("grants through each proxy", || {
                grants.load(SeqCst) > before + 10
            });
        }
    }

    fn settle(&self, build: &Build) {
        let mut gate = Command::new(&build.program);
        gate.args(["check", "--settled", "--wait", "50s", "-c"]);
        let output = gate
            .arg(self.proxies.lock().unwrap()[0].config_path())
            .output();
        let output = output.unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stdout)
        );
    }

    /// What proxies of layout 1 look for on a master before they grant.
    fn record(&self) -> String {
        let record = self.masters[0].call("GET redlock-proxy:v1:placement:lock:");
        format!("{record:?}")
    }

    /// Runs `steps` while clients contend, and a leader stays.
    fn under_load(&self, steps: impl FnOnce()) {
        let leader = self
            .call_any(&format!("LOCK leader {TTL_MS} WAIT 30000"))
            .grant();
        thread::scope(|scope| {
            // The clients stop once this is dropped, as it is by a panic too.
            let running = Arc::new(());
            for index in 0..CONTENDERS {
                let running = Arc::downgrade(&running);
                scope.spawn(move || self.contend(index % 2, &running));
            }
            let (leading, token) = (Arc::downgrade(&running), &leader.token);
            scope.spawn(move || {
                while leading.strong_count() > 0 {
                    let validity = self.call_any(&format!("EXTEND leader {token} {TTL_MS} RESET"));
                    assert!(validity.int() > 0, "the leader lost its lock");
                    thread::sleep(PAUSE * 20);
                }
            });
            self.wait_for_grants();
            steps();
            self.wait_for_grants();
        });
        assert_eq!(self.call_any(&format!("UNLOCK leader {}", leader.token)), 1);
        let mut leases = self.leases.lock().unwrap();
        leases.sort_by_key(|lease| lease.from);
        for pair in leases.windows(2) {
            assert!(pair[0].until <= pair[1].from, "two holders: {pair:?}");
            assert!(pair[0].fence < pair[1].fence, "a fence fell: {pair:?}");
        }
    }

    fn contend(&self, proxy: usize, running: &Weak<()>) {
        while running.strong_count() > 0 {
            thread::sleep(PAUSE);
            let usurped = self.call(proxy, "LOCK leader 1000");
            assert!(
                usurped.is_none_or(|reply| reply.is_nil()),
                "a second leader"
            );
            let sent = Instant::now();
            let reply = self.call(proxy, "LOCK orders 2000 WAIT 200");
            let (from, Some(grant)) = (Instant::now(), reply.and_then(|it| it.try_grant())) else {
                continue;
            };
            thread::sleep(PAUSE);
            let deadline = sent + Duration::from_millis((grant.waited + grant.validity) as u64);
            let (until, fence) = (deadline.min(Instant::now()), grant.fence);
            self.call_any(&format!("UNLOCK orders {}", grant.token));
            if from < until {
                self.leases
                    .lock()
                    .unwrap()
                    .push(Lease { from, until, fence });
            }
            self.grants_by_proxy[proxy].fetch_add(1, SeqCst);
        }
    }

    /// `None` if that proxy is stopping, is down or has no quorum.
    fn call(&self, proxy: usize, command: &str) -> Option<Value> {
        let reply = Client::try_connect(&self.ports[proxy]).and_then(|mut it| it.try_call(command));
        let is_passing = |reply: &Value| {
            reply.is_error_with("NOQUORUM") || reply.is_error_with("ERR the proxy is shutting down")
        };
        reply.ok().filter(|reply| !is_passing(reply))
    }

    fn call_any(&self, command: &str) -> Value {
        wait_for("a proxy", || {
            (0..2).find_map(|proxy| self.call(proxy, command))
        })
    }
}

#[test]
fn a_live_fleet_is_upgraded_and_then_holds_the_release_back() {
    beside_each_release(|old, new| {
        let fleet = Fleet::start(old);
        fleet.under_load(|| {
            let in_layout_1 = fleet.record();
            fleet.roll_to(new, &[]);
            fleet.settle(new);
            assert_ne!(fleet.record(), in_layout_1);

            fleet.masters[4].restart();
            fleet.settle(new);
            let straggler = old.serve(fleet.pool(&[]));
            straggler
                .call("LOCK free 1000 WAIT 1500")
                .assert_error("NOQUORUM", &["placement"]);
        });
    });
}

#[test]
fn with_the_layout_pinned_there_is_a_way_back() {
    beside_each_release(|old, new| {
        let fleet = Fleet::start(old);
        fleet.under_load(|| {
            let in_layout_1 = fleet.record();
            fleet.roll_to(new, &[PINNED]);
            // By now the release's own record has lapsed, and the layout would have switched.
            let later = Instant::now() + Duration::from_millis(TTL_MS * 3 / 2);
            while Instant::now() < later {
                fleet.wait_for_grants();
            }
            fleet.settle(new);
            assert_eq!(fleet.record(), in_layout_1);
            fleet.roll_to(old, &[]);
        });
    });
}
