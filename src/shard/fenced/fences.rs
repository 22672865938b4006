//! Reads the locks and fences that come before a fenced command.

use std::time::Duration;

use crate::resp::{Request, encode, parse_integer};
use crate::shard::Refusal;

const MAX_NAME_BYTES: usize = 1024;
const MAX_LOCKS: usize = 64;
/// How far a fence may lead the proxy's fence clock: more than clocks are off, less than a typo.
const MAX_LEAD: Duration = Duration::from_secs(15 * 60);

pub struct Fences {
    /// Each name once, with its fence.
    pub list: Vec<(Vec<u8>, String)>,
    pub is_for_reading: bool,
}

impl Fences {
    /// The place of the first argument after the fences.
    pub fn command_start(request: &Request) -> Result<usize, Refusal> {
        let mut start = 3;
        if is_for_several(request) {
            let count = request.arg(1).and_then(parse_integer);
            let count = count.and_then(|count| usize::try_from(count).ok());
            let count = count.filter(|count| (1..=MAX_LOCKS).contains(count));
            let fault = || misuse(request, &format!("the count must be from 1 to {MAX_LOCKS}"));
            start = 2 + 2 * count.ok_or_else(fault)?;
        }
        if request.count() <= start {
            let verb = String::from_utf8_lossy(request.name()).to_lowercase();
            let fault = format!("wrong number of arguments for '{verb}' command");
            return Err(misuse(request, &fault));
        }
        Ok(start)
    }

    pub fn parse(request: &Request, fence_clock: u64) -> Result<Self, Refusal> {
        let (first, mut list) = (1 + usize::from(is_for_several(request)), Vec::new());
        for at in (first..Self::command_start(request)?).step_by(2) {
            let name = request.arg(at).unwrap_or_default();
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
                let fault = format!("a lock's name has 1 to {MAX_NAME_BYTES} bytes");
                return Err(misuse(request, &fault));
            }
            let fence = fence_at(request, at + 1, fence_clock)?.to_string();
            match list.iter().find(|(other, _)| other == name) {
                None => list.push((name.to_vec(), fence)),
                Some((_, same)) if *same == fence => {}
                Some(_) => return Err(misuse(request, "a name is given with two fences")),
            }
        }
        Ok(Self {
            list,
            is_for_reading: request.name().eq_ignore_ascii_case(b"FENCED_RO"),
        })
    }
}

fn fence_at(request: &Request, at: usize, fence_clock: u64) -> Result<u64, Refusal> {
    let fence = request.arg(at).and_then(parse_integer);
    let fence = fence.and_then(|fence| u64::try_from(fence).ok());
    let fence =
        fence.ok_or_else(|| misuse(request, "the fence must be the integer that LOCK gave"))?;
    if fence > fence_clock.saturating_add(MAX_LEAD.as_micros() as u64) {
        return Err(encode::error(format!(
            "ERR fence {fence} is far ahead of any that LOCK can have given, and would shut \
             out every holder"
        )));
    }
    Ok(fence)
}

fn is_for_several(request: &Request) -> bool {
    request.name().eq_ignore_ascii_case(b"FENCEDALL")
}

fn misuse(request: &Request, fault: &str) -> Refusal {
    let verb = String::from_utf8_lossy(request.name()).to_uppercase();
    let fences = match is_for_several(request) {
        true => "count name fence [name fence ...]",
        false => "name fence",
    };
    encode::error(format!(
        "ERR {fault}; the form is {verb} {fences} command [arg ...]"
    ))
}
