//! Runs the body of a function that has `#[idempotent]`, and perhaps `#[distributed_lock]` too. The
//! work starts when key and lock are both held. Until then a dropped caller gives both back.

use std::pin::Pin;

use futures_util::FutureExt;

use super::locked;
use crate::context;
use crate::error::{Error, Result};
use crate::idempotency::{Begun, Claimed, Idempotent, Outcome, Recording, Storable};
use crate::lock::{Releases, Section};
use crate::outlive::Outliving;

/// What the attributes ask for.
#[derive(Debug)]
pub struct Plan(pub Result<Idempotent>, pub Option<locked::Plan>);

/// Each attribute renders its own errors.
#[derive(Debug)]
pub enum Failure {
    /// For `#[idempotent]`.
    OfKey(Error),
    /// For `#[distributed_lock]`.
    OfLock(Error),
}

/// The body is dropped with its caller.
pub async fn cancellable<F>(plan: Plan, body: Pin<Box<F>>) -> Result<F::Output, Failure>
where
    F: Future<Output: Storable>,
{
    plan.carry_out(|held| held.run(body)).await
}

/// The compiler shows this function's name and bound to a user whose body is not `Send`.
pub async fn finish_unless_cancellable<F>(
    plan: Plan,
    body: Pin<Box<F>>,
) -> Result<F::Output, Failure>
where
    F: Future<Output: Storable> + Send + 'static, // Or add `cancellable` to the attribute.
{
    plan.carry_out(|held| held.outliving().finish(held.run(body))).await
}

/// The body has its own task.
pub async fn detach<F>(plan: Plan, body: Pin<Box<F>>) -> Result<F::Output, Failure>
where
    F: Future<Output: Storable + Send> + Send + 'static,
{
    plan.carry_out(|held| held.outliving().detach(held.run(body)).map(|ran| ran.map_err(of_key)?))
        .await
}

fn of_key(error: Error) -> Failure {
    Failure::OfKey(context::noted(error))
}

struct Held {
    section: Option<Section>,
    claimed: Claimed,
}

/// A body that has ended. If this is dropped, the lock is still released and the result stored.
struct Ran<T> {
    output: Result<T>,
    releases: Releases,
    recording: Recording,
}

impl Plan {
    async fn carry_out<T: Storable, R>(self, run: impl FnOnce(Box<Held>) -> R) -> Result<T, Failure>
    where
        R: Future<Output = Result<Ran<T>, Failure>>,
    {
        let Self(once, lock) = self;
        let claimed = match once.map_err(of_key)?.__begin().await.map_err(of_key)? {
            Begun::Done(stored) => return T::replay(&stored).map_err(of_key),
            Begun::Claimed(claimed) => claimed,
        };
        let section = match lock {
            None => None,
            Some(lock) => match claimed.prepare(Box::pin(lock.enter())).await.map_err(of_key)? {
                Ok(section) => Some(section),
                Err(refusal) => {
                    claimed.give_back().await;
                    return Err(Failure::OfLock(context::noted(refusal)));
                }
            },
        };
        let Ran { output, releases, recording } = run(Box::new(Held { section, claimed })).await?;
        releases.ended().await;
        recording.await.map_err(of_key)?;
        output.map_err(Failure::OfLock)
    }
}

impl Held {
    fn outliving(&self) -> Outliving {
        self.section.as_ref().map_or_else(|| self.claimed.outliving(), Section::outliving)
    }

    /// It keeps the body's output across no `.await`, so that need not be `Send`.
    async fn run<F>(self: Box<Self>, body: Pin<Box<F>>) -> Result<Ran<F::Output>, Failure>
    where
        F: Future<Output: Storable>,
    {
        let Self { section, claimed } = *self;
        let under_lock = Box::pin(async move {
            match section {
                Some(section) => section.run_and_leave(body).await,
                None => Ok((body.await, Releases::default())),
            }
        });
        Ok(match claimed.protect(under_lock).await.map_err(of_key)? {
            Ok((output, releases)) => {
                let recording = claimed.finish(output.outcome());
                Ran { output: Ok(output), releases, recording }
            }
            Err(lost) => {
                let recording = claimed.finish(Outcome::Interrupted);
                Ran { output: Err(lost), releases: Releases::default(), recording }
            }
        })
    }
}
