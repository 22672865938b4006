//! Commands that the table lacks (modules, newer servers), as a shard's COMMAND describes them.

use std::sync::{Mutex, PoisonError};

use super::keys::{Begin, Extent, KeySpec, Keys, Writes};
use super::{Route, Spec, named};
use crate::resp::{Request, Value};

/// Learned rows last as long as the table's own, so their number is bounded.
const MAX_LEARNED: usize = 10_000;

/// Every row learned so far, so that learning one again costs no memory.
static KEPT: Mutex<Vec<&'static Spec>> = Mutex::new(Vec::new());

/// What one pool has learned, by lower-case name.
#[derive(Debug, Default)]
pub struct Learned(rustc_hash::FxHashMap<Vec<u8>, &'static Spec>);

impl Learned {
    /// As `lookup` does for the table.
    pub fn lookup(&self, request: &Request) -> Option<&'static Spec> {
        let name = Some(request.name()).filter(|name| !name.contains(&b'|'))?;
        let command = self.named(name)?;
        let word = request.arg(1).filter(|_| command.route == Route::Container);
        let name = word.map(|word| [command.name.as_bytes(), word].join(&b'|'));
        let subcommand = name.and_then(|name| named(&name).or_else(|| self.named(&name)));
        subcommand.or(Some(command))
    }

    /// Takes the member of the RESP2 reply to COMMAND INFO that describes `name`.
    pub fn learn(&mut self, name: &[u8], description: &Value) {
        let Some(command) = row(description) else {
            return;
        };
        let subcommands = members(description).get(9).map(members).unwrap_or_default();
        for spec in subcommands.iter().filter_map(row) {
            self.0.insert(spec.name.into(), spec);
        }
        // One that `rename-command` has renamed is described under its old name, and keeps its rules.
        let is_renamed = !name.eq_ignore_ascii_case(command.name.as_bytes());
        let original = named(command.name.as_bytes()).filter(|_| is_renamed);
        self.0
            .insert(name.to_ascii_lowercase(), original.unwrap_or(command));
    }

    fn named(&self, name: &[u8]) -> Option<&'static Spec> {
        let name = Some(name).filter(|name| name.len() <= Self::LONGEST_NAME_BYTES)?;
        self.0.get(&name.to_ascii_lowercase()).copied()
    }

    pub const LONGEST_NAME_BYTES: usize = 128;
}

fn row(description: &Value) -> Option<&'static Spec> {
    let [name, arity, flags, first, last, step, newer @ ..] = members(description) else {
        return None;
    };
    let name = str::from_utf8(text(name)?).ok()?.to_ascii_lowercase();
    let has = |flag: &str| {
        members(flags)
            .iter()
            .any(|v| text(v) == Some(flag.as_bytes()))
    };
    let specs = match newer.get(2) {
        Some(specs) => members(specs).iter().map(key_spec).collect(),
        None => plain_range(first, last, step),
    };
    // Some modules tell where their keys are only when they are shown a request.
    let specs = specs.filter(|specs| !has("movablekeys") || specs.iter().any(moves));
    let route = match &specs {
        _ if newer.get(3).is_some_and(|list| !members(list).is_empty()) => Route::Container,
        Some(specs) if !specs.is_empty() && has("blocking") => Route::Blocking,
        Some(specs) if !specs.is_empty() => Route::Keyed,
        _ => Route::SoleShard,
    };
    let touches_data = has("readonly") || has("write");
    let row = Spec {
        name: "",
        arity: number(arity)?,
        keys: Keys::None,
        writes: if has("readonly") {
            Writes::NoKey
        } else {
            Writes::EveryKey
        },
        route,
        // One that has no keys and touches no data may leave state on a shared connection.
        guarded: has("admin") || route == Route::SoleShard && (has("blocking") || !touches_data),
        survives_lua: false,
        may_garble: true,
    };
    keep(name, specs.unwrap_or_default(), row)
}

fn keep(name: String, specs: Vec<KeySpec>, row: Spec) -> Option<&'static Spec> {
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    let is_same = |known: &&&Spec| {
        known.name == name
            && known.writes == row.writes
            && matches!(known.keys, Keys::Described(known) if known == specs)
            && (known.arity, known.route, known.guarded) == (row.arity, row.route, row.guarded)
    };
    if let Some(known) = kept.iter().find(is_same) {
        return Some(known);
    }
    if kept.len() >= MAX_LEARNED {
        return None;
    }
    let (name, keys) = (name.leak(), Keys::Described(specs.leak()));
    kept.push(Box::leak(Box::new(Spec { name, keys, ..row })));
    kept.last().copied()
}

fn moves(spec: &KeySpec) -> bool {
    matches!(spec.begin, Begin::After { .. }) || matches!(spec.extent, Extent::Counted { .. })
}

/// Servers before Redis 7 give only the first key, the last and the step.
fn plain_range(first: &Value, last: &Value, step: &Value) -> Option<Vec<KeySpec>> {
    let (first, last): (i16, i16) = (number(first)?, number(last)?);
    if first == 0 {
        return Some(Vec::new());
    }
    let begin = Begin::At(first.try_into().ok()?);
    let last = if last < 0 { last } else { last - first };
    let (step, share) = (size(step)?, 1);
    let extent = Extent::Range { last, step, share };
    Some(vec![KeySpec { begin, extent }])
}

fn key_spec(spec: &Value) -> Option<KeySpec> {
    let (kind, detail) = typed(field(spec, "begin_search")?)?;
    let begin = match kind {
        b"index" => Begin::At(size(field(detail, "index")?)?),
        b"keyword" => Begin::After {
            keyword: text(field(detail, "keyword")?)?.to_vec(),
            from: number(field(detail, "startfrom")?)?,
        },
        _ => return None,
    };
    let (kind, detail) = typed(field(spec, "find_keys")?)?;
    let step = size(field(detail, "keystep")?)?;
    let extent = match kind {
        b"range" => Extent::Range {
            last: number(field(detail, "lastkey")?)?,
            step,
            share: size(field(detail, "limit")?)?,
        },
        b"keynum" => Extent::Counted {
            count: size(field(detail, "keynumidx")?)?,
            first: size(field(detail, "firstkey")?)?,
            step,
        },
        _ => return None,
    };
    Some(KeySpec { begin, extent })
}

fn typed(map: &Value) -> Option<(&[u8], &Value)> {
    Some((text(field(map, "type")?)?, field(map, "spec")?))
}

fn field<'a>(map: &'a Value, name: &str) -> Option<&'a Value> {
    let mut pairs = members(map).chunks_exact(2);
    pairs.find_map(|pair| (text(&pair[0])? == name.as_bytes()).then_some(&pair[1]))
}

fn members(value: &Value) -> &[Value] {
    match value {
        Value::Array(members) => members,
        _ => &[],
    }
}

fn text(value: &Value) -> Option<&[u8]> {
    match value {
        Value::BulkString(text) | Value::SimpleString(text) => Some(text),
        _ => None,
    }
}

fn number(value: &Value) -> Option<i16> {
    match value {
        Value::Integer(number) => i16::try_from(*number).ok(),
        _ => None,
    }
}

fn size(value: &Value) -> Option<usize> {
    number(value)?.try_into().ok()
}
