//! What is stored on the masters, what they are sent, and what they answer. Pure.

mod answer;
mod batch;
mod hold;
mod label;
mod operation;
mod packer;
mod probe;
mod terms;
mod token;

use std::time::Duration;

pub use answer::{Answer, Ending, Page, Seats, Sighting, holds_in, mark_in};
pub use batch::{Batch, BatchReply};
pub use hold::{Hold, SEVERAL_HOLDS};
pub use label::{Label, MAX_VALUE_BYTES};
pub use operation::{Extension, NewHold, Operation, Place, Purpose, Revision, Scope, Ticket};
pub use probe::{Contact, History, LAYOUT_2, ListClaim, Mode, Probe, RecordClaim, Report, Role};
pub use terms::{HoldKind, Id, MAX_PERMITS, Tag, Terms};
pub use token::{Key, Token, quick_hash};

pub const REPAIR_SCRIPT: &str = concat!(
    "local function load_several(...) ",
    include_str!("several.lua"),
    "end\n",
    include_str!("repair.lua"),
);
/// A placement record's key is this, and the prefix.
pub const PLACEMENT_RECORDS: &str = "redlock-proxy:v1:placement:";

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// A pattern for SCAN that matches only this text.
pub fn glob_escaped(text: &[u8]) -> Vec<u8> {
    let escape = |byte: &u8| {
        b"*?[]\\"
            .contains(byte)
            .then_some(b'\\')
            .into_iter()
            .chain([*byte])
    };
    text.iter().flat_map(escape).collect()
}
