//! Times: a number of milliseconds, or a time with a unit.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Context;
use super::error::Result;
use super::field::{Field, MAX_NUMBER, Section, digits};

const MINUTE_MS: u32 = 60_000;
const DAY_MS: u32 = 24 * 60 * MINUTE_MS;

/// One key that takes a time.
pub struct Time {
    key: &'static str,
    range_ms: RangeInclusive<u32>,
    /// A number with no unit, from 1 to this, was more likely meant as seconds.
    looks_like_seconds: u32,
}

pub const SHARD_TIMEOUT: Time = Time::new("timeout", 0..=MAX_NUMBER, 10);
pub const SERVER_RETRY_TIMEOUT: Time = Time::new("server_retry_timeout", 0..=MAX_NUMBER, 60);
pub const SLOWLOG_THRESHOLD: Time = Time::new("slowlog_threshold", 0..=MAX_NUMBER, 0);
pub const MAX_TTL: Time = Time::new("max_ttl", 10..=30 * DAY_MS, 999);
pub const MAX_HOLD: Time = Time::new("max_hold", 10..=30 * DAY_MS, 999);
pub const KEEP: Time = Time::new("keep", 1000..=45 * DAY_MS, 604_800);
pub const DEFAULT_TTL: Time = Time::new("default_ttl", 10..=30 * DAY_MS, 999);
pub const MASTER_TIMEOUT: Time = Time::new("timeout", 1..=MINUTE_MS, 5);
pub const RETRY_DELAY: Time = Time::new("retry_delay", 0..=MINUTE_MS, 0);

impl Time {
    const fn new(
        key: &'static str,
        range_ms: RangeInclusive<u32>,
        looks_like_seconds: u32,
    ) -> Self {
        Self {
            key,
            range_ms,
            looks_like_seconds,
        }
    }

    pub fn read(&self, section: &Section, context: &mut Context) -> Result<Option<Duration>> {
        section.read(self.key, |field| self.read_field(field, context))
    }

    fn read_field(&self, field: &Field, context: &mut Context) -> Result<Duration> {
        let text = field.text()?.trim();
        let bare = digits::<u32>(text);
        let count = bare.or_else(|| with_unit(text));
        let Some(count) = count.filter(|count| self.range_ms.contains(count)) else {
            let (least, most) = (self.range_ms.start(), self.range_ms.end());
            return Err(field.expected(format_args!(
                "write whole milliseconds from {least} to {most}, or such a time with a unit, as in 400ms, 10s or 1m"
            )));
        };
        if bare.is_some() && (1..=self.looks_like_seconds).contains(&count) {
            context.warn(field, format!(
                "a number with no unit is milliseconds; write `{count}s` for seconds, or `{count}ms` if that is meant"
            ));
        }
        Ok(Duration::from_millis(count.into()))
    }
}

/// A time with its unit.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // `humantime` panics on some sums near 2^64 seconds, which shorter texts cannot reach.
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && !c.is_whitespace());
    if text.len() > 64 || numbers.any(|number| number.trim().len() > 10) {
        return None;
    }
    humantime::parse_duration(text).ok()
}

fn with_unit(text: &str) -> Option<u32> {
    // In much of the world, `1.500s` is fifteen hundred seconds.
    let is_thousands = |rest: &str| rest.bytes().take_while(u8::is_ascii_digit).count() == 3;
    if !text.starts_with("0.") && text.split('.').skip(1).any(is_thousands) {
        return None;
    }
    // To `humantime`, a capital M is a month.
    let time = parse_duration(&text.to_lowercase())?;
    let is_whole = time.subsec_nanos().is_multiple_of(1_000_000);
    time.as_millis().try_into().ok().filter(|_| is_whole)
}
