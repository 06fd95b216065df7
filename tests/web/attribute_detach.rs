//! `detach`: a body that its caller cannot cut short.

use axum::Router;
use axum::extract::State;
use axum::routing::post;
use distlock::{Client, Error, distributed_lock};
use distlock_tests::{Rig, is_taken, pass_through, start};
use tracing::Instrument;

use crate::site::Site;
use crate::support::{Gate, held_names, is_in_span, memory, record_spans, token};

#[distributed_lock(key = "name", detach, client = client)]
async fn detached(State((client, gate)): State<(Client, Gate)>) -> Result<(), Error> {
    gate.pass().await;
    Ok(())
}

async fn serve(client: &Client, gate: &Gate) -> Site {
    let router = Router::new().route("/", post(detached));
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
async fn the_body_inherits_the_locks_the_default_client_and_the_span() {
    #[distributed_lock(key = "outer", wait = "0s")]
    async fn outer_token() -> Result<u64, Error> {
        Ok(token())
    }

    #[distributed_lock(key = "inner", detach)]
    async fn inner() -> Result<u64, Error> {
        assert!(is_in_span("caller"));
        outer_token().await
    }

    record_spans().await;
    let client = memory().await;
    let outer = client.lock("outer");
    let section = outer.run(async { assert_eq!(inner().await.unwrap(), token()) });
    let span = tracing::info_span!(target: "distlock_tests", "caller");
    client.as_default(section).instrument(span).await.unwrap();
}

#[tokio::test]
async fn an_inherited_lock_is_held_until_the_body_ends() {
    let (client, gate) = (memory().await, Gate::default());
    let (outer, state) = (client.lock("outer"), State((client.clone(), gate.clone())));
    let caller = start(async move { outer.run(detached(state)).await });
    gate.until_reached().await;

    caller.abort();
    assert!(caller.await.unwrap_err().is_cancelled());

    assert_eq!(held_names(&client).await, ["name", "outer"]);
    gate.open();
    pass_through(&client, "outer").await;
    assert!(gate.was_passed());
}

#[tokio::test]
async fn a_panic_reaches_the_caller_and_releases_the_lock() {
    #[distributed_lock(key = "name", detach)]
    async fn broken() -> Result<(), Error> {
        panic!("out of paper")
    }

    let client = memory().await;
    let panic = tokio::spawn(client.as_default(broken())).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"out of paper"));
    pass_through(&client, "name").await;
}
