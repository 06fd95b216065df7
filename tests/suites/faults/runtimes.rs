//! L2: a call is given up on a runtime that then stands still, or ends.

use distlock::{Client, Error};
use distlock_tests::{RedisServer, Rig, eventually, is_taken, pass_through, secs, soon};
use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};
use tokio::task::spawn_blocking;

/// Gives a runtime that has not run since an acquire on it was begun and dropped.
async fn abandon_acquire(client: &Client) -> Runtime {
    let client = client.clone();
    let abandon = move || {
        let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
        runtime.block_on(async {
            pass_through(&client, "name").await;
            assert!(client.lock("name").acquire().now_or_never().is_none());
        });
        runtime
    };
    spawn_blocking(abandon).await.expect("no panic")
}

#[tokio::test]
async fn an_acquire_that_was_undone_is_not_sent_when_its_runtime_goes_on() -> Result<(), Error> {
    let rig = Rig::start().await;
    let client = Client::connect(rig.proxy.url()).await?;
    let runtime = abandon_acquire(&client).await;
    rig.proxy.reset_commands();
    eventually("the acquire is undone", async || rig.proxy.script_count() > 0).await;
    let go_on = spawn_blocking(move || runtime.block_on(is_taken(&client, "name")));
    assert!(!go_on.await.expect("no panic"));
    Ok(())
}

#[tokio::test]
async fn nobody_waits_for_the_answer_to_a_call_whose_runtime_has_ended() -> Result<(), Error> {
    let server = RedisServer::start().await;
    let client = Client::builder(server.url()).timeout(secs(600)).connect().await?;
    abandon_acquire(&client).await.shutdown_background();
    soon("the shutdown ends", client.shutdown()).await;
    Ok(())
}
