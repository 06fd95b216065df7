//! Guards a row in PostgreSQL with fencing tokens, against a holder that is paused between its read
//! and its write. It does by hand what any database needs; for PostgreSQL, `Lease::fence` is shorter.
//!
//! `cargo run --example fencing --features postgres -- --postgres postgres://user@127.0.0.1/db [--redis URL]`

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use distlock::{Client, Lease};
use distlock_examples::{Outcome, finish};
use sqlx::{AssertSqlSafe, PgPool};

const OPENING_BALANCE: i64 = 100;
const ALICE_PAYS: i64 = 10;
const BOB_PAYS: i64 = 1;

/// Two holders pay into one account in PostgreSQL, and one of them is paused past its lease.
#[derive(Parser)]
struct Arguments {
    /// The database, such as postgres://user@127.0.0.1/db; only a temporary table is made in it
    #[arg(long, value_name = "URL")]
    postgres: String,

    /// Use this Redis, such as redis://127.0.0.1:6379, instead of the embedded memory:// store
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

#[derive(Clone, Copy)]
enum Fencing {
    /// Not enough: the row learns of a new holder only when that writes, which is after its read.
    CheckOnWrite,
    /// The one to copy: from the new holder's read on, the row refuses every earlier holder.
    ClaimOnRead,
}

/// A row whose `fence` is the highest token that it has seen.
struct Account<'a> {
    database: &'a PgPool,
    fencing: Fencing,
}

impl Account<'_> {
    /// The balance, or `None` if a later holder has been here.
    async fn read(&self, lease: &Lease) -> Outcome<Option<i64>> {
        let statement = match self.fencing {
            Fencing::CheckOnWrite => "SELECT balance FROM accounts WHERE id = 1 AND fence <= $1",
            Fencing::ClaimOnRead => {
                "UPDATE accounts SET fence = $1 WHERE id = 1 AND fence <= $1 RETURNING balance"
            }
        };
        let query = sqlx::query_scalar(statement).bind(i64::try_from(lease.token())?);
        Ok(query.fetch_optional(self.database).await?)
    }

    /// Whether the row took the write. If not, start again from the lock.
    async fn write(&self, lease: &Lease, balance: i64) -> Outcome<bool> {
        let statement = "UPDATE accounts SET balance = $2, fence = $1 WHERE id = 1 AND fence <= $1";
        let query = sqlx::query(statement).bind(i64::try_from(lease.token())?).bind(balance);
        Ok(query.execute(self.database).await?.rows_affected() == 1)
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    finish(run(Arguments::parse()).await)
}

async fn run(arguments: Arguments) -> Outcome {
    // One connection, which has the temporary table.
    let pool = sqlx::postgres::PgPoolOptions::new().max_connections(1);
    let database =
        (pool.acquire_timeout(Duration::from_secs(5)).connect(&arguments.postgres).await)
            .map_err(|error| format!("cannot use the database given with --postgres: {error}"))?;
    let locks = Client::connect(arguments.redis.as_deref().unwrap_or("memory://"))
        .await
        .map_err(|error| format!("cannot use the Redis given with --redis: {error}"))?;

    println!("Checking the token on write alone:");
    race(&locks, Account { database: &database, fencing: Fencing::CheckOnWrite }).await?;
    println!("\nClaiming the token on read, and checking it on write:");
    let lost = race(&locks, Account { database: &database, fencing: Fencing::ClaimOnRead }).await?;
    if lost == 0 { Ok(()) } else { Err("the fenced account lost an update".into()) }
}

/// Both holders pay in, Alice with a pause. Answers how much of the money is missing.
async fn race(locks: &Client, account: Account<'_>) -> Outcome<i64> {
    let create = format!(
        "CREATE TEMPORARY TABLE accounts (id int PRIMARY KEY, balance bigint, fence bigint);
         INSERT INTO accounts VALUES (1, {OPENING_BALANCE}, 0)"
    );
    sqlx::raw_sql(AssertSqlSafe(create)).execute(account.database).await?;
    let lock = locks.lock("fencing_example_account_1");

    // A paused process renews nothing, so a fixed lease stands in for the pause.
    let alice = lock.clone().ttl(Duration::from_secs(1)).renew(false).acquire().await?;
    let alice_saw = read(&account, "Alice", &alice).await?;
    println!("  Alice is paused until her lease is over");

    let bob = lock.acquire().await?;
    let bob_saw = read(&account, "Bob", &bob).await?;
    let alice_paid = write(&account, "Alice", &alice, alice_saw + ALICE_PAYS).await?;
    write(&account, "Bob", &bob, bob_saw + BOB_PAYS).await?;
    bob.release().await?;
    drop(alice);

    if !alice_paid {
        let alice = lock.acquire().await?;
        let balance = read(&account, "Alice", &alice).await?;
        write(&account, "Alice", &alice, balance + ALICE_PAYS).await?;
        alice.release().await?;
    }

    let balance: i64 =
        sqlx::query_scalar("SELECT balance FROM accounts").fetch_one(account.database).await?;
    sqlx::raw_sql("DROP TABLE pg_temp.accounts").execute(account.database).await?;
    let lost = OPENING_BALANCE + ALICE_PAYS + BOB_PAYS - balance;
    println!("  The balance is {balance}, with {lost} lost");
    Ok(lost)
}

async fn read(account: &Account<'_>, holder: &str, lease: &Lease) -> Outcome<i64> {
    let balance = account.read(lease).await?.ok_or("a later holder has the row")?;
    println!("  {holder} reads {balance} with token {}", lease.token());
    Ok(balance)
}

async fn write(account: &Account<'_>, holder: &str, lease: &Lease, balance: i64) -> Outcome<bool> {
    let accepted = account.write(lease, balance).await?;
    println!("  {holder} writes {balance}: {}", if accepted { "accepted" } else { "refused" });
    Ok(accepted)
}
