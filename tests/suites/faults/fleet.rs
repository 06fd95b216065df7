//! L5 and L10 to L13: many processes wait for the same names.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use distlock::{Client, Error, ErrorKind, Lock, redis};
use distlock_tests::{
    PATIENCE, RedisServer, Rig, admitted, eventually, line_up, lock_key, millis, secs, soon,
};
use futures_util::future::{join_all, try_join_all};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

async fn clients(server: &RedisServer, count: usize) -> Result<Vec<Client>, Error> {
    try_join_all((0..count).map(|_| Client::connect(server.url()))).await
}

#[tokio::test]
async fn a_stall_of_five_seconds_loses_no_holder_of_a_contended_name() -> Result<(), Error> {
    let server = RedisServer::start().await;
    let (data, done) = (server.connection().await, CancellationToken::new());
    let mut tasks = JoinSet::new();
    for client in clients(&server, 4).await? {
        for name in 0..50 {
            let lock = client.lock(format!("name_{name}")).ttl(secs(30)).wait_forever();
            let (mut data, done) = (data.clone(), done.clone());
            tasks.spawn(async move {
                while !done.is_cancelled() {
                    let section = async {
                        sleep(millis(50)).await;
                        redis::cmd("INCR").arg("sections").exec_async(&mut data).await
                    };
                    lock.run(section).await?.expect("the server answers in the end");
                }
                Ok::<_, Error>(())
            });
        }
    }
    let sections = async || server.query::<Option<u32>>(&["GET", "sections"]).await.unwrap_or(0);
    eventually("the names change hands", async || sections().await >= 200).await;
    server.stall(secs(5)).await;
    let before = sections().await;
    eventually("the work goes on", async || sections().await >= before + 200).await;
    done.cancel();
    tasks.join_all().await.into_iter().collect()
}

#[tokio::test]
async fn a_waiter_that_is_not_polled_keeps_nobody_out_for_long() -> Result<(), Error> {
    let rig = Rig::start().await;
    let guard = rig.direct_client().await.lock("name").acquire().await?;
    let lock = rig.direct_client().await.lock("name").wait_forever();
    let mut parked = Box::pin(lock.acquire());
    tokio::select! {
        _ = &mut parked => panic!("the lock is held"),
        () = rig.until_queued("name", 1) => {}
    }
    guard.release().await?;
    rig.direct_client().await.lock("name").wait(PATIENCE).run(async {}).await?;
    soon("the parked waiter has its turn", parked).await?.release().await
}

/// Four processes overload a name, and the first one's waiters alternate between `vary`'s options
/// and the others'.
async fn assert_fair_share(vary: fn(Lock) -> Lock) -> Result<(), Error> {
    let server = RedisServer::start().await;
    let sections = Arc::new([const { AtomicU32::new(0) }; 4]);
    let mut tasks = JoinSet::new();
    for (process, client) in clients(&server, 4).await?.into_iter().enumerate() {
        for task in 0..40 {
            let lock = client.lock("name").wait(millis(500));
            let lock = if process == 0 && task % 2 == 0 { vary(lock) } else { lock };
            let sections = sections.clone();
            tasks.spawn(async move {
                sleep(millis(task * 12)).await;
                while sections.iter().map(|count| count.load(SeqCst)).sum::<u32>() < 200 {
                    match lock.run(async { sleep(millis(20)).await }).await {
                        Ok(()) => _ = sections[process].fetch_add(1, SeqCst),
                        Err(error) if error.kind() == ErrorKind::Busy => {}
                        Err(error) => return Err(error),
                    }
                }
                Ok(())
            });
        }
    }
    tasks.join_all().await.into_iter().collect::<Result<(), _>>()?;
    // A turn serves two sections of the others', and one of its own.
    assert!(sections[0].load(SeqCst) >= 20, "{sections:?}");
    Ok(())
}

#[tokio::test]
async fn a_process_that_mixes_reads_and_writes_gets_its_turns() -> Result<(), Error> {
    assert_fair_share(Lock::read).await
}

#[tokio::test]
async fn a_process_that_mixes_ttls_gets_its_turns() -> Result<(), Error> {
    assert_fair_share(|lock| lock.ttl(secs(20))).await
}

#[tokio::test]
async fn a_thousand_free_permits_are_granted_within_ten_round_trips() -> Result<(), Error> {
    let rig = Rig::start().await;
    let exports = rig.proxied_client().await.semaphore("exports", 1000);
    rig.proxy.reset_commands();
    let permits = try_join_all((0..1000).map(|_| exports.acquire())).await?;
    assert!(rig.proxy.command_count() <= 10, "{:?}", rig.proxy.commands());
    assert!(exports.try_acquire().await?.is_none());
    try_join_all(permits.into_iter().map(distlock::Guard::release)).await?;
    rig.until_clean().await;
    Ok(())
}

#[tokio::test]
async fn no_caller_is_refused_while_permits_are_free() -> Result<(), Error> {
    let rig = Rig::start().await;
    let exports = rig.proxied_client().await.semaphore("exports", 3000).wait(millis(100));
    rig.proxy.delay_replies(millis(2));
    let permits = try_join_all((0..3000).map(|_| exports.acquire())).await?;
    let mut tokens: Vec<_> = permits.iter().map(|permit| permit.token()).collect();
    tokens.dedup();
    assert!(tokens.len() == 3000 && tokens.is_sorted());
    Ok(())
}

#[tokio::test]
async fn an_overloaded_semaphore_is_still_used() -> Result<(), Error> {
    let rig = Rig::start().await;
    let clients = join_all([(); 4].map(|()| rig.proxied_client())).await;
    rig.proxy.delay_replies(millis(5));
    let (sections, mut calls) = (Arc::new(AtomicU32::new(0)), JoinSet::new());
    let overload = async {
        while sections.load(SeqCst) < 150 {
            for client in &clients {
                let (permit, sections) =
                    (client.semaphore("exports", 2).wait(millis(100)), sections.clone());
                calls.spawn(
                    async move { permit.run(async { sections.fetch_add(1, SeqCst) }).await },
                );
            }
            sleep(millis(1)).await;
        }
    };
    soon("permits keep being used", overload).await;
    Ok(())
}

/// That many processes line up for a held lock, and each must get it after `damage`.
async fn assert_line_outlives(count: usize, damage: impl AsyncFnOnce(&Rig)) -> Result<(), Error> {
    let rig = Rig::start().await;
    let guard = rig.direct_client().await.lock("name").acquire().await?;
    let wait = |client: &Client| {
        let lock = client.lock("name").wait(PATIENCE);
        tokio::spawn(async move { lock.run(async {}).await })
    };
    let waiters: Vec<_> = clients(&rig.server, count).await?.iter().map(wait).collect();
    rig.until_queued("name", count).await;
    damage(&rig).await;
    guard.release().await?;
    try_join_all(waiters).await.expect("no task panics").into_iter().collect()
}

#[tokio::test]
async fn a_long_line_mends_itself_when_its_order_is_evicted() -> Result<(), Error> {
    assert_line_outlives(25, async |rig| {
        assert!(rig.server.query::<bool>(&["DEL", "distlock:tail:order:{name}"]).await);
    })
    .await
}

#[tokio::test]
async fn a_long_line_gets_past_any_number_of_dead_waiters() -> Result<(), Error> {
    assert_line_outlives(18, async |rig| {
        let join_first = "for dead = 1, 50000 do redis.call('ZADD', KEYS[1], dead, dead) end";
        rig.server.query::<()>(&["EVAL", join_first, "1", "distlock:tail:order:{name}"]).await;
    })
    .await
}

#[tokio::test]
async fn a_long_line_keeps_its_order_and_a_small_value() -> Result<(), Error> {
    let rig = Rig::start().await;
    let mut guard = rig.direct_client().await.lock("name").acquire().await?;
    let mut waiters = Vec::new();
    for client in clients(&rig.server, 50).await? {
        waiters.push(line_up(client.lock("name").wait_forever()));
        rig.until_queued("name", waiters.len()).await;
    }
    let bytes: usize = rig.server.query(&["STRLEN", &lock_key("distlock", "name")]).await;
    assert!(bytes < 2500, "each refresh of a place rewrites {bytes} bytes");
    waiters.drain(20..30).for_each(|waiter| waiter.abort());
    for waiter in waiters {
        guard.release().await?;
        guard = admitted(waiter).await;
    }
    guard.release().await?;
    rig.until_clean().await;
    Ok(())
}

#[tokio::test]
async fn the_token_counter_stays_close_to_the_clock_at_any_rate() -> Result<(), Error> {
    let server = RedisServer::start().await;
    let lock = Client::connect(server.url()).await?.lock("name").read();
    lock.run(async {}).await?;

    // No client is fast enough, so the call that asks for many tokens is played back.
    server.query::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "0"]).await;
    join_all((0..500).map(|_| lock.run(async {}))).await.into_iter().collect::<Result<(), _>>()?;
    type Logged = (u64, u64, u64, Vec<String>, String, String);
    let logged: Vec<redis::Value> = server.query(&["SLOWLOG", "GET", "128"]).await;
    let calls =
        logged.into_iter().filter_map(|entry| redis::from_redis_value::<Logged>(entry).ok());
    let asks_for_many = |words: &Vec<String>| {
        let op = words.iter().position(|word| word.starts_with("acquire "));
        op.is_some_and(|op| words[op + 3].parse::<u32>().is_ok_and(|tokens| tokens > 200))
    };
    let call = calls.map(|entry| entry.3).find(asks_for_many).expect("a call for many tokens");
    let mut calls = redis::pipe();
    for _ in 0..3000 {
        calls.del(lock_key("distlock", "name")).ignore().cmd(&call[0]).arg(&call[1..]).ignore();
    }
    calls.get("distlock:token").cmd("TIME");
    let (counter, (seconds, micros)): (u64, (u64, u64)) =
        calls.query_async(&mut server.connection().await).await.expect("every call succeeds");
    let lead = counter.saturating_sub(seconds * 1_000_000 + micros);
    assert!(lead < 5000, "the counter is {lead} µs ahead");
    Ok(())
}
