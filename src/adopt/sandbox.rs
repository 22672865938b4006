//! Runs a client's Lua on its worker's thread, so within tight limits. `sandbox.lua` has what a
//! script can see.
//!
//! Garbage is never collected: the interpreter is replaced when it has grown. So the limit on
//! memory also bounds all that a script can build, and no collection is paid for by a neighbour.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use mlua::chunk::ChunkMode;
use mlua::{Function, HookTriggers, Lua, LuaOptions, RegistryKey, StdLib, Table, Value, VmState};
use rustc_hash::FxHashMap;
use sha1::{Digest, Sha1};
use smallvec::SmallVec;

use super::reply::{Refusal, Reply};
use super::scripts::{Script, Sha};
use super::stage::Stage;
use crate::resp::{Request, encode};

const PRELUDE: &str = include_str!("sandbox.lua");

const MAX_INSTRUCTIONS: u32 = 20_000;
/// Few, since one comparison of long strings can take milliseconds.
const INSTRUCTIONS_PER_CHECK: u32 = 4;
/// Some instructions copy long strings, so time is counted too.
const MAX_TIME: Duration = Duration::from_millis(4);
/// A thread that the system has set aside for a while is charged only this for it.
const MAX_TIME_PER_CHECK: Duration = Duration::from_millis(1);
/// Of searches, repetitions and hashing, in bytes looked at.
const MAX_STEPS: f64 = 1e6;
const MAX_SCRIPT_MEMORY: usize = 256 * 1024;
const MAX_IDLE_MEMORY: usize = 256 * 1024;
const MAX_CALL_ARGUMENTS: usize = 32;
const MAX_CALL_BYTES: usize = 8 * 1024;
const MAX_REPLY_DEPTH: usize = 8;
const MAX_REPLY_BYTES: usize = 64 * 1024;
/// What each value in a reply counts for, beyond its text.
const BYTES_PER_VALUE: usize = 64;

thread_local! {
    static SANDBOX: Cell<Option<Sandbox>> = const { Cell::new(None) };
}

/// What the scripts of one call have used.
#[derive(Default)]
pub struct Budget {
    instructions: u32,
    time: Duration,
    checked_at: Option<Instant>,
    steps: f64,
}

/// The first `keys` arguments after the script and their count are its KEYS.
pub fn run(
    script: &Script,
    request: &Request,
    keys: usize,
    stage: &mut Stage,
    budget: &mut Budget,
) -> Result<Reply, Refusal> {
    let mut sandbox = SANDBOX.take().map_or_else(Sandbox::new, Ok)?;
    let mut swap = |shared: &mut Shared| {
        std::mem::swap(stage, &mut shared.stage);
        std::mem::swap(budget, &mut shared.budget);
    };
    swap(&mut sandbox.shared.borrow_mut());
    let reply = sandbox.run(script, request, keys);
    swap(&mut sandbox.shared.borrow_mut());
    if let Some(refusal) = sandbox.shared.borrow_mut().refusal.take() {
        return Err(refusal);
    }
    if reply.is_ok() && sandbox.lua.used_memory() <= MAX_IDLE_MEMORY {
        SANDBOX.set(Some(sandbox));
    }
    reply
}

struct Sandbox {
    compiled: FxHashMap<Sha, RegistryKey>,
    runner: Function,
    shared: Rc<RefCell<Shared>>,
    lua: Lua,
}

/// Lent by the call whose script is running.
#[derive(Default)]
struct Shared {
    stage: Stage,
    budget: Budget,
    /// What ended the script, whatever the script made of that.
    refusal: Option<Refusal>,
}

impl Shared {
    fn stop<T>(&mut self, refusal: Refusal) -> mlua::Result<T> {
        self.refusal.get_or_insert(refusal);
        Err(mlua::Error::runtime("stopped"))
    }

    fn count_instructions(&mut self) -> mlua::Result<VmState> {
        let (budget, now) = (&mut self.budget, Instant::now());
        let since = budget.checked_at.replace(now).unwrap_or(now);
        budget.time += (now - since).min(MAX_TIME_PER_CHECK);
        budget.instructions += INSTRUCTIONS_PER_CHECK;
        match budget.instructions > MAX_INSTRUCTIONS || budget.time >= MAX_TIME {
            true => self.stop(over_limit("runs for too long")),
            false => Ok(VmState::Continue),
        }
    }

    fn spend(&mut self, steps: f64) -> mlua::Result<()> {
        // As a count for `string.rep`, a huge negative number wraps round.
        self.budget.steps += steps.abs();
        match self.budget.steps <= MAX_STEPS {
            true => Ok(()),
            false => self.stop(over_limit("does too much work on strings")),
        }
    }

    fn call_redis(&mut self, lua: &Lua, args: &Table, count: usize) -> mlua::Result<Value> {
        let (mut bytes, mut ends) = (SmallVec::<[u8; 256]>::new(), SmallVec::<[usize; 8]>::new());
        for index in 1..=count {
            let mut add = |text: &[u8]| {
                let fits =
                    index <= MAX_CALL_ARGUMENTS && bytes.len() + text.len() <= MAX_CALL_BYTES;
                fits.then(|| bytes.extend_from_slice(text))
            };
            let added = match args.raw_get(index)? {
                Value::String(text) => add(&text.as_bytes()),
                Value::Integer(number) => add(itoa::Buffer::new().format(number).as_bytes()),
                Value::Number(number) => add(number.to_string().as_bytes()),
                _ => {
                    let fault = "ERR Lua redis lib command arguments must be strings or integers";
                    return to_lua(lua, &Reply::error(fault));
                }
            };
            if added.is_none() {
                return self.stop(over_limit("sends too large a command"));
            }
            ends.push(bytes.len());
        }
        let starts = [0].into_iter().chain(ends.iter().copied());
        let args: SmallVec<[&[u8]; 8]> = starts
            .zip(&ends)
            .map(|(start, end)| &bytes[start..*end])
            .collect();
        match self.stage.call(&args) {
            Ok(reply) => to_lua(lua, &reply),
            Err(refusal) => self.stop(refusal),
        }
    }
}

impl Sandbox {
    fn new() -> Result<Self, Refusal> {
        let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH;
        let lua = Lua::new_with(libraries, LuaOptions::new())?;
        lua.gc_stop();
        let shared = Rc::<RefCell<Shared>>::default();
        let [for_call, for_hash, for_refuse, for_spend, for_hook] =
            [(); 5].map(|()| Rc::clone(&shared));
        let call_redis = lua.create_function(move |lua, (args, count): (Table, usize)| {
            for_call.borrow_mut().call_redis(lua, &args, count)
        })?;
        let sha1hex = lua.create_function(move |_, text: mlua::LuaString| {
            for_hash.borrow_mut().spend(text.as_bytes().len() as f64)?;
            Ok(hex::encode(Sha1::digest(text.as_bytes())))
        })?;
        let refuse = lua.create_function(move |_, name: mlua::LuaString| {
            for_refuse.borrow_mut().stop::<()>(Refusal(format!(
                "the script uses {}, which scripts on locks do not have; do without it, or narrow the pattern",
                encode::quoted(&name.as_bytes())
            )))
        })?;
        let spend = lua.create_function(move |_, steps| for_spend.borrow_mut().spend(steps))?;
        let runner =
            (lua.load(PRELUDE).set_name("=sandbox")).call((call_redis, sha1hex, refuse, spend))?;
        let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_CHECK);
        lua.set_global_hook(triggers, move |_, _| {
            for_hook.borrow_mut().count_instructions()
        })?;
        Ok(Self {
            compiled: FxHashMap::default(),
            runner,
            shared,
            lua,
        })
    }

    fn run(&mut self, script: &Script, request: &Request, keys: usize) -> Result<Reply, Refusal> {
        let lua = &self.lua;
        let function: Function = match self.compiled.get(&script.sha) {
            Some(key) => lua.registry_value(key)?,
            None => match compile(lua, script)? {
                Ok(function) => {
                    self.compiled
                        .insert(script.sha, lua.create_registry_value(&function)?);
                    function
                }
                Err(reply) => return Ok(reply),
            },
        };
        let list = |first: usize, count: usize| {
            let list = lua.create_table_with_capacity(count, 0)?;
            for (index, arg) in request.args(first).take(count).enumerate() {
                list.raw_set(index + 1, lua.create_string(arg)?)?;
            }
            Ok::<_, mlua::Error>(list)
        };
        let (keys, arguments) = (
            list(3, keys)?,
            list(3 + keys, request.args(3 + keys).len())?,
        );
        lua.set_memory_limit(lua.used_memory() + MAX_SCRIPT_MEMORY)?;
        let ended = self
            .runner
            .call::<(bool, Value)>((function, keys, arguments));
        lua.set_memory_limit(0)?;
        let (is_ok, value) = ended?;
        let mut room = MAX_REPLY_BYTES;
        let reply = match value {
            Value::Error(error) => return Err((*error).into()),
            value => from_lua(value, MAX_REPLY_DEPTH, &mut room)?,
        };
        let text = match reply {
            reply if is_ok => return Ok(reply),
            Reply::Bulk(text) if text == "not enough memory" => return Err(out_of_memory()),
            Reply::Bulk(text) => [&b"ERR "[..], &text].concat(),
            Reply::Error(text) => text.to_vec(),
            _ => b"ERR the script failed".to_vec(),
        };
        let sha = hex::encode(script.sha);
        Ok(Reply::Error(
            [&text, &b" script: "[..], sha.as_bytes()].concat().into(),
        ))
    }
}

/// The inner error is the reply for a script with a syntax error.
fn compile(lua: &Lua, script: &Script) -> Result<Result<Function, Reply>, Refusal> {
    let too_long = || over_limit("is too long");
    let text = script.text.as_deref().ok_or_else(too_long)?;
    if text.starts_with(b"#!") {
        return Err(Refusal::new(
            "a script on a lock cannot have flags; remove its first line",
        ));
    }
    let chunk = lua
        .load(text)
        .set_name("@user_script")
        .set_mode(ChunkMode::Text);
    Ok(chunk.into_function().map_err(|error| {
        let fault = match error {
            mlua::Error::SyntaxError { message, .. } => message,
            other => other.to_string(),
        };
        Reply::error(format!(
            "ERR Error compiling script (new function): {fault}"
        ))
    }))
}

fn to_lua(lua: &Lua, reply: &Reply) -> mlua::Result<Value> {
    let tagged = |tag, text| lua.create_table_from([(tag, lua.create_string(text)?)]);
    Ok(match reply {
        Reply::Nil | Reply::Aborted => Value::Boolean(false),
        Reply::Integer(number) => Value::Number(*number as f64),
        Reply::Bulk(text) => Value::String(lua.create_string(text)?),
        Reply::Status(text) => Value::Table(tagged("ok", text)?),
        Reply::Error(text) => Value::Table(tagged("err", text)?),
        Reply::Array(items) => {
            let list = lua.create_table()?;
            items
                .iter()
                .try_for_each(|item| list.raw_push(to_lua(lua, item)?))?;
            Value::Table(list)
        }
    })
}

/// A table may hold itself, so `depth` and `room` are what ends this.
fn from_lua(value: Value, depth: usize, room: &mut usize) -> Result<Reply, Refusal> {
    let too_large = || over_limit("gives too large a reply");
    let length = value.as_string().map_or(0, |text| text.as_bytes().len());
    *room = room
        .checked_sub(BYTES_PER_VALUE + length)
        .ok_or_else(too_large)?;
    let table = match value {
        Value::String(text) => return Ok(Reply::Bulk(Bytes::copy_from_slice(&text.as_bytes()))),
        Value::Integer(number) => return Ok(Reply::Integer(number)),
        Value::Number(number) => return Ok(Reply::Integer(number as i64)),
        Value::Boolean(true) => return Ok(Reply::Integer(1)),
        Value::Table(table) => table,
        _ => return Ok(Reply::Nil),
    };
    let depth = depth.checked_sub(1).ok_or_else(too_large)?;
    for (tag, reply) in [
        ("err", Reply::Error as fn(Bytes) -> Reply),
        ("ok", Reply::Status),
    ] {
        if let text @ Value::String(_) = table.raw_get(tag)?
            && let Reply::Bulk(text) = from_lua(text, depth, room)?
        {
            return Ok(reply(text));
        }
    }
    for tag in ["double", "big_number", "verbatim_string", "map", "set"] {
        if !table.raw_get::<Value>(tag)?.is_nil() {
            return Err(Refusal::new(
                "a script on a lock cannot reply with RESP3's types; use RESP2's",
            ));
        }
    }
    let mut items = Vec::new();
    loop {
        match table.raw_get(items.len() + 1)? {
            Value::Nil => return Ok(Reply::Array(items)),
            item => items.push(from_lua(item, depth, room)?),
        }
    }
}

fn over_limit(fault: &str) -> Refusal {
    Refusal(format!(
        "the script {fault} for one that the proxy runs itself; keep scripts on locks small, or narrow the pattern"
    ))
}

fn out_of_memory() -> Refusal {
    over_limit("needs too much memory")
}

impl From<mlua::Error> for Refusal {
    fn from(error: mlua::Error) -> Self {
        match error {
            mlua::Error::MemoryError(_) => out_of_memory(),
            mlua::Error::CallbackError { cause, .. } => (*cause).clone().into(),
            other => Self(format!(
                "the script could not be run ({other}); mend it, or narrow the pattern"
            )),
        }
    }
}
