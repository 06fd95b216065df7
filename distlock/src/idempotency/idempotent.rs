//! An idempotency key, its options, and the look-up that starts each call.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::claimed::{self, Claimed};
use super::fingerprint::Fingerprint;
use super::options::IdempotentOptions;
use super::stored::{self, Storable};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Core, OnLost, Validity};
use crate::limits::{self, FOREVER};
use crate::store::record::{Begin, Ending, Finish, Forgotten, Found, RecordInfo};
use crate::store::{LeaseId, Subject};
use crate::{context, evidence, telemetry};

const MAX_KEY_BYTES: usize = 255;
/// How often a waiter looks for a result whose announcement it may have missed.
const FALLBACK: Duration = Duration::from_secs(1);

/// Work that runs once for a key. A repeat gets the first run's result.
///
/// A run that ends with no result, as when its process dies, may have done any part of the work.
/// The next call then runs it again, and [`attempt`](crate::attempt) tells it so; or, with
/// [`at_most_once`](Self::at_most_once), is refused. A run that fails is taken to have done nothing,
/// so use [`strict`](Self::strict) where money moves.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), distlock::Error> {
/// let client = distlock::Client::connect("memory://").await?;
/// let once = client.idempotent("charges", "order-7").payload(&("EUR", 100)).strict();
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
    options: IdempotentOptions,
}

/// What a key's record says.
#[derive(Debug)]
pub enum Begun {
    /// The work is this caller's to run.
    Claimed(Claimed),
    /// It has run, with this result.
    Done(Vec<u8>),
}

/// Refuses a key that is empty or too long.
pub fn check_key(key: &str) -> Result<()> {
    limits::check_length("idempotency key", key, MAX_KEY_BYTES)
}

fn record_id(domain: &str, scope: &[u8], key: &str) -> Result<Arc<str>> {
    check_key(key)?;
    Ok(hex::encode(Fingerprint::default().add(domain).add(scope).add(key).finish()).into())
}

fn in_progress() -> Error {
    Error::new(ErrorKind::InProgress, "a call with this idempotency key is still running")
}

impl Idempotent {
    pub(crate) fn new(core: Arc<Core>, scope: &str, key: &str) -> Self {
        let id = limits::check_name("idempotency scope", scope);
        Self {
            core,
            id: id.and_then(|()| record_id("call", scope.as_bytes(), key)),
            fingerprint: Ok(String::new()),
            options: IdempotentOptions::default(),
        }
    }

    /// For an HTTP request, whose records no function shares.
    pub(crate) fn for_request(
        core: Arc<Core>,
        options: IdempotentOptions,
        scope: &[u8],
        key: &str,
        mut request: Fingerprint,
    ) -> Self {
        let (id, fingerprint) = (record_id("http", scope, key), Ok(hex::encode(request.finish())));
        Self { core, id, fingerprint, options }
    }

    /// What the call is about. The same key with another payload is a `Mismatch`.
    ///
    /// Only a digest of its JSON form is kept, in which the order of a map's entries does not
    /// count. The order of a sequence does, so use a `BTreeSet` rather than a `HashSet`. NaN
    /// and the infinities all count as `None`, with a warning.
    pub fn payload<P: Serialize + ?Sized>(mut self, payload: &P) -> Self {
        // Refusing such a number would fail the retries of keys that earlier releases stored.
        let (json, all_finite) = crate::json::to_vec_lossy(payload);
        if !all_finite {
            self.core.warned.payload_is_not_finite();
        }
        self.fingerprint =
            json.map(|json| hex::encode(Fingerprint::default().add_json(&json).finish())).map_err(
                |error| Error::invalid("the payload cannot be written as JSON").caused_by(error),
            );
        self
    }

    /// How long the record is kept after its last attempt: at least 1 ms, and 24 h by default.
    /// After that the key runs again.
    pub fn retain(self, retain: Duration) -> Self {
        Self { options: self.options.retain(retain), ..self }
    }

    /// How long the claim outlives a process that dies: from 100 ms to 24 h, and 30 s by default.
    /// It is renewed while the work runs.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { options: self.options.ttl(ttl), ..self }
    }

    /// How long a duplicate waits for the running call's result before it gets `InProgress`. The
    /// default is zero.
    pub fn wait(self, wait: Duration) -> Self {
        Self { options: self.options.wait(wait), ..self }
    }

    /// Waits for the running call with no limit.
    pub fn wait_forever(self) -> Self {
        Self { options: self.options.wait_forever(), ..self }
    }

    /// After an attempt that ended with no result, answers `Indeterminate` rather than running the
    /// work again, until the key is [forgotten](Self::forget) or its record expires.
    ///
    /// A failure still frees the key, unless the call is [`strict`](Self::strict) too.
    pub fn at_most_once(self) -> Self {
        Self { options: self.options.at_most_once(), ..self }
    }

    /// Takes a failure as no proof that nothing was done. One that would free the key counts as a
    /// crash instead, so that the retry knows that it is attempt 2, or is refused under
    /// [`at_most_once`](Self::at_most_once).
    ///
    /// The work frees its key by saying [`nothing_done`](crate::nothing_done), as the refusal of a
    /// lock with [`frees_key`](crate::Lock::frees_key) does.
    pub fn strict(self) -> Self {
        Self { options: self.options.strict(), ..self }
    }

    /// What happens to the work when its claim is lost.
    pub fn on_lost(self, on_lost: OnLost) -> Self {
        Self { options: self.options.on_lost(on_lost), ..self }
    }

    /// The most bytes that a stored result may have: 1 MiB by default. A larger one reaches its
    /// first caller, and a repeat gets `Indeterminate`.
    pub fn max_result_size(self, bytes: usize) -> Self {
        Self { options: self.options.max_result_size(bytes), ..self }
    }

    /// Commits the work's writes together with its stored result, or not at all, so that they happen
    /// exactly once. The work writes through [`transaction`](crate::transaction). `Err` rolls them
    /// back. Calls to other systems are not covered.
    ///
    /// It needs a client of PostgreSQL, and is `Config` with [`at_most_once`](Self::at_most_once),
    /// with [`OnLost::Continue`], and inside other transactional work. An `Ok` that could not be
    /// committed is replaced by an error, which is `Indeterminate` if the commit went unanswered.
    #[cfg(feature = "postgres")]
    pub fn transactional(self) -> Self {
        Self { options: self.options.transactional(), ..self }
    }

    /// The isolation level of [`transactional`](Self::transactional) work: by default, that of the
    /// pool's connections.
    #[cfg(feature = "postgres")]
    pub fn isolation(self, level: crate::Isolation) -> Self {
        Self { options: self.options.isolation(level), ..self }
    }

    /// Runs `work`, or gives the result of the run before. `Ok` is stored as JSON. `Err` frees the
    /// key, so it must mean that nothing was done, unless the call is [`strict`](Self::strict).
    ///
    /// If the result cannot be written, the caller still gets it, and the write is tried again in
    /// the background for one TTL.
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
    /// `work`, the attempt counts as a crash. After `work`, the result is still stored.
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
        async move { self.try_run(work).await? }
    }

    pub(crate) async fn try_run<F>(&self, work: Pin<Box<F>>) -> Result<F::Output>
    where
        F: Future<Output: Storable>,
    {
        match self.begin().await? {
            Begun::Done(stored) => Storable::replay(&stored),
            Begun::Claimed(claimed) => claimed.run(work).await,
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
        self.core.store.records.inspect(&self.id.clone()?).await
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
        let _running = self.core.background.admit(context::began())?;
        let mut last_owner: Option<String> = None;
        loop {
            let (id, existed) = (self.id.clone()?, last_owner.is_some());
            match self.core.store.records.forget(&id, last_owner.as_deref()).await? {
                Forgotten::Kept(owner) if !existed => last_owner = Some(owner),
                Forgotten::Running if !existed => return Err(in_progress()),
                // Whatever is there now came after the record that was to go.
                _ => return Ok(existed),
            }
        }
    }

    pub(crate) async fn begin(&self) -> Result<Begun> {
        evidence::note_new_step();
        let begun = self.claim_or_wait().await.inspect_err(evidence::note);
        telemetry::idempotent_call(match &begun {
            Ok(Begun::Claimed(_)) => "claimed",
            Ok(Begun::Done(_)) => "replayed",
            Err(error) => error.kind().code(),
        });
        begun
    }

    async fn claim_or_wait(&self) -> Result<Begun> {
        let (id, fingerprint) = (self.id.clone()?, self.fingerprint.clone()?);
        self.options.check()?;
        #[cfg(feature = "postgres")]
        super::transaction::check(&self.core, &self.options)?;
        if self.options.at_most_once && !self.options.strict {
            self.core.warned.at_most_once_is_not_strict(&id);
        }
        let Core { store, runtime, background, .. } = &*self.core;
        let deadline = runtime.after(self.options.wait);
        let enclosing_began = context::began();
        let began = enclosing_began.unwrap_or_else(|| runtime.now());
        let mut shutdown = pin!(background.ends_waiting(enclosing_began));
        let mut endings = None;
        loop {
            let running = background.admit(enclosing_began)?;
            let looked_up = background.must_finish(self.clone().look_up(
                id.clone(),
                fingerprint.clone(),
                began,
            ));
            drop(running);
            let lease_left = match looked_up.await? {
                #[cfg(feature = "postgres")]
                Ok(Begun::Claimed(claimed)) if self.options.transactional => {
                    return claimed.with_transaction(fingerprint).map(Begun::Claimed);
                }
                Ok(begun) => return Ok(begun),
                Err(lease_left) => lease_left,
            };
            let wait_left = runtime.until(deadline);
            if wait_left.is_zero() {
                return Err(background.after_wait(in_progress()));
            }
            let endings = endings.get_or_insert_with(|| store.records.watch(&id));
            tokio::select! {
                biased;
                error = &mut shutdown => return Err(error),
                _ = runtime.timeout(wait_left.min(lease_left).min(FALLBACK), endings.hint()) => {}
            }
        }
    }

    /// The inner error is how long the lease of a running attempt has left.
    async fn look_up(
        self,
        id: Arc<str>,
        fingerprint: String,
        began: Instant,
    ) -> Result<Result<Begun, Duration>> {
        let Self { core, options, .. } = self;
        let IdempotentOptions { retain, at_most_once, wait, .. } = options;
        let ttl = options.ttl.unwrap_or(core.defaults.ttl);
        let (owner, waits) = (core.new_owner(), !wait.is_zero());
        let claim = LeaseId { subject: Subject::Record, name: id.clone(), owner, token: 0 };
        let asked_at = core.runtime.now();
        let validity = |queued| Validity { sent: asked_at + queued, lasts: ttl };
        let asked = async {
            let begin =
                Begin { id: id.clone(), owner, fingerprint, ttl, retain, at_most_once, waits };
            let found = core.store.records.begin(begin).await?;
            if let Found::Claimed { queued, .. } = found {
                validity(queued).check(core.runtime.now())?;
            }
            Ok(found)
        };
        let found = asked.await.inspect_err(|error: &Error| {
            if error.is_unanswered() {
                drop(claimed::finish(
                    &core,
                    Finish { id, owner, ending: Ending::Unstarted },
                    ttl,
                    (),
                ));
            }
        })?;
        match found {
            Found::Claimed { attempt, queued } => {
                let lease = core.keep(claim, validity(queued), FOREVER);
                Ok(Ok(Begun::Claimed(Claimed::new(core, Some(lease), attempt, options, began))))
            }
            Found::Running(lease_left) => Ok(Err(lease_left)),
            Found::Done(stored) => Ok(Ok(Begun::Done(stored::unwrap(&stored)?))),
            Found::Mismatch => Err(Error::new(
                ErrorKind::Mismatch,
                "this idempotency key was already used with another payload",
            )),
            Found::Blocked => Err(Error::new(
                ErrorKind::Indeterminate,
                "an earlier call with this idempotency key ended with no result, and may have taken \
                 effect",
            )),
        }
    }
}

impl fmt::Debug for Idempotent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idempotent")
            .field("record", &self.id.as_deref().ok())
            .field("ttl", &self.options.ttl.unwrap_or(self.core.defaults.ttl))
            .field("retain", &self.options.retain)
            .finish_non_exhaustive()
    }
}
