//! Waiting for replicas: promise F2, and `min_replicas`.

use std::time::Duration;

use redis::{Cmd, Value};

use super::fault::{self, Meaning};
use crate::error::{Error, Result};

/// How long a write waits for every replica, before it makes do with those that are required.
const BRIEFLY: Duration = Duration::from_millis(250);

/// The replicas of one primary.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Replicas {
    /// Or the server has no WAIT.
    None,
    Online(u32),
    /// Some are online, and the ACL refuses WAIT.
    Forbidden,
}

/// The wait that follows a write.
pub(super) struct Wait {
    online: u32,
    min_replicas: u32,
}

impl Wait {
    /// `None` if there is nobody to wait for.
    pub(super) fn new(replicas: Replicas, min_replicas: u32) -> Option<Self> {
        let online = match replicas {
            Replicas::None => 0,
            Replicas::Online(count) => count,
            Replicas::Forbidden => 1,
        };
        (online > 0 || min_replicas > 0).then_some(Self { online, min_replicas })
    }

    fn required(&self) -> u32 {
        self.min_replicas.max(1)
    }

    /// They give up in time for their answers to arrive within the call's `timeout`.
    pub(super) fn commands(&self, timeout: Duration) -> Vec<Cmd> {
        let wait = |replicas: u32, limit: Duration| {
            redis::cmd("WAIT").arg(replicas).arg(limit.as_millis().max(1) as u64).take()
        };
        let mut commands = Vec::new();
        if self.online > self.required() {
            commands.push(wait(self.online, BRIEFLY.min(timeout / 4)));
        }
        commands.push(wait(self.required(), timeout / 2));
        commands
    }

    /// Reads the last command's answer. After an error the primary has the write, and may lose it.
    pub(super) fn check(&self, answer: Value) -> Result<()> {
        let required = self.required();
        let error = match answer.extract_error() {
            Ok(Value::Int(reached)) if reached >= i64::from(required) => return Ok(()),
            Ok(_) => Error::unavailable(format!(
                "fewer than the {required} required replicas acknowledged the write in time"
            )),
            Err(error) => match fault::meaning(&error) {
                Meaning::Forbidden => wait_is_forbidden().caused_by(error),
                Meaning::Unsupported | Meaning::Rejected if self.min_replicas > 0 => {
                    Error::config("`min_replicas` needs WAIT, which Redis refused").caused_by(error)
                }
                _ => Error::unavailable("the replicas could not be waited for").caused_by(error),
            },
        };
        Err(error.unanswered())
    }
}

pub(super) fn wait_is_forbidden() -> Error {
    Error::config(
        "writes must reach Redis's replicas, and its ACL refuses WAIT; give this user +wait",
    )
}
