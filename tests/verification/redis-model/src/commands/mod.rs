//! The table of the commands that both clients and scripts can send.

mod general;
mod hashes;
mod sorted_sets;
mod strings;

use std::ops::RangeInclusive;

use crate::reply::Reply;
use crate::server::Server;

/// The words after the command's name.
type Args<'a> = &'a [&'a [u8]];
type Handler = fn(&mut Server, Args) -> Reply;

pub(crate) struct Command {
    pub(crate) name: &'static str,
    arity: RangeInclusive<usize>,
    /// How many of the first arguments are keys, at most.
    keys: usize,
    writes: bool,
    handler: Handler,
}

const MANY: usize = usize::MAX;

static COMMANDS: &[Command] = &[
    read("time", 0..=0, 0, general::time),
    read("ping", 0..=0, 0, general::ping),
    read("info", 0..=MANY, 0, general::info),
    read("publish", 2..=2, 0, general::publish),
    read("spublish", 2..=2, 0, general::publish),
    read("keys", 1..=1, 0, general::keys),
    read("exists", 1..=MANY, MANY, general::exists),
    read("pttl", 1..=1, 1, general::pttl),
    write("pexpire", 2..=2, 1, general::pexpire),
    write("del", 1..=MANY, MANY, general::del),
    write("flushall", 0..=0, 0, general::flushall),
    read("get", 1..=1, 1, strings::get),
    read("mget", 1..=MANY, MANY, strings::mget),
    write("set", 2..=MANY, 1, strings::set),
    write("delex", 3..=3, 1, strings::delex),
    write("incrby", 2..=2, 1, strings::incrby),
    read("hget", 2..=2, 1, hashes::hget),
    read("hmget", 2..=MANY, 1, hashes::hmget),
    read("hgetall", 1..=1, 1, hashes::hgetall),
    write("hset", 3..=MANY, 1, hashes::hset),
    write("hsetnx", 3..=3, 1, hashes::hsetnx),
    write("hdel", 2..=MANY, 1, hashes::hdel),
    write("hincrby", 3..=3, 1, hashes::hincrby),
    read("zrange", 3..=MANY, 1, sorted_sets::zrange),
    read("zrangebyscore", 3..=MANY, 1, sorted_sets::zrangebyscore),
    read("zscore", 2..=2, 1, sorted_sets::zscore),
    read("zrank", 2..=2, 1, sorted_sets::zrank),
    read("zcount", 3..=3, 1, sorted_sets::zcount),
    read("zcard", 1..=1, 1, sorted_sets::zcard),
    write("zadd", 3..=MANY, 1, sorted_sets::zadd),
    write("zrem", 2..=MANY, 1, sorted_sets::zrem),
];

const fn read(
    name: &'static str,
    arity: RangeInclusive<usize>,
    keys: usize,
    handler: Handler,
) -> Command {
    Command { name, arity, keys, writes: false, handler }
}

const fn write(
    name: &'static str,
    arity: RangeInclusive<usize>,
    keys: usize,
    handler: Handler,
) -> Command {
    Command { name, arity, keys, writes: true, handler }
}

pub(crate) fn find(name: &[u8]) -> Option<&'static Command> {
    COMMANDS.iter().find(|command| is(name, command.name))
}

impl Command {
    pub(crate) fn accepts(&self, args: Args) -> bool {
        self.arity.contains(&args.len())
    }

    pub(crate) fn keys<'a>(&self, args: Args<'a>) -> Args<'a> {
        &args[..self.keys.min(args.len())]
    }

    /// Needs arguments that it [`accepts`](Self::accepts).
    pub(crate) fn run(&self, server: &mut Server, args: Args) -> Reply {
        if self.writes {
            server.work.bytes_written += args.iter().map(|arg| arg.len() as u64).sum::<u64>();
        }
        (self.handler)(server, args)
    }
}

pub(crate) fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}
