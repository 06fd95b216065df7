//! The state that commands work on, whether a client or a script sends them.

use crate::Work;
use crate::keyspace::Keyspace;

#[derive(Default)]
pub(crate) struct Server {
    pub(crate) keys: Keyspace,
    pub(crate) now_micros: u64,
    pub(crate) published: Vec<(Vec<u8>, Vec<u8>)>,
    pub(crate) work: Work,
}

impl Server {
    /// Moves the clock, which then stands still until the client's next command.
    pub(crate) fn begin_command(&mut self, now_micros: u64) {
        self.now_micros = now_micros;
        self.keys.expire_before(self.now_millis());
        self.work.commands += 1;
    }

    pub(crate) fn now_millis(&self) -> i64 {
        (self.now_micros / 1000) as i64
    }
}
