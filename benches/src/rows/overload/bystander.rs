//! A client that behaves. It holds a KEEPALIVE lock of one second, and cycles LOCK and UNLOCK.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use testbed::{Client, Proxy};

use crate::meter::Latencies;

/// Between cycles, so that it is no load itself.
const PAUSE: Duration = Duration::from_millis(2);

pub struct Bystander {
    is_over: Arc<AtomicBool>,
    thread: JoinHandle<Report>,
}

pub struct Report {
    /// Cycles that failed, and the loss of the KEEPALIVE lock.
    pub errors: u32,
    /// Of a cycle, in seconds.
    pub p99: f64,
}

impl Bystander {
    pub fn start(proxy: &Proxy) -> Result<Self> {
        let (mut holder, mut cycler) = (proxy.client(), proxy.client());
        let reply = holder.try_call("LOCK bystander 1000 KEEPALIVE 0")?;
        let kept = reply
            .try_grant()
            .with_context(|| format!("LOCK got {reply:?}"))?;
        let is_over = Arc::new(AtomicBool::new(false));
        let must_stop = Arc::clone(&is_over);
        let thread = thread::spawn(move || {
            let (mut errors, mut latencies, started) = (0, Latencies::new(), Instant::now());
            for number in (0..).take_while(|_| !must_stop.load(Ordering::Relaxed)) {
                let began = Instant::now();
                errors += u32::from(!cycle(&mut cycler, &format!("bystander:{number}")));
                latencies.record(began.elapsed());
                thread::sleep(PAUSE);
            }
            errors += u32::from(!unlock(&mut holder, "bystander", &kept.token));
            let p99 = latencies.into_work(started.elapsed()).p99;
            Report { errors, p99 }
        });
        Ok(Self { is_over, thread })
    }

    pub fn finish(self) -> Result<Report> {
        self.is_over.store(true, Ordering::Relaxed);
        self.thread
            .join()
            .map_err(|_| anyhow!("the bystander panicked"))
    }
}

/// Tells whether the lock was granted and released.
pub fn cycle(client: &mut Client, name: &str) -> bool {
    let reply = client.try_call(format!("LOCK {name} 10000")).ok();
    let grant = reply.and_then(|reply| reply.try_grant());
    grant.is_some_and(|grant| unlock(client, name, &grant.token))
}

fn unlock(client: &mut Client, name: &str, token: &str) -> bool {
    let reply = client.try_call(format!("UNLOCK {name} {token}"));
    reply.is_ok_and(|reply| reply == 1)
}
