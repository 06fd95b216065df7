//! Promise I9 as a table. A key's first try has every ending, after a lock in every place, under every
//! option. Its retries would succeed, and the test counts the charges.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Request, StatusCode};
use distlock::{Client, Error, ErrorKind, distributed_lock, idempotent, nothing_done};
use distlock_tests::{Fixture, PATIENCE, contract, millis};
use distlock_tower::LockLayer;
use futures_util::FutureExt;
use futures_util::stream::{self, StreamExt};
use itertools::iproduct;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::support::{global, post, serve};

contract!(a_retry_gets_what_the_table_says);

/// What makes the work idempotent.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outside {
    Call,
    Attribute,
    Layer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Options {
    None,
    AtMostOnce,
    Strict,
    Repeatable,
    StrictAndRepeatable,
    Transactional,
    /// The layer's `store_if` turns down every response of the first try.
    StoresNothing,
}

/// How the lock is taken.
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

/// What the first try does before its ending.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Steps {
    Charges,
    ChargesInNestedCall,
    ChargesUnderLock,
    IsRefused,
    WaitsAndIsRefused,
    ChargesAndIsRefused,
    ChargesUnderLockAndIsRefused,
    IsRefusedAndCharges,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Ok,
    Err,
    Status(u16),
    Panic,
    Cancelled,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    outside: Outside,
    options: Options,
    steps: Steps,
    way: Way,
    frees_key: bool,
    says_nothing_done: bool,
    ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Retry {
    Replay,
    Indeterminate,
    RunsAs(u32),
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        use {Options as O, Steps as S, Way as W};
        let statuses = [200, 303, 400, 401, 408, 409, 425, 429, 500, 503, 504].map(Ending::Status);
        let of_functions = [Ending::Ok, Ending::Err, Ending::Panic, Ending::Cancelled];
        let endings = iproduct!([Outside::Call, Outside::Attribute], of_functions)
            .chain(iproduct!([Outside::Layer], statuses.into_iter().chain([Ending::Panic])));
        let options = [
            O::None,
            O::AtMostOnce,
            O::Strict,
            O::Repeatable,
            O::StrictAndRepeatable,
            O::Transactional,
            O::StoresNothing,
        ];
        let with_lock = [
            S::ChargesUnderLock,
            S::IsRefused,
            S::WaitsAndIsRefused,
            S::ChargesAndIsRefused,
            S::ChargesUnderLockAndIsRefused,
            S::IsRefusedAndCharges,
        ];
        let ways = [W::Run, W::Acquire, W::TryAcquire, W::Attribute, W::Handler, W::Layer];
        let steps = iproduct!([S::Charges, S::ChargesInNestedCall], [W::Run], [false])
            .chain(iproduct!(with_lock, ways, [false, true]));
        iproduct!(endings, options, steps, [false, true])
            .map(|((outside, ending), options, (steps, way, frees_key), says_nothing_done)| Self {
                outside,
                options,
                steps,
                way,
                frees_key,
                says_nothing_done,
                ending,
            })
            .filter(|case| case.options != O::StoresNothing || case.outside == Outside::Layer)
            // There `frees_key` would be a lie that nothing can see through.
            .filter(|case| !(case.steps == S::ChargesAndIsRefused && case.frees_key))
    }

    fn is_refused(self) -> bool {
        !matches!(self.steps, Steps::Charges | Steps::ChargesInNestedCall | Steps::ChargesUnderLock)
    }

    fn charges(self) -> bool {
        !matches!(self.steps, Steps::IsRefused | Steps::WaitsAndIsRefused)
    }

    /// The manual's rules, in the manual's order.
    fn expected(self) -> Retry {
        use Options as O;
        let is_strict = matches!(self.options, O::Strict | O::StrictAndRepeatable);
        let failed = match self.options {
            O::Repeatable | O::StrictAndRepeatable | O::Transactional => Retry::RunsAs(2),
            _ => Retry::Indeterminate,
        };
        let status = match self.ending {
            Ending::Ok => return Retry::Replay,
            Ending::Panic | Ending::Cancelled => return failed,
            Ending::Err => 503,
            Ending::Status(status) => status,
        };
        let is_handlers = matches!(self.way, Way::Handler | Way::Layer);
        let handler_is_refused = is_handlers && self.steps == Steps::IsRefused;
        let is_first_row =
            status < 400 || (status < 500 && !matches!(status, 408 | 429) && !self.is_refused());
        let is_turned_down = self.options == O::StoresNothing;
        let was_not_applied = is_first_row && (is_turned_down || matches!(status, 401 | 425));

        let nothing_was_done = (self.says_nothing_done && (status >= 400 || handler_is_refused))
            || (self.frees_key && !self.charges())
            || (!is_strict && handler_is_refused)
            || (!is_strict && was_not_applied && self.steps != Steps::ChargesInNestedCall);
        if nothing_was_done {
            Retry::RunsAs(1)
        } else if is_turned_down || handler_is_refused {
            failed
        } else if is_first_row || (matches!(status, 500 | 504) && failed == Retry::Indeterminate) {
            Retry::Replay
        } else {
            failed
        }
    }
}

#[derive(Clone)]
struct Payment {
    case: Case,
    client: Client,
    key: String,
    is_retry: bool,
    /// The attempt that each was made as.
    charges: Arc<Mutex<Vec<u32>>>,
    wants_cancelling: CancellationToken,
}

const BUSY: &str = "busy";

impl Payment {
    async fn charge(&self) -> Result<(), Error> {
        self.charges.lock().unwrap().push(distlock::attempt().unwrap().number());
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Gives the status, or an error for `Ending::Err`.
    async fn work(self) -> Result<u16, Error> {
        if self.is_retry {
            self.charge().await?;
            return Ok(200);
        }
        let refusal = self.take_steps().await.err();
        assert_eq!(refusal.is_some(), self.case.is_refused(), "{refusal:?}, {:?}", self.case);
        if self.case.says_nothing_done {
            nothing_done();
        }
        match self.case.ending {
            Ending::Ok => Ok(200),
            Ending::Status(status) => Ok(status),
            Ending::Err => Err(Error::from_kind(ErrorKind::Invalid)),
            Ending::Panic => resume_unwind(Box::new(Ending::Panic)),
            Ending::Cancelled => {
                self.wants_cancelling.cancel();
                std::future::pending().await
            }
        }
    }

    async fn take_steps(&self) -> Result<(), Error> {
        match self.case.steps {
            Steps::Charges => self.charge().await,
            Steps::ChargesInNestedCall => {
                self.client.idempotent("cards", &self.key).run(self.charge()).await
            }
            Steps::ChargesUnderLock => self.charge_under(&self.key).await,
            Steps::IsRefused => self.charge_under(BUSY).await,
            Steps::WaitsAndIsRefused => {
                tokio::task::yield_now().await;
                self.charge_under(BUSY).await
            }
            Steps::ChargesAndIsRefused => self.charge().await.and(self.charge_under(BUSY).await),
            Steps::ChargesUnderLockAndIsRefused => {
                self.charge_under(&self.key).await.and(self.charge_under(BUSY).await)
            }
            Steps::IsRefusedAndCharges => self.charge_under(BUSY).await.and(self.charge().await),
        }
    }

    async fn charge_under(&self, name: &str) -> Result<(), Error> {
        let lock = self.client.lock(name).wait(millis(0));
        let lock = if self.case.frees_key { lock.frees_key() } else { lock };
        let busy = || Error::from_kind(ErrorKind::Busy);
        match (self.case.way, self.case.frees_key) {
            (Way::Run, _) => lock.run(self.charge()).await?,
            (Way::Acquire, _) => {
                let _guard = lock.acquire().await?;
                self.charge().await
            }
            (Way::TryAcquire, _) => {
                let _guard = lock.try_acquire().await?.ok_or_else(busy)?;
                self.charge().await
            }
            (Way::Attribute, false) => locked(name, self).await,
            (Way::Attribute, true) => locked_and_freeing(name, self).await,
            (Way::Handler, false) => handler(name.into(), State(self.clone())).await,
            (Way::Handler, true) => freeing_handler(name.into(), State(self.clone())).await,
            (Way::Layer, frees_key) => {
                let (name, payment) = (name.to_owned(), self.clone());
                let layer = LockLayer::from_fn(self.client.clone(), move |_| Some(name.clone()));
                let layer = if frees_key { layer.frees_key() } else { layer }.wait(millis(0));
                let app = Router::new().fallback(async move || payment.charge().await).layer(layer);
                let Ok(response) = app.oneshot(Request::new(Body::empty())).await;
                if response.status().is_success() { Ok(()) } else { Err(busy()) }
            }
        }
    }

    /// Answers whether it was refused as `Indeterminate`.
    async fn send(&self) -> bool {
        macro_rules! with_options {
            ($once:expr) => {
                match self.case.options {
                    Options::None | Options::StoresNothing => $once,
                    Options::AtMostOnce => $once.at_most_once(),
                    Options::Strict => $once.strict(),
                    Options::Repeatable => $once.repeatable(),
                    Options::StrictAndRepeatable => $once.strict().repeatable(),
                    Options::Transactional => $once.transactional(),
                }
                .wait(PATIENCE)
            };
        }
        let payment = self.clone();
        let answer = match (self.case.outside, self.case.options) {
            (Outside::Call, _) => {
                let once = with_options!(self.client.idempotent("payments", &self.key));
                once.run(payment.work()).await
            }
            (Outside::Attribute, Options::None | Options::StoresNothing) => pay(self).await,
            (Outside::Attribute, Options::AtMostOnce) => pay_at_most_once(self).await,
            (Outside::Attribute, Options::Strict) => pay_strictly(self).await,
            (Outside::Attribute, Options::Repeatable) => pay_repeatably(self).await,
            (Outside::Attribute, Options::StrictAndRepeatable) => pay_with_both(self).await,
            (Outside::Attribute, Options::Transactional) => pay_in_transaction(self).await,
            (Outside::Layer, options) => {
                let stores = self.is_retry || options != Options::StoresNothing;
                let layer = with_options!(global(self.client.clone())).store_if(move |_, _| stores);
                let handler =
                    async move || payment.work().await.map(|it| StatusCode::from_u16(it).unwrap());
                return post(&serve(layer, handler), &self.key)
                    .await
                    .text()
                    .contains("indeterminate");
            }
        };
        answer.is_err_and(|error| error.kind() == ErrorKind::Indeterminate)
    }
}

macro_rules! locked_functions {
    ($($function:ident($name:ident: $name_type:ty, $payment:ident: $type:ty) $($option:ident)?;)+) => {$(
        #[distributed_lock(key = "<name>", wait = "0s", client = $payment.client, $($option)?)]
        async fn $function($name: $name_type, $payment: $type) -> Result<(), Error> {
            $payment.charge().await
        }
    )+};
}
locked_functions! {
    locked(name: &str, payment: &Payment);
    locked_and_freeing(name: &str, payment: &Payment) frees_key;
}

#[distributed_lock(key = "<name>", wait = "0s", client = payment.client)]
async fn handler(name: String, State(payment): State<Payment>) -> Result<(), Error> {
    payment.charge().await
}

#[distributed_lock(key = "<name>", wait = "0s", client = payment.client, frees_key)]
async fn freeing_handler(name: String, State(payment): State<Payment>) -> Result<(), Error> {
    payment.charge().await
}

macro_rules! idempotent_functions {
    ($($name:ident($($option:ident),*);)+) => {$(
        #[idempotent(key = "<payment.key>", scope = "payments", wait = "15s", client = payment.client, $($option),*)]
        async fn $name(payment: &Payment) -> Result<u16, Error> {
            payment.clone().work().await
        }
    )+};
}
idempotent_functions! {
    pay();
    pay_at_most_once(at_most_once);
    pay_strictly(strict);
    pay_repeatably(repeatable);
    pay_with_both(strict, repeatable);
    pay_in_transaction(transactional);
}

async fn a_retry_gets_what_the_table_says(store: &Fixture) {
    let (client, rival) = (store.client().await, store.client().await);
    let _busy = rival.lock(BUSY).acquire().await.unwrap();
    let check = async |(number, case): (usize, Case)| {
        let first = Payment {
            case,
            client: client.clone(),
            key: number.to_string(),
            is_retry: false,
            charges: Arc::default(),
            wants_cancelling: CancellationToken::new(),
        };
        let sent = AssertUnwindSafe(first.send()).catch_unwind();
        if let Some(Err(panic)) = first.wants_cancelling.run_until_cancelled(sent).await {
            assert!(panic.is::<Ending>(), "{case:?}");
        }
        let charged = std::mem::take(&mut *first.charges.lock().unwrap());
        assert_eq!(charged, Vec::from_iter(case.charges().then_some(1)), "{case:?}");

        let retry = Payment { is_retry: true, ..first };
        let refusals = [retry.send().await, retry.send().await];
        let got = match (&retry.charges.lock().unwrap()[..], refusals) {
            ([], [false, false]) => Retry::Replay,
            ([], [true, true]) => Retry::Indeterminate,
            (&[attempt], [false, false]) => Retry::RunsAs(attempt),
            other => panic!("{other:?} after {case:?}"),
        };
        assert_eq!(got, case.expected(), "{case:?}");
    };
    // No store takes part in the decision, so a sample shows that each carries it out.
    let stride = if store.url() == "memory://" { 1 } else { 11 };
    let has_transactions = store.url().starts_with("postgres");
    let cases =
        Case::all().filter(|case| has_transactions || case.options != Options::Transactional);
    stream::iter(cases.enumerate().step_by(stride)).for_each_concurrent(16, check).await;
}
