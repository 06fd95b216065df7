//! What idempotent work can ask and say, from inside.

use super::claimed::Attempt;
use crate::context;

/// The attempt of the innermost idempotent call or workflow that the calling code runs in. A task that you
/// spawn is in none.
pub fn attempt() -> Option<Attempt> {
    context::evidence().map(|evidence| Attempt::of(&evidence))
}

/// Says that the idempotent attempt which the calling code runs in has had no effect, so that its
/// failure frees the key: also if it is a response that would be stored, such as a 400. A success is
/// stored all the same.
///
/// Call it on the way out, as after a failed validation. It is void if the attempt then asks for a
/// lock or starts an idempotent call. It speaks of the innermost attempt or step, and outside one does
/// nothing. Keep it out of error conversions, which also run after a charge.
///
/// ```
/// #[distlock::idempotent(key = "charge_<order>", scope = "charges")]
/// async fn charge(order: u64, cents: u64) -> Result<(), Box<dyn std::error::Error>> {
///     if cents == 0 {
///         distlock::nothing_done();
///         return Err("there is nothing to charge".into());
///     }
///     Ok(())
/// }
/// ```
///
/// However a key would be freed:
///
/// - It is not once a step has begun, after a `Lost`, `Indeterminate` or `InProgress` inside its work, or
///   while a body that the work left behind is still running. Tasks that you spawn are not seen.
/// - A result is stored even while such a body runs, but transactional work is then rolled back.
/// - A lock's refusal frees it even if that is rendered as a success, unless an idempotent function got it
///   as an `Err` and returned `Ok`.
/// - An earlier attempt's failure is not erased.
pub fn nothing_done() {
    if let Some(evidence) = context::evidence() {
        evidence.seen.lock().said_nothing_done = true;
    }
}

/// The connection of the enclosing work's transaction, which begins at the first call. It commits
/// with the work's result, so do not commit it yourself.
///
/// Drop the guard before you take a lock, make an idempotent call or call something that asks for
/// the transaction too. Asking again gives the same transaction.
///
/// ```no_run
/// #[distlock::idempotent(key = "charge_<order>", scope = "charges", transactional)]
/// async fn charge(order: i64) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
///     let mut tx = distlock::transaction().await?;
///     sqlx::query("insert into charges values ($1)").bind(order).execute(&mut *tx).await?;
///     Ok(())
/// }
/// ```
///
/// The result is written in this transaction, in the role that it began with. So `set transaction read
/// only` is `Config`.
///
/// When a savepoint's `begin` fails or is cancelled, `sqlx` 0.9.1 rolls back the whole transaction. The
/// guard then refuses writes, but a `&mut PgConnection` that you took from it earlier does not.
///
/// # Errors
///
/// `Config` unless the innermost idempotent call or step is [transactional](crate::Idempotent::transactional),
/// in a task that you spawned, and while another guard lives. `Unavailable` if the pool has no
/// connection within the client's timeout. `Lost` if the claim or a lock has ended.
///
/// # Cancel safety
///
/// If it is dropped, it can be called again.
#[cfg(feature = "postgres")]
pub async fn transaction() -> Result<crate::Transaction, crate::Error> {
    let Some(work) = context::read(|context| context.transaction.clone()) else {
        return Err(context::noted(crate::Error::config(
            "`transaction()` is only for the task of the innermost idempotent call or step, if that is \
             `transactional`",
        )));
    };
    Box::pin(work.lend()).await.map_err(context::noted)
}
