//! Proxies on a list of masters, and the runbook's steps.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use testbed::{Proxy, Redis, locks, wait_until};

use crate::contest::Plan;
use crate::rig::MASTERS;

pub struct Fleet {
    pub masters: Vec<Redis>,
    pub proxies: Vec<Proxy>,
    program: PathBuf,
    max_ttl: String,
}

impl Fleet {
    /// The first `listed` masters are in the file.
    pub fn start(plan: &Plan, proxies: usize, listed: usize, max_ttl: &str) -> Result<Self> {
        let mut fleet = Self {
            masters: Redis::start_many(MASTERS),
            proxies: Vec::new(),
            program: plan.proxy.clone(),
            max_ttl: format!("max_ttl: {max_ttl}"),
        };
        for _ in 0..proxies {
            let builder = Proxy::builder(&plan.proxy).pool(fleet.pool(listed)).admin();
            let proxy = builder.args(["--drain-timeout", "1s"]).start();
            wait_for_voters(&proxy, listed);
            fleet.proxies.push(proxy);
        }
        fleet.settle()?;
        Ok(fleet)
    }

    pub fn relist(&self, listed: usize) {
        for proxy in &self.proxies {
            let reloads = proxy.log().matches("reloaded").count();
            proxy.reload_pool(self.pool(listed));
            proxy.wait_for_log_count("reloaded", reloads + 1);
        }
    }

    pub fn settle(&self) -> Result<()> {
        let mut gate = Command::new(&self.program);
        gate.args(["check", "--settled", "--wait", "30s", "-c"]);
        let output = gate.arg(self.proxies[0].config_path()).output()?;
        let said = String::from_utf8_lossy(&output.stdout);
        ensure!(
            output.status.success(),
            "the masters did not settle:\n{said}"
        );
        Ok(())
    }

    fn pool(&self, listed: usize) -> String {
        locks(&self.masters[..listed], &[&self.max_ttl])
    }
}

pub fn wait_for_voters(proxy: &Proxy, count: usize) {
    wait_until(&format!("{count} masters to vote"), || {
        proxy.metric("redlock_master_voting", &[]) == Some(count as f64)
    });
}
