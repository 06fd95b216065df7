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
    #[idempotent(key = "charge_<order.id>", payload = (order, note), retain = "24h")]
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

/// Defines `create`, in a module or an `impl`.
macro_rules! create {
    ($($receiver:tt)*) => {
        #[idempotent(key = "key")]
        async fn create($($receiver)* work: &Work) -> Run {
            work.clone().run().await
        }
    };
}

#[tokio::test]
async fn functions_of_different_names_or_types_share_no_records() {
    struct Payment;
    struct Refund<T>(T);
    struct Payout;
    struct Card;
    struct Wallet;
    impl Payment {
        create!();
    }
    impl<T> Refund<T> {
        create!();
    }
    impl Create for Payout {
        create!();
    }
    impl Card {
        create!(&self,);
    }
    impl Wallet {
        create!(&self,);
    }
    create!();
    #[idempotent(key = "key")]
    async fn cancel(work: &Work) -> Run {
        work.clone().run().await
    }
    let (client, work) = (memory().await, Work::instant());
    let calls = async {
        [
            Payment::create(&work).await,
            Refund::<Vec<u8>>::create(&work).await,
            Payout::create(&work).await,
            Card.create(&work).await,
            Wallet.create(&work).await,
            create(&work).await,
            cancel(&work).await,
        ]
    };
    assert_eq!(client.as_default(calls).await.map(Result::unwrap), [1, 2, 3, 4, 5, 6, 7]);

    // The scopes are part of the stored format.
    let types = ["Payment", "Refund", "Payout", "Card", "Wallet"].map(|ty| format!("{ty}::create"));
    for (scope, run) in types.into_iter().chain(["create".into(), "cancel".into()]).zip(1..) {
        let stored = client.idempotent(&scope, "key").run(work.clone().run()).await;
        assert_eq!(stored.unwrap(), run, "{scope}");
    }
}

trait Create {
    async fn create(work: &Work) -> Run;
}

struct Invoice;

mod before {
    use super::*;

    pub struct Invoice;
    impl Invoice {
        create!();
    }
    create!();

    pub async fn both(work: &Work) -> [u32; 2] {
        [create(work).await.unwrap(), Invoice::create(work).await.unwrap()]
    }
}

mod after {
    use super::*;

    impl Invoice {
        create!();
    }
    impl Create for Invoice {
        create!();
    }
    create!();

    pub async fn all(work: &Work) -> [u32; 3] {
        let by_trait = <Invoice as Create>::create(work).await;
        [create(work).await, Invoice::create(work).await, by_trait].map(Result::unwrap)
    }
}

#[tokio::test]
async fn a_function_keeps_its_records_when_it_moves_or_names_its_scope() {
    #[idempotent(key = "key", scope = "create")]
    async fn renamed(work: &Work) -> Run {
        work.clone().run().await
    }
    with_default_client(async {
        let work = Work::instant();
        assert_eq!(before::both(&work).await, [1, 2]);
        assert_eq!(after::all(&work).await, [1, 2, 2]);
        assert_eq!(renamed(&work).await.unwrap(), 1);
    })
    .await;
}

#[tokio::test]
async fn with_no_client_nothing_runs_and_on_error_takes_the_error() {
    #[idempotent(key = "key", on_error = |error| Err(error.kind()))]
    async fn charge() -> Result<u32, ErrorKind> {
        Ok(1)
    }
    assert_eq!(charge().await, Err(ErrorKind::Config));
}

#[tokio::test]
async fn at_most_once_retain_and_max_result_size_reach_the_record() {
    #[idempotent(key = "key", at_most_once, client = client)]
    async fn crashing(client: &Client) -> Run {
        lose_a_lock(client).await
    }
    #[idempotent(key = "key", max_result_size = 2, client = client)]
    async fn large(client: &Client) -> Run {
        Ok(100)
    }
    #[idempotent(key = "key", retain = "20ms", client = client)]
    async fn brief(client: &Client, work: Work) -> Run {
        work.run().await
    }
    let (client, work) = (memory().await, Work::instant());
    assert_fails(crashing(&client).await, ErrorKind::Lost);
    assert_fails(crashing(&client).await, ErrorKind::Indeterminate);
    large(&client).await.unwrap();
    assert_fails(large(&client).await, ErrorKind::Indeterminate);
    eventually("it runs again", async || brief(&client, work.clone()).await.unwrap() == 2).await;
}

#[tokio::test]
async fn only_a_detached_body_outlives_its_caller() {
    #[idempotent(key = "key", detach, wait_forever, client = client)]
    async fn detached(client: Client, work: Work) -> Run {
        work.run().await.and(attempt_number().await)
    }
    #[idempotent(key = "key", wait = "15s", client = client)]
    async fn attached(client: Client, work: Work) -> Run {
        work.run().await.and(attempt_number().await)
    }
    let (client, work) = (memory().await, Work::held());
    let callers = [
        start(detached(client.clone(), work.clone())),
        start(attached(client.clone(), work.clone())),
    ];
    eventually("both run", async || work.runs() == 2).await;
    for caller in callers {
        caller.abort();
        caller.await.unwrap_err();
    }
    work.let_end();
    assert_eq!(detached(client.clone(), work.clone()).await.unwrap(), 1);
    assert_eq!(attached(client, work.clone()).await.unwrap(), 2);
    assert_eq!(work.runs(), 3);
}

#[tokio::test]
async fn a_body_may_go_on_after_its_claim_is_taken_over() {
    #[idempotent(key = "key", ttl = "1s", on_lost = "continue", client = client)]
    async fn charge(client: Client, successor: Client, rig: &Rig) -> Run {
        rig.proxy.refuse();
        let successor = successor.idempotent("charge", "key").wait(PATIENCE);
        successor.run(attempt_number()).await
    }
    let rig = Rig::start().await;
    let (client, successor) = (rig.proxied_client().await, rig.direct_client().await);
    assert_eq!(charge(client, successor, &rig).await.unwrap(), 2);
}
