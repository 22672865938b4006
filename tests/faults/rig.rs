//! The servers, the proxies and the links between them, and how each fault is done to them.

use std::collections::HashMap;
use std::env;
use std::process::Command;
use std::str::FromStr;
use std::thread::sleep;
use std::time::Instant;

use testbed::{
    Direction, PATIENCE, Proxy, Redis, Relay, Signal, Snapshot, lock_groups, locks, pool, servers,
};

use crate::caller::{NAME_START, counter_key};
use crate::checker::Key;
use crate::history::{Clock, Millis};
use crate::schedule::{Fault, Harm, Listed};
use crate::workload::millis;

pub const PROXIES: usize = 2;
pub const GROUP_SIZE: usize = 5;
const SHARDS: usize = 2;

/// Long enough for a busy proxy to write something to a link.
const TIME_TO_STRAND: Millis = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    Auto,
    Strict,
    Off,
}

impl Guard {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Strict => "strict",
            Self::Off => "off",
        }
    }
}

impl FromStr for Guard {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let mut guards = [Self::Auto, Self::Strict, Self::Off].into_iter();
        guards.find(|guard| guard.name() == name).ok_or(())
    }
}

pub struct Rig {
    pub clock: Clock,
    proxies: Vec<Proxy>,
    /// By proxy, then by master.
    links: Vec<Vec<Relay>>,
    /// Group after group.
    masters: Vec<Redis>,
    shards: Vec<Redis>,
    snapshots: HashMap<usize, Snapshot>,
    guard: Guard,
    max_ttl: Millis,
}

impl Rig {
    pub fn start(groups: usize, guard: Guard, max_ttl: Millis) -> Self {
        // One worker and several are both covered.
        Self::with_threads([1, 2], groups, guard, max_ttl)
    }

    pub fn with_threads(
        threads: [usize; PROXIES],
        groups: usize,
        guard: Guard,
        max_ttl: Millis,
    ) -> Self {
        let masters = Redis::start_many(groups * GROUP_SIZE);
        let shards = Redis::start_many(SHARDS);
        let links: Vec<_> = (0..PROXIES).map(|_| Relay::to_each(&masters)).collect();
        let start_proxy = |(links, threads): (&Vec<Relay>, usize)| {
            let body = servers(&shards) + &lock_settings(links, [true; GROUP_SIZE], guard, max_ttl);
            let flags = ["--threads", &threads.to_string()];
            Proxy::builder(program()).pool(body).args(flags).start()
        };
        Self {
            proxies: links.iter().zip(threads).map(start_proxy).collect(),
            clock: Clock::start(),
            snapshots: HashMap::new(),
            links,
            masters,
            shards,
            guard,
            max_ttl,
        }
    }

    pub fn proxy_addresses(&self) -> Vec<String> {
        self.proxies.iter().map(Proxy::addr).collect()
    }

    pub fn begin(&mut self, fault: Fault) {
        self.assert_proxies_run(fault);
        let master = &self.masters[fault.master];
        let link = &self.links[fault.proxy][fault.master];
        match fault.harm {
            Harm::Crash => master.kill(),
            Harm::Restart => master.restart(),
            Harm::RollBack => _ = self.snapshots.insert(fault.master, master.snapshot()),
            Harm::FlushAll => assert_eq!(master.call("FLUSHALL"), "OK"),
            Harm::ScriptFlush => {
                for server in self.shards.iter().chain([master]) {
                    assert_eq!(server.call("SCRIPT FLUSH"), "OK");
                }
            }
            Harm::Freeze => master.freeze(),
            Harm::Cut => link.refuse(),
            Harm::Delay(direction, delay) => link.delay(direction, millis(delay)),
            Harm::Stall(direction) => link.hold(direction),
            Harm::Discard(direction) => link.discard(direction),
            Harm::Strand => {
                link.hold_open(Direction::Requests);
                sleep(millis(TIME_TO_STRAND));
                link.hang_up();
            }
            Harm::KillProxy => self.proxies[fault.proxy].kill(),
            Harm::FreezeProxy => self.proxies[fault.proxy].freeze(),
        }
    }

    pub fn end(&mut self, fault: Fault) {
        let master = &self.masters[fault.master];
        match fault.harm {
            Harm::Restart | Harm::FlushAll | Harm::ScriptFlush => {}
            Harm::Crash => master.restart(),
            Harm::RollBack => master.restart_from(&self.snapshots[&fault.master]),
            Harm::Freeze => master.thaw(),
            Harm::Cut | Harm::Delay(..) | Harm::Stall(_) | Harm::Discard(_) | Harm::Strand => {
                self.links[fault.proxy][fault.master].heal();
            }
            Harm::KillProxy => self.proxies[fault.proxy].restart(),
            Harm::FreezeProxy => self.proxies[fault.proxy].thaw(),
        }
    }

    pub fn relist(&mut self, index: usize, listed: Listed, restarts: bool) {
        let locks = lock_settings(&self.links[index], listed, self.guard, self.max_ttl);
        let proxy = &mut self.proxies[index];
        proxy.write_config(pool("main", "{listen}", &(servers(&self.shards) + &locks)));
        match (proxy.is_running(), restarts) {
            // It reads the file when its fault ends.
            (false, _) => {}
            (true, true) => proxy.restart(),
            (true, false) => proxy.signal(Signal::SIGHUP),
        }
    }

    /// Call it when no fault is under way.
    pub fn settle(&self) {
        let started = Instant::now();
        loop {
            for proxy in &self.proxies {
                // Faults can make a proxy refuse a file.
                let log = proxy.log();
                if log.rfind("reload failed") > log.rfind("reloaded") {
                    proxy.signal(Signal::SIGHUP);
                }
            }
            let mut gate = Command::new(program());
            gate.args(["check", "--settled", "--wait", "5s", "-c"]);
            let output = gate.arg(self.proxies[0].config_path()).output().unwrap();
            if output.status.success() {
                return;
            }
            let said = String::from_utf8_lossy(&output.stdout);
            assert!(started.elapsed() < PATIENCE, "it never settled:\n{said}");
        }
    }

    /// Each lock's counter, read straight from the shards.
    pub fn counters(&self, locks: usize) -> Vec<u64> {
        let read = |lock| {
            let command = format!("GET {}", counter_key(lock));
            let mut values = self.shards.iter().map(|shard| shard.call(&command));
            let value = values.find(|value| !value.is_nil());
            value.map_or(0, |value| value.text().parse().expect("a number"))
        };
        (0..locks).map(read).collect()
    }

    /// Every lock's key on every master.
    pub fn lock_keys(&self) -> Vec<Key> {
        let start = format!("lock:{NAME_START}");
        let mut keys = Vec::new();
        for master in &self.masters {
            let mut client = master.client();
            for name in client.call(format!("KEYS {start}*")).texts() {
                let value = client.call(format!("GET {name}"));
                keys.extend((!value.is_nil()).then(|| Key {
                    lock: name[start.len()..].parse().expect("a lock's number"),
                    value: value.text().to_owned(),
                }));
            }
        }
        keys
    }

    /// A proxy that crashed must not pass for one that the schedule killed.
    fn assert_proxies_run(&self, next: Fault) {
        for proxy in &self.proxies {
            let status = proxy.exit_status();
            assert!(
                status.is_none(),
                "{proxy} ended before {next:?}: {status:?}"
            );
        }
    }
}

fn program() -> String {
    env::var("FAULTS_PROXY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_redlock-proxy").to_owned())
}

/// Each proxy reaches a master at an address of its own, so the masters need names.
fn lock_settings(links: &[Relay], listed: Listed, guard: Guard, max_ttl: Millis) -> String {
    let named = |(index, link)| format!("{link} master-{index}");
    let masters: Vec<String> = links.iter().enumerate().map(named).collect();
    let guard = format!("restart_guard: {}", guard.name());
    let settings: [&str; 2] = [&guard, &format!("max_ttl: {max_ttl}")];
    if masters.len() == GROUP_SIZE {
        let in_file = masters
            .iter()
            .zip(listed)
            .filter(|(_, is_listed)| *is_listed);
        return locks(in_file.map(|(master, _)| master), &settings);
    }
    let names: Vec<String> = (0..masters.len() / GROUP_SIZE)
        .map(|group| format!("group-{group}"))
        .collect();
    let groups = names.iter().map(String::as_str);
    let groups: Vec<_> = groups.zip(masters.chunks(GROUP_SIZE)).collect();
    lock_groups(&groups, &settings)
}
