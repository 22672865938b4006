//! Whether a master's vote counts, and if not, why and what to do about it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::lock::wire::millis;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    /// With the field of its state that shows so; empty without the guard.
    Votes(Rc<str>),
    /// Being looked at. This is settled within a few round trips, or a timeout.
    Starting,
    Unreachable(Rc<str>),
    Failing(Rc<str>),
    Replica,
    ClusterNode,
    SameServerAs(Rc<str>),
    Evicts(Rc<str>),
    NoRunId,
    AbsurdMark(u64),
    Waiting {
        until: Instant,
        /// The masters whose silence is all that keeps first use from admitting this one.
        first_use_needs: Option<Rc<str>>,
    },
    OtherPlacement {
        until: Instant,
        placement: Rc<str>,
    },
    NeedsEveryGroup,
    /// Too few masters have shown that this other list is not in use without them.
    NeedsMoreMasters(Rc<str>),
    LocksMoved {
        until: Instant,
    },
}

impl Standing {
    pub fn votes(&self) -> bool {
        matches!(self, Self::Votes(_))
    }

    /// Whether an operation should be queued for it.
    pub fn is_worth_asking(&self) -> bool {
        matches!(self, Self::Votes(_) | Self::Starting)
    }

    /// Whether it would vote as soon as the unreachable masters were back.
    pub fn awaits_others(&self) -> bool {
        match self {
            Self::Waiting {
                first_use_needs, ..
            } => first_use_needs.is_some(),
            other => matches!(other, Self::NeedsEveryGroup | Self::NeedsMoreMasters(_)),
        }
    }

    /// The kind of standing, without its details.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Votes(_) => "votes",
            Self::Starting => "starting",
            Self::Unreachable(_) => "unreachable",
            Self::Failing(_) => "failing",
            Self::Replica => "replica",
            Self::ClusterNode => "cluster node",
            Self::SameServerAs(_) => "duplicate",
            Self::Evicts(_) => "evicts",
            Self::NoRunId => "no run_id",
            Self::AbsurdMark(_) => "absurd mark",
            Self::Waiting { .. } => "waiting",
            Self::OtherPlacement { .. } => "other placement",
            Self::NeedsEveryGroup => "needs every group",
            Self::NeedsMoreMasters(_) => "needs more masters",
            Self::LocksMoved { .. } => "locks moved",
        }
    }

    pub fn reason(&self, now: Instant) -> String {
        let left = |until: &Instant| {
            let rounded_up = until.saturating_duration_since(now) + Duration::from_micros(999);
            format!("{} ms", millis(rounded_up))
        };
        match self {
            Self::Votes(_) => "votes".to_owned(),
            Self::Starting => "is still being checked".to_owned(),
            Self::Unreachable(cause) => format!("is unreachable ({cause})"),
            Self::Failing(cause) => format!("fails the proxy's probe ({cause})"),
            Self::Replica => "is a replica".to_owned(),
            Self::ClusterNode => "is in cluster mode".to_owned(),
            Self::SameServerAs(other) => format!("has the same run_id as {other}"),
            Self::Evicts(policy) => format!("can evict keys (maxmemory with {policy})"),
            Self::NoRunId => "reports no run_id, so its restarts cannot be seen".to_owned(),
            Self::AbsurdMark(mark) => format!("has an absurd fence mark ({mark})"),
            Self::Waiting { until, first_use_needs: None } => {
                format!("is waiting {} more (restart guard: it may have lost locks)", left(until))
            }
            Self::Waiting { until, first_use_needs: Some(names) } => format!(
                "is waiting {} more (restart guard: first use is held up by unreachable {names})",
                left(until)
            ),
            Self::OtherPlacement { until, placement } => format!(
                "is waiting at least {} more for the record of another placement to lapse ({placement}; stop or reload the proxies that still use it, or avoid the pause by adding or removing one master at a time, with `check --settled` between the steps)",
                left(until)
            ),
            Self::NeedsEveryGroup => {
                "is waiting until a quorum of every group has shown that no other placement is in use"
                    .to_owned()
            }
            Self::NeedsMoreMasters(list) => {
                format!("is waiting until more masters have agreed to the change from {list}")
            }
            Self::LocksMoved { until } => format!(
                "is waiting up to {} more for the leases given before a reload moved the locks",
                left(until)
            ),
        }
    }

    pub fn advice(&self) -> Option<&'static str> {
        Some(match self {
            Self::Votes(_) | Self::Starting => return None,
            Self::Unreachable(_) => "start it, or mend its address, password or TLS settings",
            Self::Failing(_) => "mend what the error names; docs/servers.md has the least ACL",
            Self::Replica => "list independent masters, or run REPLICAOF NO ONE on it",
            Self::ClusterNode => "use a server with cluster-enabled no",
            Self::SameServerAs(_) => "list each server once",
            Self::Evicts(_) => "set maxmemory-policy noeviction, or locks.allow_eviction: true",
            Self::NoRunId => "use a real Redis or Valkey server, or locks.restart_guard: off",
            Self::AbsurdMark(_) => {
                "check its clock, and then delete its key redlock-proxy:v1:state; it votes again after the restart guard's wait"
            }
            Self::Waiting {
                first_use_needs: None,
                ..
            } => {
                "keep a proxy running, which ends the wait early if the master can rejoin; restart no other master meanwhile"
            }
            Self::Waiting { .. } | Self::NeedsEveryGroup | Self::NeedsMoreMasters(_) => {
                "bring up the unreachable masters"
            }
            Self::OtherPlacement { .. } => {
                "give every proxy the same groups and master names, and the same locks.adopt"
            }
            Self::LocksMoved { .. } => "wait, or have the holders UNLOCK",
        })
    }
}
