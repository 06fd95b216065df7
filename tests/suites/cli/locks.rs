//! `distlock locks`.

use distlock::Client;
use distlock_tests::{Fixture, RedisServer, eventually, line_up, soon};

use crate::command::{Distlock, HOSTILE, Test};

crate::on_each_store!(locks_are_listed_by_age_or_waiters, a_lock_is_released_only_when_confirmed);

async fn locks_are_listed_by_age_or_waiters(store: &Fixture) -> Test {
    let (distlock, client) = (Distlock::of(store), store.builder().label("web-1").connect().await?);
    assert_eq!(distlock.text(&["locks", "list"]).await, "no lock is held\n");
    let _old = client.lock("old").acquire().await?;
    let has_aged =
        async || client.held().await.unwrap()[0].holders[0].age.unwrap().as_millis() > 1500;
    eventually("it has aged", has_aged).await;
    let _wanted = client.lock(HOSTILE).acquire().await?;
    let _waiter = line_up(store.client().await.lock(HOSTILE));
    eventually("it waits", async || client.inspect(HOSTILE).await.unwrap().unwrap().waiting == 1)
        .await;

    let by_age = distlock.json(&["locks", "list"]).await;
    assert_eq!([&by_age[0]["name"], &by_age[0]["oldest_holder"]], ["old", "web-1"]);
    assert!(by_age[0]["age"].as_f64() > Some(1.5));
    assert_eq!(distlock.json(&["locks", "list", "--sort", "waiters"]).await[0]["name"], HOSTILE);
    let table = distlock.text(&["locks", "list"]).await;
    let columns =
        Vec::from_iter(table.lines().map(|line| line.find("web-1").or(line.find("OLDEST"))));
    assert_eq!(columns, [columns[0]; 3], "{table}");
    Ok(())
}

async fn a_lock_is_released_only_when_confirmed(store: &Fixture) -> Test {
    let (distlock, client) = (Distlock::of(store), store.builder().label(HOSTILE).connect().await?);
    let stuck = client.lock("coupon").acquire().await?;
    assert!(distlock.text(&["locks", "show", "coupon"]).await.contains(&stuck.token().to_string()));
    for answer in ["", "n\n"] {
        assert_eq!(distlock.answering(answer, &["locks", "release", "coupon"]).await.code, Some(4));
    }
    assert!(client.inspect("coupon").await?.is_some());
    assert_eq!(distlock.answering("y\n", &["locks", "release", "coupon"]).await.code, Some(0));
    soon("the holder is told", stuck.lost()).await;
    distlock.failure(3, &["locks", "release", "coupon", "--yes"]).await;
    Ok(())
}

#[tokio::test]
async fn a_lock_in_redissons_layout_has_no_age() -> Test {
    let redis = RedisServer::start().await;
    let client = Client::builder(redis.url()).redisson_compatible().connect().await?;
    let _guard = client.lock("coupon").acquire().await?;
    let shown = Distlock::at(&redis.url()).json(&["--redisson", "locks", "show", "coupon"]).await;
    assert!(shown["holders"][0]["age"].is_null() && shown["holders"][0]["token"] == 1, "{shown}");
    Ok(())
}
