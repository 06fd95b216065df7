//! `distlock locks`.

use std::cmp::Reverse;
use std::time::Duration;

use clap::{Subcommand, ValueEnum};

use super::console::{Cell, Console, Row};
use super::failure::{Exit, Outcome};
use crate::{Client, Error, Holder, LockInfo};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the locks that are held
    List {
        /// What comes first: the oldest hold, the most waiters, or the lowest name
        #[arg(long, value_enum, default_value_t = Order::Age)]
        sort: Order,
    },
    /// Show a lock with each of its holders
    Show { name: String },
    /// Take a lock from its holders. The next can start before they have heard of it
    #[command(visible_alias = "force-release")]
    Release { name: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Order {
    Age,
    Waiters,
    Name,
}

pub(super) async fn run(command: Command, client: &Client, console: Console) -> Outcome {
    match command {
        Command::List { sort } => {
            let mut locks = console.while_waiting("looking for locks", client.held()).await?;
            match sort {
                Order::Age => locks.sort_by_key(|lock| Reverse(age(lock))),
                Order::Waiters => locks.sort_by_key(|lock| Reverse(lock.waiting)),
                Order::Name => {}
            }
            console.list(locks.iter().map(summary).collect(), "no lock is held")
        }
        Command::Show { name } => {
            let lock = find(client, &name).await?;
            let fields = vec![("name", Cell::of(name)), ("waiters", Cell::of(lock.waiting))];
            console.show(fields, ("holders", lock.holders.iter().map(holder).collect()))
        }
        Command::Release { name } => release(client, &name, console).await,
    }
}

async fn find(client: &Client, name: &str) -> Outcome<LockInfo> {
    let is_free = || Exit::NotFound.because(format!("nobody holds the lock \"{name}\""));
    client.inspect(name).await?.ok_or_else(is_free)
}

/// It spares whoever gets the lock while the person thinks it over.
async fn release(client: &Client, name: &str, console: Console) -> Outcome {
    let lock = find(client, name).await?;
    let Some(newest) = lock.holders.iter().max_by_key(|holder| holder.token) else { return Ok(()) };
    let labels = Vec::from_iter(lock.holders.iter().map(|holder| holder.label.as_str())).join(", ");
    console.confirm(&format!("Take the lock \"{name}\" from {labels}?"))?;
    let released = client.core().store.locks.force_release(name, newest).await;
    if !released.map_err(Error::in_doubt_if_unanswered)? {
        return Err(Exit::Refused.because("that hold has ended meanwhile, so nothing was changed"));
    }
    console.report("the lock is released")
}

fn age(lock: &LockInfo) -> Option<Duration> {
    lock.holders.iter().filter_map(|holder| holder.age).max()
}

fn summary(lock: &LockInfo) -> Row {
    let oldest = lock.holders.iter().max_by_key(|holder| holder.age);
    vec![
        ("name", Cell::of(&*lock.name)),
        ("age", Cell::duration(age(lock))),
        ("waiters", Cell::of(lock.waiting)),
        ("holders", Cell::of(lock.holders.len())),
        ("oldest_holder", Cell::of(oldest.map(|holder| &*holder.label))),
    ]
}

fn holder(holder: &Holder) -> Row {
    vec![
        ("holder", Cell::of(&*holder.label)),
        ("age", Cell::duration(holder.age)),
        ("time_left", Cell::duration(Some(holder.time_left))),
        ("token", Cell::of(holder.token)),
    ]
}
