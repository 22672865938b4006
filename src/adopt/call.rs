//! Which requests are for an adopted key, and what is kept of them until they run.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::reply::Refusal;
use super::scripts::{self, Script};
use super::virtual_key;
use crate::command::{Route, Spec};
use crate::config::Pattern;
use crate::lock::{MAX_NAME_BYTES, Watched};
use crate::metrics::PoolMetrics;
use crate::resp::{Protocol, Request, encode};

/// A call runs in one go on its worker, so all that goes into it is small.
const MAX_REQUEST_BYTES: usize = 64 * 1024;
const MAX_ARGUMENTS: usize = 256;
const MAX_STEPS: usize = 16;

/// The first of a request's keys that is adopted, and its pattern.
#[inline]
pub fn adopted_key<'a>(
    patterns: &'a [Arc<Pattern>],
    spec: &Spec,
    request: &'a Request,
) -> Option<(&'a [u8], &'a Arc<Pattern>)> {
    let with_pattern = |index| {
        let key = request.arg(index)?;
        Some((key, pattern_of(patterns, key)?))
    };
    match spec.only_key() {
        Some(index) => with_pattern(index),
        None => spec.keys(request).into_iter().find_map(with_pattern),
    }
}

#[inline]
fn pattern_of<'a>(patterns: &'a [Arc<Pattern>], key: &[u8]) -> Option<&'a Arc<Pattern>> {
    (patterns.iter()).find(|pattern| pattern.glob.matches(key))
}

/// An adopted key, and the lock that it stands for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub key: Bytes,
    pub db: u32,
    is_in_home_db: bool,
    pub name: Vec<u8>,
    pub pattern: Arc<Pattern>,
}

impl Target {
    pub fn new(key: &[u8], pattern: &Arc<Pattern>, db: u32, home_db: u32) -> Self {
        // Enough of a key that is too long is kept to refuse it.
        let key = &key[..key.len().min(pattern.strip.len() + MAX_NAME_BYTES + 1)];
        let mut name = match db == home_db {
            true => Vec::new(),
            false => format!("db{db}:").into_bytes(),
        };
        name.extend_from_slice(key.get(pattern.strip.len()..).unwrap_or_default());
        Self {
            key: Bytes::copy_from_slice(key),
            db,
            is_in_home_db: db == home_db,
            name,
            pattern: Arc::clone(pattern),
        }
    }

    /// The reply for what cannot be served. Libraries hide errors, so it is counted and logged too.
    pub fn refuse(&self, metrics: &PoolMetrics, prefix: &str, fault: &str) -> Bytes {
        let key = encode::quoted(&self.key);
        let pattern = encode::quoted(self.pattern.text.as_bytes());
        let text =
            format!("the key {key} is a lock, by the pattern {pattern} in locks.adopt: {fault}");
        metrics.locks.adopted_refusals.increment();
        tracing::warn!("pool {} refused a command, as {text}", metrics.name);
        encode::error(format!("{prefix} {text}"))
    }

    /// Whether a request can be served that has this key among its own.
    pub fn check(
        &self,
        patterns: &[Arc<Pattern>],
        spec: &Spec,
        request: &Request,
    ) -> Result<(), Refusal> {
        let keys = spec
            .keys(request)
            .into_iter()
            .filter_map(|index| request.arg(index));
        let mut others = keys.filter(|key| *key != self.key);
        let is_script = spec.name.starts_with("eval");
        let fault = if self.pattern.is_paused {
            "the pattern is paused; try again when `paused` has been taken off it".to_owned()
        } else if !(1..=MAX_NAME_BYTES).contains(&self.name.len()) {
            format!("a lock's name must have 1 to {MAX_NAME_BYTES} bytes; use another key")
        } else if self.is_in_home_db && starts_with_database(&self.name) {
            "names that start with db<number>: are for the locks of other databases; use another key".to_owned()
        } else if !is_script
            && !virtual_key::serves(spec.name)
            && !matches!(spec.route, Route::Transaction(_))
        {
            return Err(virtual_key::not_served(spec.name.as_bytes()));
        } else if request.frame().len() > MAX_REQUEST_BYTES || request.count() > MAX_ARGUMENTS {
            format!(
                "a command on a lock may have {MAX_ARGUMENTS} arguments and {MAX_REQUEST_BYTES} bytes; \
                 if the key holds data, narrow the pattern"
            )
        } else if let Some(other) =
            others.find(|key| !is_script || pattern_of(patterns, key).is_some())
        {
            format!(
                "it cannot be used in one step with {}; send a command for each key, or use LOCKALL",
                encode::quoted(other)
            )
        } else {
            return Ok(());
        };
        Err(Refusal(fault))
    }
}

fn starts_with_database(name: &[u8]) -> bool {
    name.strip_prefix(b"db").is_some_and(|rest| {
        let digits = rest.iter().take_while(|it| it.is_ascii_digit()).count();
        digits > 0 && rest.get(digits) == Some(&b':')
    })
}

#[derive(Debug)]
pub enum Step {
    Command(&'static Spec, Request),
    /// With no script if its SHA-1 is not known here.
    Script(&'static Spec, Request, Option<Arc<Script>>),
}

impl Step {
    /// For a request that has passed [`Target::check`].
    pub fn new(spec: &'static Spec, request: Request) -> Self {
        let (request, name) = (request.detached(), spec.name);
        let first = request.arg(1).unwrap_or_default();
        let script = match name {
            "eval" | "eval_ro" => Some(scripts::load(first)),
            "evalsha" | "evalsha_ro" => scripts::find(first),
            _ => return Self::Command(spec, request),
        };
        Self::Script(spec, request, script)
    }

    pub fn parts(&self) -> (&'static Spec, &Request) {
        let (Self::Command(spec, request) | Self::Script(spec, request, _)) = self;
        (spec, request)
    }

    /// Whether the client has sent this value along, and so may take the lock for its own.
    pub(super) fn carries(&self, value: &[u8]) -> bool {
        match self {
            Self::Command(_, request) => request.args(2).any(|arg| arg == value),
            Self::Script(_, request, _) => request.args(3).any(|arg| arg == value),
        }
    }
}

/// What runs on one lock at one instant: a command, a script or a transaction.
#[derive(Debug)]
pub struct Call {
    pub target: Target,
    pub steps: Vec<Step>,
    pub is_transaction: bool,
    /// What WATCH found.
    pub watched: Option<Watched>,
    pub protocol: Protocol,
    /// The OWNER of a hold that it makes.
    pub label: Rc<[u8]>,
    /// It was sent before its client could learn that an earlier command has an unknown outcome.
    pub is_unaware: Rc<Cell<bool>>,
}

impl Call {
    pub fn new(target: Target, protocol: Protocol, label: &Rc<[u8]>) -> Self {
        Self {
            target,
            steps: Vec::with_capacity(1),
            is_transaction: false,
            watched: None,
            protocol,
            label: Rc::clone(label),
            is_unaware: Rc::default(),
        }
    }

    pub fn add(&mut self, step: Step) -> Result<(), Refusal> {
        if self.steps.len() == MAX_STEPS {
            return Err(Refusal(format!(
                "a transaction on a lock may have {MAX_STEPS} commands; send fewer"
            )));
        }
        self.steps.push(step);
        Ok(())
    }
}
