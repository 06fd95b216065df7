//! Runs the user's commands in one script with an ownership check.

use std::sync::Arc;

use redis::{Pipeline, RedisError, RedisResult, Value};

use super::fault::{self, parse};
use super::layout::slot;
use super::link::{Eval, Link, Session};
use super::script::{Call, Script, script, words};
use super::server::Server;
use crate::error::{Error, ErrorKind, Result};
use crate::store::lease::LeaseId;

static IF_HELD: Script = script!("lock/state", "if_held");
static REDISSON_IF_HELD: Script = script!("redisson/state", "if_held");

/// Lua's stack holds 8,000 values.
const MAX_WORDS: usize = 7_000;

pub(super) async fn run(
    server: &Server,
    leases: &[&LeaseId],
    commands: &Pipeline,
) -> Result<Vec<Value>> {
    check_lengths(commands)?;
    let mut keys: Vec<_> =
        leases.iter().map(|lease| server.layout.lock(&lease.name).into_bytes()).collect();
    let (link, timeout) = (server.link(), server.route.timeout);
    let session = link.open_session(timeout).await.map_err(fault::classify)?;
    if server.layout.cluster {
        declare_keys(server, &link, &session, commands, &mut keys).await?;
    }
    let call = guarded_call(server, keys, leases, commands);
    let (script, header) = (call.script, &server.route.header);
    let eval = Eval { script, header, calls: &[call], wait: None };
    let (reply, _) = link.watch(&session, timeout, session.eval(&eval)).await.map_err(unsent)?;
    outcome(reply)
}

fn guarded_call(
    server: &Server,
    keys: Vec<Vec<u8>>,
    leases: &[&LeaseId],
    commands: &Pipeline,
) -> Call {
    let script = if server.layout.redisson { &REDISSON_IF_HELD } else { &IF_HELD };
    let mut call = Call::new(script, "if_held", keys).arg(leases.len());
    for lease in leases {
        call = call.arg(lease.owner).arg(lease.token);
    }
    for command in commands.cmd_iter() {
        call = words(command).fold(call.arg(command.args_iter().len()), Call::arg);
    }
    call
}

/// Asks the server which words are keys, and adds them to `keys`. Cluster can then refuse
/// the script as a whole while their slot moves, rather than fail it halfway.
async fn declare_keys(
    server: &Server,
    link: &Link,
    session: &Arc<Session>,
    commands: &Pipeline,
    keys: &mut Vec<Vec<u8>>,
) -> Result<()> {
    let home = slot(&keys[0]);
    let mut questions = redis::pipe();
    // Naming the lock's key sends the pipeline to the lock's node.
    questions.exists(&keys[0]).ignore().ignore_errors();
    // A lone word has no key, and some servers refuse to be asked about one.
    for command in commands.cmd_iter().filter(|command| command.args_iter().len() > 1) {
        questions.cmd("COMMAND").arg("GETKEYS").arg(words(command).collect::<Vec<_>>());
    }
    let mut connection = session.connection();
    let asked = questions.query_async::<Vec<RedisResult<Vec<Vec<u8>>>>>(&mut connection);
    let answers = link.watch(session, server.route.timeout, asked).await;
    for answer in answers.map_err(fault::classify)? {
        match answer {
            Ok(named) => keys.extend(named),
            Err(error) if error.to_string().contains("no key arguments") => {}
            Err(error) if error.code() == Some("ERR") => return Err(refused_command(error)),
            Err(error) => return Err(fault::classify(error)),
        }
    }
    if keys.iter().all(|key| slot(key) == home) {
        return Ok(());
    }
    Err(Error::invalid(
        "in Cluster, the locks and every key in `if_held` must be in one slot; give them \
         the same {hash tag}",
    ))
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
            let cause = std::io::Error::other(message.clone());
            Err(if ran > 0 {
                let context = format!("`if_held` stopped after {ran} commands had taken effect");
                Error::new(ErrorKind::Indeterminate, context).caused_by(cause)
            } else if message.contains("OOM") || fault::is_demoted(&message) {
                fault::from_script(message)
            } else {
                refused_command(cause)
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
