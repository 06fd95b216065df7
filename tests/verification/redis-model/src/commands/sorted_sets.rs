//! Commands on sorted sets.

use std::ops::Bound;

use redis::Value;

use super::{Args, is};
use crate::numbers::{format_float, parse_float, parse_integer};
use crate::reply::{Reply, SYNTAX_ERROR, bulk, count};
use crate::server::Server;
use crate::sorted_set::ScoreRange;

pub(super) fn zadd(server: &mut Server, args: Args) -> Reply {
    let flag_count = args[1..].iter().take_while(|word| is(word, "nx") || is(word, "xx")).count();
    let (flags, rest) = args[1..].split_at(flag_count);
    let (pairs @ [_, ..], []) = rest.as_chunks() else { return Err(SYNTAX_ERROR.into()) };
    let has = |keyword| flags.iter().any(|flag| is(flag, keyword));
    let (only_new, only_existing) = (has("nx"), has("xx"));
    if only_new && only_existing {
        return Err("ERR XX and NX options at the same time are not compatible".into());
    }
    let members: Option<Vec<_>> =
        pairs.iter().map(|[score, member]| Some((member, parse_float(score)?))).collect();
    let members = members.ok_or("ERR value is not a valid float")?;
    server.keys.edit_sorted_set(args[0], |set| {
        let before = set.len();
        for (member, score) in members {
            let is_barred = if set.score(member).is_some() { only_new } else { only_existing };
            if !is_barred {
                set.insert(member, score);
            }
        }
        count(set.len() - before)
    })
}

pub(super) fn zrem(server: &mut Server, args: Args) -> Reply {
    server.keys.edit_sorted_set(args[0], |set| {
        count(args[1..].iter().filter(|member| set.remove(member)).count())
    })
}

pub(super) fn zscore(server: &mut Server, args: Args) -> Reply {
    let score = server.keys.sorted_set(args[0])?.score(args[1]);
    Ok(score.map_or(Value::Nil, |score| bulk(format_float(score))))
}

pub(super) fn zrank(server: &mut Server, args: Args) -> Reply {
    Ok(server.keys.sorted_set(args[0])?.rank(args[1]).map_or(Value::Nil, count))
}

pub(super) fn zcard(server: &mut Server, args: Args) -> Reply {
    Ok(count(server.keys.sorted_set(args[0])?.len()))
}

pub(super) fn zcount(server: &mut Server, args: Args) -> Reply {
    let range = parse_range(args[1], args[2])?;
    Ok(count(server.keys.sorted_set(args[0])?.within(range).count()))
}

pub(super) fn zrange(server: &mut Server, args: Args) -> Reply {
    if !args[3..].iter().all(|option| is(option, "withscores")) {
        return Err(SYNTAX_ERROR.into());
    }
    let (first, last) = (parse_integer(args[1])?, parse_integer(args[2])?);
    let set = server.keys.sorted_set(args[0])?;
    let from_start = |index: i64| if index < 0 { index + set.len() as i64 } else { index };
    let skipped = from_start(first).max(0) as usize;
    let end = from_start(last).saturating_add(1).max(0) as usize;
    Ok(list(set.iter().take(end).skip(skipped), args.len() > 3))
}

pub(super) fn zrangebyscore(server: &mut Server, args: Args) -> Reply {
    let (mut with_scores, mut skipped, mut limit) = (false, 0, usize::MAX);
    // A negative offset skips every member, and a negative count takes every one.
    let parse_size = |word| parse_integer(word).map(|size| size.try_into().unwrap_or(usize::MAX));
    let mut options = &args[3..];
    while !options.is_empty() {
        options = match options {
            [option, rest @ ..] if is(option, "withscores") => {
                with_scores = true;
                rest
            }
            [option, offset, size, rest @ ..] if is(option, "limit") => {
                (skipped, limit) = (parse_size(offset)?, parse_size(size)?);
                rest
            }
            _ => return Err(SYNTAX_ERROR.into()),
        };
    }
    let range = parse_range(args[1], args[2])?;
    let members = server.keys.sorted_set(args[0])?.within(range);
    Ok(list(members.skip(skipped).take(limit), with_scores))
}

fn parse_range(min: &[u8], max: &[u8]) -> Reply<ScoreRange> {
    let bound = |word: &[u8]| match word.strip_prefix(b"(") {
        Some(score) => parse_float(score).map(Bound::Excluded),
        None => parse_float(word).map(Bound::Included),
    };
    bound(min).zip(bound(max)).ok_or_else(|| "ERR min or max is not a float".into())
}

fn list<'a>(members: impl Iterator<Item = (&'a [u8], f64)>, with_scores: bool) -> Value {
    let mut items = Vec::new();
    for (member, score) in members {
        items.push(bulk(member));
        items.extend(with_scores.then(|| bulk(format_float(score))));
    }
    Value::Array(items)
}
