//! A lock library's commands on adopted keys, beside LOCK and UNLOCK through the same proxy.

use anyhow::{Result, ensure};

use super::locks::{MANY, locking, swarming};
use super::{Check, Outcome};
use crate::contest::Plan;
use crate::load::callers::Names;
use crate::load::swarm::{Caller, Swarm};
use crate::load::wire::Wires;
use crate::rig::Masters;

pub fn cycles(plan: &Plan) -> Result<Outcome> {
    let masters = Masters::start();
    let proxy = masters.proxy_with(plan, &["adopt: [{pattern: 'lock:*', strip: 'lock:'}]"], &[]);
    let script =
        (proxy.client()).call_args(&["SCRIPT", "LOAD", include_str!("../load/release.lua")]);
    let mut contestants = Vec::new();
    for (case, clients) in [("one client", 1), ("64 clients", MANY)] {
        let swarm = Swarm::connect(&[proxy.addr()], clients, || Library::new(script.text()))?;
        contestants.extend([
            swarming(
                &format!("adopted, {case}"),
                masters.meter().behind(&proxy),
                swarm,
            ),
            locking(&format!("LOCK, {case}"), masters.meter(), &proxy, clients)?,
        ]);
    }
    let entries = plan.open_contest(contestants)?;
    let check = |case, at: usize| {
        let ratio = entries[at].paired_ratio(&entries[at + 1], |turn| turn.rate);
        Check::new(
            format!("throughput / LOCK and UNLOCK, {case}"),
            ratio,
            2,
            "x",
        )
        .at_least(0.5)
    };
    let checks = vec![check("one client", 0), check("64 clients", 2)];
    Ok(Outcome { entries, checks })
}

/// `SET NX PX`, and then a script that deletes the key if it still has that value.
struct Library {
    script: String,
    keys: Names,
    values: Names,
    held: Option<[Vec<u8>; 2]>,
}

impl Library {
    fn new(script: &str) -> Self {
        Self {
            script: script.to_owned(),
            keys: Names::new("lock:"),
            values: Names::new("token:"),
            held: None,
        }
    }
}

impl Caller for Library {
    fn begin(&mut self, wires: &mut Wires) -> Result<()> {
        let (key, value) = (self.keys.advance(), self.values.advance());
        self.held = Some([key.to_vec(), value.to_vec()]);
        wires
            .prepare(&[b"SET", key, value, b"NX", b"PX", b"30000"])
            .send(0)
    }

    fn hear(&mut self, _: usize, reply: &[u8], wires: &mut Wires) -> Result<bool> {
        let Some([key, value]) = self.held.take() else {
            ensure!(
                reply == b":1\r\n",
                "the release got {}",
                reply.escape_ascii()
            );
            return Ok(true);
        };
        ensure!(reply == b"+OK\r\n", "SET got {}", reply.escape_ascii());
        let script = self.script.as_bytes();
        wires
            .prepare(&[b"EVALSHA", script, b"1", &key, &value])
            .send(0)?;
        Ok(false)
    }
}
