//! Dead letters can be listed, sent again and purged.

use std::time::Duration;

use distlock_tests::{Fixture, contract};

use crate::support::{bury, counts, jobs, next, until_counts};

contract!(
    a_dead_letter_is_sent_again_with_fresh_attempts,
    dead_letters_come_in_pages_and_can_be_purged,
    every_way_to_fail_uses_up_the_attempts,
    a_long_error_is_cut_between_characters,
);

async fn a_dead_letter_is_sent_again_with_fresh_attempts(store: &Fixture) {
    let queue = jobs(store).await;
    let id = bury(&queue, 7, "no stock").await;
    let letter = queue.dead_letters(None).await.unwrap().remove(0);
    assert_eq!((letter.id, letter.attempts), (id, 1));
    assert_eq!((&*letter.error, &*letter.payload), ("no stock", &b"7"[..]));
    assert!(!queue.cancel(&id).await.unwrap());

    assert!(queue.resend_dead_letter(&id).await.unwrap());
    assert!(!queue.resend_dead_letter(&id).await.unwrap());
    assert!(!queue.purge_dead_letter(&id).await.unwrap());
    let delivery = next(&queue).await;
    assert_eq!((*delivery.message(), delivery.id(), delivery.attempt()), (7, id, 1));
    assert_eq!(counts(&queue).await, [0, 0, 1, 0]);
}

async fn dead_letters_come_in_pages_and_can_be_purged(store: &Fixture) {
    let queue = jobs(store).await;
    let mut ids = Vec::new();
    for number in 0..120 {
        ids.push(bury(&queue, number, "no").await);
    }
    let page = async |after| {
        let letters = queue.dead_letters(after).await.unwrap();
        letters.iter().map(|letter| letter.id).collect::<Vec<_>>()
    };
    assert_eq!(page(None).await, ids[..100]);
    assert_eq!(page(Some(ids[99])).await, ids[100..]);
    assert_eq!(page(Some(ids[119])).await, []);

    queue.send(&1).await.unwrap();
    assert!(queue.purge_dead_letter(&ids[0]).await.unwrap());
    assert_eq!(queue.purge_dead_letters().await.unwrap(), 119);
    assert_eq!(counts(&queue).await, [1, 0, 0, 0]);
}

async fn every_way_to_fail_uses_up_the_attempts(store: &Fixture) {
    let queue = jobs(store).await.max_attempts(2);
    queue.send(&1).await.unwrap();
    drop(next(&queue).await);
    next(&queue).await.retry_after(Duration::ZERO).await.unwrap();
    queue.send(&2).await.unwrap();
    next(&queue).await.retry_after(Duration::ZERO).await.unwrap();
    drop(next(&queue).await);

    until_counts(&queue, [0, 0, 0, 2]).await;
    let letters = queue.dead_letters(None).await.unwrap();
    assert_eq!(letters[0].error, "the consumer asked for a retry");
    assert_eq!(letters[1].error, "the delivery was dropped");
}

async fn a_long_error_is_cut_between_characters(store: &Fixture) {
    let queue = jobs(store).await;
    bury(&queue, 7, &"€".repeat(1000)).await;
    assert_eq!(queue.dead_letters(None).await.unwrap()[0].error, "€".repeat(341));
}
