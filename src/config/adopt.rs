//! `locks.adopt`: the keys that are served as locks.

use std::sync::Arc;
use std::time::Duration;

use super::error::Result;
use super::field::{Field, Keys};
use super::glob::Glob;
use super::model::{Locks, Pool};
use super::{Context, times};

const KEYS: Keys = Keys::new(&["pattern", "strip", "default_ttl", "paused"]);
/// Every key of every command is held against each of them.
const MAX_PATTERNS: usize = 64;
const MAX_PATTERN_BYTES: usize = 256;
const WILDCARDS: [char; 4] = ['*', '?', '[', '\\'];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern {
    pub glob: Glob,
    /// The glob, as it was written.
    pub text: String,
    /// Every key that matches starts with this, and its lock's name does not.
    pub strip: String,
    pub default_ttl: Option<Duration>,
    /// Its keys are served neither by the masters nor by the shards.
    pub is_paused: bool,
}

impl Pattern {
    pub fn new(glob: &str, strip: &str) -> Self {
        Self {
            glob: Glob::new(glob.as_bytes()),
            text: glob.to_owned(),
            strip: strip.to_owned(),
            default_ttl: None,
            is_paused: false,
        }
    }

    /// What all its keys start with.
    fn fixed_start(&self) -> &str {
        self.text.split(WILDCARDS).next().unwrap_or_default()
    }

    pub fn names_the_same_locks(&self, other: &Self) -> bool {
        (&self.glob, &self.strip) == (&other.glob, &other.strip)
    }
}

impl Pool {
    /// The database whose adopted keys have no `db<n>:` in their locks' names. 0 without patterns.
    pub fn adopted_db(&self) -> u32 {
        match self.locks.adopt.is_empty() {
            true => 0,
            false => self.data.db.unwrap_or(0),
        }
    }

    pub fn adopts_like(&self, other: &Self) -> bool {
        self.locks.adopt == other.locks.adopt && self.adopted_db() == other.adopted_db()
    }
}

pub(super) fn read(
    list: &Field,
    locks: &Locks,
    context: &mut Context,
) -> Result<Vec<Arc<Pattern>>> {
    let items = list.items()?;
    if !items.is_empty() && locks.groups.is_empty() {
        return Err(
            list.error("moves locks from the shards to `masters`, and there are none; list them")
        );
    }
    if items.len() > MAX_PATTERNS {
        return Err(list.error(format!("has too many patterns; use at most {MAX_PATTERNS}")));
    }
    let mut patterns: Vec<Arc<Pattern>> = Vec::new();
    for item in items {
        let pattern = pattern(&item, locks.max_ttl, context)?;
        if patterns.iter().any(|other| other.glob == pattern.glob) {
            return Err(item.error("this pattern is listed twice; remove one"));
        }
        patterns.push(Arc::new(pattern));
    }
    Ok(patterns)
}

fn pattern(item: &Field, max_ttl: Duration, context: &mut Context) -> Result<Pattern> {
    let form = "write each entry as {pattern: \"lock:*\"}";
    if !item.is_map() {
        return Err(item.error(form));
    }
    let section = item.section(&KEYS)?;
    let glob = section.get("pattern").ok_or_else(|| item.error(form))?;
    if !(1..=MAX_PATTERN_BYTES).contains(&glob.text()?.len()) {
        return Err(glob.error(format!(
            "write a glob of 1 to {MAX_PATTERN_BYTES} bytes, such as \"lock:*\""
        )));
    }
    let strip = section.read("strip", Field::text)?.unwrap_or_default();
    let pattern = Pattern {
        default_ttl: times::DEFAULT_TTL.read(&section, context)?,
        is_paused: section.flag("paused")?,
        ..Pattern::new(glob.text()?, strip)
    };
    if !pattern.fixed_start().starts_with(&pattern.strip) {
        section.refuse(
            &["strip"],
            "must be text that the pattern starts with, before any wildcard",
        )?;
    }
    if pattern.default_ttl.is_some_and(|ttl| ttl > max_ttl) {
        section.refuse(
            &["default_ttl"],
            "is above `max_ttl`; lower it, or raise `max_ttl`",
        )?;
    }
    Ok(pattern)
}
