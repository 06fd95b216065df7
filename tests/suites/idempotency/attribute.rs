//! `#[idempotent]` by itself.

use distlock::{Client, Error, ErrorKind, idempotent};
use distlock_tests::{PATIENCE, Rig, assert_fails, eventually, start};
use serde::Serialize;

use crate::support::{Work, attempt_number, lose_a_lock, memory};

type Run = Result<u32, Error>;

#[derive(Serialize)]
struct Order {
    id: u64,
    amount: u64,
}

async fn with_default_client(test: impl Future<Output = ()>) {
    memory().await.as_default(test).await;
}

#[tokio::test]
async fn runs_once_for_a_key_and_its_payload() {
    #[idempotent(key = "charge_<order.id>", scope = "charges", payload = (order, note), retain = "24h")]
    async fn charge(order: Order, note: &str, work: Work) -> Run {
        assert_eq!((order.amount, note), (100, "rent"));
        work.run().await
    }
    with_default_client(async {
        let work = Work::instant();
        let pay = |id, amount, note| charge(Order { id, amount }, note, work.clone());
        assert_eq!(pay(7, 100, "rent").await.unwrap(), 1);
        assert_eq!(pay(7, 100, "rent").await.unwrap(), 1);
        assert_eq!(pay(8, 100, "rent").await.unwrap(), 2);
        assert_fails(pay(7, 999, "rent").await, ErrorKind::Mismatch);
        assert_fails(pay(7, 100, "food").await, ErrorKind::Mismatch);
    })
    .await;
}

#[tokio::test]
async fn the_scope_alone_says_whose_records_they_are() {
    #[idempotent(key = "order_<id>", scope = "billing")]
    async fn bill(id: u8, work: Work) -> Run {
        work.run().await
    }
    #[idempotent(key = "order_<id>", scope = "shipping")]
    async fn ship(id: u8, work: Work) -> Run {
        work.run().await
    }
    let (client, work) = (memory().await, Work::instant());
    assert_eq!(client.as_default(bill(7, work.clone())).await.unwrap(), 1);
    assert_eq!(client.as_default(ship(7, work.clone())).await.unwrap(), 2);
    assert_eq!(client.idempotent("billing", "order_7").run(work.run()).await.unwrap(), 1);
}

#[tokio::test]
async fn with_no_client_nothing_runs_and_on_error_takes_the_error() {
    #[idempotent(key = "<id>", scope = "charges", on_error = |error| Err(error.kind()))]
    async fn charge(id: u8) -> Result<u32, ErrorKind> {
        Ok(1)
    }
    assert_eq!(charge(1).await, Err(ErrorKind::Config));
}

#[tokio::test]
async fn at_most_once_retain_and_max_result_size_reach_the_record() {
    #[idempotent(key = "<id>", scope = "crashing", at_most_once, client = client)]
    async fn crashing(id: u8, client: &Client) -> Run {
        lose_a_lock(client).await
    }
    #[idempotent(key = "<id>", scope = "large", max_result_size = 2, client = client)]
    async fn large(id: u8, client: &Client) -> Run {
        Ok(100)
    }
    #[idempotent(key = "<id>", scope = "brief", retain = "20ms", client = client)]
    async fn brief(id: u8, client: &Client, work: Work) -> Run {
        work.run().await
    }
    let (client, work) = (memory().await, Work::instant());
    assert_fails(crashing(1, &client).await, ErrorKind::Lost);
    assert_fails(crashing(1, &client).await, ErrorKind::Indeterminate);
    large(1, &client).await.unwrap();
    assert_fails(large(1, &client).await, ErrorKind::Indeterminate);
    eventually("it runs again", async || brief(1, &client, work.clone()).await.unwrap() == 2).await;
}

#[tokio::test]
async fn a_body_outlives_its_caller_unless_it_is_cancellable() {
    #[idempotent(key = "<id>", scope = "finishing", wait_forever, client = client)]
    async fn finishing(id: u8, client: Client, work: Work) -> Run {
        work.run().await.and(attempt_number().await)
    }
    #[idempotent(key = "<id>", scope = "cancellable", cancellable, repeatable, wait = "15s", client = client)]
    async fn cancellable(id: u8, client: Client, work: Work) -> Run {
        work.run().await.and(attempt_number().await)
    }
    let (client, work) = (memory().await, Work::held());
    let callers = [
        start(finishing(1, client.clone(), work.clone())),
        start(cancellable(1, client.clone(), work.clone())),
    ];
    eventually("both run", async || work.runs() == 2).await;
    for caller in callers {
        caller.abort();
        caller.await.unwrap_err();
    }
    work.let_end();
    assert_eq!(finishing(1, client.clone(), work.clone()).await.unwrap(), 1);
    assert_eq!(cancellable(1, client, work.clone()).await.unwrap(), 2);
    assert_eq!(work.runs(), 3);
}

#[tokio::test]
async fn a_body_may_go_on_after_its_claim_is_taken_over() {
    #[idempotent(key = "<id>", scope = "charge", ttl = "1s", on_lost = "continue", client = client)]
    async fn charge(id: u8, client: Client, successor: Client, rig: &Rig) -> Run {
        rig.proxy.refuse();
        let successor = successor.idempotent("charge", "1").repeatable().wait(PATIENCE);
        successor.run(attempt_number()).await
    }
    let rig = Rig::start().await;
    let (client, successor) = (rig.proxied_client().await, rig.direct_client().await);
    assert_eq!(charge(1, client, successor, &rig).await.unwrap(), 2);
}
