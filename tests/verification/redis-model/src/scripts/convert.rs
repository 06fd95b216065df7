//! Conversions between Lua's values and Redis's arguments and replies.

use mlua::{FromLua, Lua, Table};
use redis::Value;

use crate::numbers::format_float;
use crate::reply;

/// Ends a table that contains itself. The `redis` crate parses nothing deeper.
const MAX_DEPTH: usize = 100;

/// An argument of `redis.call`, or `None` for a type that cannot be one.
pub(super) struct Word(Option<Vec<u8>>);

impl Word {
    pub(super) fn bytes(&self) -> Option<&[u8]> {
        self.0.as_deref()
    }
}

impl FromLua for Word {
    fn from_lua(value: mlua::Value, _: &Lua) -> mlua::Result<Self> {
        Ok(Self(match value {
            mlua::Value::String(string) => Some(string.as_bytes().to_vec()),
            other => as_number(&other).map(|number| format_float(number).into_bytes()),
        }))
    }
}

/// Lua 5.1 has only floats, though `mlua` presents the whole ones as integers.
pub(super) fn as_number(value: &mlua::Value) -> Option<f64> {
    match *value {
        mlua::Value::Integer(integer) => Some(integer as f64),
        mlua::Value::Number(number) => Some(number),
        _ => None,
    }
}

pub(super) fn to_lua(lua: &Lua, reply: Value) -> mlua::Result<mlua::Value> {
    Ok(match reply {
        Value::Nil => mlua::Value::Boolean(false),
        Value::Int(integer) => mlua::Value::Number(integer as f64),
        Value::BulkString(bytes) => mlua::Value::String(lua.create_string(bytes)?),
        Value::Okay => tagged(lua, "ok", "OK")?,
        Value::SimpleString(status) => tagged(lua, "ok", &status)?,
        Value::Array(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            for (index, item) in items.into_iter().enumerate() {
                table.raw_seti(index + 1, to_lua(lua, item)?)?;
            }
            mlua::Value::Table(table)
        }
        other => unreachable!("no command answers {other:?}"),
    })
}

/// `{ok = text}` or `{err = text}`.
pub(super) fn tagged(lua: &Lua, tag: &str, text: &str) -> mlua::Result<mlua::Value> {
    lua.create_table_from([(tag, text)]).map(mlua::Value::Table)
}

pub(super) fn to_reply(value: mlua::Value, depth: usize) -> mlua::Result<Value> {
    Ok(match value {
        mlua::Value::Boolean(true) => Value::Int(1),
        mlua::Value::Integer(integer) => Value::Int(integer),
        mlua::Value::Number(number) => Value::Int(truncate(number)),
        mlua::Value::String(string) => reply::bulk(&*string.as_bytes()),
        mlua::Value::Table(table) => table_to_reply(&table, depth)?,
        _ => Value::Nil,
    })
}

fn table_to_reply(table: &Table, depth: usize) -> mlua::Result<Value> {
    if depth == MAX_DEPTH {
        return Ok(reply::error("ERR reached lua stack limit"));
    }
    if let mlua::Value::String(message) = table.raw_get("err")? {
        return Ok(reply::error(&message.to_string_lossy()));
    }
    if let mlua::Value::String(status) = table.raw_get("ok")? {
        return Ok(reply::status(&status.to_string_lossy()));
    }
    let items = table.sequence_values().map(|item| to_reply(item?, depth + 1));
    items.collect::<mlua::Result<_>>().map(Value::Array)
}

/// A cast in C on x86-64, which gives the lowest integer for whatever does not fit.
pub(super) fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}
