//! Which masters hold a lock, and which of them may vote. Pure.

mod copies;
mod guard;
mod leases;
mod lists;
mod placement;
mod record;
mod repairs;
mod standing;
#[cfg(test)]
mod tests;

pub use copies::{Timed, copy_for};
pub use guard::{Guard, may_admit, waiting_markers};
pub use leases::{Hindrance, LeaseBooks, Leases};
pub use lists::{List, Lists};
pub use placement::Plan;
pub use record::{Gate, Record, list_life, record_life};
pub use repairs::{Repair, repairs_due};
pub use standing::Standing;
