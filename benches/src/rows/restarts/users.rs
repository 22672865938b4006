//! Clients that behave: they repeat a command on another proxy only if theirs is stopping.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use testbed::{Client, Proxy, Value, wait_for};

/// Each of these cycles names of its own, and as many again queue for one name.
const CYCLERS: usize = 4;
const KEEPALIVE_LOCKS: usize = 100;
const TTL_MS: u32 = 3000;
const WORK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Report {
    pub granted: usize,
    /// LOCKs that were not granted, and errors.
    pub failed: usize,
    /// Locks that an EXTEND or UNLOCK found not to be held.
    pub lost: usize,
    pub moves: usize,
}

pub struct Users {
    is_over: Arc<AtomicBool>,
    threads: Vec<JoinHandle<Report>>,
}

impl Users {
    pub fn start(proxies: &[Proxy]) -> Result<Self> {
        let is_over = Arc::new(AtomicBool::new(false));
        let user = |number: usize| User {
            addresses: proxies.iter().map(Proxy::addr).collect(),
            current: number % proxies.len(),
            client: proxies[number % proxies.len()].client(),
            is_over: Arc::clone(&is_over),
            report: Report::default(),
        };
        let mut threads = Vec::new();
        for number in 0..proxies.len() {
            let mut leader = user(number);
            let take = |index| {
                let name = format!("kept:{number}:{index}");
                let token = leader.lock(&name, "KEEPALIVE 0");
                Ok(format!(
                    "{name} {}",
                    token.context("a KEEPALIVE lock was refused")?
                ))
            };
            let held: Vec<_> = (0..KEEPALIVE_LOCKS).map(take).collect::<Result<_>>()?;
            threads.push(thread::spawn(move || leader.lead(&held)));
        }
        for number in 0..CYCLERS {
            let (alone, rival) = (user(number), user(number));
            threads.push(thread::spawn(move || {
                alone.cycle(|round| format!("own:{number}:{round}"), "")
            }));
            threads.push(thread::spawn(move || {
                rival.cycle(|_| "shared".to_owned(), "WAIT 10000")
            }));
        }
        Ok(Self { is_over, threads })
    }

    pub fn finish(self) -> Result<Report> {
        self.is_over.store(true, Ordering::Relaxed);
        let mut total = Report::default();
        for thread in self.threads {
            let report = thread.join().map_err(|_| anyhow!("a client panicked"))?;
            total.granted += report.granted;
            total.failed += report.failed;
            total.lost += report.lost;
            total.moves += report.moves;
        }
        Ok(total)
    }
}

struct User {
    addresses: Vec<String>,
    current: usize,
    client: Client,
    is_over: Arc<AtomicBool>,
    report: Report,
}

impl User {
    fn cycle(mut self, name_of: impl Fn(u64) -> String, options: &str) -> Report {
        let mut round = 0;
        while !self.is_over.load(Ordering::Relaxed) {
            round += 1;
            let name = name_of(round);
            let token = self.lock(&name, options);
            thread::sleep(WORK);
            if let Some(token) = token {
                self.expect_held(&format!("EXTEND {name} {token} {TTL_MS} RESET"));
                self.expect_held(&format!("UNLOCK {name} {token}"));
            }
        }
        self.report
    }

    /// `held` has each lock's name and token.
    fn lead(mut self, held: &[String]) -> Report {
        while !self.is_over.load(Ordering::Relaxed) {
            if !self.client.no_reply_yet() {
                self.move_on();
                for lock in held {
                    self.expect_held(&format!("EXTEND {lock} {TTL_MS} RESET KEEPALIVE 0"));
                }
            }
        }
        for lock in held {
            self.expect_held(&format!("UNLOCK {lock}"));
        }
        self.report
    }

    fn lock(&mut self, name: &str, options: &str) -> Option<String> {
        let reply = self.call(&format!("LOCK {name} {TTL_MS} {options}"));
        let grant = reply.try_grant();
        match grant {
            Some(_) => self.report.granted += 1,
            None => self.fail("LOCK", &reply),
        }
        grant.map(|grant| grant.token)
    }

    fn expect_held(&mut self, command: &str) {
        let verb_and_name = command.splitn(3, ' ').take(2).collect::<Vec<_>>().join(" ");
        match self.call(command) {
            Value::Int(0) => {
                if self.report.lost == 0 {
                    eprintln!("  a client's first loss: {verb_and_name} got 0");
                }
                self.report.lost += 1;
            }
            Value::Int(_) => {}
            reply => self.fail(&verb_and_name, &reply),
        }
    }

    fn fail(&mut self, command: &str, reply: &Value) {
        if self.report.failed == 0 {
            eprintln!("  a client's first failure: {command} got {reply:?}");
        }
        self.report.failed += 1;
    }

    fn call(&mut self, command: &str) -> Value {
        loop {
            match self.client.try_call(command) {
                Ok(reply) if !reply.is_error_with("ERR the proxy is shutting down") => {
                    return reply;
                }
                _ => self.move_on(),
            }
        }
    }

    fn move_on(&mut self) {
        self.report.moves += 1;
        self.client = wait_for("a proxy", || {
            self.current = (self.current + 1) % self.addresses.len();
            Client::try_connect(&self.addresses[self.current]).ok()
        });
    }
}
