//! Lost replies, outages and moving slots.

use std::future::pending;
use std::time::Instant;

use distlock::{Error, ErrorKind, Received};
use distlock_tests::{Cluster, Rig, Then, assert_fails, millis, secs, soon, start};
use tokio::time::timeout;

use crate::support::{
    NAME, bury, counts, jobs_on, key, next, proxied_jobs, take, until_counts, until_watched,
};

const LOSSES: [Then; 2] = [Then::Cut, Then::StaySilent];

#[tokio::test]
async fn a_send_whose_reply_is_lost_adds_one_message() {
    for then in LOSSES {
        let rig = Rig::start().await;
        let queue = proxied_jobs(&rig).await;
        rig.proxy.drop_reply_to("send", then);
        let id = queue.send(&7).await.unwrap();
        assert_eq!(rig.proxy.dropped_replies(), 1);
        assert_eq!(counts(&queue).await, [1, 0, 0, 0]);
        assert_eq!(next(&queue).await.id(), id);
    }
}

#[tokio::test]
async fn a_resent_message_that_was_consumed_meanwhile_does_not_come_back() {
    let rig = Rig::start().await;
    let (queue, consumer) = (proxied_jobs(&rig).await, jobs_on(&rig.server.url()).await);
    rig.proxy.drop_reply_to("send", Then::StaySilent);
    let (sent, taken) = tokio::join!(queue.send(&7), take(&consumer));
    sent.unwrap();
    assert_eq!((taken, rig.proxy.dropped_replies()), (7, 1));
    assert_eq!(counts(&queue).await, [0; 4]);
}

#[tokio::test]
async fn a_send_says_whether_it_may_have_added_the_message() {
    let mut rig = Rig::start().await;
    let queue = proxied_jobs(&rig).await;
    rig.proxy.silence();
    assert_fails(queue.send(&1).await, ErrorKind::Indeterminate);

    let direct = jobs_on::<u64>(&rig.server.url()).await;
    rig.server.stop();
    assert_fails(direct.counts().await, ErrorKind::Unavailable);
    assert_fails(direct.send(&2).await, ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_send_in_doubt_makes_the_idempotent_call_around_it_a_crash() {
    let rig = Rig::start().await;
    let queue = proxied_jobs(&rig).await;
    let once = rig.direct_client().await.idempotent("payouts", "key").at_most_once();
    rig.proxy.silence();
    assert_fails(
        once.run(async { queue.send(&1).await.map(drop) }).await,
        ErrorKind::Indeterminate,
    );
    assert_fails(once.run(async { Ok(()) }).await, ErrorKind::Indeterminate);
}

#[tokio::test]
async fn an_ack_leaves_alone_a_message_that_a_late_request_leased_to_its_owner() {
    let rig = Rig::start().await;
    let queue = proxied_jobs(&rig).await;
    queue.send(&1).await.unwrap();
    let delivery = next(&queue).await;
    let unseen = queue.send(&2).await.unwrap().to_string();
    // What Redis has after a first `ack`, and then a late copy of the `recv`.
    let holders: Vec<String> = rig.server.query(&["ZRANGE", &key("leased"), "0", "0"]).await;
    let lease = format!("{unseen} {unseen}");
    rig.server.query::<()>(&["HSET", &key("messages"), &holders[0], &lease]).await;
    rig.server.query::<()>(&["ZREM", &key("waiting"), &unseen]).await;

    assert_fails(delivery.ack().await, ErrorKind::Lost);
    assert!(rig.server.query::<bool>(&["HEXISTS", &key("messages"), &unseen]).await);
}

#[tokio::test]
async fn a_recv_whose_reply_is_lost_costs_neither_the_place_nor_an_attempt() {
    for then in LOSSES {
        let rig = Rig::start().await;
        let queue = proxied_jobs(&rig).await.max_attempts(1);
        queue.send(&7).await.unwrap();
        rig.proxy.drop_reply_to("take", then);
        let delivery = next(&queue).await;
        assert_eq!((*delivery.message(), delivery.attempt()), (7, 1));
        assert_eq!(rig.proxy.dropped_replies(), 1);
        delivery.ack().await.unwrap();
        assert_eq!(counts(&queue).await, [0; 4]);
    }
}

#[tokio::test]
async fn an_ack_whose_reply_is_lost_succeeds() {
    for then in LOSSES {
        let rig = Rig::start().await;
        let queue = proxied_jobs(&rig).await;
        queue.send(&7).await.unwrap();
        let delivery = next(&queue).await;
        rig.proxy.drop_reply_to("conclude", then);
        delivery.ack().await.unwrap();
        assert_eq!(rig.proxy.dropped_replies(), 1);
        assert_eq!(counts(&queue).await, [0; 4]);
    }
}

#[tokio::test]
async fn a_resent_retry_leaves_the_next_delivery_alone() {
    let rig = Rig::start().await;
    let (queue, other) = (proxied_jobs(&rig).await, jobs_on::<u64>(&rig.server.url()).await);
    queue.send(&7).await.unwrap();
    let first = next(&queue).await;
    rig.proxy.drop_reply_to("conclude", Then::StaySilent);
    let (retried, second) = tokio::join!(first.retry_after(millis(0)), next(&other));
    retried.unwrap();
    assert_eq!((rig.proxy.dropped_replies(), counts(&queue).await), (1, [0, 0, 1, 0]));
    second.ack().await.unwrap();
}

#[tokio::test]
async fn a_consumer_learns_of_its_loss_first_and_its_ack_says_lost() {
    let rig = Rig::start().await;
    let queue = proxied_jobs(&rig).await.ttl(secs(1));
    queue.send(&7).await.unwrap();
    let first = next(&queue).await;
    rig.proxy.silence();
    let second = next(&jobs_on::<u64>(&rig.server.url()).await).await;
    assert!(!first.is_held());
    soon("the loss is announced", first.lost()).await;

    rig.proxy.heal();
    assert_fails(first.ack().await, ErrorKind::Lost);
    assert_eq!(second.attempt(), 2);
    second.ack().await.unwrap();
}

#[tokio::test]
async fn an_ack_says_lost_when_the_store_has_forgotten_the_lease() {
    let rig = Rig::start().await;
    let queue = proxied_jobs(&rig).await;
    queue.send(&7).await.unwrap();
    let delivery = next(&queue).await;
    rig.server.query::<()>(&["FLUSHALL"]).await;
    assert_fails(delivery.ack().await, ErrorKind::Lost);
}

#[tokio::test]
async fn a_handler_whose_lease_is_lost_is_dropped_and_the_loop_goes_on() {
    let rig = Rig::start().await;
    let queue = proxied_jobs(&rig).await.ttl(secs(1));
    let direct = jobs_on::<u64>(&rig.server.url()).await;
    queue.send(&7).await.unwrap();
    let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
    let hang_once = move |job: Received<u64>| {
        started.send(()).unwrap();
        async move { if job.attempt() == 1 { pending().await } else { Ok::<_, Error>(()) } }
    };
    let outage = async {
        starts.recv().await;
        rig.proxy.refuse();
        until_counts(&direct, [1, 0, 0, 0]).await;
        rig.proxy.heal();
        until_counts(&direct, [0; 4]).await;
    };
    soon("the loop ends", queue.consume(1, outage, hang_once)).await.unwrap();
}

#[tokio::test]
async fn a_consumer_goes_on_without_notifications() {
    let rig = Rig::start().await;
    let (queue, sender) = (proxied_jobs(&rig).await, jobs_on(&rig.server.url()).await);
    let consumer = start(async move { [take(&queue).await, take(&queue).await] });
    until_watched(&rig.server).await;
    rig.proxy.refuse_pubsub();

    let sent = Instant::now();
    sender.send(&1).await.unwrap();
    sender.send_after(&2, millis(1500)).await.unwrap();
    assert_eq!(consumer.await.unwrap(), [1, 2]);
    assert!(sent.elapsed() >= millis(1500));
}

#[tokio::test]
async fn a_consumer_goes_on_after_a_restart_and_due_times_are_kept() {
    let mut rig = Rig::start().await;
    let queue = proxied_jobs(&rig).await;
    let sent = Instant::now();
    queue.send_after(&1, secs(2)).await.unwrap();
    let consumer = start({
        let queue = queue.clone();
        async move { (take(&queue).await, sent.elapsed(), take(&queue).await) }
    });
    until_watched(&rig.server).await;
    rig.server.restart_with_data().await;
    until_counts(&queue, [0; 4]).await;

    rig.server.restart_empty().await;
    until_watched(&rig.server).await;
    queue.send(&2).await.unwrap();
    let (first, after, second) = consumer.await.unwrap();
    assert_eq!((first, second), (1, 2));
    assert!(after >= secs(2));
}

/// While a slot moves, a script may not touch a key that it has just emptied.
#[tokio::test]
async fn a_moving_slot_loses_no_message() {
    let cluster = Cluster::start().await;
    let queue = jobs_on(&cluster.url()).await.ttl(secs(4));
    bury(&queue, 0, "so that each of the queue's keys exists").await;
    queue.send(&1).await.unwrap();
    queue.send(&2).await.unwrap();
    let only_lease = next(&queue).await;

    let moving = cluster.begin_slot_move(NAME).await;
    assert!(timeout(secs(5), only_lease.lost()).await.is_err());
    only_lease.retry_after(millis(0)).await.unwrap();
    let consumer = start({
        let queue = queue.clone();
        async move { [take(&queue).await, take(&queue).await] }
    });
    moving.finish().await;

    assert_eq!(consumer.await.unwrap(), [2, 1]);
    assert_eq!(counts(&queue).await, [0, 0, 0, 1]);
}
