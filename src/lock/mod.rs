//! The lock service: Redlock with fences and a restart guard. `docs/safety.md` has the protocol
//! and the reasons for it, and `docs/lock-internals.md` traces a LOCK through these files.
//!
//! From the top down, each layer using only those below it:
//!
//! | Layer | Modules |
//! |---|---|
//! | The real machine | `system`, `survey` |
//! | One pool | `service`, `report` |
//! | RESP in and out | `commands/` |
//! | What each command does | `ops/` |
//! | One placement | `master_set`, `heal/`, `monitor`, `repair/`, `tickets` |
//! | One group of masters | `group`, `bare_grants`, `load/`, `names`, `waiters`, `waiters_grants`, `watches` |
//! | One master | `master/` |
//! | What those share | `context`, `host`, `signal` |
//! | Pure decisions | `membership/`, `quorum/`, `fence`, `outages`, `rules` |
//! | Hooks for the simulator | `simulation` |
//! | What is stored and sent | `wire/` |

mod bare_grants;
mod commands;
mod context;
mod fence;
mod group;
mod heal;
mod host;
mod load;
mod master;
mod master_set;
mod membership;
mod monitor;
mod names;
mod ops;
mod outages;
mod quorum;
mod repair;
mod report;
mod rules;
mod service;
mod signal;
pub mod simulation;
mod survey;
mod system;
mod tickets;
mod waiters;
mod waiters_grants;
mod watches;
mod wire;

pub use commands::{Command, Reply, Verb};
pub use ops::{
    AdoptedLock, Caller, CallerState, Failure, Guess, HoldReport, MAX_NAME_BYTES, Occupant,
    Reading, Released, UndeliveredGrant, Watched, Witness,
};
pub use repair::DURABLE_SETTINGS;
pub use report::{GroupReport, MasterReport};
pub use service::Locks;
pub use survey::{GroupSurvey, Vote, survey};
pub use system::fence_clock;
pub use wire::{MAX_VALUE_BYTES, PLACEMENT_RECORDS};

/// For the simulator and the micro-benchmarks.
pub mod internals {
    pub use super::context::PoolState;
    pub use super::host::{Host, Link, Timer};
    pub use super::quorum::tally;
    pub use super::wire::{Answer, Token};
}
