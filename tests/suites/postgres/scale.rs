//! P6 at full size.

use std::cell::Cell;
use std::time::{Duration, Instant};

use distlock::Client;
use distlock_tests::{millis, secs, soon, within};
use tokio::time::sleep;

use crate::support::{EXPIRED_RESULTS, Outcome, Shop, add_delayed_messages, add_expired_results};

const MESSAGES: u64 = 10_000_000;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes minutes, and about 5 GB of disk"]
async fn small_calls_go_on_beside_a_count_of_ten_million_and_a_sweep_of_a_gigabyte() -> Outcome {
    let Shop { server, client } = Shop::open().await?;
    let empty = time_small_calls(&client, "empty", |&round| round < 500).await?;
    // So that no sweep begins before the calls do.
    client.shutdown().await;
    drop(client);
    add_delayed_messages(&server, MESSAGES).await;
    add_expired_results(&server, 1000).await;

    let (client, is_over) = (Client::connect(server.url()).await?, Cell::new(false));
    let chores = async {
        let queue = client.queue::<u8>("backlog");
        loop {
            let counts = queue.counts().await?;
            assert_eq!(
                (counts.ready, counts.delayed, counts.in_flight, counts.dead),
                (0, MESSAGES, 0, 0)
            );
            if server.number(EXPIRED_RESULTS).await == 0 {
                is_over.set(true);
                return Ok(());
            }
        }
    };
    let (full, ()) = tokio::try_join!(
        time_small_calls(&client, "full", |_| !is_over.get()),
        within(secs(600), "the results are swept", chores),
    )?;

    for ((call, empty), full) in ["lock", "record", "queue"].into_iter().zip(empty).zip(full) {
        println!("{call:6}  empty: {}  full: {}", summary(empty), summary(full));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes a minute"]
async fn small_calls_go_on_beside_a_listing_among_a_million_results_and_a_million_workflows()
-> Outcome {
    let Shop { server, client } = Shop::open().await?;
    let fill = "
        insert into distlock.results
        select 'distlock', md5('result' || n)::bytea, '', 1, gen_random_uuid(), n, 5e15, '=1'
        from generate_series(1, 1000000) n;
        insert into distlock.claims (prefix, id, fingerprint, attempt, client, owner, until, has_ended, retain, pin)
        select 'distlock', md5('claim' || n)::bytea, '', 1, gen_random_uuid(), n, 1, true, 5e15, 'due'
        from generate_series(1, 1000000) n";
    server.execute(fill).await;
    let fail = async { Outcome::<()>::Err("declined".into()) };
    client.idempotent("charges", "7").label("order 7").run(fail).await.unwrap_err();

    let (began, is_over) = (Instant::now(), Cell::new(false));
    let list = async {
        let failed = client.failed_keys(None).await?;
        assert_eq!(
            Vec::from_iter(failed.iter().map(|key| key.label.as_deref())),
            [Some("order 7")]
        );
        is_over.set(true);
        Ok(())
    };
    let ([_, records, _], ()) =
        tokio::try_join!(time_small_calls(&client, "listing", |_| !is_over.get()), list)?;
    println!("listed in {:.1?}, beside records of {}", began.elapsed(), summary(records));
    Ok(())
}

/// How long each round's lock, record and message took.
async fn time_small_calls(
    client: &Client,
    phase: &str,
    goes_on: impl Fn(&u32) -> bool,
) -> Outcome<[Vec<Duration>; 3]> {
    let (queue, [mut locks, mut records, mut messages]) =
        (client.queue::<u32>("small"), <[Vec<Duration>; 3]>::default());
    for round in (0..).take_while(goes_on) {
        let name = format!("{phase} {round}");
        let began = Instant::now();
        client.lock(&name).acquire().await?.release().await?;
        locks.push(began.elapsed());

        let began = Instant::now();
        client.idempotent("small", &name).run(async { Outcome::Ok(()) }).await?;
        records.push(began.elapsed());

        let began = Instant::now();
        queue.send(&round).await?;
        soon("it is delivered", queue.recv()).await?.ack().await?;
        messages.push(began.elapsed());
        sleep(millis(10)).await;
    }
    Ok([locks, records, messages])
}

fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    let (count, median, worst) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
    format!("median {median:.1?}, worst {worst:.1?}, of {count}")
}
