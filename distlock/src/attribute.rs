//! What the attributes expand to.

use std::pin::Pin;

use crate::client::Client;
use crate::detach::detach;
use crate::error::{Error, Result};
use crate::evidence::{self, Asked};
use crate::lock::{Lock, Section};

/// A return type that can stand for an [`Error`].
#[diagnostic::on_unimplemented(
    message = "the return type `{Self}` cannot hold a `distlock::Error`",
    label = "return `Result<T, E>` with `E: From<distlock::Error>`, or add `on_error = |error| ...` to the attribute",
    note = "with distlock's `axum` feature, `Response`, `StatusCode` and `(StatusCode, String)` also work, alone or as `E`"
)]
pub trait TakesError {
    /// The value to return for `error`.
    fn take(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Error>> TakesError for Result<T, E> {
    fn take(error: Error) -> Self {
        evidence::note_rejection_is_err();
        Err(error.into())
    }
}

#[cfg(feature = "axum")]
macro_rules! takes_error_by_from {
    ($($type:ty),+) => {$(
        #[diagnostic::do_not_recommend]
        impl TakesError for $type {
            fn take(error: Error) -> Self {
                error.into()
            }
        }
    )+};
}

#[cfg(feature = "axum")]
takes_error_by_from!(axum_core::response::Response, http::StatusCode, (http::StatusCode, String));

/// The value of a `client` option, in the form that `default_client` has.
pub fn given_client(client: &Client) -> Result<Client> {
    Ok(client.clone())
}

/// Calls an `on_error`, and so gives its closure's parameter a type.
pub fn on_error<R>(error: Error, handle: impl FnOnce(Error) -> R) -> R {
    handle(error)
}

/// What an `on_error` made of a lock's refusal. The inherent `report` is chosen where it applies,
/// and else that of [`NoResult`].
#[derive(Debug)]
pub struct Rendered<'a, R>(pub &'a R);

impl<T, E> Rendered<'_, Result<T, E>> {
    /// Tells the enclosing attempt if its work gets an `Err`.
    pub fn report(self) {
        if self.0.is_err() {
            evidence::note_rejection_is_err();
        }
    }
}

/// See [`Rendered`].
pub trait NoResult: Sized {
    /// There is nothing to tell.
    fn report(self) {}
}

impl<R> NoResult for Rendered<'_, R> {}

/// What the attribute can tell about the function that it stands on.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// It is `#[idempotent]` too.
    Idempotent,
    /// It takes a request's extractors.
    Handler,
    /// It may be called from anywhere.
    Other,
}

impl Role {
    /// Whether the lock is taken to stand around the whole of an idempotent call's work. For a
    /// handler that is a guess, which programs without `strict` rely on. It must not grow.
    fn is_outermost(self) -> bool {
        match self {
            Self::Idempotent => true,
            // One handler may call another after it has done something.
            Self::Handler => evidence::asking().asked == Some(Asked::AtStart),
            Self::Other => false,
        }
    }
}

/// Runs an annotated function's body under its lock.
pub async fn locked<F: Future>(
    lock: Result<Lock>,
    role: Role,
    frees_key: bool,
    body: Pin<Box<F>>,
) -> Result<F::Output> {
    let outermost = role.is_outermost();
    let outcome = async { enter(lock, frees_key).await?.run(body).await };
    report(outcome.await, outermost)
}

/// [`locked`], with the body in its own task. The wait stays in the caller, which may leave it.
pub async fn locked_detached<F>(
    lock: Result<Lock>,
    role: Role,
    frees_key: bool,
    body: Pin<Box<F>>,
) -> Result<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let outermost = role.is_outermost();
    let outcome = async {
        let section = enter(lock, frees_key).await?;
        detach(&section.runtime(), section.run(body)).await
    };
    report(outcome.await, outermost)
}

/// Enters a lock, if one could be named. Not finding one is a refusal too.
pub(crate) async fn enter(lock: Result<Lock>, frees_key: bool) -> Result<Section> {
    let mut lock = lock.inspect_err(|_| evidence::asking().note_refusal(frees_key))?;
    lock.options.frees_key = frees_key;
    lock.enter().await
}

fn report<T>(outcome: Result<T>, outermost: bool) -> Result<T> {
    match &outcome {
        Err(error) if outermost => evidence::note_outermost(error),
        Err(_) => {}
        Ok(_) => evidence::note_going_on(),
    }
    outcome
}

#[cfg(feature = "idempotency")]
pub use self::idempotent::*;

#[cfg(feature = "idempotency")]
mod idempotent {
    use super::{Pin, Result, detach};
    use crate::idempotency::{Begun, Idempotent, Storable};

    /// The outer error is distlock's.
    pub async fn once<F: Future<Output: Storable>>(
        once: Result<Idempotent>,
        body: Pin<Box<F>>,
    ) -> Result<F::Output> {
        once?.try_run(body).await
    }

    /// [`once`], with the body in its own task.
    pub async fn once_detached<F>(once: Result<Idempotent>, body: Pin<Box<F>>) -> Result<F::Output>
    where
        F: Future<Output: Storable + Send> + Send + 'static,
    {
        match once?.begin().await? {
            Begun::Done(stored) => Storable::replay(&stored),
            Begun::Claimed(claimed) => detach(&claimed.runtime(), claimed.run(body)).await,
        }
    }
}
