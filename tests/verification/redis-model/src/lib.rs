//! A deterministic model of Redis 7.0 on virtual time, with just enough to run distlock's scripts.
//!
//! It is stricter than Redis in one way: a script that touches a key outside its `KEYS` fails.
//! [`replay_on`] holds it to a real server.
//!
//! Lua orders keys that are tables or functions by their addresses, so a script that walks such keys
//! with `pairs` is not deterministic. Strings and numbers are safe.

mod commands;
mod hash;
mod keyspace;
mod numbers;
mod replay;
mod reply;
mod scripts;
mod server;
mod sorted_set;

use std::cell::RefCell;
use std::rc::Rc;

use redis::Value;

use commands::is;
use keyspace::Keyspace;
pub use replay::replay_on;
use reply::Reply;
use scripts::Scripts;
use server::Server;

/// One standalone server, empty at first.
pub struct Redis {
    server: Rc<RefCell<Server>>,
    scripts: Scripts,
}

/// A server's keys, with their deadlines, at one moment. The default has no keys.
#[derive(Clone, Default)]
pub struct Snapshot(Keyspace);

/// What a server has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Commands, those inside scripts too.
    pub commands: u64,
    /// Bytes in the arguments of writing commands, keys included, whether or not they took effect.
    pub bytes_written: u64,
}

impl Redis {
    pub fn new() -> Self {
        let server = Rc::default();
        Self { scripts: Scripts::new(&server), server }
    }

    /// One command at `now`, in microseconds since 1970. It never reads a real clock.
    pub fn execute(&mut self, now: u64, words: &[&[u8]]) -> Value {
        self.server.borrow_mut().begin_command(now);
        self.dispatch(words).unwrap_or_else(|message| reply::error(&message))
    }

    /// Channel and payload of each PUBLISH and SPUBLISH since the last call, in order.
    pub fn take_published(&mut self) -> Vec<(Vec<u8>, Vec<u8>)> {
        std::mem::take(&mut self.server.borrow_mut().published)
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.server.borrow().keys.clone())
    }

    /// Comes back with only the keys of `snapshot`, and with no script loaded. Deadlines are
    /// absolute, so the time since the snapshot counts against them. The rewrite of scripts, the
    /// count of work and what was published but not yet taken all stay.
    pub fn restart_from(&mut self, snapshot: Snapshot) {
        self.server.borrow_mut().keys = snapshot.0;
        self.scripts.flush();
    }

    /// Rewrites each script's source before it is compiled, to plant a bug. Its SHA1 stays that of
    /// the original. Scripts that are loaded already are rewritten too.
    pub fn rewrite_scripts(&mut self, rewrite: impl Fn(&str) -> String + 'static) {
        self.scripts.rewrite_with(Box::new(rewrite));
    }

    pub fn work(&self) -> Work {
        self.server.borrow().work
    }

    fn dispatch(&mut self, words: &[&[u8]]) -> Reply {
        let (name, args) = words.split_first().ok_or("ERR empty command")?;
        match args {
            [source, key_count, rest @ ..] if is(name, "eval") => {
                self.scripts.eval(source, key_count, rest)
            }
            [sha1, key_count, rest @ ..] if is(name, "evalsha") => {
                self.scripts.eval_sha(sha1, key_count, rest)
            }
            [action] if is(name, "script") && is(action, "flush") => {
                self.scripts.flush();
                Ok(Value::Okay)
            }
            _ => {
                let command = commands::find(name).ok_or_else(|| unknown_command(name, args))?;
                if !command.accepts(args) {
                    return Err(reply::wrong_arity(command.name));
                }
                command.run(&mut self.server.borrow_mut(), args)
            }
        }
    }
}

impl Default for Redis {
    fn default() -> Self {
        Self::new()
    }
}

fn unknown_command(name: &[u8], args: &[&[u8]]) -> String {
    let args: String = args.iter().map(|arg| format!("'{}' ", arg.escape_ascii())).collect();
    format!("ERR unknown command '{}', with args beginning with: {args}", name.escape_ascii())
}
