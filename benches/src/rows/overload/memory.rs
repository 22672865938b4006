//! Crowds of clients that would each make the proxy keep 20 to 30 MB, under a budget of 256 MiB.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use testbed::{Client, Proxy, Redis, encode, locks, servers, wait_until};

use super::bystander::Bystander;
use crate::contest::Plan;
use crate::meter::peak_bytes;
use crate::rig::{Masters, start_voting};
use crate::rows::{Check, Outcome};

const CROWD: usize = 70;
const UNREAD_BYTES: usize = 30_000_000;
const REQUEST_BYTES: usize = 20_000_000;
const MESSAGE_BYTES: usize = 100_000;
/// Small replies are copied, middling ones share a read buffer, and large ones get their own.
const VALUE_BYTES: [usize; 5] = [10_000, 33_000, 600_000, 3_000_000, 30_000_000];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    SlowReader,
    HalfSender,
    Subscriber,
}

pub fn crowds(plan: &Plan) -> Result<Outcome> {
    use Kind::*;
    let mixes: [(&str, &[Kind]); 4] = [
        ("slow readers", &[SlowReader]),
        ("half-sent requests", &[HalfSender]),
        ("stalled subscribers", &[Subscriber]),
        ("all three", &[SlowReader, HalfSender, Subscriber]),
    ];
    let (mut checks, mut errors) = (Vec::new(), 0);
    for (name, kinds) in mixes {
        eprintln!("  {name}");
        let (shard, masters) = (Redis::start(), Masters::start());
        let builder = Proxy::builder(&plan.proxy).pool(servers([&shard]) + &locks(&masters.0, &[]));
        let proxy = start_voting(builder.args(["--max-memory", "256MiB", "--threads", "2"]));
        let bystander = Bystander::start(&proxy)?;
        let crowd = misbehave(&proxy, &shard, kinds);
        errors += bystander.finish()?.errors;
        drop(crowd?);
        let peak = peak_bytes(proxy.pid())? / 1e6;
        checks.push(Check::new(format!("peak memory, {name}"), peak, 0, " MB").at_most(400.0));
    }
    checks.push(Check::new("a bystander's errors", errors.into(), 0, "").at_most(0.0));
    let entries = Vec::new();
    Ok(Outcome { entries, checks })
}

/// Returns the crowd once the proxy has taken all that it will.
fn misbehave(proxy: &Proxy, shard: &Redis, kinds: &[Kind]) -> Result<Vec<Client>> {
    for bytes in VALUE_BYTES {
        ensure!(
            !shard
                .call(format!("SETRANGE {bytes} {} v", bytes - 1))
                .is_error()
        );
    }
    let request = encode(&["SET", "k", &"v".repeat(REQUEST_BYTES)]);
    let message = "m".repeat(MESSAGE_BYTES);
    let mut crowd = Vec::new();
    for _ in 0..CROWD * usize::from(kinds.contains(&Kind::Subscriber)) {
        let mut subscriber = Client::try_connect(proxy)?;
        ensure!(!subscriber.try_call("SUBSCRIBE c")?.is_error());
        crowd.push(subscriber);
    }
    for bytes in VALUE_BYTES.into_iter().cycle().take(CROWD) {
        let gets = encode(&["GET", &bytes.to_string()]).repeat(UNREAD_BYTES / bytes);
        for kind in kinds {
            let bytes = match kind {
                Kind::SlowReader => &gets,
                Kind::HalfSender => &request[..REQUEST_BYTES - 1],
                Kind::Subscriber => {
                    for _ in 0..UNREAD_BYTES / MESSAGE_BYTES / CROWD {
                        shard.call_args(&["PUBLISH", "c", &message]);
                    }
                    continue;
                }
            };
            let mut client = Client::try_connect(proxy)?;
            // The proxy may close it first.
            let _ = client.try_send_raw(bytes);
            crowd.push(client);
        }
    }
    let mut last = None;
    wait_until("the shard to fall silent", || {
        sleep(Duration::from_millis(500));
        let sent = shard
            .info("total_net_output_bytes")
            .and_then(|text| text.parse::<usize>().ok());
        last.replace(sent)
            .flatten()
            .zip(sent)
            .is_some_and(|(before, now)| now - before < MESSAGE_BYTES)
    });
    let closed = proxy.metric("redlock_clients_closed_for_memory_total", &[]);
    ensure!(
        closed.context("the proxy has no budget")? > 0.0,
        "the crowd never filled the budget"
    );
    Ok(crowd)
}
