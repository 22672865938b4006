//! A figure, held against its target.

use std::fmt;

use crate::contest::Entry;
use crate::meter::Sample;

pub struct Check {
    pub what: String,
    value: f64,
    unit: &'static str,
    decimals: usize,
    target: Option<Target>,
}

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Check {
    pub fn new(what: impl Into<String>, value: f64, decimals: usize, unit: &'static str) -> Self {
        Self {
            what: what.into(),
            value,
            unit,
            decimals,
            target: None,
        }
    }

    pub fn ratio(what: impl Into<String>, ours: f64, theirs: f64) -> Self {
        Self::new(what, ours / theirs, 2, "x")
    }

    /// For two contestants that took turns in the same rounds.
    pub fn paired(
        what: impl Into<String>,
        ours: &Entry,
        theirs: &Entry,
        figure: fn(&Sample) -> f64,
    ) -> Self {
        Self::new(what, ours.paired_ratio(theirs, figure), 2, "x")
    }

    pub fn at_least(mut self, bound: f64) -> Self {
        self.target = Some(Target::AtLeast(bound));
        self
    }

    pub fn at_most(mut self, bound: f64) -> Self {
        self.target = Some(Target::AtMost(bound));
        self
    }

    pub fn figure(&self) -> String {
        format!("{:.*}{}", self.decimals, self.value, self.unit)
    }

    /// The target in words and whether it was met, if there is one.
    pub fn verdict(&self) -> Option<(String, bool)> {
        Some(match self.target? {
            Target::AtLeast(bound) => (format!("≥ {bound}{}", self.unit), self.value >= bound),
            Target::AtMost(bound) => (format!("≤ {bound}{}", self.unit), self.value <= bound),
        })
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.figure())?;
        match self.verdict() {
            Some((target, true)) => write!(f, " (met {target})"),
            Some((target, false)) => write!(f, " (MISSED {target})"),
            None => Ok(()),
        }
    }
}
