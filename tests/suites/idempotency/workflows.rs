//! Promise S5: a workflow that has begun ends, whether or not its caller comes back.

use std::future::pending;
use std::sync::{Arc, Mutex};

use axum::BoxError;
use distlock::{Client, Error, ErrorKind, QueueCounts, TestStore, Workflow, step};
use distlock_tests::{
    Fixture, PATIENCE, Rig, Then, assert_fails, contract, eventually, millis, secs, soon,
};
use tokio::time::{Instant, sleep};

use crate::support::{Test, Work, attempt_number, declined, kind_of, memory};

contract!(
    a_run_gives_its_result_to_every_retry_with_the_same_input,
    recovery_finishes_what_a_caller_has_left,
    a_run_that_is_dropped_goes_on,
    the_last_attempt_knows_it_and_a_retry_can_still_finish,
    an_input_that_cannot_be_read_waits_for_code_that_can,
    a_failed_workflow_is_listed_and_can_be_given_one_more_attempt,
);
contract!(redis: a_success_leaves_only_its_result, an_unfinished_record_does_not_expire);

type Checkouts = Workflow<u32, u32, BoxError>;

/// Each attempt's number, and whether it was the last.
#[derive(Clone, Default)]
struct Attempts(Arc<Mutex<Vec<(u32, bool)>>>);

impl Attempts {
    /// Reserves with `stock`, and then fails until attempt number `succeeds_at`, its input.
    fn of_checkouts(&self, client: &Client, stock: &Work) -> Checkouts {
        let (attempts, stock) = (self.clone(), stock.clone());
        client.workflow("checkout", move |succeeds_at: u32| {
            let (attempts, stock) = (attempts.clone(), stock.clone());
            async move {
                let attempt = distlock::attempt().ok_or("no attempt")?;
                attempts.0.lock().unwrap().push((attempt.number(), attempt.is_last()));
                let reserved = step("reserve").run(stock.run()).await?;
                if attempt.number() < succeeds_at { declined().await } else { Ok(reserved) }
            }
        })
    }

    fn all(&self) -> Vec<(u32, bool)> {
        self.0.lock().unwrap().clone()
    }
}

fn hurried<I, T, E>(workflow: Workflow<I, T, E>) -> Workflow<I, T, E> {
    workflow.backoff(millis(10), millis(50))
}

async fn has_no_ticket(client: &Client) -> bool {
    let tickets = client.queue::<()>("distlock.workflow.checkout");
    tickets.counts().await.unwrap() == QueueCounts::default()
}

async fn recover_all(checkouts: &Checkouts, client: &Client) {
    let all_ended = eventually("no ticket is left", async || has_no_ticket(client).await);
    checkouts.recover(4, all_ended).await.unwrap();
}

async fn a_run_gives_its_result_to_every_retry_with_the_same_input(store: &Fixture) {
    let (attempts, stock) = (Attempts::default(), Work::instant());
    for _ in 0..2 {
        let checkouts = attempts.of_checkouts(&store.client().await, &stock);
        assert_eq!(checkouts.run("order-7", &1).await.unwrap(), 1);
        assert_eq!(kind_of(checkouts.run("order-7", &0).await), Some(ErrorKind::Mismatch));
    }
    assert_eq!(attempts.all(), [(1, false)]);
    assert!(has_no_ticket(&store.client().await).await);
}

async fn recovery_finishes_what_a_caller_has_left(store: &Fixture) {
    let (attempts, stock) = (Attempts::default(), Work::instant());
    let checkouts = hurried(attempts.of_checkouts(&store.client().await, &stock));
    assert_eq!(kind_of(checkouts.run("order-7", &3).await), None);

    let other = store.client().await;
    recover_all(&hurried(attempts.of_checkouts(&other, &stock)), &other).await;
    assert_eq!(attempts.all(), [(1, false), (2, false), (3, false)]);
    assert_eq!((checkouts.run("order-7", &3).await.unwrap(), stock.runs()), (1, 1));
}

async fn a_run_that_is_dropped_goes_on(store: &Fixture) {
    let (client, attempts, stock) = (store.client().await, Attempts::default(), Work::held());
    let checkouts = attempts.of_checkouts(&client, &stock);
    tokio::select! {
        ended = checkouts.run("order-7", &1) => panic!("{ended:?}"),
        () = stock.until_started() => {}
    }
    assert_eq!(kind_of(checkouts.run("order-7", &1).await), Some(ErrorKind::InProgress));
    stock.let_end();
    eventually("it has ended", async || has_no_ticket(&client).await).await;
    assert_eq!(checkouts.run("order-7", &1).await.unwrap(), 1);
    assert_eq!(attempts.all(), [(1, false)]);
}

async fn the_last_attempt_knows_it_and_a_retry_can_still_finish(store: &Fixture) {
    let (client, attempts) = (store.client().await, Attempts::default());
    let checkouts = hurried(attempts.of_checkouts(&client, &Work::instant())).max_attempts(3);
    for _ in 0..2 {
        checkouts.run("order-7", &5).await.unwrap_err();
    }
    recover_all(&checkouts, &client).await;
    assert_eq!(attempts.all(), [(1, false), (2, false), (3, false), (4, true)]);

    assert_eq!(checkouts.max_attempts(100).run("order-7", &5).await.unwrap(), 1);
    assert_eq!(attempts.all()[4], (5, true));
}

async fn a_failed_workflow_is_listed_and_can_be_given_one_more_attempt(store: &Fixture) {
    let (client, attempts, stock) = (store.client().await, Attempts::default(), Work::instant());
    let checkouts = hurried(attempts.of_checkouts(&client, &stock)).max_attempts(2);
    checkouts.run("order-7", &4).await.unwrap_err();
    assert_eq!(client.failed_keys(None).await.unwrap(), []);
    for count in [2, 3] {
        recover_all(&checkouts, &client).await;
        let failed = client.failed_keys(None).await.unwrap().remove(0);
        assert_eq!((failed.attempts, failed.label.as_deref()), (count, Some("checkout")));
        assert_eq!(failed.steps.len(), 1);
        for _ in 0..2 {
            assert!(client.record(&failed.id).allow_retry().await.unwrap());
        }
    }
    recover_all(&checkouts, &client).await;
    assert_eq!(attempts.all(), [(1, false), (2, true), (3, true), (4, true)]);
    assert_eq!((client.failed_keys(None).await.unwrap(), stock.runs()), (vec![], 1));
}

async fn an_input_that_cannot_be_read_waits_for_code_that_can(store: &Fixture) {
    let (client, attempts) = (store.client().await, Attempts::default());
    let checkouts = hurried(attempts.of_checkouts(&client, &Work::instant())).max_attempts(2);
    checkouts.run("order-7", &2).await.unwrap_err();

    let ran = Work::instant();
    let of_work = ran.clone();
    let deployed = client.workflow("checkout", move |_: String| of_work.clone().run());
    hurried(deployed).max_attempts(2).recover(1, until_ticket_was_put_off(&client)).await.unwrap();
    assert_eq!(ran.runs(), 0);

    recover_all(&checkouts, &client).await;
    assert_eq!(attempts.all(), [(1, false), (2, true)]);
}

/// Takes the ticket now and then to read its count of deliveries, until others have had it twice.
async fn until_ticket_was_put_off(client: &Client) {
    let tickets = client.queue::<serde_json::Value>("distlock.workflow.checkout");
    let (tickets, mut own_looks) = (tickets.max_attempts(u32::MAX), 0);
    let was_put_off = async || {
        let ticket = tickets.recv().await.unwrap();
        own_looks += 1;
        let other_looks = ticket.attempt() - own_looks;
        ticket.retry_after(secs(0)).await.unwrap();
        other_looks >= 2
    };
    eventually("the ticket was put off", was_put_off).await;
}

async fn a_success_leaves_only_its_result(store: &Fixture) {
    let checkouts = Attempts::default().of_checkouts(&store.client().await, &Work::instant());
    checkouts.run("order-7", &1).await.unwrap();
    let (server, key) = (store.server_of(&record_key(store)), record_key(store));
    let mut fields: Vec<String> = server.query(&["HKEYS", &key]).await;
    fields.sort();
    assert_eq!(fields, ["attempt", "fingerprint", "owner", "result", "retain", "until", "v"]);
    assert!((1..=24 * 3600).contains(&server.query::<i64>(&["TTL", &key]).await));
}

async fn an_unfinished_record_does_not_expire(store: &Fixture) {
    let checkouts = Attempts::default().of_checkouts(&store.client().await, &Work::instant());
    let key = record_key(store);
    for _ in 0..2 {
        checkouts.clone().retain(secs(1)).run("order-7", &9).await.unwrap_err();
        assert!(store.server_of(&key).query::<i64>(&["TTL", &key]).await > 365 * 24 * 3600);
    }
}

/// Of `order-7`. Unfinished workflows outlive a deploy, so this digest must not change.
fn record_key(store: &Fixture) -> String {
    const ID: &str = "750e8491c5720a3a9c676aa8674b04394f99a39a7e06d8e02153335dff97d81d";
    crate::format::record_key(store, ID)
}

#[tokio::test(start_paused = true)]
async fn by_default_attempts_span_about_a_day_and_nothing_expires() -> Test {
    let (client, attempts) = (TestStore::new().client().await, Attempts::default());
    let (stock, started) = (Work::instant(), Instant::now());
    let checkouts = attempts.of_checkouts(&client, &stock);
    checkouts.run("order-7", &301).await.unwrap_err();
    let failed = async {
        while !has_no_ticket(&client).await {
            sleep(secs(600)).await;
        }
    };
    checkouts.recover(1, failed).await?;
    assert!((secs(20 * 3600)..secs(28 * 3600)).contains(&started.elapsed()));
    assert_eq!(attempts.all()[298..], [(299, false), (300, true)]);

    sleep(secs(400 * 24 * 3600)).await;
    assert_eq!((checkouts.run("order-7", &301).await?, stock.runs()), (1, 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_runs_for_long_costs_no_other() -> Test {
    let (client, attempts, stock) =
        (TestStore::new().client().await, Attempts::default(), Work::held());
    let checkouts = attempts.of_checkouts(&client, &stock).max_attempts(2);
    let an_hour_late = async {
        sleep(secs(3600)).await;
        stock.let_end();
    };
    let (ran, (), recovered) = tokio::join!(
        checkouts.run("order-7", &2),
        an_hour_late,
        checkouts.recover(1, sleep(secs(7200))),
    );
    recovered?;
    assert_eq!((kind_of(ran), attempts.all()), (None, vec![(1, false), (2, true)]));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn recovery_never_runs_a_key_whose_result_has_expired() -> Test {
    let (client, attempts) = (TestStore::new().client().await, Attempts::default());
    let checkouts = attempts.of_checkouts(&client, &Work::instant());
    checkouts.run("order-7", &2).await.unwrap_err();
    checkouts.run("order-7", &2).await?;
    sleep(secs(25 * 3600)).await;
    assert!(!has_no_ticket(&client).await);
    recover_all(&checkouts, &client).await;
    assert_eq!(attempts.all().len(), 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn work_that_panics_or_says_nothing_was_done_is_finished_too() -> Test {
    let (client, ended) = (TestStore::new().client().await, Work::instant());
    let of_work = ended.clone();
    let checkouts: Checkouts = client.workflow("checkout", move |_| {
        let ended = of_work.clone();
        async move {
            match attempt_number().await? {
                1 => distlock::nothing_done(),
                2 => std::panic::resume_unwind(Box::new("a bug")),
                _ => return Ok(ended.run().await?),
            }
            declined().await
        }
    });
    checkouts.run("order-7", &1).await.unwrap_err();
    checkouts.recover(1, sleep(secs(600))).await?;
    assert_eq!(ended.runs(), 1);
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_at_any_call_changes_nothing() -> Test {
    let (rig, attempts) = (Rig::start().await, Attempts::default());
    let client = rig.proxied_client().await;
    let checkouts = attempts.of_checkouts(&client, &Work::instant());
    checkouts.run("warm", &1).await?;
    for (run, operation) in (2..).zip(["begin", "send", "save_step", "finish", "cancel"]) {
        rig.proxy.drop_reply_to(operation, Then::Cut);
        assert_eq!(checkouts.run(operation, &1).await?, run);
    }
    assert_eq!((rig.proxy.dropped_replies(), attempts.all().len()), (5, 6));
    assert!(has_no_ticket(&client).await);
    Ok(())
}

#[tokio::test]
async fn the_last_attempt_runs_although_its_count_got_no_answer() -> Test {
    let (rig, attempts) = (Rig::start().await, Attempts::default());
    let client = rig.proxied_client().await;
    let checkouts = hurried(attempts.of_checkouts(&client, &Work::instant())).max_attempts(2);
    checkouts.run("order-7", &2).await.unwrap_err();
    rig.proxy.drop_reply_to("save_step", Then::StaySilent);
    recover_all(&checkouts, &rig.direct_client().await).await;
    assert_eq!(attempts.all(), [(1, false), (2, true)]);
    Ok(())
}

#[tokio::test]
async fn an_allowed_attempt_runs_although_its_claim_was_cut_off() -> Test {
    let (rig, attempts) = (Rig::start().await, Attempts::default());
    let (client, behind_proxy) = (rig.direct_client().await, rig.proxied_client().await);
    let checkouts_of = |client| {
        hurried(attempts.of_checkouts(client, &Work::instant())).max_attempts(1).ttl(secs(2))
    };
    let (checkouts, unlucky) = (checkouts_of(&client), checkouts_of(&behind_proxy));
    checkouts.run("order-7", &2).await.unwrap_err();
    recover_all(&checkouts, &client).await;
    let failed = client.failed_keys(None).await?.remove(0);
    client.record(&failed.id).allow_retry().await?;

    rig.proxy.drop_reply_to("\nbegin ", Then::StaySilent);
    let cut_off = async {
        eventually("it has claimed the key", async || rig.proxy.dropped_replies() == 1).await;
        rig.proxy.refuse();
    };
    unlucky.recover(1, cut_off).await?;
    recover_all(&checkouts, &client).await;
    rig.proxy.heal();
    checkouts.recover(1, eventually("it has run", async || attempts.all().len() == 2)).await?;
    assert_eq!(client.failed_keys(None).await?, []);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn max_hold_ends_an_attempt_that_hangs() -> Test {
    let hang_once = async |_: u8| match attempt_number().await? {
        1 => pending().await,
        number => Ok(number),
    };
    let checkouts =
        TestStore::new().client().await.workflow("checkout", hang_once).max_hold(secs(60));
    assert_fails(checkouts.run("order-7", &0).await, ErrorKind::Lost);
    checkouts.recover(1, sleep(secs(60))).await?;
    assert_eq!(checkouts.run("order-7", &0).await?, 2);
    Ok(())
}

#[tokio::test]
async fn bad_names_keys_options_and_inputs_are_refused_before_any_work() {
    let (client, work) = (memory().await, Work::instant());
    let named = |name: &str| {
        let work = work.clone();
        client.workflow(name, move |_: (String, f64)| work.clone().run())
    };
    let (good, large) = ((String::new(), 1.0), ("x".repeat(1 << 20), 1.0));
    for (refused, kind, cause) in [
        (named("").run("7", &good).await, ErrorKind::Invalid, "workflow's name"),
        (named("a").run("", &good).await, ErrorKind::Invalid, "key"),
        (named("a").run("7", &large).await, ErrorKind::Invalid, "the limit is 1048576"),
        (named("a").run("7", &(String::new(), f64::NAN)).await, ErrorKind::Invalid, "JSON"),
        (named("a").max_attempts(0).run("7", &good).await, ErrorKind::Config, "max_attempts"),
    ] {
        let message = assert_fails(refused, kind);
        assert!(message.contains(cause), "{message}");
    }
    assert!(soon("it refuses", named("a").recover(0, pending::<()>())).await.is_err());
    assert_eq!(work.runs(), 0);
}

#[tokio::test]
async fn only_a_workflow_has_a_last_attempt() -> Test {
    let is_last = async { Ok::<_, Error>(distlock::attempt().map(|attempt| attempt.is_last())) };
    let once = memory().await.idempotent("charges", "7").wait(PATIENCE);
    assert_eq!(once.run(is_last).await?, Some(false));
    Ok(())
}

/// The store is out of reach for longer than a TTL, and is back when the attempt finds that out.
async fn cut_off(store: &TestStore) -> Result<u32, Error> {
    struct Outage<'a>(&'a TestStore);
    impl Drop for Outage<'_> {
        fn drop(&mut self) {
            self.0.set_available(true);
        }
    }
    store.set_available(false);
    let _until_the_work_is_cancelled = Outage(store);
    pending().await
}

#[tokio::test(start_paused = true)]
async fn a_last_attempt_whose_process_outlives_its_claim_is_made_again_but_not_for_ever() -> Test {
    for (max_attempts, succeeds_at, made, failed_keys) in
        [(1, 3, 3, 0), (2, 4, 4, 0), (2, 99, 12, 1)]
    {
        let (store, attempts) = (TestStore::new(), Attempts::default());
        let (client, noted) = (store.client().await, attempts.clone());
        let checkouts = client.workflow("checkout", move |succeeds_at: u32| {
            let (store, noted) = (store.clone(), noted.clone());
            async move {
                let number = attempt_number().await?;
                noted.0.lock().unwrap().push((number, true));
                if number < succeeds_at { cut_off(&store).await } else { Ok(number) }
            }
        });
        let checkouts = checkouts.max_attempts(max_attempts);
        assert_fails(checkouts.run("order-7", &succeeds_at).await, ErrorKind::Lost);
        checkouts.recover(1, sleep(secs(3600))).await?;
        let failed = client.failed_keys(None).await?;
        assert_eq!((attempts.all().len(), failed.len()), (made, failed_keys));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_last_attempt_that_max_hold_ends_is_not_made_again() -> Test {
    let client = TestStore::new().client().await;
    let hang = async |_: u8| pending::<Result<(), Error>>().await;
    let checkouts = client.workflow("checkout", hang).max_hold(secs(60)).max_attempts(2);
    assert_fails(checkouts.run("order-7", &0).await, ErrorKind::Lost);
    checkouts.recover(1, sleep(secs(3600))).await?;
    assert_eq!(client.failed_keys(None).await?[0].attempts, 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_last_attempt_that_freezes_past_max_hold_is_made_again() -> Test {
    let client = TestStore::new().client().await;
    let freeze_once = async |_: u8| {
        if attempt_number().await? == 1 {
            tokio::time::advance(secs(90)).await;
            pending::<()>().await;
        }
        Ok::<_, Error>(())
    };
    let checkouts = client.workflow("checkout", freeze_once).max_hold(secs(60)).max_attempts(1);
    assert_fails(checkouts.run("order-7", &0).await, ErrorKind::Lost);
    checkouts.recover(1, sleep(secs(600))).await?;
    assert_eq!(client.failed_keys(None).await?, []);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_last_attempt_is_made_again_after_an_outage_that_outlasts_its_claim() -> Test {
    for works_for in [secs(0), secs(3600)] {
        let store = TestStore::new();
        let (client, of_work) = (store.client().await, store.clone());
        let checkouts = client.workflow("checkout", move |_: u8| {
            let store = of_work.clone();
            async move {
                let number = attempt_number().await?;
                if number == 1 {
                    store.set_available(false);
                    sleep(works_for).await;
                }
                Ok::<_, Error>(number)
            }
        });
        let checkouts = checkouts.max_attempts(1);
        _ = checkouts.run("order-7", &0).await;
        sleep(secs(120)).await;
        store.set_available(true);
        checkouts.recover(1, sleep(secs(600))).await?;
        assert_eq!(client.failed_keys(None).await?, []);
    }
    Ok(())
}
