//! When nothing was done, beyond the table in `table.rs`.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::routing::post as on_post;
use axum::{BoxError, Router};
use distlock::RecordState::{Crashed, Done, Running};
use distlock::{Client, Error, ErrorKind, Idempotent, distributed_lock, idempotent, nothing_done};
use distlock_tests::{assert_fails, eventually, millis};
use distlock_tower::LockLayer;

use crate::support::{Work, attempt_number, global, memory, post, serve};

type Test = Result<(), BoxError>;

/// Runs `work` and then fails, and gives the attempt that a retry is.
async fn retry_after(once: Idempotent, work: impl Future<Output = Test>) -> Result<u32, Error> {
    let failing = async {
        work.await?;
        Err::<u32, BoxError>("declined".into())
    };
    once.run(failing).await.unwrap_err();
    once.repeatable().run(attempt_number()).await
}

fn keyed(client: &Client, key: &str) -> Idempotent {
    client.idempotent("charges", key)
}

#[tokio::test]
async fn a_middleware_that_bills_before_a_busy_lock_layer_bills_once() -> Test {
    let (client, bills) = (memory().await, Work::instant());
    let billing = bills.clone();
    let bill = from_fn(move |request: Request, next: Next| {
        let billing = billing.clone();
        async move {
            billing.run().await?;
            tokio::task::yield_now().await;
            Ok::<_, Error>(next.run(request).await)
        }
    });
    let lock = LockLayer::from_fn(client.clone(), |_| Some("account")).wait(millis(0));
    let once = global(client.clone());
    let app = Router::new().fallback(async || "served").layer(lock).layer(bill).layer(once);
    let _rival = client.lock("account").acquire().await?;
    post(&app, "key").await.assert_problem(429, "busy");
    post(&app, "key").await.assert_problem(500, "indeterminate");
    assert_eq!(bills.runs(), 1);
    Ok(())
}

#[tokio::test]
async fn an_ok_after_an_ignored_refusal_is_stored_also_with_on_error() -> Test {
    #[distributed_lock(key = "account", wait = "0s", on_error = |error| Err(error.kind()))]
    async fn notify(_request: Request) -> Result<(), ErrorKind> {
        Ok(())
    }
    #[idempotent(key = "<order>", scope = "charges")]
    async fn charge(order: u8, work: Work) -> Result<u32, Error> {
        let charge = work.run().await?;
        _ = notify(Request::default()).await;
        Ok(charge)
    }
    let (client, work) = (memory().await, Work::instant());
    let _rival = client.lock("account").acquire().await?;
    for _ in 0..3 {
        assert_eq!(client.as_default(charge(1, work.clone())).await?, 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_handlers_refusal_that_is_rendered_as_ok_is_not_stored() -> Test {
    #[distributed_lock(key = "account", wait = "0s", on_error = |_| Ok(0))]
    async fn handler(State(work): State<Work>) -> Result<u32, Error> {
        work.run().await
    }
    let (client, work) = (memory().await, Work::instant());
    let once = client.idempotent("charges", "order");
    let rival = client.lock("account").acquire().await?;
    assert_eq!(client.as_default(once.run(handler(State(work.clone())))).await?, 0);
    rival.release().await?;
    assert_eq!(client.as_default(once.run(handler(State(work)))).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_lock_layer_that_cannot_name_its_lock_frees_the_key_too() -> Test {
    let client = memory().await;
    let lock = LockLayer::path::<u64>(client.clone(), "account_<id>")?.frees_key();
    let once = global(client).strict();
    let app = Router::new().route("/{id}", on_post(async || "paid").route_layer(lock));
    for _ in 0..2 {
        post(&app.clone().layer(once.clone()), "key").await.assert_problem(400, "invalid");
    }
    Ok(())
}

#[tokio::test]
async fn a_statement_is_void_once_the_work_takes_another_step() -> Test {
    let client = memory().await;
    let lock = client.lock("account").wait(millis(0)).frees_key();
    let stands = async {
        nothing_done();
        tokio::task::yield_now().await;
        Ok(())
    };
    assert_eq!(retry_after(keyed(&client, "stands"), stands).await?, 1);

    let locks = async {
        nothing_done();
        Ok(lock.run(async {}).await?)
    };
    assert_eq!(retry_after(keyed(&client, "locks"), locks).await?, 2);

    let calls = async {
        nothing_done();
        client.idempotent("mail", "key").run(async { Ok(()) }).await
    };
    assert_eq!(retry_after(keyed(&client, "calls"), calls).await?, 2);

    let rival = lock.acquire().await?;
    let tries_again = async {
        assert_fails(lock.run(async {}).await, ErrorKind::Busy);
        rival.release().await?;
        Ok(lock.run(async {}).await?)
    };
    assert_eq!(retry_after(keyed(&client, "tries again"), tries_again).await?, 2);
    Ok(())
}

#[tokio::test]
async fn nothing_done_speaks_of_the_innermost_attempt_only() -> Test {
    nothing_done();
    let client = memory().await;
    let inner = keyed(&client, "inner");
    let says_so = async {
        nothing_done();
        Err("invalid".into())
    };
    assert_eq!(retry_after(keyed(&client, "outer"), inner.run(says_so)).await?, 2);
    assert_eq!(inner.inspect().await?, None);
    Ok(())
}

#[tokio::test]
async fn nothing_done_does_not_undo_a_crash() -> Test {
    let client = memory().await;
    let loses_a_lock = async {
        assert_fails(crate::support::lose_a_lock(&client).await, ErrorKind::Lost);
        nothing_done();
        Ok(())
    };
    assert_eq!(retry_after(client.idempotent("charges", "key"), loses_a_lock).await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_4xx_after_a_nested_calls_own_error_is_stored_but_not_after_distlocks() -> Test {
    let client = memory().await;
    let _rival = client.lock("account").acquire().await?;
    for (key, is_stored) in [("declined", true), ("busy", false)] {
        let (inner, account) = (keyed(&client, key), client.lock("account").wait(millis(0)));
        let app = serve(global(client.clone()), async move || {
            let fails = inner.run(async {
                if key == "busy" {
                    account.run(async {}).await?;
                }
                Test::Err("declined".into())
            });
            fails.await.map_err(|_| StatusCode::PAYMENT_REQUIRED)
        });
        assert_eq!(post(&app, key).await.status, 402);
        assert_eq!(post(&app, key).await.is_replay(), is_stored, "{key}");
    }
    Ok(())
}

#[tokio::test]
async fn a_key_is_not_freed_while_a_body_that_its_work_left_runs() -> Test {
    #[distributed_lock(key = "account")]
    async fn charge(work: Work) -> Result<u32, Error> {
        work.run().await
    }
    let (client, work) = (memory().await, Work::held());
    let once = keyed(&client, "key");
    let gives_up = async {
        tokio::select! {
            ended = charge(work.clone()) => panic!("{ended:?}"),
            () = work.until_started() => nothing_done(),
        }
        Err::<u32, BoxError>("too slow".into())
    };
    client.as_default(once.run(gives_up)).await.unwrap_err();
    let state = async || once.inspect().await.unwrap().map(|record| record.state);
    assert_eq!(state().await, Some(Running));
    work.let_end();
    eventually("the attempt ends as a crash", async || state().await == Some(Crashed)).await;
    assert_eq!(once.clone().repeatable().run(attempt_number()).await?, 2);
    assert_eq!(state().await, Some(Done));
    Ok(())
}

/// `frees_key` is true of the account's lock in each of these, and yet there was a charge.
#[tokio::test]
async fn a_refusal_frees_no_key_once_the_work_has_gone_on() -> Test {
    let client = memory().await;
    let _rival = client.lock("account").acquire().await?;
    let account = client.lock("account").wait(millis(50));
    let beside = async {
        let (busy, free) = (account.clone().frees_key(), client.lock("other account"));
        let (refused, _) = tokio::join!(biased; busy.run(async {}), free.run(async {}));
        Ok(refused?)
    };
    assert_eq!(retry_after(keyed(&client, "beside"), beside).await?, 2);
    let afterwards = async {
        account.clone().frees_key().try_acquire().await?;
        Ok(account.run(async {}).await?)
    };
    assert_eq!(retry_after(keyed(&client, "afterwards"), afterwards).await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_body_that_a_nested_call_left_keeps_the_outer_key_too() -> Test {
    #[distributed_lock(key = "account")]
    async fn charge(work: Work) -> Result<u32, Error> {
        work.run().await
    }
    let (client, work) = (memory().await, Work::held());
    let gives_up = async {
        let nested = client.idempotent("cards", "key");
        tokio::select! {
            _ = nested.run(client.as_default(charge(work.clone()))) => unreachable!("it is held"),
            () = work.until_started() => nothing_done(),
        }
        Ok(())
    };
    let retry = retry_after(keyed(&client, "key"), gives_up).await;
    assert_fails(retry, ErrorKind::InProgress);
    Ok(())
}

#[tokio::test]
async fn each_lock_on_the_same_function_frees_the_key() -> Test {
    #[idempotent(key = "<order>", scope = "charges")]
    #[distributed_lock(key = "card", wait = "0s")]
    #[distributed_lock(key = "stock", wait = "0s")]
    async fn charge(order: u8) -> Result<u32, Error> {
        attempt_number().await
    }
    let client = memory().await;
    for name in ["card", "stock"] {
        let rival = client.lock(name).acquire().await?;
        assert_fails(client.as_default(charge(1)).await, ErrorKind::Busy);
        rival.release().await?;
    }
    assert_eq!(client.as_default(charge(1)).await?, 1);
    Ok(())
}

#[tokio::test]
async fn store_if_frees_no_key_whose_grpc_status_is_yet_to_come() {
    let layer =
        global(memory().await).max_result_size(1).store_if(|_, trailers| trailers.is_some());
    let app = serve(layer, async || ([("content-type", "application/grpc")], "too large"));
    post(&app, "key").await.assert_fresh("too large");
    post(&app, "key").await.assert_problem(500, "indeterminate");
}
