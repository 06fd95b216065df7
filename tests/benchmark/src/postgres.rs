//! The loads on PostgreSQL, beside what users would write or use there.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use apalis::prelude::{BoxDynError, TaskSink, WorkerBuilder, WorkerBuilderExt};
use apalis_postgres::{Config, PostgresStorage};
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, Request, StatusCode};
use axum::routing::post;
use distlock::Client;
use distlock::redis::AsyncCommands;
use distlock_tower::{IdempotencyLayer, Scope};
use futures_util::FutureExt;
use serde_json::{Value, json};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, PgPool};
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::http::{CONNECTIONS, Caller, serve};
use crate::shared::{Order, Stores, TTL, Turns, in_tasks, rate, section};

const TASKS: usize = 64;
const TABLES: &str = "
    create table if not exists ledger (id bigserial primary key, body text);
    create table if not exists keys (key text primary key, response text);
    truncate ledger";

pub async fn pool(url: &str, size: u32) -> Result<PgPool> {
    let pool = PgPoolOptions::new().max_connections(size).connect(url).await?;
    // No run pays for connecting.
    drop(futures_util::future::try_join_all((0..size).map(|_| pool.acquire())).await?);
    Ok(pool)
}

async fn book(connection: &mut PgConnection, body: &str) -> Result<String> {
    let insert = sqlx::query_scalar("insert into ledger (body) values ($1) returning id");
    let id: i64 = insert.bind(body).fetch_one(connection).await?;
    Ok(format!(r#"{{"charge":{id}}}"#))
}

async fn pay(variant: &str, pool: &PgPool, key: &str, body: &str) -> Result<String> {
    if variant == "distlock" {
        return book(&mut *distlock::transaction().await?, body).await;
    }
    let mut tx = pool.begin().await?;
    if variant == "hand-written" {
        let claim = sqlx::query("insert into keys values ($1) on conflict do nothing").bind(key);
        ensure!(claim.execute(&mut *tx).await?.rows_affected() == 1, "every key is new");
    }
    let response = book(&mut tx, body).await?;
    if variant == "hand-written" {
        let store = sqlx::query("update keys set response = $2 where key = $1");
        store.bind(key).bind(&response).execute(&mut *tx).await?;
    }
    tx.commit().await?;
    Ok(response)
}

/// `postgres-payments plain|hand-written|distlock URL MILLIS`: 64 connections send payments with a new
/// key each time, to a handler that inserts a row through a pool of 16.
pub async fn payments(mut order: Order) -> Result<Value> {
    let (variant, url, duration): (String, String, _) =
        (order.next()?, order.next()?, order.millis()?);
    let pool = pool(&url, 16).await?;
    sqlx::raw_sql(TABLES).execute(&pool).await?;
    let handler =
        async |State(state): State<Arc<(String, PgPool)>>, head: HeaderMap, body: String| {
            let key = head["idempotency-key"].to_str().unwrap_or_default();
            let paid = pay(&state.0, &state.1, key, &body).await;
            paid.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
        };
    let (mut app, client) =
        (Router::new().route("/", post(handler)), Client::connect(pool.clone()).await?);
    if variant == "distlock" {
        app = app.layer(IdempotencyLayer::new(client.clone(), Scope::global()).transactional());
    }
    let (address, _server) = serve(app.with_state(Arc::new((variant, pool.clone())))).await?;

    let end = Instant::now() + duration;
    let pay = |_| async move {
        let (mut caller, mut turns) = (Caller::connect(address).await?, Turns::until(end));
        while turns.another() {
            let head = Request::post("/").header("idempotency-key", Uuid::new_v4().to_string());
            caller.send(head.body(r#"{"amount":100,"currency":"EUR"}"#.to_owned())?).await?;
        }
        Ok(turns)
    };
    let turns = in_tasks((0..CONNECTIONS).map(pay)).await?;
    let rows: i64 = sqlx::query_scalar("select count(*) from ledger").fetch_one(&pool).await?;
    ensure!(
        rows as u64 == turns.iter().map(|turns| turns.all).sum::<u64>(),
        "not one row for each key"
    );
    client.shutdown().await;
    pool.close().await;
    Ok(json!({ "rate": rate(&turns, duration) }))
}

/// `postgres-hot distlock|pg_advisory_lock URL DATA_PORT MILLIS`: 64 tasks on one name. They share two
/// clients, or have a connection each.
pub async fn hot(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (variant, url): (String, String) = (order.next()?, order.next()?);
    let (mut data, duration) = (stores.plain(order.next()?).await?, order.millis()?);
    let is_ours = variant == "distlock";
    let pool = pool(&url, if is_ours { 1 } else { TASKS as u32 }).await?;
    let clients = [Client::connect(&url).await?, Client::connect(&url).await?];
    data.del::<_, ()>("count").await?;
    let end = Instant::now() + duration;
    let task = |client: &Client| {
        let (lock, pool, mut data) =
            (client.lock("hot").ttl(TTL).wait_forever(), pool.clone(), data.clone());
        async move {
            let mut connection = if is_ours { None } else { Some(pool.acquire().await?) };
            let mut turns = Turns::until(end);
            while turns.another() {
                let Some(connection) = connection.as_deref_mut() else {
                    lock.run(section(&mut data, "count")).await??;
                    continue;
                };
                sqlx::query("select pg_advisory_lock(1)").execute(&mut *connection).await?;
                section(&mut data, "count").await?;
                sqlx::query("select pg_advisory_unlock(1)").execute(connection).await?;
            }
            Ok(turns)
        }
    };
    let turns = in_tasks(clients.iter().cycle().take(TASKS).map(task)).await?;
    let count: u64 = data.get("count").await?;
    ensure!(count == turns.iter().map(|turns| turns.all).sum::<u64>(), "{variant} lost an update");
    pool.close().await;
    Ok(json!({ "rate": rate(&turns, duration) }))
}

/// `postgres-queue distlock|apalis URL MESSAGES`: 64 tasks send that many, one at a time, while a consumer
/// handles 64 at a time. The clock stops when the last handler has run.
pub async fn queue(mut order: Order) -> Result<Value> {
    let (variant, url, count): (String, String, u32) =
        (order.next()?, order.next()?, order.next()?);
    let (pool, handled) = (pool(&url, 16).await?, Arc::new(Semaphore::new(0)));
    let (each, counter) = (count / TASKS as u32, handled.clone());
    let handle = move || {
        counter.add_permits(1);
        std::future::ready(Ok::<(), BoxDynError>(()))
    };
    let all_handled = async || handled.acquire_many(each * TASKS as u32).await.map(drop);
    let elapsed = if variant == "distlock" {
        let client = Client::connect(pool.clone()).await?;
        let (queue, started) = (client.queue::<u32>("jobs"), Instant::now());
        let send = |_| {
            let queue = queue.clone();
            async move {
                for message in 0..each {
                    queue.send(&message).await?;
                }
                Ok(())
            }
        };
        let consumed = queue.consume(TASKS, all_handled(), move |_| handle());
        let (sent, consumed) = tokio::join!(in_tasks((0..TASKS).map(send)), consumed);
        sent?;
        consumed?;
        started.elapsed()
    } else {
        PostgresStorage::setup(&pool).await?;
        let config = Config::default().queue(Uuid::new_v4().to_string()).batch_size(TASKS);
        let storage = || PostgresStorage::new(&pool).with_config(config.clone());
        let worker =
            WorkerBuilder::new(Uuid::new_v4().to_string()).backend(storage().with_pubsub());
        let worker = worker.concurrency(TASKS).build(move |_: u32| handle());
        let send = |_| {
            let mut storage = storage();
            async move {
                for message in 0..each {
                    storage.push(message).await?;
                }
                Ok(())
            }
        };
        // Unboxed, the compiler cannot show that it is `Send`.
        let (working, started) = (worker.run().boxed(), Instant::now());
        tokio::select! {
            ended = working => bail!("the worker ended: {ended:?}"),
            (sent, handled) = async { tokio::join!(in_tasks((0..TASKS).map(send)), all_handled()) } => (sent?, handled?),
        };
        started.elapsed()
    };
    Ok(json!({ "rate": f64::from(each) * TASKS as f64 / elapsed.as_secs_f64() }))
}

/// `postgres-create URL NAME` makes an empty database.
pub async fn create(mut order: Order) -> Result<Value> {
    let (url, name): (String, String) = (order.next()?, order.next()?);
    let create = sqlx::AssertSqlSafe(format!("create database {name}"));
    sqlx::raw_sql(create).execute(&pool(&url, 1).await?).await?;
    Ok(json!({}))
}

/// `postgres-fill URL ROWS` makes the database `stored`, with that many results and delayed messages.
pub async fn fill(mut order: Order) -> Result<Value> {
    let (url, rows): (String, i64) = (order.next()?, order.next()?);
    sqlx::raw_sql("create database stored").execute(&pool(&url, 1).await?).await?;
    let pool = pool(&format!("{url}?dbname=stored"), 1).await?;
    distlock::postgres::migrate(&pool).await?;
    for fill in [
        "insert into distlock.results
         select 'distlock', encode(sha256(n::text::bytea), 'hex')::bytea, '', 1, gen_random_uuid(), n,
             distlock.clock() + 86400000000, '={}' from generate_series(1, $1) as n",
        "insert into distlock.messages (prefix, queue, due, payload)
         select 'distlock', 'jobs', distlock.clock() + 86400000000, '7' from generate_series(1, $1)",
    ] {
        sqlx::query(fill).bind(rows).execute(&pool).await?;
    }
    for settle in ["vacuum analyze", "checkpoint"] {
        sqlx::raw_sql(settle).execute(&pool).await?;
    }
    Ok(json!({}))
}
