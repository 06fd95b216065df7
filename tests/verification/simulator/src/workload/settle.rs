//! Records how long a lock must stay taken after its work was dropped halfway (L15).

use std::time::Duration;

use distlock_history::{Event, Incident, Lease, Mode, Name, nanos};

use crate::executor::{Process, now};
use crate::journal::{self, note, record};

pub const DEFAULT_SETTLE: Duration = Duration::from_secs(1);
/// The store counts whole milliseconds, and the holder's clock may be fast by 1 ms in a second.
const IMPRECISION: Duration = Duration::from_millis(3);

pub struct Settling {
    pub locks: Vec<u8>,
    pub mode: Mode,
    pub lasting: Duration,
    /// Nothing can keep the release from the store, so it is wrong for another holder to come sooner.
    pub is_sure: bool,
}

impl Settling {
    /// `work` must be all that runs under the lock.
    pub async fn if_dropped<F: Future>(self, work: F) -> F::Output {
        let mut halfway = Halfway(Some((self, Process::current())));
        let output = work.await;
        halfway.0 = None;
        output
    }

    fn begin(self) {
        let (from, until) = (now(), now() + nanos(self.lasting));
        note(Incident::DroppedHalfway);
        for lock in self.locks {
            journal::with(|journal| journal.settlings.push((lock, from..until)));
            if self.is_sure && self.lasting > IMPRECISION {
                let lease = Lease::new(Name::Lock(lock), from, from, until - nanos(IMPRECISION));
                record(Event::Held(Lease { mode: self.mode, ..lease }));
            }
        }
    }
}

struct Halfway(Option<(Settling, Process)>);

impl Drop for Halfway {
    fn drop(&mut self) {
        if let Some((settling, process)) = self.0.take()
            && !settling.lasting.is_zero()
            && !process.is_dead()
        {
            settling.begin();
        }
    }
}
