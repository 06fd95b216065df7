//! An idempotency key and its options, as a user keeps them.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::about::{About, Kind};
use super::claimed::{Begun, Claimed};
use super::fingerprint::Fingerprint;
use super::info::RecordInfo;
use super::look_up::LookUp;
use super::options::IdempotentOptions;
use super::repair::Subject;
use super::step::Journal;
use super::stored::Storable;
use crate::context::{self, Context};
use crate::error::{Error, Result};
use crate::lease::{Core, OnLost};
use crate::limits::FOREVER;
use crate::{limits, telemetry};

const MAX_KEY_BYTES: usize = 255;

/// Work that runs once for a key. A repeat gets the first run's result.
///
/// A run that fails, or whose process dies, may have done any part of the work. So a repeat then gets
/// `Indeterminate`, unless the work is [`repeatable`](Self::repeatable) or has said that
/// [nothing was done](crate::nothing_done).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), distlock::Error> {
/// let client = distlock::Client::connect("memory://").await?;
/// let once = client.idempotent("charges", "order-7").payload(&("EUR", 100));
///
/// let first = once.run(async { Ok::<_, distlock::Error>(41) }).await?;
/// let again = once.run(async { Ok::<_, distlock::Error>(42) }).await?;
/// assert_eq!((first, again), (41, 41));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "nothing happens until `run` or `forget` is awaited"]
pub struct Idempotent {
    core: Arc<Core>,
    /// A digest of the scope and the key, neither of which reaches the store or a log.
    id: Result<Arc<str>>,
    fingerprint: Result<String>,
    about: About,
    options: IdempotentOptions,
}

/// Refuses a key that is empty or too long.
pub fn check_key(key: &str) -> Result<()> {
    limits::check_length("idempotency key", key, MAX_KEY_BYTES)
}

fn record_id(kind: Kind, scope: &[u8], key: &str) -> Result<Arc<str>> {
    check_key(key)?;
    Ok(Fingerprint::default().add(kind.word()).add(scope).add(key).finish_in_hex().into())
}

impl Idempotent {
    pub(crate) fn new(core: Arc<Core>, scope: &str, key: &str) -> Self {
        let id = limits::check_name("idempotency scope", scope);
        Self {
            core,
            id: id.and_then(|()| record_id(Kind::Call, scope.as_bytes(), key)),
            fingerprint: Ok(String::new()),
            about: About::of(Kind::Call),
            options: IdempotentOptions::default(),
        }
    }

    /// The same options for an HTTP request, whose records no function shares.
    #[doc(hidden)]
    pub fn __for_request(&self, scope: &[u8], key: &str, mut request: Fingerprint) -> Self {
        let (id, fingerprint) = (record_id(Kind::Http, scope, key), Ok(request.finish_in_hex()));
        Self {
            core: self.core.clone(),
            id,
            fingerprint,
            about: About::of(Kind::Http),
            options: self.options,
        }
    }

    /// Gives a request with no key a transaction, if the options ask for one.
    #[doc(hidden)]
    pub fn __without_key(&self) -> Result<Option<Claimed>> {
        self.options.transactional.then(|| self.unclaimed()).transpose()
    }

    pub(crate) fn unclaimed(&self) -> Result<Claimed> {
        Claimed::check(&self.core, &self.options)?;
        Claimed::new(self.core.clone(), self.options, None, Vec::new())
    }

    /// Lets a request with no key run its steps, unrecorded. Those of a key around it stay that key's.
    #[doc(hidden)]
    pub fn __unrecorded<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let mut context = Context::current();
        let unrecorded = || Journal::new(self.core.clone(), self.options, None, Vec::new());
        context.steps.get_or_insert_with(unrecorded);
        context.around(work)
    }

    /// For the layer, which checks a response's size by itself.
    #[doc(hidden)]
    pub fn __max_steps_size(mut self, bytes: usize) -> Self {
        (self.options.max_result_size, self.options.max_steps_size) = (usize::MAX, bytes);
        self
    }

    /// What the call is about. The same key with another payload is a `Mismatch`.
    ///
    /// Only a digest of its JSON form is kept, in which the order of a map's entries does not
    /// count. The order of a sequence does, so use a `BTreeSet` rather than a `HashSet`. NaN
    /// and the infinities have no such form, and make the call `Invalid`: pass `to_bits()`.
    pub fn payload<P: Serialize + ?Sized>(mut self, payload: &P) -> Self {
        self.fingerprint = match crate::json::to_vec(payload) {
            Ok(json) => Ok(Fingerprint::default().add_json(&json).finish_in_hex()),
            Err(error) => {
                Err(Error::invalid("the payload cannot be written as JSON").caused_by(error))
            }
        };
        self
    }

    /// Text by which a person can find this call among the [failed keys](crate::Client::failed_keys), such
    /// as an order's number. It is cut to 256 bytes, and stored unencrypted until the key has succeeded.
    pub fn label(mut self, label: impl fmt::Display) -> Self {
        self.about.set_label(label.to_string());
        self
    }

    /// How long the record is kept after its last attempt: at least 1 ms, and 24 h by default.
    /// After that the key runs again.
    pub fn retain(mut self, retain: Duration) -> Self {
        self.options.retain = retain.min(FOREVER);
        self
    }

    /// How long the claim outlives a process that dies: from 100 ms to 24 h, and 30 s by default.
    /// It is renewed while the work runs.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// How long a duplicate waits for the running call's result before it gets `InProgress`. The
    /// default is zero.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.options.wait = wait;
        self
    }

    /// Waits for the running call with no limit.
    pub fn wait_forever(self) -> Self {
        self.wait(FOREVER)
    }

    /// Stops renewing the claim after this long, so that work which hangs is cancelled, and its key
    /// fails, within one more TTL.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.options.max_hold = max_hold.min(FOREVER);
        self
    }

    /// Says that the work is safe to run again, whatever part of it was done. A retry of a failed key
    /// is then a new attempt, and [`attempt`](crate::attempt) tells it so.
    pub fn repeatable(mut self) -> Self {
        self.options.repeatable = true;
        self
    }

    /// Names the default: a retry of a failed key gets `Indeterminate`, until the key is
    /// [forgotten](Self::forget) or its record expires. It is `Config` beside
    /// [`repeatable`](Self::repeatable) or `transactional`.
    pub fn at_most_once(mut self) -> Self {
        self.options.at_most_once = true;
        self
    }

    /// Frees a key only on the work's own word: [`nothing_done`](crate::nothing_done), or the refusal
    /// of a lock with [`frees_key`](crate::Lock::frees_key). Otherwise the refusal of a handler's lock
    /// frees it too, as do a 401 and a 425.
    ///
    /// A handler is a function that takes one of these by value: `Path`, `State`, `Query`, `Json`, `Form`,
    /// `Extension`, `Request` or `HeaderMap`. Its lock's refusal counts only if the work waits for nothing
    /// before or after it. If that lock is lost, the key fails, whatever response that becomes.
    pub fn strict(mut self) -> Self {
        self.options.strict = true;
        self
    }

    /// What happens to the work when its claim is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.options.on_lost = on_lost;
        self
    }

    /// The most bytes that a stored result may have: 1 MiB by default. A larger one reaches its
    /// first caller, and a repeat gets `Indeterminate`. The results of its [steps](crate::step) may
    /// have as many together.
    pub fn max_result_size(mut self, bytes: usize) -> Self {
        (self.options.max_result_size, self.options.max_steps_size) = (bytes, bytes);
        self
    }

    /// Commits the work's writes together with its stored result, or not at all, so that they happen
    /// exactly once. The work writes through [`transaction`](crate::transaction). `Err` rolls them
    /// back, and a retry is a new attempt. Calls to other systems are not covered.
    ///
    /// It needs a client of PostgreSQL, and is `Config` with [`at_most_once`](Self::at_most_once),
    /// with [`OnLost::Continue`], and inside other transactional work. An `Ok` that could not be
    /// committed is replaced by an error, which is `Indeterminate` if the commit went unanswered.
    #[cfg(feature = "postgres")]
    pub fn transactional(mut self) -> Self {
        self.options.transactional = true;
        self
    }

    /// The isolation level of [`transactional`](Self::transactional) work: by default, that of the
    /// pool's connections.
    #[cfg(feature = "postgres")]
    pub fn isolation(mut self, level: crate::Isolation) -> Self {
        self.options.isolation = Some(level);
        self
    }

    /// Runs `work`, or gives the result of the run before. `Ok` is stored as JSON. After an `Err`
    /// the key has failed.
    ///
    /// If the result cannot be written, the caller still gets it, and the write is tried again in
    /// the background for one TTL.
    ///
    /// A debug build logs a value that cannot be read back from its JSON.
    ///
    /// # Errors
    ///
    /// Besides its own, and with `work` never polled: `InProgress`, `Mismatch`, `Unavailable`,
    /// `Invalid` for a bad key or payload, `Config` for a bad option or a record that cannot be
    /// read, and `Indeterminate` if an earlier run's result is unknown or was not stored. `Lost` if
    /// the claim ended under `work`.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped before `work` starts, the key is left as it was. If it is dropped during
    /// `work`, the key has failed. After `work`, the result is still stored.
    pub fn run<T, E>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, E>>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        // An `async fn` would have room for its argument twice.
        let work = Box::pin(work);
        async move { self.try_run(work).await.map_err(context::noted)? }
    }

    async fn try_run<F>(&self, work: Pin<Box<F>>) -> Result<F::Output>
    where
        F: Future<Output: Storable>,
    {
        match self.__begin().await? {
            Begun::Done(stored) => Storable::replay(&stored),
            Begun::Claimed(claimed) => {
                let output = claimed.protect(work).await?;
                claimed.finish(output.outcome()).await?;
                Ok(output)
            }
        }
    }

    /// Describes the key's record, or gives `None` if it has none and the next call runs as
    /// attempt 1. The payload and the options play no part.
    ///
    /// # Errors
    ///
    /// `Invalid` for a bad key, `Config` for a record that cannot be read, and `Unavailable` if the
    /// store gives no answer.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn inspect(&self) -> Result<Option<RecordInfo>> {
        async { self.subject()?.inspect().await }.await.map_err(context::noted)
    }

    /// Deletes the key's record, so that the next call runs as attempt 1. Answers whether there
    /// was one.
    ///
    /// # Errors
    ///
    /// `InProgress` while an attempt is running, `Invalid` for a bad key, and `Unavailable` if the
    /// store gives no answer, after which the record may be gone.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the record may still be deleted, but never a later one.
    pub async fn forget(&self) -> Result<bool> {
        async { self.subject()?.forget().await }.await.map_err(context::noted)
    }

    /// Lets a failed key make one more attempt, which keeps its count, its payload and its finished
    /// steps. Steps that are unfinished run again, so check first that they had no effect.
    ///
    /// Answers whether the key had failed. It does nothing to a stored success.
    ///
    /// # Errors
    ///
    /// `InProgress` while an attempt runs. `Mismatch` if another attempt begins meanwhile. `Unavailable`
    /// if the store gives no answer, and `Invalid` for a bad scope or key.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the retry may still be allowed.
    pub async fn allow_retry(&self) -> Result<bool> {
        async { self.subject()?.allow_retry().await }.await.map_err(context::noted)
    }

    /// Stores `value` as the result of a failed key, which every retry with its payload then gets. It
    /// must be of the type that the work returns in `Ok`.
    ///
    /// Answers whether the key had failed. It does nothing to a stored success.
    ///
    /// # Errors
    ///
    /// As for [`allow_retry`](Self::allow_retry), and `Invalid` for a value that cannot be stored.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the value may still be stored.
    pub async fn resolve<T: Serialize + ?Sized>(&self, value: &T) -> Result<bool> {
        async { self.subject()?.resolve_with_value(value).await }.await.map_err(context::noted)
    }

    fn subject(&self) -> Result<Subject> {
        Ok(Subject {
            core: self.core.clone(),
            digest: self.id.clone()?,
            seen: None,
            options: self.options,
        })
    }

    /// Finds the key's result, or claims its record.
    #[doc(hidden)]
    pub async fn __begin(&self) -> Result<Begun> {
        let outer = context::evidence().inspect(|outer| _ = outer.note_call());
        let begun = async { self.look_up()?.claim_or_wait().await }.await;
        telemetry::keys::idempotent_call(match &begun {
            Ok(Begun::Claimed(_)) => "claimed",
            Ok(Begun::Done(_)) => "replayed",
            Err(error) => error.kind().code(),
        });
        if let Some(outer) = &outer {
            outer.seen.lock().has_nested_call |= begun.is_ok();
        }
        begun.map_err(context::noted)
    }

    fn look_up(&self) -> Result<LookUp> {
        let (id, fingerprint) = (self.id.clone()?, self.fingerprint.clone()?);
        Claimed::check(&self.core, &self.options)?;
        let about = self.about.encode(&self.core.label);
        Ok(LookUp { core: self.core.clone(), id, fingerprint, about, options: self.options })
    }
}

#[cfg(feature = "queue")]
impl Idempotent {
    /// A template for its keys. The label is how `allow_retry` finds the workflow's queue.
    pub(crate) fn of_workflow(core: Arc<Core>, name: &str) -> Self {
        let template = Self { about: About::of(Kind::Workflow), ..Self::new(core, "", "") };
        template.repeatable().label(name)
    }

    /// The same options for one run of a workflow, whose records no function shares.
    pub(crate) fn for_workflow(&self, name: &str, key: &str, input: &[u8]) -> Self {
        let fingerprint = Ok(Fingerprint::default().add_json(input).finish_in_hex());
        Self { id: record_id(Kind::Workflow, name.as_bytes(), key), fingerprint, ..self.clone() }
    }

    pub(crate) fn id_and_fingerprint(&self) -> Result<(String, String)> {
        Ok((self.id.clone()?.to_string(), self.fingerprint.clone()?))
    }

    /// The same options for that record. If it does not exist, a call is a `Mismatch`.
    pub(crate) fn for_record(&self, id: &str, fingerprint: &str) -> Self {
        let options = IdempotentOptions { creates: false, ..self.options };
        Self {
            core: self.core.clone(),
            id: Ok(id.into()),
            fingerprint: Ok(fingerprint.into()),
            about: self.about.clone(),
            options,
        }
    }

    pub(crate) fn check_options(&self) -> Result<()> {
        self.options.check()
    }
}

impl fmt::Debug for Idempotent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idempotent")
            .field("record", &self.id.as_deref().ok())
            .field("ttl", &self.options.ttl_of(&self.core))
            .field("retain", &self.options.retain)
            .finish_non_exhaustive()
    }
}
