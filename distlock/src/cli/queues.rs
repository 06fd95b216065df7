//! `distlock queues`.

use clap::{Args, Subcommand};

use super::console::{Cell, Console, Row};
use super::failure::{Exit, Outcome};
use crate::queue::UNDECODABLE;
use crate::{Client, MessageId, Queue};

const NO_DEAD_LETTER: &str = "no queue of that name has a dead letter";

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the queues that have messages, with their counts
    List,
    /// Show a queue's dead letters
    #[command(visible_alias = "show")]
    Dead {
        queue: String,
        /// Print each message too
        #[arg(long)]
        payloads: bool,
    },
    /// Make dead letters due now, with a fresh count of attempts
    Resend(Letters),
    /// Delete dead letters
    Purge(Letters),
}

#[derive(Args)]
pub(super) struct Letters {
    queue: String,
    /// The dead letters' ids, unless you give --all
    #[arg(required_unless_present = "all", value_name = "IDS or --all")]
    ids: Vec<String>,
    /// Every dead letter that the queue has now
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

pub(super) async fn run(command: Command, client: &Client, console: Console) -> Outcome {
    match command {
        Command::List => {
            let rows = console.while_waiting("counting messages", count_all(client)).await?;
            console.list(rows, "no queue has a message")
        }
        Command::Dead { queue, payloads } => {
            let queue = client.queue(queue);
            let rows = each_dead_letter(&queue, console, |letter| {
                let is_hidden = !payloads && letter.error.starts_with(UNDECODABLE);
                let mut row = vec![
                    ("id", Cell::of(letter.id.to_string())),
                    ("attempts", Cell::of(letter.attempts)),
                    ("error", Cell::of(if is_hidden { UNDECODABLE } else { &letter.error })),
                ];
                if payloads {
                    row.push(("payload", Cell::of(String::from_utf8_lossy(&letter.payload))));
                }
                row
            });
            console.list(rows.await?, NO_DEAD_LETTER)
        }
        Command::Resend(letters) => {
            let resend = async |queue: &Queue<()>, id| queue.resend_dead_letter(&id).await;
            change(client, letters, console, ["Resend", "resent"], resend).await
        }
        Command::Purge(letters) => {
            let purge = async |queue: &Queue<()>, id| queue.purge_dead_letter(&id).await;
            change(client, letters, console, ["Delete", "deleted"], purge).await
        }
    }
}

async fn count_all(client: &Client) -> Outcome<Vec<Row>> {
    let mut rows = Vec::new();
    for name in client.queue_names().await? {
        let counts = client.queue::<()>(&name).counts().await?;
        rows.push(vec![
            ("name", Cell::of(name)),
            ("ready", Cell::of(counts.ready)),
            ("delayed", Cell::of(counts.delayed)),
            ("in_flight", Cell::of(counts.in_flight)),
            ("dead", Cell::of(counts.dead)),
        ]);
    }
    Ok(rows)
}

async fn each_dead_letter<T>(
    queue: &Queue<()>,
    console: Console,
    keep: impl Fn(crate::DeadLetter) -> T,
) -> Outcome<Vec<T>> {
    let (progress, mut kept, mut after) =
        (console.progress("reading dead letters"), Vec::new(), None);
    loop {
        let page = queue.dead_letters(after).await?;
        let Some(last) = page.last() else { return Ok(kept) };
        after = Some(last.id);
        kept.extend(page.into_iter().map(&keep));
        progress.set_message(format!("reading dead letters, {} so far", kept.len()));
    }
}

/// It changes only the letters that the person was asked about.
async fn change(
    client: &Client,
    letters: Letters,
    console: Console,
    [verb, done]: [&str; 2],
    change_one: impl AsyncFn(&Queue<()>, MessageId) -> crate::error::Result<bool>,
) -> Outcome {
    let queue = client.queue(&letters.queue);
    let ids: Vec<MessageId> = match letters.all {
        true => each_dead_letter(&queue, console, |letter| letter.id).await?,
        false => letters.ids.iter().map(|id| id.parse()).collect::<Result<_, _>>()?,
    };
    if ids.is_empty() {
        return Err(Exit::NotFound.because(NO_DEAD_LETTER));
    }
    console.confirm(&format!(
        "{verb} {} of the dead letters of \"{}\"?",
        ids.len(),
        letters.queue
    ))?;
    let (progress, mut missing) = (console.progress("changing dead letters"), Vec::new());
    for (index, &id) in ids.iter().enumerate() {
        progress.set_message(format!("{index} of {} {done}", ids.len()));
        if !change_one(&queue, id).await? {
            missing.push(id.to_string());
        }
    }
    drop(progress);
    console.report(&format!("{} {done}", ids.len() - missing.len()))?;
    match missing.is_empty() {
        true => Ok(()),
        false => {
            Err(Exit::NotFound.because(format!("no dead letter has the id {}", missing.join(", "))))
        }
    }
}
