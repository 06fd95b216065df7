//! What an idempotent attempt learns of the locks and calls inside its work, whatever the code
//! between them makes of their errors. `idempotency/ending.rs` draws the conclusion.
#![cfg_attr(not(feature = "idempotency"), allow(dead_code))]

use std::sync::Arc;

use parking_lot::Mutex;

use crate::context;
use crate::error::{Error, ErrorKind};

/// One attempt, as the code inside it sees it.
#[derive(Default)]
pub(crate) struct Evidence {
    pub(crate) attempt: u32,
    pub(crate) facts: Mutex<Facts>,
    detached: Mutex<DetachedTasks>,
    /// Present if the attempt is transactional. Untyped, so that its module can import this one.
    #[cfg(feature = "postgres")]
    pub(crate) transaction: std::sync::OnceLock<Arc<dyn std::any::Any + Send + Sync>>,
    /// The queues that it has sent to inside a transaction, whose consumers must hear of the commit.
    #[cfg(feature = "postgres")]
    pub(crate) sent_to: Mutex<std::collections::BTreeSet<Arc<str>>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Facts {
    pub(crate) trouble: Option<Trouble>,
    /// Whether the work has waited for anything yet, as it does for any I/O.
    pub(crate) has_waited: bool,
    /// By `nothing_done`, or by the refusal of a lock with `frees_key`.
    pub(crate) said_nothing_done: bool,
    /// The last lock that the work asked for, if it was refused.
    pub(crate) refused: Option<Asked>,
    /// How many locks it has entered and idempotent calls it has started.
    pub(crate) steps: u64,
}

/// A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trouble {
    /// What is taken for the lock around the whole of the work turned it away.
    Rejection,
    /// The same, and the work got that as an `Err`. An `Ok` after it is therefore not its rendering.
    RejectionAsErr,
    /// Somewhere inside, a lease was lost, a write went unanswered, or a nested call was running
    /// elsewhere.
    Doubt,
    /// The lock around the whole of the work was lost, and the work was cut short.
    Interruption,
}

/// Where in the work a lock was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    AtStart,
    AfterWaiting,
}

#[derive(Default)]
struct DetachedTasks {
    running: usize,
    /// The attempt's claim, if the work ended before they did.
    claim: Option<Box<dyn Send>>,
}

impl Evidence {
    pub(crate) fn new(attempt: u32) -> Arc<Self> {
        Arc::new(Self { attempt, ..Self::default() })
    }

    pub(crate) fn enclosing() -> Option<Arc<Self>> {
        context::get(|context| &context.attempt)
    }

    /// Keeps `claim` until the tasks that the work detached have ended, or gives it back if they have.
    pub(crate) fn keep_for_detached<C: Send + 'static>(&self, claim: C) -> Option<C> {
        let mut detached = self.detached.lock();
        if detached.running == 0 {
            return Some(claim);
        }
        detached.claim = Some(Box::new(claim));
        None
    }
}

/// Counts a task as part of the enclosing attempt until it is dropped.
pub(crate) struct DetachedTask(Arc<Evidence>);

impl DetachedTask {
    pub(crate) fn begin() -> Option<Self> {
        let evidence = Evidence::enclosing()?;
        evidence.detached.lock().running += 1;
        Some(Self(evidence))
    }
}

impl Drop for DetachedTask {
    fn drop(&mut self) {
        let mut detached = self.0.detached.lock();
        detached.running -= 1;
        let claim = if detached.running == 0 { detached.claim.take() } else { None };
        drop((detached, claim));
    }
}

impl Facts {
    /// A rejection shows that nothing was done only if the work ends with it.
    pub(crate) fn go_on(&mut self) {
        self.has_waited = true;
        self.trouble.take_if(|trouble| *trouble < Trouble::Doubt);
    }
}

fn update(change: impl FnOnce(&mut Facts)) {
    if let Some(evidence) = Evidence::enclosing() {
        change(&mut evidence.facts.lock());
    }
}

fn record(trouble: Trouble) {
    update(|facts| facts.trouble = facts.trouble.max(Some(trouble)));
}

/// Says that the idempotent attempt which the calling code runs in has had no effect, so that its
/// failure frees the key: also under [`strict`](crate::Idempotent::strict), and also if it is a
/// response that would be stored, such as a 400. A success is stored all the same.
///
/// Call it on the way out, as after a failed validation. It is void if the attempt then asks for a
/// lock or starts an idempotent call. It speaks of the innermost attempt, and outside one does
/// nothing. Keep it out of error conversions, which also run after a charge.
///
/// ```
/// #[distlock::idempotent(key = "charge_<order>", scope = "charges", strict)]
/// async fn charge(order: u64, cents: u64) -> Result<(), Box<dyn std::error::Error>> {
///     if cents == 0 {
///         distlock::nothing_done();
///         return Err("there is nothing to charge".into());
///     }
///     Ok(())
/// }
/// ```
#[cfg(feature = "idempotency")]
pub fn nothing_done() {
    update(|facts| facts.said_nothing_done = true);
}

/// How far the enclosing attempt had come when a lock was asked for.
#[derive(Clone, Copy)]
pub(crate) struct Asking {
    pub(crate) asked: Option<Asked>,
    steps: u64,
}

pub(crate) fn asking() -> Asking {
    let facts = Evidence::enclosing().map(|evidence| *evidence.facts.lock());
    let asked = facts.map(|it| if it.has_waited { Asked::AfterWaiting } else { Asked::AtStart });
    Asking { asked, steps: facts.map_or(0, |facts| facts.steps) }
}

impl Asking {
    /// Whatever the work said before is void, since it went on. And `frees_key` speaks only of the
    /// time before the lock was asked for, not of a call that ran beside the wait.
    pub(crate) fn note_refusal(self, frees_key: bool) {
        update(|facts| {
            facts.refused = self.asked;
            facts.said_nothing_done = frees_key && facts.steps == self.steps;
        });
    }
}

/// The work has entered a lock or started an idempotent call, so what it said before is void.
pub(crate) fn note_new_step() {
    update(|facts| {
        (facts.refused, facts.said_nothing_done) = (None, false);
        facts.steps += 1;
    });
}

pub(crate) fn note_going_on() {
    update(Facts::go_on);
}

pub(crate) fn note_rejection_is_err() {
    update(|facts| facts.trouble = facts.trouble.map(|seen| seen.max(Trouble::RejectionAsErr)));
}

fn leaves_doubt(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Lost | ErrorKind::Indeterminate | ErrorKind::InProgress)
}

/// Reports an error that any part of the work met.
pub(crate) fn note(error: &Error) {
    if leaves_doubt(error) {
        record(Trouble::Doubt);
    }
}

/// Reports that an idempotent call nested in the work ended with no result.
pub(crate) fn note_crash() {
    record(Trouble::Doubt);
}

/// Reports the failure of a lock that stands around the whole of the work.
pub fn note_outermost(error: &Error) {
    record(if leaves_doubt(error) { Trouble::Interruption } else { Trouble::Rejection });
}
