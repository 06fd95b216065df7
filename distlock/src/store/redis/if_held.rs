//! Runs the user's commands in one script with an ownership check.

use std::sync::Arc;

use redis::{Cmd, Pipeline, RedisError, RedisResult, Value};

use super::fault::{self, Meaning, parse};
use super::layout::{hash_tag, slot};
use super::link::Link;
use super::script::{Call, Script, script, words};
use super::session::{Eval, Session};
use super::store::RedisStore;
use super::survey::{PROBE, Shape};
use crate::error::{Error, ErrorKind, Result};
use crate::store::lease::LeaseId;

static IF_HELD: Script = script!("lock/state", "if_held");
static REDISSON_IF_HELD: Script = script!("redisson/state", "if_held");

/// Lua's stack holds 8,000 values.
const MAX_WORDS: usize = 7_000;

pub(super) async fn run(
    store: &RedisStore,
    leases: &[&LeaseId],
    commands: &Pipeline,
) -> Result<Vec<Value>> {
    check_lengths(commands)?;
    let mut keys: Vec<_> =
        leases.iter().map(|lease| store.layout.lock(&lease.name).into_bytes()).collect();
    let (link, timeout) = (store.link(), store.route.timeout);
    let shape = store.survey.settled_shape(&link).await?;
    let session = link.open_session(timeout).await.map_err(fault::classify)?;
    match shape {
        Shape::Single { needs_declared_keys: false } => {}
        Shape::Hidden => {
            return Err(Error::config(format!(
                "`if_held` must know that its keys are on the lock's server, and the ACL forbids the \
                 test of that; allow the keys {}:probe:* and connect again",
                store.layout.prefix
            )));
        }
        Shape::Proxied { honours_tags: false } => return Err(fault::tags_ignored("`if_held`")),
        Shape::Unproven => {
            return Err(Error::unavailable("it is not yet known which keys `if_held` can reach"));
        }
        _ => {
            keys.extend(find_keys(store, &link, &session, shape, &keys[0], commands).await?);
            check_places(store, shape, &keys)?;
        }
    }
    let calls = &[guarded_call(store, keys, leases, commands)];
    let eval = Eval { header: &store.route.header, calls, counter: None, waits: &[] };
    outcome(link.watch(&session, timeout, session.eval(&eval)).await.map_err(unsent)?.reply)
}

fn guarded_call(
    store: &RedisStore,
    keys: Vec<Vec<u8>>,
    leases: &[&LeaseId],
    commands: &Pipeline,
) -> Call {
    let script = if store.layout.redisson { &REDISSON_IF_HELD } else { &IF_HELD };
    let mut call = Call::new(script, "if_held", keys).arg(leases.len());
    for lease in leases {
        call = call.arg(lease.owner).arg(lease.token);
    }
    for command in commands.cmd_iter() {
        call = words(command).fold(call.arg(command.args_iter().len()), Call::arg);
    }
    call
}

/// Asks the server which words are keys. If the script declares them, Cluster can refuse it as a
/// whole while their slot moves, rather than fail it halfway.
async fn find_keys(
    store: &RedisStore,
    link: &Link,
    session: &Arc<Session>,
    shape: Shape,
    lock_key: &[u8],
    commands: &Pipeline,
) -> Result<Vec<Vec<u8>>> {
    // A lone word has no key, and some servers refuse to be asked about one.
    let asked: Vec<_> = commands.cmd_iter().filter(|it| it.args_iter().len() > 1).collect();
    let answers: Vec<Result<Value>> = match shape {
        _ if asked.is_empty() => Vec::new(),
        Shape::Proxied { .. } => {
            let ask =
                |it: &Cmd| words(it).fold(Call::new(&PROBE, "keys_of", [lock_key]), Call::arg);
            let calls: Vec<_> = asked.into_iter().map(ask).collect();
            store.route.call(link, &calls).await.map_err(fault::classify)?
        }
        _ => {
            let mut questions = redis::pipe();
            // Naming the lock's key sends the pipeline to the lock's node.
            questions.exists(lock_key).ignore().ignore_errors();
            for command in asked {
                questions.cmd("COMMAND").arg("GETKEYS").arg(words(command).collect::<Vec<_>>());
            }
            let mut connection = session.connection();
            let asked = questions.query_async::<Vec<RedisResult<Value>>>(&mut connection);
            let answers = link.watch(session, store.route.timeout, asked).await;
            let answers = answers.map_err(fault::classify)?.into_iter();
            answers.map(|answer| answer.map_err(fault::classify)).collect()
        }
    };
    let mut keys = Vec::new();
    for answer in answers {
        match answer.map_err(|error| (error.to_string(), error)) {
            Ok(named) => keys.extend(parse::<Vec<Vec<u8>>>(named)?),
            Err((message, _)) if message.contains("no key arguments") => {}
            Err((message, error)) if message.contains("Invalid ") => {
                return Err(refused_command(error));
            }
            Err((_, error)) if fault::meaning_of(&error).is_some_and(Meaning::is_final) => {
                let needs =
                    "on this server `if_held` must declare its keys, which needs COMMAND GETKEYS";
                return Err(Error::config(needs).caused_by(error));
            }
            Err((_, error)) => return Err(error),
        }
    }
    Ok(keys)
}

/// The first key decides where the script runs.
fn check_places(store: &RedisStore, shape: Shape, keys: &[Vec<u8>]) -> Result<()> {
    let all_share =
        |place: &dyn Fn(&[u8], &[u8]) -> bool| keys.iter().all(|it| place(it, &keys[0]));
    match shape {
        Shape::Slotted if !all_share(&|one, other| slot(one) == slot(other)) => {
            let is_cluster = store.route.endpoint.is_cluster();
            Err(Error::new(
                if is_cluster { ErrorKind::Invalid } else { ErrorKind::Config },
                "in Cluster, and where the server is sharded like one, the locks and every key in \
                 `if_held` must be in one slot; give them the same {hash tag}",
            ))
        }
        Shape::Proxied { .. } if !all_share(&|one, other| hash_tag(one) == hash_tag(other)) => {
            Err(Error::config(
                "behind a proxy with several servers, `if_held` takes one name with no braces, and \
                 keys that are that name or have it as their {hash tag}",
            ))
        }
        _ => Ok(()),
    }
}

fn check_lengths(commands: &Pipeline) -> Result<()> {
    let mut lengths = commands.cmd_iter().map(|command| command.args_iter().len());
    match lengths.find(|length| !(1..=MAX_WORDS).contains(length)) {
        Some(length) => Err(Error::invalid(format!(
            "a command in `if_held` has {length} words; it must have 1 to {MAX_WORDS}"
        ))),
        None => Ok(()),
    }
}

fn outcome(reply: Value) -> Result<Vec<Value>> {
    let mut parts = reply.into_sequence().unwrap_or_default().into_iter();
    let mut next = || parts.next().unwrap_or_default();
    match parse::<String>(next())?.as_str() {
        "done" => Ok(next().into_sequence().unwrap_or_default()),
        "lost" => Err(Error::lost()),
        _ => {
            let (ran, message): (usize, String) = (parse(next())?, parse(next())?);
            let cause = fault::from_text(&message);
            if ran > 0 {
                let context = format!("`if_held` stopped after {ran} commands had taken effect");
                return Err(Error::new(ErrorKind::Indeterminate, context).caused_by(cause));
            }
            Err(match fault::meaning(&cause) {
                Meaning::Unsupported | Meaning::WrongType | Meaning::Rejected => {
                    refused_command(cause)
                }
                _ => fault::classify(cause),
            })
        }
    }
}

fn refused_command(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::invalid("Redis refused a command in `if_held`, and none ran").caused_by(cause)
}

/// An error reply means that the commands did not start. No reply leaves that open.
fn unsent(error: RedisError) -> Error {
    if !fault::is_unanswered(&error) {
        return fault::classify(error);
    }
    Error::new(ErrorKind::Indeterminate, "`if_held` got no answer, and may have taken effect")
        .caused_by(error)
}
