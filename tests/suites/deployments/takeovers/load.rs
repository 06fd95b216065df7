//! Clients with no option set that hold locks, store results and send messages, and what they note.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use distlock::{Client, Error, ErrorKind, Lease, MessageId};
use distlock_tests::{capture_logs, millis, secs};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::site::TAG;

const NAMES: usize = 12;

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Notes>>);

#[derive(Default)]
pub struct Notes {
    last_holders: HashMap<String, Lease>,
    /// Each client's holds.
    pub holds: HashMap<usize, usize>,
    pub lost_leases: usize,
    pub second_holders: Vec<String>,
    /// What was confirmed since it was last looked for.
    pub keys: Vec<String>,
    pub messages: Vec<MessageId>,
    /// Errors that no takeover accounts for.
    pub unexpected: Vec<String>,
}

impl Ledger {
    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().expect("no task has panicked")
    }

    fn note_error(&self, error: &Error) {
        if matches!(error.kind(), ErrorKind::Config | ErrorKind::Invalid | ErrorKind::Mismatch) {
            self.notes().unexpected.push(error.to_string());
        }
    }

    /// The load lasts until the tasks are dropped.
    pub fn start(&self, number: usize, client: &Client, tasks: &mut JoinSet<()>) {
        for name in 0..NAMES {
            tasks.spawn(self.clone().hold(number, client.clone(), name));
        }
        tasks.spawn(self.clone().charge(number, client.clone()));
        tasks.spawn(self.clone().send(client.clone()));
    }

    /// Some holds outlast a pause, and some are so short that a replica lacks them.
    async fn hold(self, number: usize, client: Client, name: usize) {
        let mut random = fastrand::Rng::with_seed((number * NAMES + name) as u64);
        let (longest, name) = ([100, 1500, 8000][name % 3], format!("{{{TAG}}}{name}"));

        loop {
            let guard = match client.lock(&name).acquire().await {
                Ok(guard) => guard,
                Err(error) => {
                    self.note_error(&error);
                    sleep(millis(20)).await;
                    continue;
                }
            };
            self.note_hold(number, &name, &guard);
            let is_lost = timeout(millis(random.u64(..longest)), guard.lost()).await.is_ok();
            self.notes().lost_leases += usize::from(is_lost);
        }
    }

    fn note_hold(&self, number: usize, name: &str, lease: &Lease) {
        let mut notes = self.notes();
        *notes.holds.entry(number).or_default() += 1;
        let last = notes.last_holders.insert(name.to_owned(), lease.clone());
        if let Some(last) = last.filter(|last| last.is_held() && lease.is_held()) {
            notes.second_holders.push(format!("{last:?} and {lease:?}"));
        }
    }

    async fn charge(self, number: usize, client: Client) {
        for serial in 0_u64.. {
            let key = format!("{number} {serial}");
            let once = client.idempotent("charges", &key);
            match capture_logs(once.run(async { Ok::<_, Error>(serial) })).await {
                // Its caller gets a result that could not be stored, and the log says so (I8).
                (Ok(_), logs) if logs.mention("is not stored") => {}
                (Ok(_), _) => self.notes().keys.push(key),
                (Err(error), _) => self.note_error(&error),
            }
            sleep(millis(20)).await;
        }
    }

    async fn send(self, client: Client) {
        loop {
            match client.queue::<u8>(TAG).send_after(&0, secs(3600)).await {
                Ok(id) => self.notes().messages.push(id),
                Err(error) => self.note_error(&error),
            }
            sleep(millis(20)).await;
        }
    }
}
