//! The `distlock` command. `arguments` reads the command line and connects, each group of commands has
//! its module, and everything that reaches the terminal passes through `console`.

mod arguments;
mod console;
mod doctor;
mod failure;
mod keys;
mod locks;
mod queues;
mod response;

use std::process::ExitCode;

use self::arguments::{Arguments, Command, Store};
use self::console::Console;
use self::failure::Outcome;
use crate::store::postgres::MIGRATIONS;

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    let Arguments { store, console, command } = Arguments::read();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|it| it.block_on(run(command, &store, console))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            console.complain(&failure.text);
            ExitCode::from(failure.exit as u8)
        }
    }
}

async fn run(command: Command, store: &Store, console: Console) -> Outcome {
    match command {
        Command::Locks(command) => locks::run(command, &store.connect().await?, console).await,
        Command::Keys(command) => keys::run(command, &store.connect().await?, console).await,
        Command::Queues(command) => queues::run(command, &store.connect().await?, console).await,
        Command::Doctor => doctor::run(store, console).await,
        Command::Migrate { print: true } => console.print(&MIGRATIONS.join("\n")),
        Command::Migrate { print: false } => migrate(store, console).await,
    }
}

async fn migrate(store: &Store, console: Console) -> Outcome {
    let mut builder = store.builder()?;
    builder.may_migrate = true;
    let client = console.while_waiting("migrating", builder.connect()).await?;
    console.report(match client.core().store.postgres {
        Some(_) => "the schema distlock is up to date",
        None => "only PostgreSQL has a schema, so there is nothing to migrate",
    })
}
