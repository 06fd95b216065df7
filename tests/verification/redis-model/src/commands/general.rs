//! Commands on the server, and on keys of any type.

use redis::Value;

use super::Args;
use crate::keyspace::Keyspace;
use crate::numbers::parse_integer;
use crate::reply::{Reply, bulk, count, status};
use crate::server::Server;

const INFO: &str = "# Server\r\nredis_mode:standalone\r\n\r\n\
                    # Memory\r\nmaxmemory_policy:noeviction\r\n\r\n\
                    # Replication\r\nrole:master\r\nconnected_slaves:0\r\n\r\n\
                    # Cluster\r\ncluster_enabled:0\r\n";

pub(super) fn time(server: &mut Server, _: Args) -> Reply {
    let parts = [server.now_micros / 1_000_000, server.now_micros % 1_000_000];
    Ok(Value::Array(parts.map(|part| bulk(part.to_string())).into()))
}

pub(super) fn ping(_: &mut Server, _: Args) -> Reply {
    Ok(status("PONG"))
}

pub(super) fn info(_: &mut Server, _: Args) -> Reply {
    Ok(bulk(INFO))
}

pub(super) fn publish(server: &mut Server, args: Args) -> Reply {
    server.published.push((args[0].to_vec(), args[1].to_vec()));
    Ok(count(0))
}

pub(super) fn keys(server: &mut Server, args: Args) -> Reply {
    if args[0] != b"*" {
        return Err("ERR the model knows no pattern but *".into());
    }
    Ok(Value::Array(server.keys.names().map(bulk).collect()))
}

pub(super) fn exists(server: &mut Server, args: Args) -> Reply {
    Ok(count(args.iter().filter(|key| server.keys.contains(key)).count()))
}

pub(super) fn pttl(server: &mut Server, args: Args) -> Reply {
    Ok(Value::Int(match server.keys.deadline(args[0]) {
        Some(deadline) => deadline - server.now_millis(),
        None if server.keys.contains(args[0]) => -1,
        None => -2,
    }))
}

pub(super) fn pexpire(server: &mut Server, args: Args) -> Reply {
    let ttl = parse_integer(args[1])?;
    let deadline = server.now_millis().checked_add(ttl);
    let deadline = deadline.ok_or("ERR invalid expire time in 'pexpire' command")?;
    let existed = if ttl > 0 {
        server.keys.set_deadline(args[0], Some(deadline))
    } else {
        server.keys.remove(args[0])
    };
    Ok(count(existed.into()))
}

pub(super) fn del(server: &mut Server, args: Args) -> Reply {
    Ok(count(args.iter().filter(|key| server.keys.remove(key)).count()))
}

pub(super) fn flushall(server: &mut Server, _: Args) -> Reply {
    server.keys = Keyspace::default();
    Ok(Value::Okay)
}
