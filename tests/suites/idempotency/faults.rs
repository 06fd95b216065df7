//! What a call costs in commands, and what happens when Redis fails around it.

use std::time::Instant;

use axum::http::Request;
use distlock::{Client, Error, ErrorKind};
use distlock_tests::{PATIENCE, Rig, Then, assert_fails, eventually, millis, secs, start};

use crate::support::{Work, ask, attempt_number, global, post};

/// A client whose connection has the records' script, so that a fault strikes a real call.
async fn warm_client(rig: &Rig) -> Client {
    let client = rig.proxied_client().await;
    client.idempotent("warm", "up").run(attempt_number()).await.unwrap();
    rig.proxy.reset_commands();
    client
}

#[tokio::test]
async fn a_first_request_costs_two_commands_a_replay_one_and_no_key_none() {
    let rig = Rig::start().await;
    let app = Work::instant().behind(global(warm_client(&rig).await));
    ask(&app, Request::post("/payments")).await.assert_fresh("1");
    assert_eq!(rig.proxy.command_count(), 0);
    post(&app, "key").await.assert_fresh("2");
    assert_eq!(rig.proxy.command_count(), 2);
    post(&app, "key").await.assert_replay("2");
    assert_eq!(rig.proxy.command_count(), 3);
}

#[tokio::test]
async fn a_waiter_is_told_of_the_result_and_does_not_poll() {
    let rig = Rig::start().await;
    let (owner, waiter) = (rig.direct_client().await, warm_client(&rig).await);
    let (app, work) =
        (|client, work: &Work| work.behind(global(client).wait(PATIENCE)), Work::held());
    let first = start(post(&app(owner, &work), "key"));
    work.until_started().await;
    let (began, duplicate) = (Instant::now(), start(post(&app(waiter, &work), "key")));
    let channels =
        async || rig.server.query::<Vec<String>>(&["PUBSUB", "CHANNELS", "*:once:*"]).await;
    eventually("the waiter listens", async || channels().await.len() == 1).await;

    rig.server.query::<()>(&["CONFIG", "RESETSTAT"]).await;
    work.let_end();
    first.await.unwrap().assert_fresh("1");
    duplicate.await.unwrap().assert_replay("1");
    let stats: String = rig.server.query(&["INFO", "commandstats"]).await;
    assert!(stats.contains("cmdstat_publish:calls=1,"), "{stats}");
    assert!(rig.proxy.script_count() as u64 <= 4 + began.elapsed().as_secs());
    eventually("it stops listening", async || channels().await.is_empty()).await;
}

#[tokio::test]
async fn a_waiter_gets_the_result_without_notifications() {
    let rig = Rig::start().await;
    let (waiter, work) = (global(warm_client(&rig).await).wait(PATIENCE), Work::held());
    rig.proxy.refuse_pubsub();
    let _first = start(post(&work.behind(global(rig.direct_client().await)), "key"));
    work.until_started().await;
    let duplicate = start(post(&work.behind(waiter), "key"));
    eventually("it has looked twice", async || rig.proxy.script_count() >= 2).await;
    work.let_end();
    duplicate.await.unwrap().assert_replay("1");
}

#[tokio::test]
async fn with_redis_down_or_silent_the_answer_is_a_503_and_nothing_runs() {
    let mut rig = Rig::start().await;
    let work = Work::instant();
    let app = work.behind(global(warm_client(&rig).await).wait_forever());
    rig.proxy.silence();
    post(&app, "silent").await.assert_problem(503, "unavailable");
    rig.server.stop();
    rig.proxy.heal();
    let reply = post(&app, "down").await;
    reply.assert_problem(503, "unavailable");
    assert!(reply.headers.contains_key("retry-after") && !reply.text().contains("127.0.0.1"));
    assert_eq!(work.runs(), 0);

    rig.server.restart_empty().await;
    post(&app, "back").await.assert_fresh("1");
}

#[tokio::test]
async fn a_lost_reply_to_the_claim_or_the_result_changes_nothing() {
    let rig = Rig::start().await;
    let (client, work) = (warm_client(&rig).await, Work::instant());
    for (run, operation) in [(1, "begin"), (2, "finish")] {
        rig.proxy.drop_reply_to(operation, Then::Cut);
        let once = client.idempotent("charges", operation).at_most_once();
        for _ in 0..2 {
            assert_eq!(once.run(work.clone().run()).await.unwrap(), run);
        }
    }
    assert_eq!(rig.proxy.dropped_replies(), 2);
}

#[tokio::test]
async fn an_unanswered_claim_is_withdrawn() {
    let rig = Rig::start().await;
    let once = warm_client(&rig).await.idempotent("charges", "key").at_most_once();
    rig.proxy.drop_reply_to("begin", Then::StaySilent);
    assert_fails(once.run(attempt_number()).await, ErrorKind::Unavailable);
    assert_eq!(once.wait(PATIENCE).run(attempt_number()).await.unwrap(), 1);
}

#[tokio::test]
async fn a_result_that_cannot_be_written_is_returned_and_written_later() {
    let rig = Rig::start().await;
    let once = warm_client(&rig).await.idempotent("charges", "key");
    let cut_off = once.run(async {
        rig.proxy.refuse();
        Ok::<_, Error>(7)
    });
    assert_eq!(cut_off.await.unwrap(), 7);
    let retry = rig.direct_client().await.idempotent("charges", "key");
    assert_fails(retry.run(attempt_number()).await, ErrorKind::InProgress);
    rig.proxy.heal();
    assert_eq!(retry.wait(PATIENCE).run(attempt_number()).await.unwrap(), 7);
}

#[tokio::test]
async fn a_caller_that_leaves_after_the_work_still_stores_its_result() {
    let rig = Rig::start().await;
    let (once, work) = (warm_client(&rig).await.idempotent("charges", "key"), Work::instant());
    rig.proxy.delay_requests(millis(200));
    tokio::select! {
        _ = once.run(async { work.clone().run().await.map(|_| 7) }) => {}
        () = work.until_started() => {}
    }
    assert_eq!(once.wait(PATIENCE).run(attempt_number()).await.unwrap(), 7);
}

#[tokio::test]
async fn a_full_redis_refuses_new_keys_and_lets_running_ones_finish() {
    let rig = Rig::start().await;
    let client = rig.direct_client().await;
    let once = client.idempotent("charges", "key").ttl(secs(10));
    let filling = once.run(async {
        rig.server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
        Ok::<_, Error>(7)
    });
    filling.await.unwrap();
    assert_eq!(once.run(attempt_number()).await.unwrap(), 7);
    let new = client.idempotent("charges", "new");
    assert_fails(new.run(attempt_number()).await, ErrorKind::Unavailable);
}

#[tokio::test]
async fn work_does_not_start_under_an_acl_that_would_refuse_its_result() {
    for forbidden in ["-hmget", "-hset", "-pexpire"] {
        let rig = Rig::start().await;
        let client = rig.direct_client().await;
        rig.server.query::<()>(&["ACL", "SETUSER", "default", forbidden]).await;
        assert_fails(
            client.idempotent("charges", "key").run(attempt_number()).await,
            ErrorKind::Config,
        );
    }
}
