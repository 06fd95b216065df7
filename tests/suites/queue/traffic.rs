//! No polling, and bounded work in every script.

use std::time::{Duration, Instant, SystemTime};

use distlock::{MessageId, Queue};
use distlock_tests::{RedisServer, Rig, eventually, millis, secs, start};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::support::{counts, jobs_on, key, next, proxied_jobs, take, until_counts, until_watched};

const MANY: u64 = 100_000;

#[tokio::test]
async fn idle_receivers_share_about_one_command_a_second() {
    let rig = Rig::start().await;
    let queue = proxied_jobs(&rig).await;
    queue.send_after(&1, secs(3600)).await.unwrap();
    let _idle: Vec<_> = (0..50)
        .map(|_| queue.clone())
        .map(|queue| start(async move { queue.recv().await }))
        .collect();
    until_watched(&rig.server).await;
    rig.proxy.reset_commands();
    let started = Instant::now();
    tokio::time::sleep(secs(3)).await;
    let most = started.elapsed().as_secs() as usize + 3;
    assert!((1..=most).contains(&rig.proxy.command_count()), "{:?}", rig.proxy.commands());
}

#[tokio::test]
async fn an_idle_consumer_wakes_for_a_send_and_for_a_due_time() {
    let server = RedisServer::start().await;
    let (consumer, sender) = (jobs_on(&server.url()).await, jobs_on(&server.url()).await);
    let started = Instant::now();
    for number in 0..30 {
        let send = async {
            until_watched(&server).await;
            sender.send_after(&number, millis(10)).await.unwrap()
        };
        assert_eq!(tokio::join!(take(&consumer), send).0, number);
    }
    // The fallback alone would take thirty seconds.
    assert!(started.elapsed() < secs(15));
}

async fn scripts_for_a_hundred_messages(idle_processes: usize) -> usize {
    let rig = Rig::start().await;
    let sender = jobs_on(&rig.server.url()).await;
    let mut consumers = Vec::new();
    for _ in 0..idle_processes {
        let queue = jobs_on::<u64>(&rig.proxy.url()).await;
        consumers.push(start(async move {
            while let Ok(()) = queue.recv().await.unwrap().ack().await {}
        }));
    }
    eventually("every consumer has found the queue empty", async || {
        let count = async |part| rig.server.query::<usize>(&["ZCARD", &key(part)]).await;
        count("watchers").await + count("standbys").await == idle_processes
    })
    .await;
    rig.proxy.reset_commands();
    for number in 0..100 {
        sender.send(&number).await.unwrap();
        until_counts(&sender, [0; 4]).await;
    }
    consumers.iter().for_each(|consumer| consumer.abort());
    rig.proxy.script_count()
}

#[tokio::test]
async fn a_message_wakes_a_few_of_many_idle_processes() {
    let (few, many) =
        tokio::join!(scripts_for_a_hundred_messages(2), scripts_for_a_hundred_messages(40));
    assert!(many <= 2 * few, "{many} scripts for 40 processes, and {few} for 2");
}

#[tokio::test]
async fn a_receiver_that_is_not_polled_holds_up_no_other() {
    let server = RedisServer::start().await;
    let queue = jobs_on(&server.url()).await;
    for parks_first in [true, false] {
        let (mut parked, mut polled) = (Box::pin(queue.recv()), Box::pin(take(&queue)));
        let idle_for_a_while = async |receiver: &mut (dyn Future<Output = ()> + Unpin)| {
            assert!(tokio::time::timeout(millis(200), receiver).await.is_err());
        };
        if !parks_first {
            idle_for_a_while(&mut (&mut polled).map(drop)).await;
        }
        idle_for_a_while(&mut (&mut parked).map(drop)).await;
        let send = async {
            idle_for_a_while(&mut std::future::pending()).await;
            queue.send(&7).await.unwrap()
        };
        assert_eq!(tokio::join!(polled, send).0, 7);
    }
}

#[tokio::test]
async fn a_message_costs_three_commands_and_leaves_only_a_receipt_that_expires() {
    let rig = Rig::start().await;
    let queue = proxied_jobs(&rig).await;
    rig.proxy.reset_commands();
    for number in 0..20 {
        queue.send(&number).await.unwrap();
        take(&queue).await;
    }
    assert_eq!(rig.proxy.command_count(), 60, "{:?}", rig.proxy.commands());
    let [receipts] = &rig.server.keys("distlock:queue:*").await[..] else { panic!("not one key") };
    assert!((1..=60).contains(&rig.server.query::<i64>(&["TTL", receipts]).await));
}

/// What a server did for one step of a test.
#[derive(Debug)]
struct Work {
    scripts: u64,
    /// With those inside scripts.
    commands: u64,
    /// Of the server's processor time, which other work on the machine does not stretch.
    busy_for: Duration,
}

async fn work_for(server: &RedisServer, step: impl Future) -> Work {
    server.query::<()>(&["CONFIG", "RESETSTAT"]).await;
    let before = processor_time(server).await;
    step.await;
    let busy_for = processor_time(server).await - before;
    let statistics: String = server.query(&["INFO", "commandstats"]).await;
    let calls = |prefix: &str| {
        let lines = statistics.lines().filter(|line| line.starts_with(prefix));
        lines.map(|line| line.split(['=', ',']).nth(1).unwrap().parse::<u64>().unwrap()).sum()
    };
    Work { scripts: calls("cmdstat_eval"), commands: calls("cmdstat_"), busy_for }
}

async fn processor_time(server: &RedisServer) -> Duration {
    let info: redis::InfoDict = server.query(&["INFO", "cpu"]).await;
    let seconds = |field| Duration::from_secs_f64(info.get(field).expect(field));
    seconds("used_cpu_user") + seconds("used_cpu_sys")
}

impl Work {
    /// A script whose work grows with the queue runs more commands, or slower ones.
    #[track_caller]
    fn assert_bounded(self, commands_per_script: u64) {
        println!("{self:?}");
        assert!(self.commands <= self.scripts * commands_per_script, "{self:?}");
        assert!(self.busy_for < Duration::from_millis(10 * self.scripts), "{self:?}");
    }
}

async fn take_a_hundred(queue: &Queue<u64>) {
    for _ in 0..100 {
        take(queue).await;
    }
}

#[tokio::test]
async fn scripts_stay_short_when_a_hundred_thousand_fall_due_or_are_cancelled() {
    let server = RedisServer::start().await;
    let queue = &jobs_on(&server.url()).await;
    let due = SystemTime::now() + secs(2);
    let sends =
        stream::iter(0..MANY).map(|number| async move { queue.send_at(&number, due).await });
    let ids: Vec<MessageId> = sends.buffer_unordered(512).try_collect().await.unwrap();
    eventually("all are due", async || counts(queue).await == [MANY, 0, 0, 0]).await;

    work_for(&server, take_a_hundred(queue)).await.assert_bounded(10);
    let cancels = stream::iter(&ids).map(|id| queue.cancel(id)).buffer_unordered(512);
    let cancel_all = cancels.for_each(async |cancelled| _ = cancelled.unwrap());
    work_for(&server, cancel_all).await.assert_bounded(400);
    assert_eq!(counts(queue).await, [0; 4]);
}

#[tokio::test]
async fn scripts_stay_short_when_a_hundred_thousand_leases_have_ended() {
    const ABANDON: &str = "for id = 1, ARGV[1] do
        redis.call('ZADD', KEYS[1], id, 'gone:' .. id)
        redis.call('HSET', KEYS[2], id, id, id .. ':attempts', 1, 'gone:' .. id, id .. ' 0')
    end";
    let server = RedisServer::start().await;
    let (leased, messages) = (key("leased"), key("messages"));
    server.query::<()>(&["EVAL", ABANDON, "2", &leased, &messages, &MANY.to_string()]).await;
    let queue = jobs_on(&server.url()).await;
    work_for(&server, take_a_hundred(&queue)).await.assert_bounded(200);
    assert_eq!(counts(&queue).await, [MANY - 100, 0, 0, 0]);
}

#[tokio::test]
async fn large_messages_do_not_travel_together() {
    let server = RedisServer::start().await;
    let queue = jobs_on(&server.url()).await;
    for _ in 0..10 {
        queue.send(&"x".repeat(600_000)).await.unwrap();
    }
    // Kept, because dropping them would run more scripts.
    let mut deliveries = Vec::new();
    let receive_all = async { deliveries = join_all((0..10).map(|_| next(&queue))).await };
    let work = work_for(&server, receive_all).await;
    assert!(work.scripts >= 5, "{work:?}");
}
