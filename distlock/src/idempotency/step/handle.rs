//! A step and its options, as a user writes them.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::Instrument;

use super::journal::Journal;
use super::part::Part;
use crate::error::{Error, Result};
use crate::idempotency::options::IdempotentOptions;
use crate::idempotency::stored::{self, Storable};
use crate::{context, limits, telemetry};

const MAX_NAME_BYTES: usize = 255;

/// A part of idempotent work that runs once, even if the work as a whole runs again. Its name is 1 to
/// 255 bytes long.
///
/// ```
/// use distlock::{Client, Error, step};
///
/// async fn checkout() -> Result<String, Error> {
///     let charge = step("charge").repeatable(); // the provider knows a repeat by its key
///     let receipt = charge.run(async { Ok::<_, Error>(format!("paid as {}", charge.key())) }).await?;
///     _ = step("mail").run(async { Ok::<_, Error>(()) }).await; // at most once
///     Ok(receipt)
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Error> {
/// let client = Client::connect("memory://").await?;
/// client.idempotent("checkouts", "order-7").repeatable().run(checkout()).await?;
/// # Ok(()) }
/// ```
pub fn step(name: impl AsRef<str>) -> Step {
    Step {
        plan: Plan { name: name.as_ref().into(), repeatable: false, transactional: false },
        keying: Arc::new(Mutex::new(Keying { journal: enclosing_journal(), given: None })),
    }
}

/// Made by [`step`].
///
/// Steps are matched by name, never by order, so they may be joined, reordered and added in a deploy.
#[must_use = "nothing happens until `run` is awaited"]
pub struct Step {
    plan: Plan,
    keying: Arc<Mutex<Keying>>,
}

/// A key is often asked for before its step runs, and so perhaps outside the work that it runs in.
struct Keying {
    /// Of the attempt that the step runs in, or until then was made in.
    journal: Option<Arc<Journal>>,
    given: Option<String>,
}

impl Keying {
    fn bind(&mut self, journal: &Arc<Journal>, name: &str) -> Result<()> {
        if self.given.as_ref().is_some_and(|given| *given != journal.key_of(name)) {
            return Err(Error::config(format!(
                "the `key()` of the step {name:?} was taken outside the idempotent work that it runs in"
            )));
        }
        self.journal = Some(journal.clone());
        Ok(())
    }
}

fn enclosing_journal() -> Option<Arc<Journal>> {
    context::read(|context| context.steps.clone())
}

#[derive(Clone)]
struct Plan {
    name: Arc<str>,
    repeatable: bool,
    transactional: bool,
}

impl Step {
    /// Says that the step is safe to run again until it has a result, as when the other system knows
    /// a repeat by its [`key`](Self::key).
    ///
    /// After a failure it can run again at once, as in a loop. One that began as repeatable and has no
    /// result also runs again after a deploy that has dropped this.
    pub fn repeatable(mut self) -> Self {
        self.plan.repeatable = true;
        self
    }

    /// Commits the step's writes together with its result, so that they happen exactly once. It writes
    /// through [`transaction`](crate::transaction), and the locks that it takes are released after the
    /// commit. `Err` rolls the writes back, and the step can then run again.
    ///
    /// It is `Config` inside transactional work, and unless the key's client is of PostgreSQL.
    ///
    /// Its commit stands whatever the work then answers. Those of one key run one at a time. One whose
    /// result cannot be stored is rolled back, with `Invalid`.
    #[cfg(feature = "postgres")]
    pub fn transactional(mut self) -> Self {
        self.plan.transactional = true;
        self
    }

    /// A UUID for the other system's own idempotency key. It is made from the prefix, the scope, the key,
    /// the payload and the step's name, so it is the same on every attempt, even after the record is lost.
    /// For a request with no key it is random.
    ///
    /// Ask for it inside the work. If it was taken elsewhere, [`run`](Self::run) gives `Config`.
    pub fn key(&self) -> String {
        let mut keying = self.keying.lock();
        let key = match keying.journal.clone().or_else(enclosing_journal) {
            Some(journal) => journal.key_of(&self.plan.name),
            None => {
                telemetry::keys::step_has_no_key(&self.plan.name);
                // No provider takes this for a UUID, nor for a repeat of another order.
                format!("no-key-{}", fastrand::Rng::new().u128(..))
            }
        };
        keying.given.insert(key).clone()
    }

    /// Runs `work`, or gives the result that it had in an earlier attempt. `Ok` is stored as JSON before
    /// this returns. `Err` is not, so return a final refusal as a value.
    ///
    /// Inside, [`attempt`](crate::attempt) is the key's, and [`nothing_done`](crate::nothing_done) and
    /// [`frees_key`](crate::Lock::frees_key) speak of the step.
    ///
    /// # Errors
    ///
    /// Besides its own, and with `work` never polled: `Indeterminate` if it has begun before, has no
    /// result and is not repeatable. `Config` outside idempotent work, inside another step, for a name
    /// that is running or has given its result in this attempt, and for a stored result of another
    /// type. `Invalid` for a bad name or a 1,001st step. `Unavailable`.
    ///
    /// After `work`: `Lost` if the claim has ended, and `Indeterminate` if the result cannot be stored.
    /// A key's results count together against its `max_result_size`.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped during `work`, the step has begun and has no result. After `work`, the result
    /// is still stored.
    pub fn run<F, T, E>(&self, work: F) -> impl Future<Output = Result<T, E>> + use<F, T, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        let (plan, keying) = (self.plan.clone(), self.keying.clone());
        // An `async fn` would have room for its argument twice.
        let work = Box::pin(work);
        async move {
            let span = tracing::debug_span!("distlock.step", name = ?plan.name);
            let ran = plan.run(&keying, work).instrument(span).await;
            ran.inspect_err(|error| telemetry::keys::step_refused(&plan.name, error))
                .map_err(context::noted)?
        }
    }
}

impl Plan {
    async fn run<F, T, E>(&self, keying: &Mutex<Keying>, work: Pin<Box<F>>) -> Result<Result<T, E>>
    where
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
    {
        let journal = self.journal()?;
        keying.lock().bind(&journal, &self.name)?;
        let options = self.options(journal.options);
        let mut part = Box::new(Part::enter(&journal, self.name.clone(), options)?);
        let output = match part.begin().await? {
            Some(stored) => self.replay(&stored)?,
            None => {
                let output = part.protect(work).await;
                match part.finish(output.outcome()).await? {
                    Some(stored) => self.replay(&stored)?,
                    None => output,
                }
            }
        };
        if output.is_ok() {
            journal.note_result_given(&self.name);
        }
        Ok(output)
    }

    fn journal(&self) -> Result<Arc<Journal>> {
        let name = &self.name;
        limits::check_length("step's name", name, MAX_NAME_BYTES)?;
        match context::read(|context| (context.steps.clone(), context.is_in_step)) {
            (Some(journal), false) => Ok(journal),
            (Some(_), true) => {
                Err(Error::config(format!("the step {name:?} is inside another step")))
            }
            (None, _) => Err(Error::config(format!(
                "the step {name:?} is outside idempotent work, as is any task that you spawn"
            ))),
        }
    }

    fn options(&self, of_key: IdempotentOptions) -> IdempotentOptions {
        let Self { repeatable, transactional, .. } = *self;
        IdempotentOptions {
            repeatable,
            transactional,
            at_most_once: false,
            #[cfg(feature = "postgres")]
            isolation: None,
            ..of_key
        }
    }

    fn replay<S: Storable>(&self, stored: &[u8]) -> Result<S> {
        let whose = format!("the step {:?}", self.name);
        let replayed = S::replay(&stored::unwrap(stored, &whose)?);
        replayed.map_err(|error| Error::config(whose).caused_by(error))
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("name", &self.plan.name).finish_non_exhaustive()
    }
}
