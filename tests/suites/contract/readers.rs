//! Readers share a lock, and stand in one line with its writers.

use distlock::{Client, ErrorKind, Lock};
use distlock_tests::{
    Fixture, PATIENCE, admitted, assert_fails, contract, eventually, is_taken, line_up, millis,
    pass_through, secs, soon,
};
use futures_util::future::try_join_all;
use tokio::sync::Barrier;
use tokio::task::JoinSet;
use tokio::time::sleep;

contract!(
    readers_share_and_keep_a_writer_out,
    a_writer_keeps_readers_out_and_then_lets_them_all_in,
    a_reader_does_not_pass_a_waiting_writer,
    a_writer_that_gives_up_lets_the_readers_behind_it_in,
    a_stream_of_readers_does_not_starve_a_writer,
    a_stream_of_writers_does_not_starve_a_reader,
    a_read_inside_ones_own_write_enters,
    a_read_inside_ones_own_read_passes_a_waiting_writer,
    a_write_inside_ones_own_read_fails_at_once,
    each_reader_has_its_own_lease,
);

fn reader(client: &Client) -> Lock {
    client.read_lock("catalog").wait(PATIENCE)
}

fn writer(client: &Client) -> Lock {
    client.lock("catalog").wait(PATIENCE)
}

async fn until_readers_must_wait(client: &Client) {
    let refused = async || reader(client).try_acquire().await.unwrap().is_none();
    eventually("a writer is in line", refused).await;
}

async fn readers_share_and_keep_a_writer_out(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let mut guards = Vec::new();
    for client in [&client, &other, &client] {
        guards.push(reader(client).try_acquire().await.unwrap().unwrap());
    }
    let newest = guards[2].token();
    assert!(guards.is_sorted_by(|earlier, later| earlier.token() < later.token()));
    for guard in guards {
        assert!(is_taken(&client, "catalog").await && is_taken(&other, "catalog").await);
        guard.release().await.unwrap();
    }
    assert!(pass_through(&other, "catalog").await > newest);
}

async fn a_writer_keeps_readers_out_and_then_lets_them_all_in(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let writing = writer(&client).acquire().await.unwrap();
    let readers = [&client, &other, &client, &other].map(|client| line_up(reader(client)));
    assert_fails(reader(&other).wait(millis(100)).acquire().await, ErrorKind::Busy);
    assert!(readers.iter().all(|reader| !reader.is_finished()));
    writing.release().await.unwrap();
    let guards = try_join_all(readers).await.unwrap();
    assert!(guards.iter().all(|guard| guard.as_ref().unwrap().is_held()));
}

async fn a_reader_does_not_pass_a_waiting_writer(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    for (writing, late) in [(&client, &client), (&client, &other), (&other, &client)] {
        let first = reader(&client).acquire().await.unwrap();
        let writing = line_up(writer(writing));
        until_readers_must_wait(late).await;
        let late = line_up(reader(late));
        first.release().await.unwrap();

        let writing = admitted(writing).await;
        assert!(!late.is_finished());
        writing.release().await.unwrap();
        admitted(late).await.release().await.unwrap();
    }
}

async fn a_writer_that_gives_up_lets_the_readers_behind_it_in(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let _first = reader(&client).acquire().await.unwrap();
    let writing = line_up(writer(&other));
    until_readers_must_wait(&client).await;
    let behind = [line_up(reader(&client)), line_up(reader(&other))];
    writing.abort();
    for reader in behind {
        assert!(admitted(reader).await.is_held());
    }
}

/// Has each client's tasks take `stream` without a pause, while each client takes `single`.
async fn assert_gets_in(store: &Fixture, stream: fn(&Client) -> Lock, single: fn(&Client) -> Lock) {
    let clients = [store.client().await, store.client().await];
    let mut crowd = JoinSet::new();
    for (lock, hold) in clients.iter().cycle().map(stream).zip(5..13) {
        crowd.spawn(async move { while lock.run(sleep(millis(hold))).await.is_ok() {} });
    }
    for client in clients.iter().cycle().take(4) {
        eventually("the crowd is in", async || client.inspect("catalog").await.unwrap().is_some())
            .await;
        single(client).run(async {}).await.unwrap();
    }
    assert!(crowd.try_join_next().is_none());
}

async fn a_stream_of_readers_does_not_starve_a_writer(store: &Fixture) {
    assert_gets_in(store, reader, writer).await;
}

async fn a_stream_of_writers_does_not_starve_a_reader(store: &Fixture) {
    assert_gets_in(store, writer, reader).await;
}

async fn a_read_inside_ones_own_write_enters(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let both_inside = Barrier::new(2);
    let token = || distlock::current().unwrap().token();
    let read = async || {
        let inside = async { (both_inside.wait().await, token()).1 };
        reader(&client).run(inside).await.unwrap()
    };
    let write = async {
        assert_eq!(
            soon("both enter", async { tokio::join!(read(), read()) }).await,
            (token(), token())
        );
        assert!(reader(&other).try_acquire().await.unwrap().is_none());
    };
    writer(&client).run(write).await.unwrap();
}

async fn a_read_inside_ones_own_read_passes_a_waiting_writer(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let read = async {
        let lock = writer(&other);
        let writing = tokio::spawn(async move { lock.acquire().await });
        until_readers_must_wait(&other).await;
        reader(&client).wait(millis(0)).run(async {}).await.unwrap();
        [writing]
    };
    let [writing] = reader(&client).run(read).await.unwrap();
    admitted(writing).await.release().await.unwrap();
}

async fn a_write_inside_ones_own_read_fails_at_once(store: &Fixture) {
    let client = store.client().await;
    let read = async {
        let write = writer(&client).wait_forever();
        let refusal = assert_fails(write.run(async {}).await, ErrorKind::Config);
        assert!(refusal.contains("deadlock"), "{refusal}");
        assert_fails(write.acquire().await, ErrorKind::Config);
        assert!(distlock::current().unwrap().is_held());
    };
    soon("the write fails", reader(&client).run(read)).await.unwrap();
}

async fn each_reader_has_its_own_lease(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let renewed = reader(&client).ttl(secs(1)).acquire().await.unwrap();
    let fixed = reader(&client).ttl(secs(1)).renew(false).acquire().await.unwrap();
    assert_fails(writer(&other).wait(millis(1500)).acquire().await, ErrorKind::Busy);
    soon("the fixed lease ends", fixed.lost()).await;
    renewed.release().await.unwrap();
    assert!(!is_taken(&other, "catalog").await);
    assert_fails(fixed.release().await, ErrorKind::Lost);
}
