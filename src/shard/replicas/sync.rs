//! Whether a replica is in sync, by `INFO replication` from it and from its master. Pure.

use std::time::{Duration, Instant};

/// A replica is used only while it is known to have all that its master had this long ago.
const MAX_LAG: Duration = Duration::from_secs(5);

/// How far a master had got.
#[derive(Debug, Clone)]
pub struct Position {
    /// Offsets can be compared only under one replication id.
    history: String,
    offset: u64,
    /// When the question was sent: the offset covers every write that was answered before then.
    asked: Instant,
}

fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    let mut lines = info.lines();
    lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

impl Position {
    /// `None` unless the server is a master.
    pub fn of_master(info: &str, asked: Instant) -> Option<Self> {
        field(info, "role").filter(|role| *role == "master")?;
        Some(Self {
            history: field(info, "master_replid")?.to_owned(),
            offset: field(info, "master_repl_offset")?.parse().ok()?,
            asked,
        })
    }

    /// Whether a replica that has reached it may still be used.
    pub fn is_recent(&self, now: Instant) -> bool {
        now < self.asked + MAX_LAG
    }
}

/// Until when the replica may be used, or why it may not. Under load a replica is always a little
/// behind its master's `latest` position, so the one before that is enough.
pub fn judge(
    replica_info: &str,
    latest: &Position,
    earlier: Option<&Position>,
) -> Result<Instant, &'static str> {
    let field = |name| field(replica_info, name).unwrap_or_default();
    if field("role") != "slave" {
        return Err("it is not a replica");
    }
    if field("master_link_status") != "up" {
        return Err("its link to the master is down");
    }
    if field("master_replid") != latest.history {
        return Err("it follows another master");
    }
    let offset: u64 = field("slave_repl_offset").parse().unwrap_or(0);
    let mut positions = [latest].into_iter().chain(earlier);
    let reached = positions.find(|at| at.history == latest.history && offset >= at.offset);
    reached
        .map(|position| position.asked + MAX_LAG)
        .ok_or("it is behind its master")
}

/// Whether a node's own line in CLUSTER NODES shows a slot that is leaving it or coming to it.
pub fn has_moving_slot(cluster_nodes: &str) -> bool {
    let is_moving = |line: &str| line.contains("->-") || line.contains("-<-");
    let mut own = cluster_nodes.lines().filter(|line| line.contains("myself"));
    own.any(is_moving)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn master(history: &str, offset: u64, asked: Instant) -> Position {
        let info =
            format!("role:master\r\nmaster_replid:{history}\r\nmaster_repl_offset:{offset}\r\n");
        Position::of_master(&info, asked).unwrap()
    }

    fn replica(link: &str, history: &str, offset: u64) -> String {
        format!(
            "role:slave\r\nmaster_link_status:{link}\r\nslave_repl_offset:{offset}\r\nmaster_replid:{history}\r\n"
        )
    }

    #[test]
    fn a_replica_is_good_for_as_long_as_the_position_that_it_has_reached() {
        let then = Instant::now();
        let now = then + Duration::from_secs(1);
        let (earlier, latest) = (master("a", 10, then), master("a", 20, now));
        let at = |offset| judge(&replica("up", "a", offset), &latest, Some(&earlier));
        assert_eq!(at(20), Ok(now + MAX_LAG));
        assert_eq!(at(10), Ok(then + MAX_LAG));
        assert_eq!(at(9), Err("it is behind its master"));
    }

    #[test]
    fn an_offset_says_nothing_without_a_link_or_under_another_id() {
        let now = Instant::now();
        let (earlier, latest) = (master("old", 0, now), master("a", 20, now));
        for info in [
            replica("down", "a", 20),
            replica("up", "old", 20),
            replica("up", "a", 10),
            replica("up", "a", 20).replace("role:slave", "role:master"),
            String::new(),
        ] {
            assert!(judge(&info, &latest, Some(&earlier)).is_err(), "{info}");
        }
    }
}
