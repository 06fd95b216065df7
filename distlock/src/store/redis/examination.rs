//! What `distlock doctor` can see of a Redis.

use redis::{Cmd, RedisResult, Value};

use super::endpoint::Primary;
use super::fault::{self, Meaning};
use super::info::Info;
use super::layout::tag_of_slot;
use super::store::RedisStore;
use super::survey::Shape;
use crate::error::Result;
use crate::store::Finding;
use crate::store::Grade::{Fault, Fine, Warning};

/// Answers which of the commands that scripts use the ACL refuses. Only Redis 7 and later can tell. Each
/// has its number of arguments after the key.
const REFUSED_COMMANDS: &str = "
    local refused = {}
    for command, count in string.gmatch(ARGV[1], '(%a+)(%d)') do
        local arguments = {KEYS[1], unpack({'0', '0', '0'}, 1, tonumber(count))}
        local is_known, is_allowed = pcall(redis.acl_check_cmd, command, unpack(arguments))
        if is_known and not is_allowed then refused[#refused + 1] = '+' .. command end
    end
    return refused";
const COMMANDS: &str = "get0 mget0 set1 del0 exists0 pexpire1 pttl0 hget1 hmget1 hset2 hsetnx2 hdel1 \
    hincrby2 setbit2 zadd2 zrem1 zrange2 zrangebyscore2 zscore1 zcount2 zcard0";

pub(super) async fn examine(store: &RedisStore) -> Result<Vec<Finding>> {
    let (link, timeout) = (store.link(), store.route.timeout);
    let shape = store.survey.shape(&link).await?;
    let mut findings = vec![proxies(shape), notices(store)];
    if matches!(shape, Shape::Proxied { .. }) {
        return Ok(findings);
    }
    let session = link.open_session(timeout).await.map_err(fault::classify)?;
    let primaries = store.route.endpoint.primaries(session.connection());
    for primary in link.watch(&session, timeout, primaries).await.map_err(fault::classify)? {
        findings.extend(examine_primary(store, &primary).await?);
    }
    Ok(findings)
}

async fn examine_primary(store: &RedisStore, primary: &Primary) -> Result<Vec<Finding>> {
    let endpoint = &store.route.endpoint;
    let ask = async |command: Cmd| -> RedisResult<Value> {
        let answer = async { command.query_async(&mut endpoint.connect_to(primary).await?).await };
        endpoint.within(store.route.timeout, answer).await
    };
    let mut findings = Vec::new();
    if let Err(error) = ask(redis::cmd("SCAN").arg(0).take()).await {
        let text = format!("nothing can be listed; allow +scan ({})", fault::classify(error));
        findings.push(Warning.of("ACL", text));
    }
    let key = store.layout.queue_probe(tag_of_slot(primary.slot).into());
    let refused =
        ask(redis::cmd("EVAL").arg(REFUSED_COMMANDS).arg(1).arg(key).arg(COMMANDS).take());
    // The trials report a server that takes no script.
    if let Ok(refused) = refused.await
        && let rules @ [_, ..] = &fault::parse::<Vec<String>>(refused)?[..]
    {
        findings.push(Fault.of("ACL", format!("commands are refused; allow {}", rules.join(" "))));
    }
    let info = match ask(redis::cmd("INFO")).await {
        Ok(fields) => Info::of(fault::parse(fields)?),
        Err(error) => {
            let text = format!(
                "INFO is hidden, so eviction, restarts and replicas go unnoticed; allow +info, or \
                 connect past the proxy ({})",
                fault::classify(error)
            );
            findings.push(Warning.of("proxies", text));
            return Ok(findings);
        }
    };
    findings.extend([eviction(&info), persistence(&info)]);
    let wait = ask(redis::cmd("WAIT").arg(0).arg(1).take()).await;
    findings.push(replicas(&info, wait.err().map(|error| fault::meaning(&error))));
    Ok(findings)
}

fn proxies(shape: Shape) -> Finding {
    match shape {
        Shape::Single { .. } => Fine.of("proxies", "one server is behind the address"),
        Shape::Slotted => Fine.of("proxies", "keys are spread by slot"),
        Shape::Proxied { .. } => Warning.of(
            "proxies",
            "a proxy with several servers hides eviction, restarts and replicas, and nothing can be \
             listed; connect to one server or to a Cluster",
        ),
        Shape::Hidden => Warning.of(
            "ACL",
            "the test for a proxy was refused, so calls cannot share a script; allow ~<prefix>:* and the \
             commands in docs/deployment.md",
        ),
        Shape::Unproven => Warning.of("proxies", "the test for a proxy had no outcome; run this again"),
    }
}

fn notices(store: &RedisStore) -> Finding {
    if store.listener.is_listening() {
        return Fine.of("notices", "they arrive");
    }
    Warning.of(
        "notices",
        "they do not arrive, so waiters poll; allow &<prefix>:* +subscribe +unsubscribe +publish, or \
         connect past the proxy",
    )
}

fn eviction(info: &Info) -> Finding {
    let is_full = match (info.number("used_memory"), info.number("maxmemory")) {
        (Some(used), Some(limit @ 1..)) => used >= limit / 10 * 9,
        _ => false,
    };
    match info.check_eviction() {
        Err(error) => Fault.of("eviction", error),
        Ok(()) if is_full => Warning.of(
            "memory",
            "over 90 % is used, and a full Redis takes no new lock, key or message; raise maxmemory",
        ),
        Ok(()) => Fine.of("eviction", "nothing is evicted"),
    }
}

fn persistence(info: &Info) -> Finding {
    if info.number("aof_enabled") == Some(1) {
        return Fine.of("persistence", "there is an append-only file");
    }
    Warning.of(
        "persistence",
        "a restart loses results and messages, and those keys run again; set appendonly yes",
    )
}

fn replicas(info: &Info, wait_refusal: Option<Meaning>) -> Finding {
    match (info.replicas_online(), wait_refusal) {
        _ if info.is_replica() => {
            Fault.of("replicas", "this server is a replica; use the primary's address")
        }
        (0, _) => Warning.of(
            "replicas",
            "none is online, so results and messages are lost with this server; add a replica",
        ),
        (_, Some(Meaning::Forbidden)) => {
            Fault.of("ACL", "WAIT is refused, so idempotent calls and sends fail; allow +wait")
        }
        (_, Some(_)) => Warning.of(
            "replicas",
            "WAIT does not work here, so a failover can lose results; connect past the proxy",
        ),
        (online, None) => Fine.of("replicas", format!("{online} online")),
    }
}
