//! Process groups that the job has started, as `timeout`, an interactive shell and `run` itself do.
//!
//! They are found through `/proc`, so only on Linux. A process in another session is a daemon, and
//! is no longer part of the job.

use std::collections::HashSet;
use std::fs;

use nix::unistd::{Pid, getpgid, getsid};

pub struct Offshoots {
    /// It adopts the job's orphans.
    front: Pid,
    /// The groups of the front, of the keeper, and of children that the front got through `exec`.
    spared: HashSet<Pid>,
    /// Remembered, because a parent's death can cut the trail to them.
    known: HashSet<Pid>,
}

struct Process {
    id: Pid,
    parent: Pid,
    group: Pid,
}

impl Offshoots {
    /// Call it before the job starts.
    pub fn watch(front: Pid) -> Self {
        let ours = |process: &Process| process.id == front || process.parent == front;
        let spared = processes_in_session().into_iter().filter(ours);
        Self {
            front,
            spared: spared.map(|process| process.group).collect(),
            known: HashSet::new(),
        }
    }

    /// The groups, other than the leader's, that have a process now.
    pub fn find(&mut self, leader: Pid) -> &HashSet<Pid> {
        let mut outside = processes_in_session();
        outside.retain(|process| !self.spared.contains(&process.group));
        let mut parents = HashSet::from([self.front]);
        let mut groups = HashSet::new();
        loop {
            let (inside, rest): (Vec<_>, _) = outside.into_iter().partition(|process| {
                parents.contains(&process.parent)
                    || process.group == leader
                    || groups.contains(&process.group)
                    || self.known.contains(&process.group)
            });
            if inside.is_empty() {
                break;
            }
            parents.extend(inside.iter().map(|process| process.id));
            groups.extend(inside.iter().map(|process| process.group));
            outside = rest;
        }
        // To `killpg`, 0 is the caller's own group and 1 may be every process.
        groups.retain(|&group| group != leader && group.as_raw() > 1);
        self.known = groups;
        &self.known
    }
}

fn processes_in_session() -> Vec<Process> {
    let session = getsid(None);
    let describe = |entry: fs::DirEntry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        if getsid(Some(id)) != session {
            return None;
        }
        let stat = fs::read(entry.path().join("stat")).ok()?;
        Some(Process {
            id,
            parent: parent_in(&String::from_utf8_lossy(&stat))?,
            group: getpgid(Some(id)).ok()?,
        })
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(describe).collect()
}

/// `stat` reads "id (name) state parent ...", and the name may hold anything.
fn parent_in(stat: &str) -> Option<Pid> {
    let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
    parent.parse().ok().map(Pid::from_raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_name_cannot_pass_for_a_parent() {
        let stat = "70 (a) S 1 b) R 42 70 7 0 -1";
        assert_eq!(parent_in(stat), Some(Pid::from_raw(42)));
    }
}
