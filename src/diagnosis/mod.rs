//! What an operator can ask about a pool's traffic: who is connected, what was slow, what is hot.
//! All workers share it, and it outlives reloads.

mod clients;
mod excerpt;
mod hot;
mod sampler;
mod slowlog;
mod stopwatch;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::command::{self, Spec};
use crate::metrics::Histogram;
pub use clients::{Buffers, Client, Clients, Modes, Unblocking};
pub use hot::Hot;
pub use sampler::Sampler;
pub use slowlog::{SlowEntry, Slowlog};
pub use stopwatch::{Stopwatch, Timing};

/// Stands for every command that the table lacks, so that clients cannot add names.
const OTHER_COMMAND: &str = "other";

#[derive(Debug, Default)]
pub struct Diagnosis {
    pub clients: Clients,
    pub slowlog: Slowlog,
    pub hot_keys: Hot,
    pub hot_locks: Hot,
    pub commands: CommandLatencies,
}

/// One for each row of the table of commands, and one for all others. Each is made when first used.
#[derive(Debug)]
pub struct CommandLatencies(Box<[OnceLock<Box<Histogram>>]>);

impl Default for CommandLatencies {
    fn default() -> Self {
        Self(
            (0..=command::all().len())
                .map(|_| OnceLock::new())
                .collect(),
        )
    }
}

impl CommandLatencies {
    #[inline]
    fn of(&self, spec: &Spec) -> &Histogram {
        self.0[row_of(spec)].get_or_init(Box::default)
    }

    pub fn used(&self) -> impl Iterator<Item = (&'static str, &Histogram)> {
        let rows = self.0.iter().enumerate();
        rows.filter_map(|(row, latency)| Some((name_of(row), &**latency.get()?)))
    }
}

#[inline]
fn row_of(spec: &Spec) -> usize {
    let table = command::all();
    table.element_offset(spec).unwrap_or(table.len())
}

fn name_of(row: usize) -> &'static str {
    command::all()
        .get(row)
        .map_or(OTHER_COMMAND, |spec| spec.name)
}

fn guard<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
