//! Replies, as the `redis` crate parses them from RESP2.

use redis::Value;

/// An error is its line without the leading `-`: "WRONGTYPE Operation against ...".
pub(crate) type Reply<T = Value> = Result<T, String>;

pub(crate) const SYNTAX_ERROR: &str = "ERR syntax error";

pub(crate) fn wrong_arity(command: &str) -> String {
    format!("ERR wrong number of arguments for '{command}' command")
}

pub(crate) fn bulk(bytes: impl Into<Vec<u8>>) -> Value {
    Value::BulkString(bytes.into())
}

pub(crate) fn bulk_or_nil(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Nil, bulk)
}

pub(crate) fn count(count: usize) -> Value {
    Value::Int(count as i64)
}

pub(crate) fn status(text: &str) -> Value {
    if text == "OK" { Value::Okay } else { Value::SimpleString(one_line(text)) }
}

pub(crate) fn error(message: &str) -> Value {
    // Only the crate's parser can make a `ServerError` of a known kind.
    let line = format!("-{}\r\n", one_line(message));
    redis::parse_redis_value(line.as_bytes()).expect("an error line parses")
}

fn one_line(text: &str) -> String {
    text.replace(['\r', '\n'], " ")
}
