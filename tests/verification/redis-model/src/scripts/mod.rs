//! The script cache, and EVAL and EVALSHA.

mod bridge;
mod convert;
mod msgpack;

use std::cell::RefCell;
use std::rc::Rc;

use mlua::{Function, Lua, LuaOptions, LuaString, StdLib, Table};

use crate::commands::is;
use crate::numbers::parse_integer;
use crate::reply::Reply;
use crate::server::Server;
use bridge::Bridge;

/// Marks `if_held`, which outside Cluster runs the user's commands without declaring their keys.
const RUNS_ANY_COMMAND: &str = "redis.pcall(unpack(ARGV";

type Rewrite = Box<dyn Fn(&str) -> String>;

pub(crate) struct Scripts {
    known: Vec<Script>,
    rewrite: Option<Rewrite>,
    bridge: Rc<Bridge>,
    globals: Table,
    runner: Function,
    lua: Lua,
}

struct Script {
    source: Vec<u8>,
    sha1: String,
    declares_keys: bool,
    /// SCRIPT FLUSH only clears this, so that nothing is compiled twice.
    is_loaded: bool,
    compiled: Option<Function>,
}

impl Scripts {
    pub(crate) fn new(server: &Rc<RefCell<Server>>) -> Self {
        Self::try_new(Rc::new(Bridge::new(server.clone()))).expect("the sandbox loads")
    }

    fn try_new(bridge: Rc<Bridge>) -> mlua::Result<Self> {
        // A script's `pcall` must not swallow a panic of the model.
        let options = LuaOptions::new().catch_rust_panics(false);
        let lua = Lua::new_with(StdLib::MATH | StdLib::STRING | StdLib::TABLE, options)?;
        let called = bridge.clone();
        let natives = (
            lua.create_function(move |lua, words| called.call(lua, words))?,
            lua.create_function(msgpack::pack)?,
            lua.create_function(msgpack::unpack)?,
        );
        let sandbox = lua.load(include_str!("sandbox.lua")).set_name("@sandbox");
        let (globals, runner) = sandbox.call(natives)?;
        Ok(Self { known: Vec::new(), rewrite: None, bridge, globals, runner, lua })
    }

    pub(crate) fn rewrite_with(&mut self, rewrite: Rewrite) {
        self.rewrite = Some(rewrite);
        self.known.iter_mut().for_each(|script| script.compiled = None);
    }

    pub(crate) fn flush(&mut self) {
        self.known.iter_mut().for_each(|script| script.is_loaded = false);
    }

    pub(crate) fn eval(&mut self, source: &[u8], key_count: &[u8], words: &[&[u8]]) -> Reply {
        let (keys, args) = words.split_at(parse_key_count(key_count, words)?);
        // Comparing sources is far cheaper than hashing one.
        let index = self.known.iter().position(|script| script.source == source);
        let index = index.unwrap_or_else(|| {
            self.known.push(Script::new(source));
            self.known.len() - 1
        });
        self.run(index, keys, args)
    }

    pub(crate) fn eval_sha(&mut self, sha1: &[u8], key_count: &[u8], words: &[&[u8]]) -> Reply {
        let (keys, args) = words.split_at(parse_key_count(key_count, words)?);
        let index = self.known.iter().position(|script| script.is_loaded && is(sha1, &script.sha1));
        self.run(index.ok_or("NOSCRIPT No matching script. Please use EVAL.")?, keys, args)
    }

    fn run(&mut self, index: usize, keys: &[&[u8]], args: &[&[u8]]) -> Reply {
        if self.known[index].compiled.is_none() {
            self.known[index].compiled = Some(self.compile(&self.known[index].source)?);
        }
        self.known[index].is_loaded = true;
        let script = &self.known[index];
        let strings =
            |words: &[&[u8]]| self.lua.create_sequence_from(words.iter().map(LuaString::wrap));
        let reply = self.bridge.confined_to(script.declares_keys.then_some(keys), || {
            let result =
                self.runner.call((script.compiled.as_ref(), strings(keys)?, strings(args)?))?;
            convert::to_reply(result, 0)
        })?;
        reply.map_err(|error| format!("ERR {error}"))
    }

    fn compile(&self, source: &[u8]) -> Reply<Function> {
        let rewritten =
            self.rewrite.as_ref().map(|rewrite| rewrite(&String::from_utf8_lossy(source)));
        let chunk = self.lua.load(rewritten.as_ref().map_or(source, String::as_bytes));
        let chunk = chunk.set_name("@user_script").set_environment(self.globals.clone());
        chunk.into_function().map_err(|error| {
            let reason = match error {
                mlua::Error::SyntaxError { message, .. } => message,
                other => other.to_string(),
            };
            format!("ERR Error compiling script (new function): {reason}")
        })
    }
}

impl Script {
    fn new(source: &[u8]) -> Self {
        Self {
            source: source.to_vec(),
            sha1: sha1_smol::Sha1::from(source).digest().to_string(),
            declares_keys: !str::from_utf8(source)
                .is_ok_and(|text| text.contains(RUNS_ANY_COMMAND)),
            is_loaded: false,
            compiled: None,
        }
    }
}

fn parse_key_count(key_count: &[u8], words: &[&[u8]]) -> Reply<usize> {
    match usize::try_from(parse_integer(key_count)?) {
        Ok(count) if count <= words.len() => Ok(count),
        Ok(_) => Err("ERR Number of keys can't be greater than number of args".into()),
        Err(_) => Err("ERR Number of keys can't be negative".into()),
    }
}
