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

/// As `#[tokio::main]` does before the process exits, with no `shutdown`.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_runtime_does_not_end_before_a_lock_that_was_kept_for_a_slice_is_released() {
    let rig = distlock_tests::Rig::start().await;
    let (rival, url) = (rig.direct_client().await, rig.proxy.url());
    let lock = rival.lock("name").wait_forever();
    let _rival_loops = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            lock.run(tokio::task::yield_now()).await.unwrap();
        }
    }));
    let delay = std::time::Duration::from_millis(50);
    let client = distlock::Client::builder(url).label("leaver").connect().await.unwrap();
    rig.proxy.delay_requests(delay);
    let loop_until_kept = async move {
        let section = async || std::time::Instant::now();
        // Only a `run` that has sent no release can return sooner.
        while client.lock("name").run(section()).await.unwrap().elapsed() >= delay {}
    };
    let program = move || tokio::runtime::Runtime::new().unwrap().block_on(loop_until_kept);
    tokio::task::spawn_blocking(program).await.unwrap();
    let holders = rival.inspect("name").await.unwrap().into_iter().flat_map(|lock| lock.holders);
    assert_eq!(holders.filter(|holder| holder.label == "leaver").count(), 0);
}
