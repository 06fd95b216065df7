//! Transactional work that is often cancelled or overdue, and retried at once. That is when distlock
//! ends a backend, and could hit a bystander's.

use distlock::{Error, ErrorKind};
use distlock_history::{Event, Incident, Replay, Run, Time, nanos};
use distlock_tests::millis;
use fastrand::Rng;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::calls::NEW_KEY_EVERY;
use super::{TTL, Workload};
use crate::recorder::now;

/// The last digit of its keys, which no other kind of call has.
const KIND: u64 = 9;

impl Workload {
    pub(super) async fn transact(&self, rng: &mut Rng) -> Result<bool, Error> {
        let key = now() / nanos(NEW_KEY_EVERY) * 10 + KIND;
        let first = self.try_transaction(key, rng).await;
        if first.as_ref().is_err_and(|error| error.kind() != ErrorKind::Lost) {
            return first;
        }
        // After a success too, which must then be replayed.
        Ok(self.try_transaction(key, rng).await? || first.unwrap_or(false))
    }

    async fn try_transaction(&self, key: u64, rng: &mut Rng) -> Result<bool, Error> {
        let (asked, written) = (now(), Notify::new());
        // An overdue one is never renewed, and ends at about the time when its successor comes to end it.
        let is_overdue = rng.u8(..16) == 0;
        let lasting = if is_overdue { TTL * 3 / 4 + millis(rng.u64(..400)) } else { millis(5) };
        let lock = rng.bool().then(|| format!("ledger-{}", rng.u8(..8)));
        let write = async {
            let mut tx = distlock::transaction().await?;
            let insert = sqlx::query("insert into ledger values ($1)").bind(key as i64);
            insert.execute(&mut *tx).await.map_err(|error| self.of_statement(key, &error))?;
            self.note_run(key, asked);
            written.notify_one();
            let pause = sqlx::query("select pg_sleep($1)").bind(lasting.as_secs_f64());
            pause.execute(&mut *tx).await.map_err(|error| self.of_statement(key, &error))?;
            Ok::<_, Error>(asked)
        };
        let work = async {
            match lock {
                Some(name) => self.client.lock(name).ttl(TTL).wait(TTL).run(write).await?,
                None => write.await,
            }
        };
        let once = self.client.idempotent("ledger", key.to_string()).transactional();
        let once = once.ttl(TTL).wait(TTL * 2);
        let once = if is_overdue { once.max_hold(millis(1)) } else { once };
        let (hangs_up, after) = (rng.u8(..3) == 0, millis(rng.u64(..10)));
        let hang_up = async {
            written.notified().await;
            sleep(after).await;
        };
        let result = tokio::select! {
            result = once.run(work) => result?,
            () = hang_up, if hangs_up => {
                self.recorder.note(Incident::TransactionCancelled);
                return Ok(false);
            }
        };
        if result == asked {
            self.recorder.note(Incident::TransactionCommitted);
        } else {
            self.recorder.record(Event::Replayed(Replay { key, payload: 0, result, at: now() }));
        }
        Ok(true)
    }

    fn note_run(&self, key: u64, asked: Time) {
        let attempt = distlock::attempt().expect("this runs in an idempotent call").number();
        let run = Run { key, payload: 0, is_repeatable: true, attempt, asked, at: now() };
        self.recorder.record(Event::Ran(run));
    }

    /// An overdue attempt's statement may fail, but none may find its key's row there already.
    fn of_statement(&self, key: u64, error: &sqlx::Error) -> Error {
        if error.as_database_error().is_some_and(|error| error.is_unique_violation()) {
            self.recorder.record(Event::Unexpected(format!("key {key} ran after its commit")));
        }
        Error::from_kind(ErrorKind::Lost)
    }
}
