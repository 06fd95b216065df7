//! `distlock queues`.

use distlock_tests::{Fixture, secs};
use serde_json::json;

use crate::command::{Distlock, HOSTILE, Test};

crate::on_each_store!(queues_are_counted_and_their_dead_letters_resent_or_purged);

async fn queues_are_counted_and_their_dead_letters_resent_or_purged(store: &Fixture) -> Test {
    let (distlock, client) = (Distlock::of(store), store.client().await);
    assert_eq!(distlock.json(&["queues", "list"]).await, json!([]));
    client.queue("{a}timers").send_after(&1, secs(3600)).await?;
    let (orders, mut ids) = (client.queue::<String>("orders").max_attempts(1), Vec::new());
    for _ in 0..3 {
        ids.push(orders.send(&"secret".to_owned()).await?.to_string());
        orders.recv().await?.fail(HOSTILE).await?;
    }
    let expected = json!([
        { "name": "orders", "ready": 0, "delayed": 0, "in_flight": 0, "dead": 3 },
        { "name": "{a}timers", "ready": 0, "delayed": 1, "in_flight": 0, "dead": 0 },
    ]);
    assert_eq!(distlock.json(&["queues", "list"]).await, expected);
    let dead = distlock.text(&["queues", "dead", "orders"]).await;
    assert!(dead.lines().count() == 4 && !dead.contains("secret"), "{dead}");
    assert!(distlock.text(&["queues", "dead", "orders", "--payloads"]).await.contains("secret"));

    distlock.text(&["queues", "resend", "orders", &ids[0], "--yes"]).await;
    distlock.failure(3, &["queues", "purge", "orders", &ids[0], "--yes"]).await;
    distlock.failure(2, &["queues", "purge", "orders", "first", "--yes"]).await;
    assert_eq!(distlock.answering("", &["queues", "purge", "orders", "--all"]).await.code, Some(4));
    assert_eq!(
        distlock.text(&["queues", "purge", "orders", "--all", "--yes"]).await,
        "2 deleted\n"
    );
    let left = orders.counts().await?;
    assert_eq!((left.ready, left.dead), (1, 0));

    // The parser's error quotes a message that is of another type.
    let numbers = client.queue::<u8>("orders");
    numbers.send(&7).await?;
    numbers.recv().await?.ack().await?;
    let dead = distlock.text(&["queues", "dead", "orders"]).await;
    assert!(dead.contains("cannot be decoded") && !dead.contains("secret"), "{dead}");
    Ok(())
}
