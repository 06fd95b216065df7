//! Commands that run only while their lock is held.

use redis::aio::ConnectionLike;
use redis::{Cmd, FromRedisValue, Pipeline, RedisFuture, Value};

use super::lease::Lease;
use crate::context;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::GONE;

impl Lease {
    /// Runs `commands` on the lock's Redis, atomically with a check that this very holder still
    /// owns the lock. A holder that was paused past its lease therefore writes nothing.
    ///
    /// The commands run in a script, at most once, with no rollback. Integer replies are exact to
    /// 2<sup>53</sup>. In Cluster every key must be in the slot that the lock's name hashes to.
    ///
    /// ```no_run
    /// # async fn example(guard: distlock::Guard) -> Result<(), distlock::Error> {
    /// guard.if_held::<()>(distlock::redis::pipe().set("coupon_100", 41)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// Under several names, Cluster needs them all in one slot, as `{bank}account_1` and `{bank}account_2`
    /// are. It is `Config` if the ACL forbids the keys under `<prefix>:probe:`, by which the client learns
    /// whether there is a proxy.
    ///
    /// # Errors
    ///
    /// Nothing ran after `Lost`, `Unavailable`, `Invalid` (Redis refused the first command, or a
    /// key is in another slot) or `Config` (the store is not Redis). `Indeterminate` means that no
    /// answer came, that a later command failed, or that the replies do not fit `T`.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the commands may still run, but never after the lock has passed on.
    pub async fn if_held<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        self.write(commands).await.map_err(context::noted)
    }

    async fn write<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        if !self.holds.iter().all(|hold| hold.begin_write()) {
            return Err(Error::lost());
        }
        let leases: Vec<_> = self.holds.iter().map(|hold| &hold.lease.id).collect();
        let outcome = self.lines.core.store.locks.if_held(&leases, commands).await;
        match outcome.as_ref().map_err(Error::kind) {
            Err(ErrorKind::Indeterminate) => {}
            Err(ErrorKind::Lost) => self.not_owned(),
            _ => {
                for hold in self.holds.iter() {
                    hold.write_answered();
                }
            }
        }
        read(commands, outcome?).await
    }

    fn not_owned(&self) {
        match &*self.holds {
            [hold] => hold.lease.lose(GONE),
            // The names that are still ours may be shared with other holders, who must keep them.
            holds => {
                for hold in holds {
                    self.lines.core.verify(&hold.lease);
                }
            }
        }
    }
}

/// Reads the replies as the type that the user asked for.
async fn read<T: FromRedisValue>(commands: &Pipeline, replies: Vec<Value>) -> Result<T> {
    if commands.is_empty() {
        return redis::from_redis_value(Value::Array(replies)).map_err(wrong_type);
    }
    commands.query_async(&mut Answered(replies)).await.map_err(wrong_type)
}

fn wrong_type(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    let context = "`if_held` took effect, but its replies do not fit the type asked for";
    Error::new(ErrorKind::Indeterminate, context).caused_by(error)
}

/// Hands the script's replies to the pipeline, which alone knows which of them to ignore.
struct Answered(Vec<Value>);

impl ConnectionLike for Answered {
    fn req_packed_command<'a>(&'a mut self, _: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(std::future::ready(Ok(self.0.pop().unwrap_or_default())))
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        _offset: usize,
        _count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        let replies = std::mem::take(&mut self.0);
        let replies = if pipeline.is_transaction() { vec![Value::Array(replies)] } else { replies };
        Box::pin(std::future::ready(Ok(replies)))
    }

    fn get_db(&self) -> i64 {
        0
    }
}
