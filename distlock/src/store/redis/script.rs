//! Lua scripts, and one operation's call to one.

use std::sync::OnceLock;
use std::time::Duration;

use redis::{Arg, Cmd, RedisWrite, ToRedisArgs};

use crate::limits::FOREVER;

/// Joins the header, the prelude and the named files of `lua/` into a [`Script`]. Those in brackets go
/// before the prelude.
macro_rules! script {
    ($([$($early:literal),+],)? $($file:literal),+) => {
        $crate::store::redis::script::Script::new(concat!(
            include_str!("lua/header.lua"),
            $($(include_str!(concat!("lua/", $early, ".lua")),)+)?
            include_str!("lua/prelude.lua"),
            $(include_str!(concat!("lua/", $file, ".lua"))),+
        ))
    };
}
pub(super) use script;

pub(super) struct Script {
    pub(super) source: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    pub(super) const fn new(source: &'static str) -> Self {
        Self { source, hash: OnceLock::new() }
    }

    pub(super) fn hash(&self) -> &str {
        self.hash.get_or_init(|| redis::Script::new(self.source).get_hash().to_owned())
    }
}

/// One operation's share of a script's keys and arguments.
pub(super) struct Call {
    pub(super) script: &'static Script,
    /// Its name in the script's `ops`.
    op: &'static str,
    /// The keys, and then the arguments.
    words: Cmd,
    keys: usize,
    /// Of its data, and of its answer if that is known to be large.
    pub(super) bytes: usize,
    /// Of its first key. Only set in Cluster.
    pub(super) slot: u16,
    pub(super) needs_counter: bool,
    pub(super) may_take_lock: bool,
    /// Whether other calls reach its keys by another first key.
    pub(super) needs_hash_tags: bool,
    /// Set on renewals: how long to wait for the answer.
    pub(super) patience: Option<Duration>,
}

impl Call {
    pub(super) fn new(
        script: &'static Script,
        op: &'static str,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Self {
        let keys = keys.into_iter();
        let mut words =
            Cmd::with_capacity(6 + 2 * keys.size_hint().0, 144 + 56 * keys.size_hint().0);
        for key in keys {
            words.arg(key.as_ref());
        }
        let keys = words.args_iter().len();
        Self {
            script,
            op,
            words,
            keys,
            bytes: 0,
            slot: 0,
            needs_counter: false,
            may_take_lock: false,
            needs_hash_tags: false,
            patience: None,
        }
    }

    pub(super) fn patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    pub(super) fn arg(mut self, arg: impl ToRedisArgs) -> Self {
        self.words.arg(arg);
        self
    }

    /// Adds an argument that may be large.
    #[cfg(any(feature = "idempotency", feature = "queue"))]
    pub(super) fn data(mut self, data: &[u8]) -> Self {
        self.bytes += data.len();
        self.arg(data)
    }

    /// Adds a duration in milliseconds.
    pub(super) fn millis(self, duration: Duration) -> Self {
        self.arg(whole_millis(duration))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        words(&self.words).take(self.keys)
    }

    /// What a proxy or a Cluster routes it by.
    pub(super) fn first_key(&self) -> &[u8] {
        self.keys().next().unwrap_or_default()
    }

    pub(super) fn args(&self) -> impl Iterator<Item = &[u8]> {
        words(&self.words).skip(self.keys)
    }

    /// Whether the earlier call's keys begin with its own, as among a queue's calls. A lone key is always
    /// sent, because `take.lua` and `free.lua` read those by their position.
    pub(super) fn repeats_keys_of(&self, earlier: &Self) -> bool {
        self.keys > 1 && self.keys().eq(earlier.keys().take(self.keys))
    }

    /// Says how many keys and arguments it has, so that a script can pass over it.
    pub(super) fn write_args(&self, command: &mut Cmd, repeats_keys: bool) {
        let args = self.words.args_iter().len() - self.keys;
        let keys = if repeats_keys { 0 } else { self.keys };
        command.write_arg_fmt(format_args!("{} {keys} {args}", self.op));
        for word in self.args() {
            command.arg(word);
        }
    }
}

/// Rounded up, so that nothing ends or arrives early.
pub(super) fn whole_millis(duration: Duration) -> u64 {
    duration.min(FOREVER).as_nanos().div_ceil(1_000_000) as u64
}

pub(super) fn words(command: &Cmd) -> impl Iterator<Item = &[u8]> {
    command.args_iter().map(|arg| match arg {
        Arg::Simple(word) => word,
        // A scan's cursor, which starts at zero.
        _ => b"0",
    })
}
