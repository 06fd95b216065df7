//! Promise L14: a body that has started runs to its end.

use std::rc::Rc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn};
use axum::routing::post;
use distlock::{
    Client, Error, ErrorKind, OnLost, RecordState, TestStore, distributed_lock, idempotent,
};
use distlock_tests::{Rig, assert_fails, eventually, is_taken, pass_through, secs, start};
use distlock_tower::{IdempotencyLayer, LockLayer, Scope};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use tracing::Instrument;

use crate::site::Site;
use crate::support::{Gate, held_names, is_in_span, memory, record_spans, token};

type Done = Result<(), Error>;

/// Drops `call` once its body is at the gate.
async fn leave_at<T: std::fmt::Debug>(gate: &Gate, call: impl Future<Output = T>) {
    tokio::select! {
        ended = call => panic!("{ended:?}"),
        () = gate.until_reached() => {}
    }
}

/// The same tests for a body that moves when it must, and for one that has its own task.
macro_rules! finishing {
    ($module:ident: $($option:ident)?) => {
        mod $module {
            use super::*;

            #[distributed_lock(key = "name", client = client, $($option)?)]
            async fn locked(State((client, gate)): State<(Client, Gate)>) -> Done {
                gate.pass().await;
                Ok(())
            }

            fn call(client: &Client, gate: &Gate) -> impl Future<Output = Done> + use<> {
                locked(State((client.clone(), gate.clone())))
            }

            async fn serve(client: &Client, gate: &Gate) -> Site {
                let router = Router::new().route("/", post(locked));
                Site::axum(router.with_state((client.clone(), gate.clone()))).await
            }

            #[tokio::test]
            async fn a_disconnect_does_not_cut_the_body_short() {
                let (client, gate) = (memory().await, Gate::default());
                let site = serve(&client, &gate).await;
                let request = site.start("/");
                gate.until_reached().await;

                site.disconnect(request).await;

                assert!(is_taken(&client, "name").await);
                gate.open();
                pass_through(&client, "name").await;
                assert!(gate.was_passed());
            }

            #[tokio::test]
            async fn a_caller_that_leaves_while_waiting_starts_no_body() {
                let (rig, gate) = (Rig::start().await, Gate::default());
                let client = rig.direct_client().await;
                let site = serve(&client, &gate).await;
                let taken = rig.direct_client().await.lock("name").acquire().await.unwrap();
                let request = site.start("/");
                rig.until_queued("name", 1).await;

                site.disconnect(request).await;

                taken.release().await.unwrap();
                pass_through(&client, "name").await;
                assert!(!gate.was_reached());
            }

            #[tokio::test]
            async fn the_body_keeps_the_locks_the_default_client_and_the_span() {
                #[distributed_lock(key = "outer", wait = "0s")]
                async fn outer_token() -> Result<u64, Error> {
                    Ok(token())
                }

                #[distributed_lock(key = "inner", $($option)?)]
                async fn inner(gate: Gate, expected: u64, checked: Gate) -> Done {
                    gate.pass().await;
                    assert!(is_in_span("caller"));
                    assert_eq!(outer_token().await?, expected);
                    checked.pass().await;
                    Ok(())
                }

                record_spans().await;
                let (client, gate, checked) = (memory().await, Gate::default(), Gate::default());
                let outer = client.lock("outer");
                let section = outer.run(async { inner(gate.clone(), token(), checked.clone()).await });
                let span = tracing::info_span!(target: "distlock_tests", "caller");
                leave_at(&gate, client.as_default(section).instrument(span)).await;

                gate.open();
                checked.until_reached().await;
                assert_eq!(held_names(&client).await, ["inner", "outer"]);
                checked.open();
                pass_through(&client, "outer").await;
            }

            #[tokio::test(start_paused = true)]
            async fn the_body_stops_when_a_lease_around_it_is_lost_unless_that_says_otherwise() {
                for on_lost in [OnLost::Cancel, OnLost::Continue] {
                    let client = TestStore::new().client().await;
                    let lock = client.lock("outer").ttl(secs(1)).renew(false).on_lost(on_lost);
                    let once = client.idempotent("jobs", "key").ttl(secs(1)).max_hold(secs(0));
                    let (once, gates) = (once.on_lost(on_lost), [Gate::default(), Gate::default()]);
                    leave_at(&gates[0], lock.run(call(&client, &gates[0]))).await;
                    sleep(secs(2)).await;
                    gates[0].open();
                    leave_at(&gates[1], once.run(call(&client, &gates[1]))).await;
                    sleep(secs(2)).await;
                    gates[1].open();
                    pass_through(&client, "name").await;
                    let has_finished = gates.map(|gate| gate.was_passed());
                    assert_eq!(has_finished, [on_lost == OnLost::Continue; 2]);
                }
            }

            #[tokio::test(start_paused = true)]
            async fn the_body_goes_on_when_the_work_around_it_has_stored_its_result() -> Done {
                let (client, gate) = (TestStore::new().client().await, Gate::default());
                let gives_up = async { Ok::<_, Error>(leave_at(&gate, call(&client, &gate)).await) };
                client.idempotent("jobs", "key").run(gives_up).await?;
                sleep(secs(60)).await;
                gate.open();
                pass_through(&client, "name").await;
                assert!(gate.was_passed());
                Ok(())
            }

            #[tokio::test]
            async fn a_panic_reaches_the_caller_and_releases_the_lock() {
                #[distributed_lock(key = "name", $($option)?)]
                async fn broken() -> Done {
                    tokio::task::yield_now().await;
                    panic!("out of paper")
                }

                let client = memory().await;
                let panic = tokio::spawn(client.as_default(broken())).await.unwrap_err().into_panic();
                assert_eq!(panic.downcast_ref(), Some(&"out of paper"));
                pass_through(&client, "name").await;
            }
        }
    };
}

finishing!(by_default:);
finishing!(detached: detach);

#[tokio::test(start_paused = true)]
async fn a_body_is_gone_by_the_time_that_the_call_around_it_says_lost() {
    #[distributed_lock(key = "inner")]
    async fn inner(_alive: std::sync::Arc<()>) -> Done {
        std::future::pending().await
    }
    let (client, alive) = (TestStore::new().client().await, std::sync::Arc::new(()));
    let outer = client.lock("outer").renew(false);
    assert_fails(client.as_default(outer.run(inner(alive.clone()))).await, ErrorKind::Lost);
    assert_eq!(std::sync::Arc::strong_count(&alive), 1);
}

#[tokio::test(start_paused = true)]
async fn a_function_that_says_so_or_borrows_stops_with_its_caller() {
    #[distributed_lock(key = "name", cancellable)]
    async fn says_so(gate: Gate) -> Done {
        gate.pass().await;
        Ok(())
    }
    #[distributed_lock(key = "name")]
    async fn borrows(gate: &Gate) -> Done {
        gate.pass().await;
        Ok(())
    }
    #[idempotent(key = "<id>", scope = "jobs", cancellable)]
    #[distributed_lock(key = "name")]
    async fn other_says_so(id: u8, gate: Gate) -> Done {
        gate.pass().await;
        Ok(())
    }
    let client = TestStore::new().client().await;
    let gates = [(); 3].map(|()| Gate::default());
    leave_at(&gates[0], client.as_default(says_so(gates[0].clone()))).await;
    leave_at(&gates[1], client.as_default(borrows(&gates[1]))).await;
    leave_at(&gates[2], client.as_default(other_says_so(1, gates[2].clone()))).await;
    gates.iter().for_each(Gate::open);
    pass_through(&client, "name").await;
    assert!(!gates.iter().any(Gate::was_passed));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_outlives_its_caller_by_a_ttl_is_logged() -> std::io::Result<()> {
    #[distributed_lock(key = "leader", ttl = "10s")]
    async fn lead() -> Done {
        std::future::pending().await
    }
    // For this thread, and so for every task of the test.
    record_spans().await;
    let log = tempfile::NamedTempFile::new()?;
    let _logging = tracing::subscriber::set_default(
        tracing_subscriber::fmt().with_writer(log.reopen()?).finish(),
    );
    let client = TestStore::new().client().await;
    assert!(timeout(secs(60), client.as_default(lead())).await.is_err());
    for (pause, is_logged) in [(9, false), (2, true)] {
        sleep(secs(pause)).await;
        assert_eq!(std::fs::read_to_string(&log)?.contains("`cancellable`"), is_logged);
    }
    Ok(())
}

#[tokio::test]
async fn what_only_looks_borrowed_finishes_and_its_result_need_not_be_send() {
    #[distributed_lock(key = "<name>")]
    async fn local(
        name: &'static str,
        _: Box<dyn Fn(&str) + Send>,
        gate: Gate,
    ) -> Result<Rc<u8>, Error> {
        gate.pass().await;
        Ok(Rc::new(1))
    }
    #[idempotent(key = "<id>", scope = "jobs")]
    async fn once(id: u8, gate: Gate) -> Result<(), Box<dyn std::error::Error>> {
        gate.pass().await;
        Ok(())
    }
    let (client, gates) = (memory().await, [Gate::default(), Gate::default()]);
    leave_at(&gates[0], client.as_default(local("name", Box::new(|_| ()), gates[0].clone()))).await;
    leave_at(&gates[1], client.as_default(once(1, gates[1].clone()))).await;
    gates.iter().for_each(Gate::open);
    eventually("both finish", async || gates.iter().all(Gate::was_passed)).await;
}

#[idempotent(key = "<id>", scope = "payments", wait = "15s")]
#[distributed_lock(key = "account")]
async fn pay(id: u8, gate: Gate) -> Result<u32, Error> {
    gate.pass().await;
    Ok(distlock::attempt().map_or(0, |attempt| attempt.number()))
}

#[tokio::test(start_paused = true)]
async fn both_attributes_start_their_work_only_with_key_and_lock() -> Done {
    let (client, gate) = (TestStore::new().client().await, Gate::default());
    let (record, rival) =
        (client.idempotent("payments", "1"), client.lock("account").acquire().await?);
    assert!(timeout(secs(1), client.as_default(pay(1, gate.clone()))).await.is_err());
    eventually("the key is free", async || record.inspect().await.unwrap().is_none()).await;
    rival.release().await?;
    assert!(!gate.was_reached());

    leave_at(&gate, client.as_default(pay(1, gate.clone()))).await;
    gate.open();
    let unused = Gate::default();
    assert_eq!(client.as_default(pay(1, unused.clone())).await?, 1);
    assert_eq!(record.inspect().await?.map(|record| record.state), Some(RecordState::Done));
    assert!(!unused.was_reached());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_body_can_take_locks_in_the_first_seconds_of_a_shutdown() -> Done {
    #[distributed_lock(key = "outer")]
    async fn work(client: Client) -> Done {
        let closing = client.clone();
        start(async move { closing.shutdown().await });
        sleep(secs(4)).await;
        client.lock("inner").run(async {}).await?;
        client.idempotent("jobs", "key").run(async { Done::Ok(()) }).await?;
        sleep(secs(2)).await;
        assert_fails(client.lock("inner").run(async {}).await, ErrorKind::Unavailable);
        Ok(())
    }
    let client = TestStore::new().client().await;
    client.as_default(work(client.clone())).await
}

#[tokio::test]
async fn a_handler_under_the_layers_sees_the_task_locals_of_a_middleware() {
    tokio::task_local!(static TENANT: u8);
    let client = memory().await;
    let lock = LockLayer::from_fn(client.clone(), |_| Some("name"));
    for (key, lock) in [("plain", lock.clone()), ("streamed", lock.hold_until_body_ends())] {
        let app = Router::new()
            .fallback(async || TENANT.get().to_string())
            .layer(lock)
            .layer(IdempotencyLayer::new(client.clone(), Scope::global()))
            .layer(from_fn(|request: Request, next: Next| TENANT.scope(7, next.run(request))));
        let request =
            Request::post("/").header("idempotency-key", key).body(Body::empty()).unwrap();
        let Ok(response) = app.oneshot(request).await;
        assert_eq!(axum::body::to_bytes(response.into_body(), 9).await.unwrap(), "7");
    }
}

#[tokio::test]
async fn a_response_that_nobody_reads_keeps_no_lock_once_its_body_has_ended() {
    let client = memory().await;
    let lock = |name: &'static str| LockLayer::from_fn(client.clone(), move |_| Some(name));
    let app = Router::new().fallback(async || "short").layer(lock("inner").hold_until_body_ends());
    let Ok(_unread) = app.layer(lock("outer")).oneshot(Request::new(Body::empty())).await;
    pass_through(&client, "outer").await;
}
