//! Commands on strings.

use redis::Value;

use super::{Args, general, is};
use crate::numbers::{add, parse_integer};
use crate::reply::{Reply, SYNTAX_ERROR, bulk_or_nil};
use crate::server::Server;

pub(super) fn get(server: &mut Server, args: Args) -> Reply {
    server.keys.string(args[0]).map(bulk_or_nil)
}

pub(super) fn mget(server: &mut Server, args: Args) -> Reply {
    let values = args.iter().map(|key| bulk_or_nil(server.keys.string(key).unwrap_or(None)));
    Ok(Value::Array(values.collect()))
}

pub(super) fn set(server: &mut Server, args: Args) -> Reply {
    let (mut only_if_new, mut ttl) = (false, None);
    let mut options = args[2..].iter();
    while let Some(option) = options.next() {
        match option {
            _ if is(option, "nx") => only_if_new = true,
            _ if is(option, "px") => ttl = Some(options.next().ok_or(SYNTAX_ERROR)?),
            _ => return Err(SYNTAX_ERROR.into()),
        }
    }
    let deadline = ttl.map(|ttl| deadline_after(server, ttl)).transpose()?;
    if only_if_new && server.keys.contains(args[0]) {
        return Ok(Value::Nil);
    }
    server.keys.set_string(args[0], args[1].to_vec());
    server.keys.set_deadline(args[0], deadline);
    Ok(Value::Okay)
}

/// As in Redis 8.4, with one of the conditions on the value.
pub(super) fn delex(server: &mut Server, args: Args) -> Reply {
    if !is(args[1], "ifeq") && !is(args[1], "ifne") {
        return Err(SYNTAX_ERROR.into());
    }
    match server.keys.string(args[0])? {
        Some(value) if (value == args[2]) == is(args[1], "ifeq") => {
            general::del(server, &args[..1])
        }
        _ => Ok(Value::Int(0)),
    }
}

fn deadline_after(server: &Server, ttl: &[u8]) -> Reply<i64> {
    let ttl = parse_integer(ttl)?;
    let deadline = server.now_millis().checked_add(ttl).filter(|_| ttl > 0);
    deadline.ok_or_else(|| "ERR invalid expire time in 'set' command".into())
}

pub(super) fn incrby(server: &mut Server, args: Args) -> Reply {
    let increment = parse_integer(args[1])?;
    let sum = add(server.keys.string(args[0])?.map_or(Ok(0), parse_integer)?, increment)?;
    server.keys.set_string(args[0], sum.to_string().into_bytes());
    Ok(Value::Int(sum))
}
