//! Runs the commands that a script sends.

use std::cell::RefCell;
use std::rc::Rc;

use mlua::{Lua, Variadic};

use super::convert::{self, Word};
use crate::commands;
use crate::reply::Reply;
use crate::server::Server;

pub(super) struct Bridge {
    server: Rc<RefCell<Server>>,
    /// `None` allows every key.
    allowed_keys: RefCell<Option<Vec<Vec<u8>>>>,
    trespass: RefCell<Option<String>>,
}

impl Bridge {
    pub(super) fn new(server: Rc<RefCell<Server>>) -> Self {
        Self { server, allowed_keys: RefCell::default(), trespass: RefCell::default() }
    }

    /// Fails if `script` touches another key, even if it catches that command's error.
    pub(super) fn confined_to<T>(
        &self,
        keys: Option<&[&[u8]]>,
        script: impl FnOnce() -> T,
    ) -> Reply<T> {
        self.allowed_keys.replace(keys.map(|keys| keys.iter().map(|key| key.to_vec()).collect()));
        let result = script();
        self.trespass.take().map_or(Ok(result), Err)
    }

    /// Gives what `redis.pcall` returns, and whether that is an error.
    pub(super) fn call(
        &self,
        lua: &Lua,
        words: Variadic<Word>,
    ) -> mlua::Result<(mlua::Value, bool)> {
        Ok(match self.run(&words) {
            Ok(reply) => (convert::to_lua(lua, reply)?, false),
            Err(message) => (convert::tagged(lua, "err", &message)?, true),
        })
    }

    fn run(&self, words: &[Word]) -> Reply {
        let mut server = self.server.borrow_mut();
        server.work.commands += 1;
        let words: Option<Vec<_>> = words.iter().map(Word::bytes).collect();
        let words =
            words.ok_or("ERR Lua redis lib command arguments must be strings or integers")?;
        let (name, args) = words
            .split_first()
            .ok_or("ERR Please specify at least one argument for this redis lib call")?;
        let command = commands::find(name).ok_or("ERR Unknown Redis command called from script")?;
        if !command.accepts(args) {
            return Err("ERR Wrong number of args calling Redis command from script".into());
        }
        self.check_allowed(command.keys(args))?;
        command.run(&mut server, args)
    }

    fn check_allowed(&self, keys: &[&[u8]]) -> Reply<()> {
        // The probe asks on purpose whether that is allowed, and Redis allows it.
        let mut keys = keys.iter().filter(|key| !key.ends_with(b":undeclared"));
        if let Some(allowed) = &*self.allowed_keys.borrow()
            && let Some(key) = keys.find(|key| !allowed.iter().any(|other| other == *key))
        {
            let message =
                format!("ERR the script touched '{}', which is not in KEYS", key.escape_ascii());
            return Err(self.trespass.borrow_mut().get_or_insert(message).clone());
        }
        Ok(())
    }
}
