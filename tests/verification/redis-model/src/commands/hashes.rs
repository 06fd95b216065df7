//! Commands on hashes.

use redis::Value;

use super::Args;
use crate::numbers::{add, parse_integer};
use crate::reply::{Reply, bulk, bulk_or_nil, count, wrong_arity};
use crate::server::Server;

pub(super) fn hget(server: &mut Server, args: Args) -> Reply {
    Ok(bulk_or_nil(server.keys.hash(args[0])?.get(args[1])))
}

pub(super) fn hmget(server: &mut Server, args: Args) -> Reply {
    let hash = server.keys.hash(args[0])?;
    Ok(Value::Array(args[1..].iter().map(|name| bulk_or_nil(hash.get(name))).collect()))
}

pub(super) fn hgetall(server: &mut Server, args: Args) -> Reply {
    Ok(Value::Array(server.keys.hash(args[0])?.names_and_values().map(bulk).collect()))
}

pub(super) fn hset(server: &mut Server, args: Args) -> Reply {
    let (fields, []) = args[1..].as_chunks() else { return Err(wrong_arity("hset")) };
    server.keys.edit_hash(args[0], |hash| {
        count(fields.iter().filter(|[name, value]| hash.set(name, value)).count())
    })
}

pub(super) fn hsetnx(server: &mut Server, args: Args) -> Reply {
    server.keys.edit_hash(args[0], |hash| {
        count((hash.get(args[1]).is_none() && hash.set(args[1], args[2])).into())
    })
}

pub(super) fn hdel(server: &mut Server, args: Args) -> Reply {
    server
        .keys
        .edit_hash(args[0], |hash| count(args[1..].iter().filter(|name| hash.remove(name)).count()))
}

pub(super) fn hincrby(server: &mut Server, args: Args) -> Reply {
    let increment = parse_integer(args[2])?;
    server.keys.edit_hash(args[0], |hash| {
        let value = hash.get(args[1]).map_or(Ok(0), parse_integer);
        let sum = add(value.map_err(|_| "ERR hash value is not an integer")?, increment)?;
        hash.set(args[1], sum.to_string().as_bytes());
        Ok(Value::Int(sum))
    })?
}
