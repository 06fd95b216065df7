//! A message that kills its process.

use distlock::{Client, Error};
use distlock_tests::{Fixture, Worker, eventually_within, secs, soon};
use tokio::process::Command;

use crate::support::{NAME, counts};

async fn only_the_poison_becomes_a_dead_letter(url: String) -> Result<(), Error> {
    let queue = Client::connect(&url).await?.queue::<[u64; 2]>(NAME);
    let ids = queue.send_all([3, 2, 1, 0, 4, 5, 6, 7].map(|number| [number, 0])).await?;
    let start = async || {
        let mut command = Command::new(Worker::binary("queue_worker"));
        let mut consumer = Worker::spawn(command.args([&url, NAME, "1000"])).await;
        consumer.tell("risk").await;
        consumer
    };
    let mut consumer = start().await;
    eventually_within(secs(90), "every message has ended", async || {
        if consumer.has_ended() {
            consumer = start().await;
        }
        counts(&queue).await[..3] == [0; 3]
    })
    .await;
    let dead: Vec<_> = queue.dead_letters(None).await?.iter().map(|letter| letter.id).collect();
    assert_eq!(dead, [ids[3]]);
    Ok(())
}

#[tokio::test]
async fn standalone() -> Result<(), Error> {
    let store = Fixture::standalone().await;
    only_the_poison_becomes_a_dead_letter(store.url()).await
}

#[tokio::test]
#[ignore = "it needs PostgreSQL"]
async fn postgres() -> Result<(), Error> {
    let store = Fixture::postgres().await;
    only_the_poison_becomes_a_dead_letter(store.url()).await
}

#[tokio::test]
async fn a_suspect_does_not_wait_for_a_handler_that_waits_for_it() -> Result<(), Error> {
    let store = Fixture::standalone().await;
    let queue = Client::connect(store.url()).await?.queue::<[u64; 2]>(NAME);
    let queue = queue.ttl(secs(2)).max_attempts(2);
    queue.send_all([[1, 0], [2, 0]]).await?;
    let mut command = Command::new(Worker::binary("queue_worker"));
    let mut holder = Worker::spawn(command.args([&store.url(), NAME, "1000"])).await;
    assert_eq!(holder.ask("hold").await, "1");
    holder.kill().await;

    let both = std::sync::Arc::new(tokio::sync::Barrier::new(3));
    let handlers = both.clone();
    let meet = move |_| {
        let both = handlers.clone();
        async move { Ok::<_, Error>(_ = both.wait().await) }
    };
    soon("both are handled", queue.consume(8, both.wait(), meet)).await
}
