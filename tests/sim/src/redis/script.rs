//! EVAL and EVALSHA, in Lua 5.1 as in Redis.

use std::cell::RefCell;
use std::rc::Rc;

use mlua::{Function, Lua, MultiValue, Value};
use sha1::{Digest, Sha1};
use smallvec::SmallVec;

use super::{Reply, Store};

/// Text in a script, and what a mutation puts in its place.
pub type Patch = (&'static str, &'static str);

/// As in Redis, a script may neither make a global nor read a missing one.
const PRELUDE: &str = include_str!("prelude.lua");

/// Compiled once, and shared by all the servers of all the runs on a thread.
pub struct Scripts {
    lua: Lua,
    patch: Option<Patch>,
    compiled: RefCell<Vec<Script>>,
    /// Lent by the server whose script is running.
    store: Rc<RefCell<Store>>,
}

struct Script {
    text: Vec<u8>,
    sha: String,
    function: Function,
}

impl Scripts {
    pub fn new(patch: Option<Patch>) -> Self {
        let (lua, store) = (Lua::new(), Rc::default());
        install(&lua, &store).expect("the prelude runs");
        Self {
            lua,
            patch,
            compiled: RefCell::default(),
            store,
        }
    }

    /// `cache` is the server's own: the scripts that it has been sent.
    pub fn eval(&self, store: &mut Store, cache: &mut Vec<usize>, args: &[&[u8]]) -> Reply {
        let index = match args[0] {
            b"EVAL" => Some(self.compile(args[1])),
            _ => (cache.iter().copied())
                .find(|index| self.compiled.borrow()[*index].sha.as_bytes() == args[1]),
        };
        let Some(index) = index else {
            return Reply::Error("NOSCRIPT No matching script. Please use EVAL.".to_owned());
        };
        if !cache.contains(&index) {
            cache.push(index);
        }
        std::mem::swap(store, &mut self.store.borrow_mut());
        let reply = self.run(&self.compiled.borrow()[index].function, &args[3..]);
        std::mem::swap(store, &mut self.store.borrow_mut());
        reply.unwrap_or_else(|error| panic!("a script failed: {error}"))
    }

    fn run(&self, script: &Function, args: &[&[u8]]) -> mlua::Result<Reply> {
        let argv = self.lua.create_table_with_capacity(args.len(), 0)?;
        for arg in args {
            argv.raw_push(self.lua.create_string(arg)?)?;
        }
        from_lua(script.call(argv)?)
    }

    fn compile(&self, text: &[u8]) -> usize {
        let mut compiled = self.compiled.borrow_mut();
        if let Some(index) = compiled.iter().position(|script| script.text == text) {
            return index;
        }
        let mut source = format!("local ARGV = ... {}", String::from_utf8_lossy(text));
        if let Some((rule, mutation)) = self.patch {
            source = source.replace(rule, mutation);
        }
        compiled.push(Script {
            text: text.to_vec(),
            sha: hex::encode(Sha1::digest(text)),
            function: self.lua.load(source).into_function().expect("it compiles"),
        });
        compiled.len() - 1
    }
}

fn install(lua: &Lua, store: &Rc<RefCell<Store>>) -> mlua::Result<()> {
    let store = Rc::clone(store);
    let pcall = lua.create_function(move |lua, args: MultiValue| {
        let texts: SmallVec<[_; 8]> = args.iter().map(argument).collect();
        let args: SmallVec<[&[u8]; 8]> = texts.iter().map(|text| &text[..]).collect();
        to_lua(lua, store.borrow_mut().call(&args))
    })?;
    let sha1hex =
        lua.create_function(|_, text: Value| Ok(hex::encode(Sha1::digest(argument(&text)))))?;
    let unpack = lua.create_function(|lua, packed: Value| {
        let (packed, mut values) = (argument(&packed), MultiValue::new());
        let mut rest = &packed[..];
        while !rest.is_empty() {
            let value = rmpv::decode::read_value_ref(&mut rest).expect("it is MessagePack");
            values.push_back(unpacked(lua, &value)?);
        }
        Ok(values)
    })?;
    lua.load(PRELUDE).call((pcall, sha1hex, unpack))
}

fn argument(value: &Value) -> SmallVec<[u8; 64]> {
    match value {
        Value::String(text) => SmallVec::from_slice(&text.as_bytes()),
        Value::Integer(number) => number.to_string().into_bytes().into(),
        Value::Number(number) => number.to_string().into_bytes().into(),
        other => panic!("a command's argument is {other:?}"),
    }
}

fn unpacked(lua: &Lua, value: &rmpv::ValueRef<'_>) -> mlua::Result<Value> {
    Ok(match value {
        rmpv::ValueRef::String(text) => Value::String(lua.create_string(text.as_bytes())?),
        rmpv::ValueRef::Integer(number) => Value::Number(number.as_f64().unwrap_or_default()),
        rmpv::ValueRef::Array(items) => {
            let items: mlua::Result<Vec<_>> = items.iter().map(|it| unpacked(lua, it)).collect();
            Value::Table(lua.create_sequence_from(items?)?)
        }
        other => panic!("the model does not unpack {other}"),
    })
}

fn to_lua(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    Ok(match reply {
        Reply::Nil => Value::Boolean(false),
        Reply::Integer(number) => Value::Number(number as f64),
        Reply::Bulk(text) => Value::String(lua.create_string(text)?),
        Reply::Status(text) => Value::Table(lua.create_table_from([("ok", text)])?),
        Reply::Error(text) => Value::Table(lua.create_table_from([("err", text)])?),
        Reply::Array(items) => {
            let items: mlua::Result<Vec<_>> = items.into_iter().map(|it| to_lua(lua, it)).collect();
            Value::Table(lua.create_sequence_from(items?)?)
        }
    })
}

fn from_lua(value: Value) -> mlua::Result<Reply> {
    Ok(match value {
        Value::String(text) => Reply::Bulk(text.as_bytes().to_vec()),
        Value::Integer(number) => Reply::Integer(number),
        Value::Number(number) => Reply::Integer(number as i64),
        Value::Boolean(true) => Reply::Integer(1),
        Value::Table(table) => {
            let items = table.sequence_values().map(|item| from_lua(item?));
            let items: Vec<Reply> = items.collect::<mlua::Result<_>>()?;
            if !items.is_empty() {
                return Ok(Reply::Array(items));
            }
            let (error, status): (Option<_>, Option<_>) = (table.get("err")?, table.get("ok")?);
            (error.map(Reply::Error).or(status.map(Reply::Status))).unwrap_or(Reply::Array(items))
        }
        _ => Reply::Nil,
    })
}
