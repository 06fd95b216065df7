//! Promise I9 as a table: a lock is busy for a key's first try and free for its retries, and the
//! test counts the charges.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use distlock::{Client, Error, distributed_lock, idempotent};
use distlock_tests::{Fixture, contract, millis};
use distlock_tower::LockLayer;
use futures_util::stream::{self, StreamExt};
use itertools::iproduct;
use tower::ServiceExt;

use crate::support::{global, post, serve};

contract!(a_key_is_freed_only_as_the_table_says);

/// What makes the work idempotent, and what it makes of the lock's refusal.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outside {
    Call { as_ok: bool },
    Attribute { as_ok: bool },
    Layer { status: u16 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Run,
    Acquire,
    TryAcquire,
    Attribute,
    /// The attribute, on a function that takes an extractor.
    Handler,
    Layer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    /// The charge is made under the lock.
    AroundCharge,
    AfterCharge,
    AfterChargeAndIgnored,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    outside: Outside,
    way: Way,
    place: Place,
    /// The work waits for something before it asks for the lock.
    waits: bool,
    frees_key: bool,
    strict: bool,
    at_most_once: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    StoredSuccess,
    StoredFailure,
    Freed,
    Crash,
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        let both = [false, true];
        let outsides = (both.map(|as_ok| Outside::Call { as_ok }).into_iter())
            .chain(both.map(|as_ok| Outside::Attribute { as_ok }))
            .chain([429, 409, 303].map(|status| Outside::Layer { status }));
        let ways =
            [Way::Run, Way::Acquire, Way::TryAcquire, Way::Attribute, Way::Handler, Way::Layer];
        let places = [Place::AroundCharge, Place::AfterCharge, Place::AfterChargeAndIgnored];
        iproduct!(outsides, ways, places, both, both, both, both).map(
            |(outside, way, place, waits, frees_key, strict, at_most_once)| Self {
                outside,
                way,
                place,
                waits,
                frees_key,
                strict,
                at_most_once,
            },
        )
    }

    /// The first try's, with neither `strict` nor `frees_key`.
    fn default_fate(self) -> Fate {
        let ignored = self.place == Place::AfterChargeAndIgnored;
        match (self.outside, self.way) {
            (Outside::Layer { .. }, Way::Handler) if !self.waits => Fate::Freed,
            _ if ignored => Fate::StoredSuccess,
            (Outside::Layer { .. }, Way::Layer) | (Outside::Layer { status: 429 }, _) => {
                Fate::Freed
            }
            (Outside::Layer { status: 409 }, _) => Fate::StoredFailure,
            (Outside::Call { as_ok: false } | Outside::Attribute { as_ok: false }, _) => {
                Fate::Freed
            }
            _ => Fate::StoredSuccess,
        }
    }

    /// The attempt that each charge is made as.
    fn expected_charges(self) -> Vec<u32> {
        let fate = match self.default_fate() {
            Fate::StoredFailure | Fate::Freed if self.frees_key => Fate::Freed,
            Fate::Freed if self.strict => Fate::Crash,
            fate => fate,
        };
        let retry = match fate {
            Fate::Freed => Some(1),
            Fate::Crash if !self.at_most_once => Some(2),
            _ => None,
        };
        (self.place != Place::AroundCharge).then_some(1).into_iter().chain(retry).collect()
    }
}

#[derive(Clone)]
struct Payment {
    case: Case,
    client: Client,
    /// Of the key and of the lock.
    name: String,
    charges: Arc<Mutex<Vec<u32>>>,
}

impl Payment {
    fn charge(&self) {
        self.charges.lock().unwrap().push(distlock::attempt().unwrap().number());
    }

    async fn under_lock(&self) -> Result<(), Error> {
        if self.case.place == Place::AroundCharge {
            self.charge();
        }
        Ok(())
    }

    async fn work(self) -> Result<(), Response> {
        if self.case.place != Place::AroundCharge {
            self.charge();
        }
        if self.case.waits {
            tokio::task::yield_now().await;
        }
        let locked = self.take_lock().await;
        if self.case.place == Place::AfterChargeAndIgnored { Ok(()) } else { locked }
    }

    async fn take_lock(&self) -> Result<(), Response> {
        let lock = self.client.lock(&self.name).wait(millis(0));
        let lock = if self.case.frees_key { lock.frees_key() } else { lock };
        match (self.case.way, self.case.frees_key) {
            (Way::Run, _) => lock.run(self.under_lock()).await??,
            (Way::Acquire, _) => {
                let _guard = lock.acquire().await?;
                self.under_lock().await?;
            }
            (Way::TryAcquire, _) => {
                let busy = || StatusCode::TOO_MANY_REQUESTS.into_response();
                let _guard = lock.try_acquire().await?.ok_or_else(busy)?;
                self.under_lock().await?;
            }
            (Way::Attribute, false) => locked(self).await?,
            (Way::Attribute, true) => locked_and_freeing(self).await?,
            (Way::Handler, false) => handler(State(self.clone())).await?,
            (Way::Handler, true) => freeing_handler(State(self.clone())).await?,
            (Way::Layer, _) => self.through_lock_layer().await?,
        }
        Ok(())
    }

    async fn through_lock_layer(&self) -> Result<(), Response> {
        let (name, payment) = (self.name.clone(), self.clone());
        let layer = LockLayer::from_fn(self.client.clone(), move |_| Some(name.clone()));
        let layer = if self.case.frees_key { layer.frees_key() } else { layer }.wait(millis(0));
        let app = Router::new().fallback(async move || payment.under_lock().await).layer(layer);
        let Ok(response) = app.oneshot(Request::new(Body::empty())).await;
        if response.status().is_success() { Ok(()) } else { Err(response) }
    }

    async fn in_function(self, as_ok: bool) -> Result<(), Response> {
        self.work().await.or_else(|refusal| if as_ok { Ok(()) } else { Err(refusal) })
    }

    async fn send(&self) {
        let (Case { strict, at_most_once, .. }, payment) = (self.case, self.clone());
        macro_rules! with_options {
            ($once:expr) => {{
                let once = if strict { $once.strict() } else { $once };
                if at_most_once { once.at_most_once() } else { once }
            }};
        }
        match self.case.outside {
            Outside::Call { as_ok } => {
                let once = with_options!(self.client.idempotent("payments", &self.name));
                _ = once.run(payment.in_function(as_ok)).await;
            }
            Outside::Attribute { as_ok } => {
                _ = match (strict, at_most_once) {
                    (false, false) => pay(payment, as_ok).await,
                    (false, true) => pay_at_most_once(payment, as_ok).await,
                    (true, false) => pay_strictly(payment, as_ok).await,
                    (true, true) => pay_strictly_at_most_once(payment, as_ok).await,
                }
            }
            Outside::Layer { status } => {
                let status = StatusCode::from_u16(status).unwrap();
                let handler = async move || payment.work().await.map_err(|error| (status, error));
                post(&serve(with_options!(global(self.client.clone())), handler), &self.name).await;
            }
        }
    }
}

macro_rules! locked_functions {
    ($($name:ident($payment:ident: $type:ty) $($option:ident)?;)+) => {$(
        #[distributed_lock(key = "<payment.name>", wait = "0s", client = $payment.client, $($option)?)]
        async fn $name($payment: $type) -> Result<(), Error> {
            $payment.under_lock().await
        }
    )+};
}
locked_functions! {
    locked(payment: &Payment);
    locked_and_freeing(payment: &Payment) frees_key;
}

#[distributed_lock(key = "<payment.name>", wait = "0s", client = payment.client)]
async fn handler(State(payment): State<Payment>) -> Result<(), Error> {
    payment.under_lock().await
}

#[distributed_lock(key = "<payment.name>", wait = "0s", client = payment.client, frees_key)]
async fn freeing_handler(State(payment): State<Payment>) -> Result<(), Error> {
    payment.under_lock().await
}

macro_rules! idempotent_functions {
    ($($name:ident($($option:ident),*);)+) => {$(
        #[idempotent(key = "<payment.name>", scope = "payments", client = payment.client, $($option),*)]
        async fn $name(payment: Payment, as_ok: bool) -> Result<(), Response> {
            payment.in_function(as_ok).await
        }
    )+};
}
idempotent_functions! {
    pay();
    pay_at_most_once(at_most_once);
    pay_strictly(strict);
    pay_strictly_at_most_once(strict, at_most_once);
}

async fn a_key_is_freed_only_as_the_table_says(store: &Fixture) {
    let (client, rival) = (store.client().await, store.client().await);
    let check = async |(number, case): (usize, Case)| {
        let name = number.to_string();
        let payment = Payment { case, client: client.clone(), name, charges: Arc::default() };
        let guard = rival.lock(&payment.name).acquire().await.unwrap();
        payment.send().await;
        guard.release().await.unwrap();
        payment.send().await;
        payment.send().await;

        let charges = payment.charges.lock().unwrap().clone();
        assert_eq!(charges, case.expected_charges(), "{case:?}");
        if case.strict && !case.frees_key {
            assert!(charges.is_sorted_by(|first, next| first < next), "{case:?}");
            assert!(!case.at_most_once || charges.len() <= 1, "{case:?}");
        }
    };
    stream::iter(Case::all().enumerate()).for_each_concurrent(16, check).await;
}
