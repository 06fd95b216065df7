//! `distlock keys`, which is for workflows too.

use clap::Subcommand;

use super::console::{Cell, Console, Row};
use super::failure::{Exit, Failure, Outcome};
use super::response::{Response, check_json};
use crate::idempotency::{Fingerprint, Idempotent, Kind};
use crate::{Client, Record, RecordInfo, RecordState, StepInfo, StepState};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the keys and workflows that have failed, the latest first
    List {
        /// Only those whose label has these whole words, such as a request's id
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
    },
    /// Show a key with its steps, by the id in a listing or a log
    Show { id: String },
    /// Show a key, failed or not, by its scope and the key itself
    Find {
        /// A function's scope, a workflow's name, or the caller's scope, which is "" for the global one
        scope: String,
        key: String,
        /// The key is a request's, under the idempotency layer
        #[arg(long)]
        http: bool,
        /// The key is a workflow's
        #[arg(long, conflicts_with = "http")]
        workflow: bool,
    },
    /// Let a failed key make one more attempt. Its finished steps stay, and all else runs again
    AllowRetry { id: String },
    /// Store the result that every retry of a failed key is to get. That is final
    Resolve {
        id: String,
        /// For a function or a workflow: what it would have returned in Ok, as JSON
        #[arg(long, value_name = "JSON", conflicts_with = "Response")]
        value: Option<String>,
        #[command(flatten)]
        response: Response,
    },
    /// Delete a key's record and steps, so that a retry does all of its work again
    Forget { id: String },
}

pub(super) async fn run(command: Command, client: &Client, console: Console) -> Outcome {
    let record = |id: String| Outcome::Ok(client.record(&id.parse()?));
    match command {
        Command::List { label } => list(client, label.as_deref(), console).await,
        Command::Show { id } => show(record(id)?.inspect().await?.ok_or_else(unknown)?, console),
        Command::Find { scope, key, http, workflow } => {
            let call = client.idempotent(&scope, &key);
            let once = match (http, workflow) {
                (true, _) => call.__for_request(scope.as_bytes(), &key, Fingerprint::default()),
                (_, true) => Idempotent::for_workflow(&call, &scope, &key, b""),
                _ => call,
            };
            let hint = "there is no such record; give --http for a request's key, or --workflow for a workflow's";
            show(once.inspect().await?.ok_or_else(|| Exit::NotFound.because(hint))?, console)
        }
        Command::AllowRetry { id } => allow_retry(&record(id)?, console).await,
        Command::Resolve { id, value: Some(json), .. } => {
            check_json("--value", &json)?;
            resolve(&record(id)?, json.clone().into_bytes(), false, &json, console).await
        }
        Command::Resolve { id, response, .. } => {
            resolve(&record(id)?, response.encode()?, true, &response.summary(), console).await
        }
        Command::Forget { id } => forget(&record(id)?, console).await,
    }
}

async fn list(client: &Client, wanted: Option<&str>, console: Console) -> Outcome {
    let (progress, mut failed) = (console.progress("looking for failed keys"), Vec::new());
    loop {
        let page = client.failed_keys(failed.last().map(|info: &RecordInfo| &info.id)).await?;
        if page.is_empty() {
            break;
        }
        failed.extend(page);
        progress.set_message(format!("looking for failed keys, {} so far", failed.len()));
    }
    drop(progress);
    if let Some(wanted) = wanted {
        failed.retain(|info| info.label.as_ref().is_some_and(|label| has_words(label, wanted)));
    }
    failed.sort_by_key(|info| std::cmp::Reverse(info.started));
    let none = match wanted {
        Some(_) => {
            "no failed key has that label; one whose process has died is listed after its TTL"
        }
        None => "no key has failed",
    };
    console.list(failed.iter().map(summary).collect(), none)
}

/// So that a search for `req-47` does not lead to the repair of `req-470`.
fn has_words(label: &str, words: &str) -> bool {
    label.match_indices(words).any(|(start, _)| {
        let (before, after) = (&label[..start], &label[start + words.len()..]);
        !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
    })
}

fn show(info: RecordInfo, console: Console) -> Outcome {
    let state = match info.state {
        RecordState::Running => "running",
        RecordState::Done => "done",
        RecordState::Crashed => "failed",
    };
    // An unfinished workflow is kept for good.
    let expires = !info.has_input || info.state == RecordState::Running;
    let mut fields = summary(&info);
    fields.insert(1, ("state", Cell::of(state)));
    fields.extend([
        ("kind", Cell::of(info.kind.map(Kind::word))),
        ("holder", Cell::of(info.holder)),
        ("time_left", Cell::duration(expires.then_some(info.time_left))),
    ]);
    console.show(fields, ("steps", info.steps.iter().map(step).collect()))
}

async fn allow_retry(record: &Record, console: Console) -> Outcome {
    let failed = failure_of(record).await?;
    console.confirm(&format!("Let {} run again, except for its finished steps?", name(&failed)))?;
    if !record.allow_retry().await? {
        return Err(nothing_to_repair());
    }
    console.report(match failed.has_input {
        true => "the workflow is scheduled for one more attempt",
        false => "the key's next retry will run",
    })
}

async fn resolve(
    record: &Record,
    result: Vec<u8>,
    is_response: bool,
    summary: &str,
    console: Console,
) -> Outcome {
    let failed = failure_of(record).await?;
    console.confirm(&format!("Make {summary} the final result of {}?", name(&failed)))?;
    if !record.0.resolve(result, is_response).await? {
        return Err(nothing_to_repair());
    }
    console.report("every retry now gets this result")
}

async fn forget(record: &Record, console: Console) -> Outcome {
    let info = record.inspect().await?.ok_or_else(unknown)?;
    let warning = if info.state == RecordState::Done { "It has succeeded. " } else { "" };
    let question = format!("Forget {}, so that a retry repeats all that it has done?", name(&info));
    console.confirm(&format!("{warning}{question}"))?;
    if !record.forget().await? {
        return Err(unknown());
    }
    console.report("the key is forgotten")
}

async fn failure_of(record: &Record) -> Outcome<RecordInfo> {
    record.inspect().await?.ok_or_else(unknown)?;
    record.0.failure().await?.ok_or_else(nothing_to_repair)
}

fn unknown() -> Failure {
    Exit::NotFound
        .because("there is no such record; it may have expired, or be under another --prefix")
}

fn nothing_to_repair() -> Failure {
    Exit::Refused.because("the key has a result by now, so nothing was changed")
}

fn name(info: &RecordInfo) -> String {
    info.label.as_ref().map_or("this key".to_owned(), |label| format!("\"{label}\""))
}

fn summary(info: &RecordInfo) -> Row {
    vec![
        ("id", Cell::of(info.id.to_string())),
        ("started", Cell::time(info.started)),
        ("attempts", Cell::of(info.attempts)),
        ("retry_allowed", Cell::of(info.is_retry_allowed)),
        ("label", Cell::of(info.label.as_deref())),
        ("cause", Cell::of(info.cause.as_deref())),
    ]
}

fn step(step: &StepInfo) -> Row {
    let state = match step.state {
        StepState::Done => "done",
        StepState::Unfinished => "unfinished",
        StepState::Open => "open",
        StepState::NotStored => "not stored",
    };
    vec![("step", Cell::of(&*step.name)), ("state", Cell::of(state))]
}
