//! What one attempt knows of its key's steps.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind, Result};
use crate::idempotency::claim::Claim;
use crate::idempotency::fingerprint::Fingerprint;
use crate::idempotency::options::IdempotentOptions;
use crate::lease::Core;
use crate::runtime::backoff;
use crate::store::record::{BEGUN, FINAL, NOTHING_DONE, SaveStep, Saved, StoredSteps};

const MAX_STEPS: usize = 1000;
/// No step has this name. A workflow keeps its input under it.
pub(in crate::idempotency) const HEAD: &str = "";

pub(crate) struct Journal {
    pub(super) core: Arc<Core>,
    /// The key's.
    pub(super) options: IdempotentOptions,
    /// `None` for a request with no key, whose steps are not recorded.
    record: Option<Record>,
    /// Stands for the key of such a request.
    random_key: OnceLock<String>,
    #[cfg_attr(not(feature = "queue"), expect(dead_code))]
    head: Option<Vec<u8>>,
    state: Mutex<State>,
    /// Transactional steps take turns, because each marks its transaction as the claim's.
    #[cfg(feature = "postgres")]
    pub(super) turn: Arc<tokio::sync::Mutex<()>>,
}

struct Record {
    /// Weak, since a claim that anything else shares does not end with its attempt.
    claim: Weak<Claim>,
    id: Arc<str>,
    owner: u64,
    fingerprint: Arc<str>,
}

#[derive(Default)]
struct State {
    steps: BTreeMap<Arc<str>, Entry>,
    result_bytes: usize,
    /// Of the latest write. It rises from attempt to attempt too.
    serial: u64,
}

#[derive(Default)]
struct Entry {
    progress: Progress,
    is_running: bool,
    has_given_result: bool,
}

#[derive(Clone, Default)]
pub(super) enum Progress {
    #[default]
    NotBegun,
    Begun,
    Ended(Arc<[u8]>),
}

impl Journal {
    pub(crate) fn new(
        core: Arc<Core>,
        options: IdempotentOptions,
        claim: Option<&Arc<Claim>>,
        stored: StoredSteps,
    ) -> Arc<Self> {
        let attempt = claim.map_or(0, |claim| u64::from(claim.attempt));
        let (mut state, mut head) = (State { serial: attempt << 24, ..State::default() }, None);
        for (name, value) in stored {
            let progress = match &value[..] {
                _ if name == HEAD => {
                    head = Some(value);
                    continue;
                }
                NOTHING_DONE => Progress::NotBegun,
                BEGUN => Progress::Begun,
                result => {
                    state.result_bytes += result.len().saturating_sub(1);
                    Progress::Ended(result.into())
                }
            };
            state.steps.insert(name.into(), Entry { progress, ..Entry::default() });
        }
        let record = claim.map(|claim| Record {
            claim: Arc::downgrade(claim),
            id: claim.lease.id.name.clone(),
            owner: claim.lease.id.owner,
            fingerprint: claim.fingerprint.clone(),
        });
        Arc::new(Self {
            core,
            options,
            record,
            random_key: OnceLock::new(),
            head,
            state: Mutex::new(state),
            #[cfg(feature = "postgres")]
            turn: Arc::default(),
        })
    }

    pub(super) fn claim(&self) -> Option<Arc<Claim>> {
        self.record.as_ref()?.claim.upgrade()
    }

    /// Promise S4. Other systems have stored these, so this is a format.
    pub(super) fn key_of(&self, step: &str) -> String {
        let mut print = Fingerprint::default();
        match &self.record {
            Some(record) => print.add(&self.core.prefix).add(&*record.id).add(&*record.fingerprint),
            None => print.add(self.random_key.get_or_init(|| self.core.runtime.unique_id())),
        };
        let digest = print.add(step).finish();
        let digest = std::array::from_fn(|index| digest[index]);
        // Version 4, which some providers insist on.
        uuid::Builder::from_random_bytes(digest).into_uuid().to_string()
    }

    /// Takes the name until the guard is dropped, and gives how far its step has come.
    pub(super) fn enter(self: &Arc<Self>, name: &Arc<str>) -> Result<(Entered, Progress)> {
        let steps = &mut self.state.lock().steps;
        if steps.len() >= MAX_STEPS && !steps.contains_key(name) {
            return Err(Error::invalid(format!("a key has at most {MAX_STEPS} steps")));
        }
        let entry = steps.entry(name.clone()).or_default();
        if entry.is_running || entry.has_given_result {
            let fault = if entry.is_running { "is running" } else { "has given its result" };
            return Err(Error::config(format!(
                "the step {name:?} {fault} already; give each step its own name, in a loop too"
            )));
        }
        entry.is_running = true;
        Ok((Entered { journal: self.clone(), name: name.clone() }, entry.progress.clone()))
    }

    pub(super) fn note(&self, name: &str, progress: Progress) {
        if let Some(entry) = self.state.lock().steps.get_mut(name) {
            entry.progress = progress;
        }
    }

    pub(super) fn note_result_given(&self, name: &str) {
        if let Some(entry) = self.state.lock().steps.get_mut(name) {
            entry.has_given_result = true;
        }
    }

    /// Counts a result against the limit, unless it would pass that.
    pub(super) fn make_room(&self, bytes: usize) -> Result<(), String> {
        let (used, limit) = (&mut self.state.lock().result_bytes, self.options.max_steps_size);
        if bytes > limit.saturating_sub(*used) {
            return Err(format!(
                "the steps' results are too large, at over {limit} bytes together"
            ));
        }
        *used += bytes;
        Ok(())
    }

    #[cfg(feature = "postgres")]
    pub(super) fn give_room_back(&self, bytes: usize) {
        self.state.lock().result_bytes -= bytes;
    }

    /// Rides out an outage of up to a TTL, which is as long as the claim can last through one.
    pub(super) async fn save_patiently(&self, op: SaveStep) -> Result<Saved> {
        let Core { store, runtime, .. } = &*self.core;
        let give_up = runtime.after(self.options.ttl_of(&self.core));
        let mut pauses = backoff(runtime.random());
        loop {
            match store.records.save_step(op.clone()).await {
                Err(error) if error.kind() == ErrorKind::Unavailable && runtime.now() < give_up => {
                    runtime.sleep(pauses.next().unwrap_or_default()).await;
                }
                saved => return saved,
            }
        }
    }

    /// A write that counts after all earlier ones, in whatever order they arrive. `None` if nothing is
    /// recorded.
    pub(super) fn mark(&self, name: &Arc<str>, value: &[u8]) -> Option<SaveStep> {
        let Record { id, owner, .. } = self.record.as_ref()?;
        let serial = &mut self.state.lock().serial;
        *serial += 1;
        let (id, name, value) = (id.clone(), name.clone(), value.into());
        Some(SaveStep { id, owner: *owner, name, serial: *serial, value, pin: None })
    }

    pub(super) fn result(&self, name: &Arc<str>, value: Arc<[u8]>) -> Option<SaveStep> {
        Some(SaveStep { serial: FINAL, value, ..self.mark(name, b"")? })
    }
}

#[cfg(feature = "queue")]
impl Journal {
    /// As it was when the attempt began.
    pub(crate) fn head(&self) -> Option<&[u8]> {
        self.head.as_deref()
    }

    /// From now on the record does not expire until it has a result.
    pub(crate) async fn pin(&self, head: &[u8], pin: crate::store::record::Pin) -> Result<()> {
        let op = self.mark(&HEAD.into(), head).ok_or_else(Error::lost)?;
        // The write may count although it fails, so its attempt and its serial must count too.
        self.claim().inspect(|claim| claim.note_start());
        match self.save_patiently(SaveStep { pin: Some(pin), ..op }).await? {
            Saved::Lost => Err(Error::lost()),
            _ => Ok(()),
        }
    }
}

/// A step's name, which no other may use meanwhile.
pub(super) struct Entered {
    journal: Arc<Journal>,
    name: Arc<str>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(entry) = self.journal.state.lock().steps.get_mut(&self.name) {
            entry.is_running = false;
        }
    }
}

pub(super) fn may_have_run(name: &str) -> Error {
    let fault = format!("the step {name:?} has begun before, and may have taken effect");
    Error::new(ErrorKind::Indeterminate, fault)
}
