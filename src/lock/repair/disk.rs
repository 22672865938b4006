//! `locks.durable`: admits a restarted master that wrote every vote to disk before it gave it.

use super::link::{RepairLink, Stop};
use crate::lock::group::Group;
use crate::lock::quorum::MasterId;
use crate::lock::simulation::{Branch, Rule};

/// What a durable master must run with.
pub const DURABLE_SETTINGS: [(&str, &str); 3] = [
    ("appendonly", "yes"),
    ("appendfsync", "always"),
    ("no-appendfsync-on-rewrite", "no"),
];

pub async fn trust(group: &Group, master: MasterId) -> Result<(), Stop> {
    let master = group.master(master);
    let mut link = RepairLink::open(group, master).await?;
    for (name, needed) in DURABLE_SETTINGS {
        let found = link.setting(name).await?;
        if found != needed && Rule::DurableSettings.applies() {
            return Err(Stop::Failed(format!(
                "its {name} is '{found}', and locks.durable needs '{needed}'"
            )));
        }
    }
    link.admit_if_kept().await?;
    Branch::DiskTrusted.reach();
    let title = master.backend().title();
    tracing::info!("{title} has restarted, and locks.durable trusts the data on its disk");
    Ok(())
}
