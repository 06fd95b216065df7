//! How each form of return type takes the lock's error.

use std::num::ParseIntError;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use distlock::{Client, Error, ErrorKind, distributed_lock};

use crate::support::memory;

/// Calls `function` with the lock `name` free, and then with it taken.
async fn free_then_busy<F: Future>(function: impl Fn() -> F) -> [F::Output; 2] {
    let client: Client = memory().await;
    let free = client.as_default(function()).await;
    let _taken = client.lock("name").acquire().await.unwrap();
    [free, client.as_default(function()).await]
}

async fn statuses<F: Future<Output: IntoResponse>>(handler: impl Fn() -> F) -> [u16; 2] {
    free_then_busy(handler).await.map(|outcome| outcome.into_response().status().as_u16())
}

#[derive(Debug, PartialEq)]
enum ShopError {
    Lock(ErrorKind),
    NotANumber,
}

impl From<Error> for ShopError {
    fn from(error: Error) -> Self {
        Self::Lock(error.kind())
    }
}

impl From<ParseIntError> for ShopError {
    fn from(_: ParseIntError) -> Self {
        Self::NotANumber
    }
}

#[tokio::test]
async fn an_alias_of_result_takes_the_error_and_keeps_early_exits() {
    type Outcome<T> = Result<T, ShopError>;

    #[distributed_lock(key = "name", wait = "0s")]
    async fn parse(text: &str) -> Outcome<u8> {
        if text.is_empty() {
            return Ok(0);
        }
        Ok(text.parse()?)
    }

    let busy = || Err(ShopError::Lock(ErrorKind::Busy));
    assert_eq!(free_then_busy(|| parse("7")).await, [Ok(7), busy()]);
    assert_eq!(free_then_busy(|| parse("")).await, [Ok(0), busy()]);
    assert_eq!(free_then_busy(|| parse("x")).await, [Err(ShopError::NotANumber), busy()]);
}

#[tokio::test]
async fn boxed_errors_and_values_coerce_as_in_a_plain_function() {
    #[distributed_lock(key = "name", wait = "0s")]
    async fn boxed(early: bool) -> Result<Box<dyn ToString>, Box<dyn std::error::Error>> {
        if early {
            return Ok(Box::new("early"));
        }
        Ok(Box::new("7".parse::<u8>()?))
    }

    let [free, busy] = free_then_busy(|| boxed(false)).await;
    assert_eq!(free.unwrap().to_string(), "7");
    assert_eq!(busy.err().unwrap().downcast::<Error>().unwrap().kind(), ErrorKind::Busy);
}

#[tokio::test]
async fn on_error_serves_any_return_type() {
    #[distributed_lock(key = "name", wait = "0s", on_error = |_| "queued")]
    async fn text() -> &'static str {
        "placed"
    }

    #[distributed_lock(key = "name", wait = "0s", on_error = |error| Some(error.kind()))]
    async fn kind() -> Option<ErrorKind> {
        None
    }

    #[distributed_lock(key = "name", wait = "0s", on_error = drop)]
    async fn nothing(runs: &std::cell::Cell<u8>) {
        runs.set(runs.get() + 1);
    }

    #[distributed_lock(key = "name", wait = "0s", on_error = |_| Ok(fallback))]
    async fn result(fallback: u8) -> Result<u8, ShopError> {
        Ok(fallback + 1)
    }

    assert_eq!(free_then_busy(text).await, ["placed", "queued"]);
    assert_eq!(free_then_busy(kind).await, [None, Some(ErrorKind::Busy)]);
    assert_eq!(free_then_busy(|| result(1)).await, [Ok(2), Ok(1)]);
    let runs = 0.into();
    free_then_busy(|| nothing(&runs)).await;
    assert_eq!(runs.get(), 1);
}

/// One test for each return type, whose body answers 201.
macro_rules! answers_429_when_busy {
    ($($test:ident: [$($output:tt)+] = $body:expr;)+) => {$(
        #[tokio::test]
        async fn $test() {
            #[distributed_lock(key = "name", wait = "0s")]
            async fn handler() -> $($output)+ {
                $body
            }

            assert_eq!(statuses(handler).await, [201, 429]);
        }
    )+};
}

const CREATED: StatusCode = StatusCode::CREATED;

answers_429_when_busy! {
    a_status_takes_the_error: [StatusCode] = CREATED;
    a_status_with_text_takes_the_error: [(StatusCode, String)] = (CREATED, String::new());
    a_response_takes_the_error: [Response] = CREATED.into_response();
    impl_into_response_takes_the_error: [impl IntoResponse] = (CREATED, "made");
    a_path_to_into_response_takes_the_error: [impl axum::response::IntoResponse] = CREATED;
    the_error_is_a_response: [Result<StatusCode, Error>] = Ok(CREATED);
    the_error_becomes_a_status: [Result<StatusCode, StatusCode>] = Ok(CREATED);
    the_error_becomes_a_status_with_text: [Result<StatusCode, (StatusCode, String)>] = Ok(CREATED);
    the_error_becomes_a_response: [Result<StatusCode, Response>] = Ok(CREATED);
    axums_own_result_takes_the_error: [axum::response::Result<StatusCode>] = Ok(CREATED);
    a_result_of_impl_trait_takes_the_error: [Result<impl IntoResponse, StatusCode>] = Ok(CREATED);
}

#[tokio::test]
async fn on_error_and_the_body_may_give_different_responses() {
    #[distributed_lock(key = "name", wait = "0s", on_error = |_| StatusCode::CONFLICT)]
    async fn handler() -> impl IntoResponse {
        "made"
    }

    assert_eq!(statuses(handler).await, [200, 409]);
}
