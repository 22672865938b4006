//! Which masters may vote: the restart guard and the placement record. Pure.

mod admission;
mod probe;
mod record;
mod standing;
#[cfg(test)]
mod tests;

pub use admission::Admission;
pub use probe::{Contact, Mode, Probe};
pub use record::{Gate, Record, record_life};
pub use standing::Standing;
