//! Runs the body of a function that has `#[distributed_lock]` alone. If the caller is dropped while
//! it waits for the lock, the wait ends and nothing runs.

use std::pin::Pin;

use crate::error::Result;
use crate::evidence::Role;
use crate::lock::{Asking, Lock, Section};

/// The lock of an attribute or a layer, if it could be named.
#[derive(Debug)]
pub struct Plan(pub Result<Lock>, pub Role);

impl Plan {
    /// For these names, with the options of a layer's `template`.
    pub fn of_layer(template: &Lock, names: Result<Vec<String>>, guards_handler: bool) -> Self {
        let role = Role { guards_handler, ..template.options.role };
        Self(names.map(|names| template.renamed(names)), role)
    }

    /// A missing client or a bad name counts as the lock's refusal too.
    pub async fn enter(self) -> Result<Section> {
        let Self(lock, role) = self;
        let mut lock = lock.map_err(|error| Asking::begin(role).refused(error))?;
        lock.options.role = role;
        let asked_at = lock.lines.core.runtime.now();
        let mut section = lock.enter().await?;
        section.asked_at = Some(asked_at);
        Ok(section)
    }
}

/// The body is dropped with its caller.
pub async fn cancellable<F: Future>(plan: Plan, body: Pin<Box<F>>) -> Result<F::Output> {
    plan.enter().await?.run(body).await
}

/// The compiler shows this function's name and bound to a user whose body is not `Send`.
pub async fn finish_unless_cancellable<F>(plan: Plan, body: Pin<Box<F>>) -> Result<F::Output>
where
    F: Future + Send + 'static, // Or add `cancellable` to the attribute.
{
    plan.enter().await?.run_to_end(body).await
}

/// The body has its own task.
pub async fn detach<F>(plan: Plan, body: Pin<Box<F>>) -> Result<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let section = plan.enter().await?;
    section.outliving().detach(section.run(body)).await?
}
