//! What is stored on the masters, what they are sent, and what they answer. Pure.

mod answer;
mod batch;
mod operation;
mod probe;
mod token;

use std::time::Duration;

pub use answer::{Answer, Ending, Page, Sighting};
pub use batch::{Batch, BatchReply};
pub use operation::{Extension, Operation, Place, Purpose, Revision, Ticket};
pub use probe::{Contact, History, Mode, Probe, Report, Role};
pub use token::{Key, Token, quick_hash};

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
