//! Record operations as calls of `migrations/0006_distlock_attempts.sql`.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use futures_util::future::BoxFuture;

use super::database::Database;
use super::op::Subject::Record;
use super::op::{Answer, Op, duration, text, unreadable};
use crate::error::{Error, Result};
use crate::limits::FOREVER;
use crate::store::LARGE;
use crate::store::lease::{LeaseId, Renew, Reply};
use crate::store::record::{
    Begin, Description, Finish, Found, PAGE, Pin, RecordState, RecordStore, Repair, Repaired,
    SaveStep, Saved, Stamp, StoredSteps,
};
use crate::store::topics::Subscription;

/// The pauses in which a backend that has been told to end is waited for.
const ENDING_PAUSES_MS: [u64; 6] = [1, 2, 4, 8, 16, 32];
/// When a key whose overdue transaction is still open is worth another look.
const WHILE_OVERDUE: Duration = Duration::from_millis(500);

fn read_steps(names_and_values: &mut [Vec<u8>]) -> StoredSteps {
    let steps = names_and_values.as_chunks_mut().0.iter_mut();
    steps.map(|[name, value]| (text(name), take(value))).collect()
}

impl RecordStore for Database {
    fn begin(&self, begin: Begin) -> Reply<Found> {
        let op = Op::new("begin_attempt", Record, begin.id.clone()).number(begin.owner);
        let op = op.time(begin.ttl).time(begin.retain).number(begin.at_most_once);
        let op = op.number(begin.waits).number(LARGE as u64).number(begin.creates);
        let op = op.word(begin.fingerprint).payload(begin.about);
        let (database, asked_at) = (self.clone(), self.connections.runtime.now());
        let mut reply = self.run_past_overdue(op.clone(), asked_at);
        Box::pin(async move {
            loop {
                let Answer { state, numbers, mut data, queued, .. } = reply.await?;
                match (&*state, &numbers[..], &mut data[..]) {
                    ("claimed", &[attempt], steps) => {
                        let attempt = attempt.try_into().unwrap_or(u32::MAX);
                        return Ok(Found::Claimed { attempt, queued, steps: read_steps(steps) });
                    }
                    ("running", &[left], _) => return Ok(Found::Running(duration(left))),
                    ("overdue", ..) => return Ok(Found::Running(WHILE_OVERDUE)),
                    ("done", _, [result]) => return Ok(Found::Done(take(result))),
                    ("mismatch", ..) => return Ok(Found::Mismatch),
                    ("blocked", _, [owner]) => return Ok(Found::Blocked(text(owner))),
                    ("large", _, [writer]) => {
                        if let Some(result) = database.read_large(&begin.id, &text(writer)).await? {
                            return Ok(Found::Done(Arc::unwrap_or_clone(result)));
                        }
                    }
                    _ => return Err(unreadable()),
                }
                reply = database.run_past_overdue(op.clone(), asked_at);
            }
        })
    }

    fn renew(&self, op: Renew) -> Reply<bool> {
        self.run(Op::renewal(Record, op), Answer::found)
    }

    fn save_step(
        &self,
        SaveStep { id, owner, name, serial, value, pin }: SaveStep,
    ) -> Reply<Saved> {
        let keep_for = if pin.is_some() { FOREVER } else { Duration::ZERO };
        let op = Op::new("save_step", Record, id).number(owner).number(serial).time(keep_for);
        let op = op.number(pin == Some(Pin::Last));
        self.run(op.word(name).payload(value), |mut answer| {
            match (&*answer.state, answer.data.pop()) {
                ("there", _) => Ok(Saved::Written),
                ("gone", _) => Ok(Saved::Lost),
                ("ended", Some(stored)) => Ok(Saved::Ended(stored)),
                _ => Err(unreadable()),
            }
        })
    }

    fn finish(&self, Finish { id, owner, ending, cause, retain }: Finish) -> Reply<bool> {
        let op = Op::new("end_attempt", Record, id).number(owner).time(retain);
        let op = op.word(format!("{} {cause}", ending.word()));
        match ending.result() {
            Some(result) => self.run(op.payload(result.clone()), Answer::was_there),
            None => self.run(op, Answer::was_there),
        }
    }

    fn repair(&self, Repair { id, seen, remedy }: Repair) -> Reply<Repaired> {
        let (word, result, retain) = remedy.parts();
        let op = Op::new("repair_record", Record, id).number(seen.has_succeeded).time(retain);
        let op = op.word(format!("{word} {}", seen.owner)).payload(result);
        let reply = self.run_past_overdue(op, self.connections.runtime.now());
        Box::pin(async move {
            let answer = reply.await?;
            match (&*answer.state, &answer.numbers[..], &answer.data[..]) {
                ("done", ..) => Ok(Repaired::Done),
                ("gone", ..) => Ok(Repaired::Gone),
                ("running" | "overdue", ..) => Ok(Repaired::Running),
                ("changed", &[has_succeeded], [owner]) => Ok(Repaired::Changed(Stamp {
                    owner: text(owner),
                    has_succeeded: has_succeeded == 1,
                })),
                _ => Err(unreadable()),
            }
        })
    }

    fn inspect(&self, id: &str) -> Reply<Option<Description>> {
        self.run(Op::unlocked("describe_record", Record, id), |mut answer| {
            let state = match &*answer.state {
                "running" => RecordState::Running,
                "done" => RecordState::Done,
                "failed" => RecordState::Crashed,
                _ => return Ok(None),
            };
            let (
                &[attempts, left, started, has_cause, allowed, is_last],
                [owner, fingerprint, about, cause, steps @ ..],
            ) = (&answer.numbers[..], &mut answer.data[..])
            else {
                return Err(unreadable());
            };
            Ok(Some(Description {
                state,
                attempts: attempts.try_into().unwrap_or(u32::MAX),
                time_left: duration(left),
                owner: text(owner),
                fingerprint: text(fingerprint),
                about: take(about),
                started: (started > 0).then(|| UNIX_EPOCH + duration(started)),
                cause: (has_cause == 1).then(|| text(cause)),
                is_retry_allowed: allowed == 1,
                is_pinned_as_last: is_last == 1,
                steps: read_steps(steps),
            }))
        })
    }

    fn failed<'a>(&'a self, after: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        Box::pin(async move {
            let (mut after, mut ids) = (after.to_owned(), Vec::new());
            while ids.len() < PAGE {
                let list = Op::unlocked("list_failed", Record, "").word(after).alone();
                let answer = self.run(list, Ok).await?;
                let Some((last_seen, failed)) = answer.data.split_first() else { break };
                ids.extend(failed.iter().map(|id| text(id)));
                after = text(last_seen);
            }
            ids.truncate(PAGE);
            Ok(ids)
        })
    }

    fn name_of(&self, owner: u64) -> String {
        format!("{}:{owner}", self.connections.client_id)
    }

    fn watch(&self, id: &str) -> Subscription {
        self.listener.topics.subscribe(format!("record {id}"))
    }
}

impl Database {
    /// Ends a transaction that is in the operation's way, and asks again. The answer is `overdue` only
    /// if that cannot be ended. Its time in the queue counts from `asked_at`.
    fn run_past_overdue(&self, op: Op, asked_at: Instant) -> Reply<Answer> {
        let (database, runtime) = (self.clone(), self.connections.runtime.clone());
        let (mut sent_at, mut reply) = (runtime.now(), self.run(op.clone(), Ok));
        Box::pin(async move {
            loop {
                let answer = reply.await?;
                match (&*answer.state, &answer.numbers[..]) {
                    ("overdue", &[mark]) if database.end_backend("end_overdue", mark).await? => {}
                    _ => {
                        return Ok(Answer { queued: sent_at - asked_at + answer.queued, ..answer });
                    }
                }
                (sent_at, reply) = (runtime.now(), database.run(op.clone(), Ok));
            }
        })
    }

    /// `None` if the record has changed since.
    async fn read_large(&self, id: &str, writer: &str) -> Result<Option<Arc<Vec<u8>>>> {
        let read = || {
            let op = Op::unlocked("read_result", Record, id).word(writer).alone();
            self.run(op, |mut answer| Ok(answer.data.pop().map(Arc::new)))
        };
        self.large_reads.join_or(format!("{id} {writer}"), read).await
    }

    /// Answers whether the transaction is over now. The waiting is done here, where it holds up no other call.
    async fn end_backend(&self, kind: &'static str, which: i64) -> Result<bool> {
        for pause in ENDING_PAUSES_MS {
            let op = Op::unlocked(kind, Record, "").number(which).alone();
            match &*self.run(op, Ok).await?.state {
                "over" => return Ok(true),
                "signalled" => self.connections.runtime.sleep(Duration::from_millis(pause)).await,
                _ => {
                    crate::telemetry::may_not_end_transaction();
                    break;
                }
            }
        }
        Ok(false)
    }

    /// Ends the owner's transaction from outside. It fails unless that is then over, one way or the other.
    pub(crate) fn end_transaction(&self, owner: u64) -> Reply<bool> {
        let database = self.clone();
        Box::pin(async move {
            match database.end_backend("end_own", owner as i64).await? {
                true => Ok(true),
                false => Err(Error::unavailable("the transaction is still open")),
            }
        })
    }

    /// Answers whether the step that began with `mark` has a result, as [`Self::confirm_commit`] does.
    pub(crate) fn confirm_step(&self, mark: SaveStep) -> Reply<bool> {
        let saved = self.save_step(mark);
        Box::pin(async { Ok(matches!(saved.await?, Saved::Ended(_))) })
    }

    /// Ends a claim whose transaction has stored the result. Answers whether that is there, which
    /// it then is on a synchronous standby too.
    pub(crate) fn confirm_commit(&self, claim: &LeaseId) -> Reply<bool> {
        let op = Op::new("end_attempt", Record, claim.name.clone()).number(claim.owner);
        self.run(op.word("committed"), Answer::found)
    }
}
