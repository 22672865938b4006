//! Which masters hold a lock, and which of them may vote. Pure.

mod guard;
mod leases;
mod placement;
mod record;
mod standing;
#[cfg(test)]
mod tests;

pub use guard::{Guard, may_admit, waiting_markers};
pub use leases::{Hindrance, LeaseBooks, Leases};
pub use placement::Plan;
pub use record::{Gate, Record, record_life};
pub use standing::Standing;
