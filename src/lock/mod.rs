//! The lock service: Redlock with fences and a restart guard. `docs/safety.md` has the protocol
//! and the reasons for it.
//!
//! From the top down, each layer using only those below it:
//!
//! | Layer | Modules |
//! |---|---|
//! | Commands | `service`, `handlers`, `scan`, `survey` |
//! | One placement | `fleet`, `warden`, `notices` |
//! | One lock | `wait`, `keepalive`, `inspect`, `acquire`, `extend`, `heal`, `release` |
//! | One group | `group`, `turnstile`, `line`, `renewals`, `master`, `batch`, `call`, `context`, `leases` |
//! | Pure decisions | `tally`, `guard`, `plan`, `rules`, `fence` |
//! | Formats | `command`, `operation`, `answer`, `token`, `scripts/` |

mod acquire;
mod answer;
mod batch;
mod call;
mod command;
mod context;
mod extend;
mod fence;
mod fleet;
mod group;
mod guard;
mod handlers;
mod heal;
mod inspect;
mod keepalive;
mod leases;
mod line;
mod master;
mod notices;
mod operation;
mod plan;
mod release;
mod renewals;
mod rules;
mod scan;
mod service;
mod signal;
mod survey;
mod tally;
mod token;
mod turnstile;
mod wait;
mod warden;

pub use command::{Command, Verb};
pub use fence::fence_clock;
pub use handlers::{Reply, Unseen};
pub use keepalive::Caller;
pub use service::Locks;
pub use survey::{GroupSurvey, Vote, survey};
