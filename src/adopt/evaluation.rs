//! Runs a call against one state of its lock, and finds what it would change. Only the end counts,
//! so a key may lack an expiry midway.

use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use super::call::{Call, Step};
use super::reply::{Refusal, Reply};
use super::sandbox;
use super::stage::{Notice, Stage};
use super::virtual_key::{Entry, VirtualKey};
use crate::lock::{MAX_VALUE_BYTES, Occupant};

/// What GET shows of a hold that no adopted key has made.
const OTHER_VALUE: Bytes = Bytes::from_static(b"(held through the proxy's lock commands)");

#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    Acquire(Bytes, Duration),
    /// Longer or shorter.
    SetTtl(Duration),
    /// Nothing changes, but the client learns that the hold is its own.
    Confirm,
    Release,
}

pub struct Evaluation {
    pub reply: Reply,
    pub effect: Effect,
    pub notices: Vec<Notice>,
    /// It went by the value, and not by the time left.
    pub rests_on_value: bool,
}

#[derive(Clone, Copy)]
pub struct Setting {
    pub now_ms: i64,
    pub max_ttl: Duration,
}

pub fn evaluate(
    call: &Call,
    occupant: Option<&Occupant>,
    setting: Setting,
) -> Result<Evaluation, Refusal> {
    let start = occupant.map(|occupant| Entry {
        value: (occupant.hold.as_ref()).map_or(OTHER_VALUE, |hold| hold.value.clone()),
        ttl_ms: occupant.ttl.map(|ttl| ttl.as_millis() as i64),
    });
    let (reply, stage) = run(call, start.clone(), setting, 0)?;
    if !stage.notices.is_empty() {
        stage.check_notices()?;
        let (other_reply, other) = run(call, start.clone(), setting, 1)?;
        let frames =
            |stage: &Stage| Vec::from_iter(stage.notices.iter().map(|it| it.1.frame().clone()));
        if (&reply, &stage.key.entry, frames(&stage))
            != (&other_reply, &other.key.entry, frames(&other))
        {
            return Err(Refusal::new(
                "the script goes by the reply to a command for the shards, which is sent only afterwards; send that command outside the script",
            ));
        }
    }
    let (key, is_adopted) = (stage.key, occupant.is_some_and(|it| it.hold.is_some()));
    let effect = match (start, key.entry) {
        (None, None) => Effect::Nothing,
        (None, Some(end)) if end.value.len() > MAX_VALUE_BYTES => {
            return Err(Refusal(format!(
                "a lock's value may have {MAX_VALUE_BYTES} bytes; if the key holds data, narrow the pattern"
            )));
        }
        (None, Some(end)) => Effect::Acquire(end.value, ttl_of(call, end.ttl_ms, setting)?),
        (Some(start), Some(end)) if start.value != end.value => {
            return Err(Refusal::new(
                "it is held, and a held lock's value cannot be changed; set it with NX, or if the key holds data, narrow the pattern",
            ));
        }
        (Some(start), Some(_)) if !key.was_expiry_written => {
            let is_own = key.was_value_read && call.steps.iter().any(|it| it.carries(&start.value));
            if is_own && is_adopted {
                Effect::Confirm
            } else {
                Effect::Nothing
            }
        }
        (Some(_), _) if !is_adopted => {
            return Err(Refusal::new(
                "it is held through LOCK, or by another program; only its holder or LOCKBREAK can change that",
            ));
        }
        (Some(_), Some(end)) => Effect::SetTtl(ttl_of(call, end.ttl_ms, setting)?),
        (Some(_), None) => Effect::Release,
    };
    Ok(Evaluation {
        reply,
        effect,
        notices: stage.notices,
        rests_on_value: key.was_value_read && !key.was_ttl_read,
    })
}

fn run(
    call: &Call,
    entry: Option<Entry>,
    setting: Setting,
    notice_reply: i64,
) -> Result<(Reply, Stage), Refusal> {
    let mut stage = Stage {
        key: VirtualKey {
            entry,
            now_ms: setting.now_ms,
            ..VirtualKey::default()
        },
        key_name: call.target.key.clone(),
        db: call.target.db,
        notice_reply,
        ..Stage::default()
    };
    let mut budget = sandbox::Budget::default();
    let mut run_step = |step: &Step| match step {
        Step::Command(spec, request) => {
            let args: SmallVec<[&[u8]; 6]> = request.args(2).collect();
            stage.key.run(spec.name, &args)
        }
        Step::Script(spec, request, Some(script)) => {
            let keys = spec.keys(request).len();
            let others = request
                .args(3)
                .take(keys)
                .filter(|key| call.target.key != *key);
            stage.other_keys = others.map(<[u8]>::to_vec).collect();
            stage.is_read_only = spec.only_reads();
            sandbox::run(script, request, keys, &mut stage, &mut budget)
        }
        Step::Script(.., None) => Ok(Reply::error(
            "NOSCRIPT No matching script. Please use EVAL.",
        )),
    };
    let reply = match &call.steps[..] {
        [only] if !call.is_transaction => run_step(only)?,
        steps => Reply::Array(steps.iter().map(run_step).collect::<Result<_, _>>()?),
    };
    Ok((reply, stage))
}

/// The client cannot learn that its ttl was cut, so none is.
fn ttl_of(call: &Call, ttl_ms: Option<i64>, setting: Setting) -> Result<Duration, Refusal> {
    let ttl = ttl_ms.map(|ms| Duration::from_millis(ms.unsigned_abs()));
    match ttl.or(call.target.pattern.default_ttl) {
        None => Err(Refusal::new(
            "a lock needs a ttl, and this would leave it with none; have the application give one, or set the pattern's default_ttl",
        )),
        Some(ttl) if ttl > setting.max_ttl => Err(Refusal(format!(
            "a ttl of {} ms is above locks.max_ttl ({} ms); have the application ask for less, or raise max_ttl",
            ttl.as_millis(),
            setting.max_ttl.as_millis()
        ))),
        Some(ttl) => Ok(ttl),
    }
}
