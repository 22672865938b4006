//! Whether a pool could grant its locks safely, and if not, why and what to do.

use crate::config::{Pool, RestartGuard};
use crate::lock::{GroupSurvey, Vote};

/// Adds its findings and the `remarks` to `lines`, and tells whether the pool passes.
pub fn judge(
    pool: &Pool,
    groups: &[GroupSurvey],
    remarks: Vec<String>,
    lines: &mut Vec<String>,
) -> bool {
    let hazards = hazards(pool, groups);
    let is_doubtful = remarks.iter().any(|it| it.starts_with("Not verified"));
    let outcome = |can_grant| match (can_grant, hazards.is_empty()) {
        (false, _) => "Locks CANNOT be granted",
        (true, false) => "Locks can be granted, but NOT SAFELY",
        (true, true) if is_doubtful => "Locks can be granted, with some needs NOT VERIFIED",
        (true, true) => "Locks can be granted",
    };
    let can_grant = groups.iter().all(has_quorum);
    if pool.locks.groups.is_empty() {
        let usable = groups.iter().filter(|group| has_quorum(group)).count();
        let (outcome, all) = (outcome(can_grant), groups.len());
        lines.push(format!(
            "{outcome}: {usable} of {all} shards can hold theirs."
        ));
    } else {
        lines.extend(groups.iter().map(|group| {
            let of_group = match group.name.as_str() {
                "" => String::new(),
                name => format!(" of group {name}"),
            };
            let (voters, all, needed) = (voters(group).count(), group.masters.len(), group.needed);
            let outcome = outcome(has_quorum(group));
            format!("{outcome}: {voters} of {all} masters{of_group} may vote, {needed} needed.")
        }));
    }
    if let Some(layout) = groups.iter().filter_map(|group| group.layout).min() {
        lines.push(format!("The locks are in stored layout {layout}."));
    }
    if is_single_master(pool) {
        lines.push(
            "In single-master mode, a crash or failover of a lock's server can give two holders."
                .to_owned(),
        );
    }
    let is_safe = can_grant && hazards.is_empty();
    lines.extend(hazards);
    lines.extend(remarks);
    if !can_grant {
        lines.push("docs/servers.md says what a server must offer to hold locks.".to_owned());
    }
    is_safe
}

/// What can give a lock two holders, beyond the risk that single-master mode is known to carry.
fn hazards(pool: &Pool, groups: &[GroupSurvey]) -> Vec<String> {
    let otherwise = match pool.locks.groups[..] {
        [] => {
            ", or give the locks servers of their own with locks.masters. If nobody locks \
               here, write `locks: false`"
        }
        _ => "",
    };
    let evicts = |vote: &Vote| {
        let (name, policy) = (&vote.server.name, vote.eviction.as_ref()?);
        Some(format!(
            "Unsafe: {name} can evict a held lock (maxmemory with {policy}), which can give two \
             holders. Set maxmemory-policy noeviction on it{otherwise}."
        ))
    };
    let mut hazards: Vec<String> = groups.iter().flat_map(voters).filter_map(evicts).collect();
    if pool.locks.restart_guard == RestartGuard::Off && !is_single_master(pool) {
        hazards.push(
            "Unsafe: the restart guard is off, so a master that restarts empty can give two \
             holders. Set locks.restart_guard to auto."
                .to_owned(),
        );
    }
    hazards
}

fn is_single_master(pool: &Pool) -> bool {
    let masters = pool.locks.groups.iter().flat_map(|group| &group.masters);
    masters.count() <= 1
}

fn voters(group: &GroupSurvey) -> impl Iterator<Item = &Vote> {
    group.masters.iter().filter(|vote| vote.objection.is_none())
}

fn has_quorum(group: &GroupSurvey) -> bool {
    voters(group).count() >= group.needed
}
