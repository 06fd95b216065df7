//! The claim of work that has committed is deleted soon, and counts for nothing until then.

use std::future::pending;

use distlock::{Client, RecordState};
use distlock_tests::{PATIENCE, eventually};
use futures_util::future::try_join_all;

use crate::support::{Outcome, Shop, book, execute, once};

#[tokio::test]
async fn commits_leave_no_claim_or_step_and_spare_running_work() -> Outcome {
    let shop = Shop::open().await?;
    let count = async |table| shop.server.number(&format!("select count(*) from {table}")).await;
    let pay = async |key: u32| {
        let work = async {
            distlock::step("quote").run(async { Outcome::Ok(()) }).await?;
            book().await
        };
        once(&shop.client, &key.to_string()).run(work).await
    };
    let other = shop.client.idempotent("others", "key");
    let running = tokio::spawn(async move { other.run(pending::<Outcome>()).await });
    eventually("it runs", async || count("distlock.claims").await == 1).await;

    try_join_all((0..50).map(pay)).await?;
    eventually("one claim is left", async || count("distlock.claims").await == 1).await;
    assert_eq!((shop.rows().await, count("distlock.steps").await), (50, 0));
    let state = shop.client.idempotent("others", "key").inspect().await?.map(|it| it.state);
    assert_eq!(state, Some(RecordState::Running));
    running.abort();
    Ok(())
}

#[tokio::test]
async fn claims_that_gather_behind_a_slow_deletion_go_together() -> Outcome {
    let shop = Shop::open().await?;
    let client = Client::builder(shop.server.url()).timeout(PATIENCE).connect().await?;
    let gated_deletions = "
        create table gate (is_open boolean);
        create table deletions (transaction bigint);
        create function wait_at_gate() returns trigger language plpgsql as $$ begin
            while not exists (select from public.gate) loop perform pg_sleep(0.01); end loop;
            insert into public.deletions values (txid_current());
            return old;
        end $$;
        create trigger gated before delete on distlock.claims for each row execute function wait_at_gate()";
    shop.server.execute(gated_deletions).await;

    once(&client, "first").run(book()).await?;
    shop.until_backend("PgSleep").await;
    for key in 0..5 {
        // Each payment outlasts the time for which claims are gathered.
        once(&client, &key.to_string()).run(execute("select pg_sleep(0.05)")).await?;
    }
    shop.server.execute("insert into gate values (true)").await;
    client.shutdown().await;
    assert_eq!(shop.server.number("select count(*) from distlock.claims").await, 0);
    assert_eq!(shop.server.number("select count(distinct transaction) from deletions").await, 2);
    Ok(())
}

#[tokio::test]
async fn a_job_that_returns_from_main_after_its_commit_leaves_no_claim() -> Outcome {
    let shop = Shop::open().await?;
    let job = once(&shop.client, "key");
    let main = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(job.run(book()))
    };
    tokio::task::spawn_blocking(main).await??;
    assert_eq!(shop.server.number("select count(*) from distlock.claims").await, 0);
    Ok(())
}

#[tokio::test]
async fn a_claim_that_a_crash_has_left_behind_ends_with_its_result() -> Outcome {
    let shop = Shop::open().await?;
    once(&shop.client, "key").payload(&1).run(book()).await?;
    let claims = "select count(*) from distlock.claims";
    eventually("its claim is gone", async || shop.server.number(claims).await == 0).await;
    let as_after_a_crash = "
        insert into distlock.claims (prefix, id, fingerprint, attempt, client, owner, until, retain)
        select prefix, id, fingerprint, attempt, client, owner, distlock.clock(), 3600000000 from distlock.results;
        update distlock.results set expires = distlock.clock()";
    shop.server.execute(as_after_a_crash).await;
    assert_eq!(shop.client.failed_keys(None).await?, []);
    assert_eq!(once(&shop.client, "key").inspect().await?, None);

    let number = async { Outcome::Ok(distlock::attempt().map(|attempt| attempt.number())) };
    assert_eq!(once(&shop.client, "key").payload(&2).run(number).await?, Some(1));
    Ok(())
}
