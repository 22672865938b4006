//! Keeps the log from flooding. Each place in the code may write so many lines in a period, and one
//! line at the period's end sums up the rest. Debug lines, trace lines and lock events are never left out.

use std::collections::HashMap;
use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

const PERIOD: Duration = Duration::from_secs(10);
/// Enough for a line about each server of a large pool.
const LINES: u64 = 100;
/// For a place that had too many in the period before.
const LINES_WHILE_FLOODING: u64 = 5;

#[derive(Clone, Default)]
pub struct Repeats(Arc<Mutex<HashMap<Identifier, Count>>>);

struct Count {
    level: Level,
    allowed: u64,
    seen: u64,
    /// The first line that was left out.
    example: String,
}

impl Repeats {
    pub fn start() -> io::Result<Self> {
        let repeats = Self::default();
        let shared = repeats.clone();
        thread::Builder::new()
            .name("log".to_owned())
            .spawn(move || {
                loop {
                    thread::sleep(PERIOD);
                    shared.summarise();
                }
            })?;
        Ok(repeats)
    }

    /// Ends the period.
    pub fn summarise(&self) {
        let mut summaries = Vec::new();
        self.counts().retain(|_, count| {
            let left_out = count.seen.saturating_sub(count.allowed);
            if left_out > 0 {
                summaries.push((count.level, left_out, std::mem::take(&mut count.example)));
            }
            (count.allowed, count.seen) = (LINES_WHILE_FLOODING, 0);
            left_out > 0
        });
        for (level, left_out, example) in summaries {
            let text = format!("left out {left_out} lines like this one: {example}");
            match level {
                Level::ERROR => tracing::error!(left_out, "{text}"),
                Level::WARN => tracing::warn!(left_out, "{text}"),
                _ => tracing::info!(left_out, "{text}"),
            }
        }
    }

    fn counts(&self) -> MutexGuard<'_, HashMap<Identifier, Count>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let level = *event.metadata().level();
        if level > Level::INFO || event.metadata().target() == crate::history::LOG_TARGET {
            return true;
        }
        let mut counts = self.counts();
        let count = counts.entry(event.metadata().callsite()).or_insert(Count {
            level,
            allowed: LINES,
            seen: 0,
            example: String::new(),
        });
        count.seen += 1;
        if count.seen == count.allowed + 1 {
            count.example = words_of(event);
        }
        count.seen <= count.allowed
    }
}

fn words_of(event: &Event<'_>) -> String {
    let mut text = String::new();
    event.record(&mut |field: &Field, value: &dyn Debug| {
        let _ = match field.name() {
            "message" => write!(text, "{value:?}"),
            name => write!(text, " {name}={value:?}"),
        };
    });
    text
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::prelude::*;

    use super::*;

    #[derive(Clone, Default)]
    struct Lines(Arc<Mutex<Vec<String>>>);

    impl<S: Subscriber> Layer<S> for Lines {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            self.0.lock().unwrap().push(words_of(event));
        }
    }

    #[test]
    fn a_flood_is_summed_up_and_hides_nothing_else() {
        let (repeats, lines) = (Repeats::default(), Lines::default());
        let subscriber = tracing_subscriber::registry().with(repeats.clone());
        let _default = subscriber.with(lines.clone()).set_default();
        let period = |count: u32| {
            (0..count).for_each(|n| tracing::warn!(n, "lost"));
            tracing::warn!("other");
            repeats.summarise();
            std::mem::take(&mut *lines.0.lock().unwrap())
        };
        let summary = "left out 900 lines like this one: lost n=100 left_out=900";
        assert_eq!(period(1000)[99..], ["lost n=99", "other", summary]);
        assert_eq!(period(1000).len(), 5 + 2);
        assert_eq!(period(5).len(), 5 + 1);
        assert_eq!(period(100).len(), 100 + 1);
        (0..1000).for_each(|_| tracing::debug!("asked for"));
        assert_eq!(lines.0.lock().unwrap().len(), 1000);
    }
}
