//! The kinds of function that take the attribute.

use std::fmt::Display;

use async_trait::async_trait;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use distlock::{Client, Error, ErrorKind, distributed_lock};
use distlock_tests::{assert_fails, is_taken, start};

use crate::site::Site;
use crate::support::{Gate, holds, is_in_span, memory, record_spans};

#[distributed_lock(key = "coupon_<id>", wait = "0s")]
async fn gated(id: u64, gate: Gate) -> Result<(), Error> {
    gate.pass().await;
    Ok(())
}

#[tokio::test]
async fn a_free_function_holds_its_lock_for_just_its_body() {
    let (client, gate, second) = (memory().await, Gate::default(), Gate::default());
    let first = start(client.as_default(gated(1, gate.clone())));
    gate.until_reached().await;

    assert_fails(client.as_default(gated(1, second.clone())).await, ErrorKind::Busy);
    assert!(!second.was_reached());
    second.open();
    client.as_default(gated(2, second)).await.unwrap();

    gate.open();
    first.await.unwrap().unwrap();
    assert!(!is_taken(&client, "coupon_1").await);
}

/// No test of this program installs a client.
#[tokio::test]
async fn with_no_client_the_body_does_not_run() {
    let gate = Gate::default();
    gate.open();
    assert!(assert_fails(gated(1, gate.clone()).await, ErrorKind::Config).contains("install"));
    assert!(!gate.was_reached());
}

struct Till {
    id: u8,
    locks: Client,
    sales: Vec<String>,
}

impl Till {
    #[distributed_lock(key = "till_<self.id>", client = self.locks)]
    async fn last(&self) -> Result<&str, Error> {
        assert!(holds("till_7"));
        Ok(self.sales.last().map_or("", String::as_str))
    }

    #[distributed_lock(key = "till_<self.id>_<item>", client = self.locks)]
    async fn sell(&mut self, item: String) -> Result<&mut Self, Error> {
        assert!(holds("till_7_tea"));
        self.sales.push(item);
        Ok(self)
    }

    #[distributed_lock(key = "till_<self.id>", client = &self.locks)]
    async fn close(self) -> Result<Vec<String>, Error> {
        assert!(holds("till_7"));
        Ok(self.sales)
    }

    #[distributed_lock(key = "till_<id>", client = locks)]
    async fn open(id: u8, locks: Client) -> Result<Self, Error> {
        assert!(holds("till_7"));
        Ok(Self { id, locks, sales: Vec::new() })
    }
}

#[tokio::test]
async fn methods_keep_their_receivers_and_borrows() {
    let mut till = Till::open(7, memory().await).await.unwrap();
    let last = till.sell("tea".to_owned()).await.unwrap().last().await.unwrap();
    assert_eq!(last, "tea");
    assert_eq!(till.close().await.unwrap(), ["tea"]);
}

#[tokio::test]
async fn generics_lifetimes_and_impl_trait_are_kept() {
    #[distributed_lock(key = "<shelf>/<item>")]
    async fn pick<'a, T, E, const N: usize>(
        shelf: impl Display,
        item: &T,
        from: &'a [u8; N],
    ) -> Result<&'a u8, E>
    where
        T: Display + ?Sized,
        E: From<Error>,
    {
        assert!(holds("3/tea"));
        Ok(&from[N - 1])
    }

    let picked = memory().await.as_default(pick::<_, Error, 2>(3, "tea", &[1, 2]));
    assert_eq!(tokio::spawn(picked).await.unwrap().unwrap(), &2);
}

#[tokio::test]
async fn a_cancellable_body_need_not_be_send() {
    #[distributed_lock(key = "local_<id>", cancellable)]
    async fn local(id: std::rc::Rc<u8>) -> Result<bool, Error> {
        tokio::task::yield_now().await;
        Ok(holds(&format!("local_{id}")))
    }

    assert!(memory().await.as_default(local(1.into())).await.unwrap());
}

#[tokio::test]
async fn the_body_sees_its_own_parameters_whatever_their_names() {
    #[distributed_lock(key = "<key>_<type>")]
    async fn sum(key: u8, client: u8, lock: u8, mut error: u8, r#type: u8) -> Result<u8, Error> {
        assert!(holds("1_5"));
        error += key + client + lock + r#type;
        Ok(error)
    }

    assert_eq!(memory().await.as_default(sum(1, 2, 3, 4, 5)).await.unwrap(), 15);
}

struct Order {
    id: u64,
    quantity: u64,
}

#[async_trait]
trait Warehouse: Send + Sync {
    async fn reserve(&mut self, item: &str) -> Result<usize, Error>;

    async fn close(&mut self) -> Result<bool, Error>;

    async fn ship(&self, order: Order, route: (u8, u8)) -> Result<u64, Error>;

    #[distributed_lock(key = "audit_<year>")]
    async fn audit(&self, year: u16) -> Result<bool, Error> {
        Ok(holds(&format!("audit_{year}")))
    }
}

#[async_trait]
impl Warehouse for Till {
    #[distributed_lock(key = format!("till_{}", self.id), client = self.locks)]
    async fn close(&mut self) -> Result<bool, Error> {
        self.sales.clear();
        Ok(holds("till_7"))
    }

    #[distributed_lock(key = "till_<self.id>_<item>", client = self.locks, wait = "0s")]
    async fn reserve(&mut self, item: &str) -> Result<usize, Error> {
        assert!(holds("till_7_tea"));
        self.sales.push(item.to_owned());
        Ok(self.sales.len())
    }

    #[distributed_lock(key = "order_<id>_<to>", client = self.locks)]
    async fn ship(&self, Order { id, quantity }: Order, (_, to): (u8, u8)) -> Result<u64, Error> {
        assert!(holds("order_5_2"));
        Ok(quantity)
    }
}

#[tokio::test]
async fn async_trait_methods_are_locked_while_their_future_runs() {
    let client = memory().await;
    let till = Till { id: 7, locks: client.clone(), sales: Vec::new() };
    let mut warehouse: Box<dyn Warehouse> = Box::new(till);

    assert_eq!(warehouse.reserve("tea").await.unwrap(), 1);
    assert_eq!(warehouse.ship(Order { id: 5, quantity: 3 }, (1, 2)).await.unwrap(), 3);
    assert!(client.as_default(warehouse.audit(2020)).await.unwrap());
    assert!(warehouse.close().await.unwrap());

    let _taken = client.lock("till_7_tea").acquire().await.unwrap();
    assert_fails(warehouse.reserve("tea").await, ErrorKind::Busy);
}

#[tokio::test]
async fn instrument_works_in_either_order() {
    #[tracing::instrument(target = "distlock_tests")]
    #[distributed_lock(key = "traced_<id>")]
    async fn above(id: u8) -> Result<bool, Error> {
        Ok(holds("traced_1") && is_in_span("above"))
    }

    #[distributed_lock(key = "traced_<id>")]
    #[tracing::instrument(target = "distlock_tests", err)]
    async fn below(id: u8) -> Result<bool, Error> {
        Ok(holds("traced_1") && is_in_span("below"))
    }

    #[async_trait]
    trait Traced {
        #[tracing::instrument(target = "distlock_tests", skip(self))]
        #[distributed_lock(key = "traced_<id>")]
        async fn above(&self, (id, _): (u8, u8)) -> Result<bool, Error> {
            Ok(holds("traced_1") && is_in_span("above"))
        }

        #[distributed_lock(key = "traced_<id>")]
        #[tracing::instrument(target = "distlock_tests", skip(self))]
        async fn below(&self, id: u8) -> Result<bool, Error> {
            Ok(holds("traced_1") && is_in_span("below"))
        }
    }
    impl Traced for () {}

    record_spans().await;
    let client = memory().await;
    assert!(client.as_default(above(1)).await.unwrap());
    assert!(client.as_default(below(1)).await.unwrap());
    assert!(client.as_default(().above((1, 2))).await.unwrap());
    assert!(client.as_default(().below(1)).await.unwrap());
}

#[tokio::test]
async fn axum_handlers_take_debug_handler_in_either_order() {
    type Held = Result<Json<bool>, StatusCode>;

    #[axum::debug_handler]
    #[distributed_lock(key = "coupon_<id>", wait = "0s", client = locks)]
    async fn above(Path(id): Path<u64>, State(locks): State<Client>) -> Held {
        Ok(Json(holds("coupon_100")))
    }

    #[distributed_lock(key = "coupon_<id.0>", wait = "0s", client = locks.0)]
    #[axum::debug_handler]
    async fn below(id: Path<u64>, locks: State<Client>) -> Held {
        Ok(Json(holds("coupon_100")))
    }

    let client = memory().await;
    let router = Router::new().route("/above/{id}", post(above)).route("/below/{id}", post(below));
    let site = Site::axum(router.with_state(client.clone())).await;
    for path in ["/above/100", "/below/0100"] {
        assert_eq!(site.post(path).await.summary(), (200, "true"));
        let taken = client.lock("coupon_100").acquire().await.unwrap();
        assert_eq!(site.post(path).await.status, 429);
        taken.release().await.unwrap();
    }
}
