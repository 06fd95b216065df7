//! Reads the replies to the commands of `if_held` as the type that the user asked for.

use redis::aio::ConnectionLike;
use redis::{Cmd, FromRedisValue, Pipeline, RedisFuture, Value};

use crate::error::{Error, ErrorKind, Result};

pub(super) async fn read<T: FromRedisValue>(commands: &Pipeline, replies: Vec<Value>) -> Result<T> {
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
