//! Lock operations as calls of `migrations/0002_distlock_locks.sql`.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::database::Database;
use super::op::Subject::Lock;
use super::op::{Answer, Op, duration, text, unreadable};
use crate::error::Result;
use crate::store::lease::{Renew, Reply};
use crate::store::lock::{
    Acquire, Acquired, Contention, Grant, Holder, LockInfo, LockStore, Mode, REFRESH, Release,
    Released, TokenSource,
};

impl LockStore for Database {
    fn acquire(&self, op: Acquire) -> Reply<Acquired> {
        let Acquire { name, owner, mode, ttls, tokens, round, place } = op;
        let wanted = match mode {
            Mode::Exclusive => 0,
            Mode::Read => -1,
            Mode::Permit(permits) => i64::from(permits),
        };
        let op = Op::new("acquire", Lock, name).number(owner).number(wanted).number(tokens);
        let op = ttls.into_iter().fold(op.number(round).time(place), Op::time);
        let is_listening = self.listener.is_listening();
        self.run(op, move |answer| match (&*answer.state, &answer.numbers[..]) {
            ("granted", &[first, tokens, leases, others_wait]) => {
                let contention = Contention::of_line(others_wait == 1);
                let grant = Grant::new(first as u64, tokens as u64, leases as usize, contention);
                Ok(Acquired::Granted(Grant { queued: answer.queued, ..grant }))
            }
            ("busy", &[ask_in]) => {
                Ok(Acquired::Busy { ask_in: duration(ask_in), refresh: REFRESH, is_listening })
            }
            ("other permits", &[theirs]) => {
                mode.agree_with(Mode::Permit(theirs as u32)).and(Err(unreadable()))
            }
            _ => Err(unreadable()),
        })
    }

    fn renew(&self, op: Renew) -> Reply<bool> {
        self.run(Op::renewal(Lock, op), Answer::found)
    }

    fn release(&self, Release { name, owner, what, .. }: Release) -> Reply<bool> {
        let op = match what {
            Released::Lease { token, linger } => {
                Op::new("release", Lock, name).number(owner).number(token).time(linger)
            }
            Released::Request => Op::new("withdraw", Lock, name).number(owner),
        };
        self.run(op, Answer::was_there)
    }

    fn force_release(&self, name: &str, newest: &Holder) -> Reply<bool> {
        self.run(Op::new("force_release", Lock, name).number(newest.token), Answer::was_there)
    }

    fn inspect(&self, name: &str) -> Reply<Option<LockInfo>> {
        let (op, name) = (Op::unlocked("inspect_lock", Lock, name), name.to_owned());
        self.run(op, |Answer { numbers, data: labels, .. }| {
            let (&[now, waiting], holders) = numbers.split_first_chunk().ok_or_else(unreadable)?;
            let describe = |(&[token, left], label): (&[i64; 2], Vec<u8>)| Holder {
                label: text(&label),
                time_left: duration(left),
                age: Some(duration(now - token)),
                token: token as u64,
            };
            let holders: Vec<_> = holders.as_chunks().0.iter().zip(labels).map(describe).collect();
            Ok((!holders.is_empty()).then_some(LockInfo {
                name,
                holders,
                waiting: waiting as usize,
            }))
        })
    }

    fn names(&self) -> BoxFuture<'_, Result<Vec<Arc<str>>>> {
        Box::pin(self.list_names("list_locks", Lock))
    }

    #[cfg(feature = "cli")]
    fn examine(&self) -> BoxFuture<'_, Result<Vec<crate::store::Finding>>> {
        Box::pin(super::examination::examine(self))
    }

    fn ping(&self) -> BoxFuture<'_, Result<()>> {
        self.check(false)
    }

    fn token_source(&self) -> TokenSource {
        TokenSource::Postgres
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(Database::close(self))
    }
}
