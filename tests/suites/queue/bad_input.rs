//! Bad messages, bad options and a full server.

use std::collections::HashMap;
use std::future::{pending, ready};
use std::time::SystemTime;

use distlock::{Error, ErrorKind};
use distlock_tests::{Fixture, RedisServer, assert_fails, contract, millis, secs, soon};
use serde::{Deserialize, Deserializer};
use tokio::time::timeout;

use crate::support::{NAME, bury, counts, jobs, jobs_on, key, next, take};

contract!(
    a_message_past_the_limit_is_refused,
    a_message_that_cannot_be_serialised_is_refused,
    a_float_that_json_cannot_hold_is_refused,
    an_undecodable_payload_is_a_dead_letter_and_later_ones_flow,
    a_payload_whose_decoder_panics_is_a_dead_letter_too,
    bad_names_and_options_are_refused_with_their_limit,
);

async fn a_message_past_the_limit_is_refused(store: &Fixture) {
    let queue = store.client().await.queue::<String>(NAME);
    // The quotes count.
    let largest = "x".repeat(1024 * 1024 - 2);
    let refusal = assert_fails(queue.send(&format!("{largest}x")).await, ErrorKind::Invalid);
    assert!(refusal.contains("1048576"), "{refusal}");
    assert_fails(queue.clone().max_message_size(4).send(&"abc".into()).await, ErrorKind::Invalid);
    assert_eq!(counts(&queue).await, [0; 4]);

    queue.send(&largest).await.unwrap();
    assert!(*next(&queue).await.message() == largest);
}

async fn a_message_that_cannot_be_serialised_is_refused(store: &Fixture) {
    let queue = store.client().await.queue(NAME);
    let refusal = assert_fails(queue.send(&HashMap::from([((1, 2), 3)])).await, ErrorKind::Invalid);
    assert!(refusal.contains("JSON"), "{refusal}");
    assert_eq!(counts(&queue).await, [0; 4]);
}

async fn a_float_that_json_cannot_hold_is_refused(store: &Fixture) {
    let queue = store.client().await.queue(NAME);
    for float in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN] {
        let refusal = assert_fails(queue.send(&Some(float)).await, ErrorKind::Invalid);
        assert!(refusal.contains("NaN or an infinity"), "{refusal}");
        assert_fails(queue.send_after(&Some(float), secs(1)).await, ErrorKind::Invalid);
        assert_fails(queue.send_at(&Some(float), SystemTime::now()).await, ErrorKind::Invalid);
    }
    assert_eq!(counts(&queue).await, [0; 4]);

    for message in [None, Some(f64::MAX)] {
        queue.send(&message).await.unwrap();
        let delivery = next(&queue).await;
        assert_eq!(*delivery.message(), message);
        delivery.ack().await.unwrap();
    }
}

async fn an_undecodable_payload_is_a_dead_letter_and_later_ones_flow(store: &Fixture) {
    let queue = jobs(store).await;
    let id = store.client().await.queue(NAME).send(&"seven").await.unwrap();
    queue.send(&8).await.unwrap();
    assert_eq!(take(&queue).await, 8);
    let letter = queue.dead_letters(None).await.unwrap().remove(0);
    assert_eq!((letter.id, &*letter.payload), (id, &br#""seven""#[..]));
    assert!(letter.error.contains("cannot be decoded"), "{letter:?}");
}

async fn a_payload_whose_decoder_panics_is_a_dead_letter_too(store: &Fixture) {
    struct Share(u64);

    impl<'de> Deserialize<'de> for Share {
        fn deserialize<D: Deserializer<'de>>(parts: D) -> Result<Self, D::Error> {
            Ok(Self(100 / u64::deserialize(parts)?))
        }
    }

    let queue = jobs(store).await;
    queue.send(&0).await.unwrap();
    queue.send(&4).await.unwrap();
    assert_eq!(next(&store.client().await.queue::<Share>(NAME)).await.message().0, 25);
    assert!(queue.dead_letters(None).await.unwrap()[0].error.contains("divide by zero"));
}

async fn bad_names_and_options_are_refused_with_their_limit(store: &Fixture) {
    let client = store.client().await;
    let succeed = |_| ready(Ok::<_, Error>(()));
    for (queue, kind, limit) in [
        (client.queue::<u64>(""), ErrorKind::Invalid, "1024"),
        (client.queue("x".repeat(1025)), ErrorKind::Invalid, "1024"),
        (client.queue(NAME).ttl(millis(99)), ErrorKind::Config, "100 ms"),
        (client.queue(NAME).max_attempts(0), ErrorKind::Config, "at least 1"),
    ] {
        let consumed = soon("consume fails", queue.consume(2, pending::<()>(), succeed)).await;
        assert!(assert_fails(consumed, kind).contains(limit));
        assert!(assert_fails(queue.send(&1).await, kind).contains(limit));
        assert!(assert_fails(soon("recv fails", queue.recv()).await, kind).contains(limit));
    }
    for concurrency in [0, 10_001] {
        let consumed = jobs(store).await.consume(concurrency, ready(()), succeed).await;
        assert!(assert_fails(consumed, ErrorKind::Config).contains("10000"));
    }
    assert_fails("seven".parse::<distlock::MessageId>(), ErrorKind::Invalid);
}

#[tokio::test]
async fn out_of_memory_send_fails_and_consumers_still_drain_the_queue() {
    let server = RedisServer::start().await;
    let queue = jobs_on(&server.url()).await.ttl(secs(1));
    let dead = bury(&queue, 9, "no").await;
    for number in 0..4 {
        queue.send(&number).await.unwrap();
    }
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;

    let refusal = assert_fails(queue.send(&4).await, ErrorKind::Unavailable);
    assert!(refusal.contains("out of memory"), "{refusal}");
    let renewed = next(&queue).await;
    assert!(timeout(millis(1500), renewed.lost()).await.is_err());
    // A send must not get in by travelling with an acknowledgement.
    let (acknowledged, sent) = tokio::join!(renewed.ack(), queue.send(&5));
    acknowledged.unwrap();
    assert_fails(sent, ErrorKind::Unavailable);

    next(&queue).await.retry_after(millis(0)).await.unwrap();
    next(&queue.clone().max_attempts(1)).await.fail("no").await.unwrap();
    assert!(queue.resend_dead_letter(&dead).await.unwrap());
    assert_eq!([take(&queue).await, take(&queue).await, take(&queue).await], [3, 1, 9]);
    assert_eq!(queue.purge_dead_letters().await.unwrap(), 1);
    assert_eq!(server.keys(&key("messages")).await, [""; 0]);
}
