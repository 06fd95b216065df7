//! The maps, and each client's way to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::client::Caller;
use super::lock::Locks;
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::store::lease::{Renew, Reply};
use crate::store::lock::{Acquire, Acquired, Holder, LockInfo, LockStore, Notice, Release};
use crate::store::seam::Store;
use crate::store::topics::Subscription;
#[cfg(any(feature = "idempotency", feature = "queue"))]
use crate::store::topics::Topics;

/// What the clients of one store share.
#[derive(Default)]
pub(crate) struct Memory {
    is_down: AtomicBool,
    clients: AtomicU64,
    locks: Mutex<Locks>,
    #[cfg(feature = "idempotency")]
    records: Mutex<super::record::Records>,
    #[cfg(feature = "idempotency")]
    record_endings: Arc<Topics>,
    #[cfg(feature = "queue")]
    queues: Mutex<super::queue::Queues>,
    #[cfg(feature = "queue")]
    first_messages: Arc<Topics>,
}

struct Connection {
    memory: Arc<Memory>,
    caller: Arc<Caller>,
    runtime: Runtime,
    is_cut_off: AtomicBool,
}

impl Memory {
    pub(crate) fn connect(
        self: Arc<Self>,
        label: String,
        notices: mpsc::UnboundedSender<Notice>,
        runtime: Runtime,
    ) -> Store {
        let number = self.clients.fetch_add(1, Ordering::Relaxed);
        let caller = Arc::new(Caller { number, label, notices, turns: Arc::default() });
        Store::of(Arc::new(Connection { memory: self, caller, runtime, is_cut_off: false.into() }))
    }

    #[cfg(feature = "testing")]
    pub(crate) fn set_available(&self, is_available: bool) {
        self.is_down.store(!is_available, Ordering::SeqCst);
    }
}

impl Connection {
    /// The clock is read under the mutex, so that no operation sees time run backwards.
    fn run<M, T: Send + 'static>(
        &self,
        map: &Mutex<M>,
        op: impl FnOnce(&mut M, Instant) -> Result<T>,
    ) -> Reply<T> {
        let output = match [&self.memory.is_down, &self.is_cut_off]
            .iter()
            .any(|it| it.load(Ordering::SeqCst))
        {
            true => Err(Error::unavailable("the test store is unavailable")),
            false => op(&mut map.lock(), self.runtime.now()),
        };
        Box::pin(async move {
            // A loop of calls that never have to wait must still let other tasks run.
            tokio::task::consume_budget().await;
            output
        })
    }
}

impl LockStore for Connection {
    fn acquire(&self, op: Acquire) -> Reply<Acquired> {
        let clock = self.runtime.wall_time();
        self.run(&self.memory.locks, |locks, now| locks.acquire(&self.caller, op, now, clock))
    }

    fn renew(&self, op: Renew) -> Reply<bool> {
        self.run(&self.memory.locks, |locks, now| Ok(locks.renew(&self.caller, &op, now)))
    }

    fn release(&self, op: Release) -> Reply<bool> {
        self.run(&self.memory.locks, |locks, now| Ok(locks.release(&self.caller, &op, now)))
    }

    fn watch(&self, name: &str) -> Option<Subscription> {
        Some(self.caller.turns.subscribe(name.to_owned()))
    }

    fn force_release(&self, name: &str, newest: &Holder) -> Reply<bool> {
        self.run(&self.memory.locks, |locks, now| Ok(locks.force_release(name, newest.token, now)))
    }

    fn inspect(&self, name: &str) -> Reply<Option<LockInfo>> {
        let clock = self.runtime.wall_time();
        self.run(&self.memory.locks, |locks, now| Ok(locks.inspect(name, now, clock)))
    }

    fn names(&self) -> BoxFuture<'_, Result<Vec<Arc<str>>>> {
        self.run(&self.memory.locks, |locks, _| Ok(locks.names()))
    }

    #[cfg(feature = "postgres")]
    fn token_source(&self) -> crate::store::TokenSource {
        crate::store::TokenSource::Memory
    }

    #[cfg(feature = "testing")]
    fn cut_off(&self) {
        self.is_cut_off.store(true, Ordering::SeqCst);
    }

    fn ping(&self) -> BoxFuture<'_, Result<()>> {
        self.run(&self.memory.locks, |_, _| Ok(()))
    }
}

#[cfg(feature = "idempotency")]
mod records {
    use super::{BoxFuture, Connection, Renew, Reply, Result, Subscription};
    use crate::store::record::{
        Begin, Description, Finish, Found, RecordStore, Repair, Repaired, SaveStep, Saved,
    };

    impl RecordStore for Connection {
        fn begin(&self, op: Begin) -> Reply<Found> {
            let (owner, clock) = (self.caller.owner(op.owner), self.runtime.wall_time());
            self.run(&self.memory.records, |records, now| Ok(records.begin(owner, op, now, clock)))
        }

        fn renew(&self, op: Renew) -> Reply<bool> {
            let owner = self.caller.owner(op.lease.owner);
            self.run(&self.memory.records, |records, now| Ok(records.renew(owner, &op, now)))
        }

        fn save_step(&self, op: SaveStep) -> Reply<Saved> {
            let owner = self.caller.owner(op.owner);
            self.run(&self.memory.records, |records, now| Ok(records.save_step(owner, op, now)))
        }

        fn finish(&self, op: Finish) -> Reply<bool> {
            let owner = self.caller.owner(op.owner);
            let reply =
                self.run(&self.memory.records, |records, now| Ok(records.finish(owner, &op, now)));
            self.memory.record_endings.hint(&op.id);
            reply
        }

        fn repair(&self, op: Repair) -> Reply<Repaired> {
            self.run(&self.memory.records, |records, now| Ok(records.repair(op, now)))
        }

        fn inspect(&self, id: &str) -> Reply<Option<Description>> {
            self.run(&self.memory.records, |records, now| Ok(records.inspect(id, now)))
        }

        fn failed<'a>(&'a self, after: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
            self.run(&self.memory.records, |records, now| Ok(records.failed(after, now)))
        }

        fn name_of(&self, owner: u64) -> String {
            crate::store::memory::record::name_of(self.caller.owner(owner))
        }

        fn watch(&self, id: &str) -> Subscription {
            self.memory.record_endings.subscribe(id.to_owned())
        }
    }
}

#[cfg(feature = "queue")]
mod queues {
    use super::{BoxFuture, Connection, Renew, Reply, Result, Subscription};
    use crate::store::memory::queue::{Now, Queue};
    use crate::store::queue::{
        Change, Conclude, Dead, Enqueue, QueueCounts, QueueStore, Take, Taken,
    };

    impl Connection {
        fn on_queue<T: Send + 'static>(
            &self,
            name: &str,
            op: impl FnOnce(&mut Queue, Now) -> T,
        ) -> Reply<T> {
            self.run(&self.memory.queues, |queues, monotonic| {
                let now = Now { monotonic, wall: self.runtime.wall_time() };
                let (output, has_new_first) = queues.change(name, |queue| op(queue, now));
                if has_new_first {
                    self.memory.first_messages.hint(name);
                }
                Ok(output)
            })
        }
    }

    impl QueueStore for Connection {
        fn enqueue(&self, op: Enqueue) -> Reply<u64> {
            self.run(&self.memory.queues, |queues, monotonic| {
                let now = Now { monotonic, wall: self.runtime.wall_time() };
                let (id, has_new_first) = queues.enqueue(self.caller.owner(op.owner), &op, now);
                if has_new_first {
                    self.memory.first_messages.hint(&op.queue);
                }
                Ok(id)
            })
        }

        fn unschedule(&self, queue: &str, owner: u64, key: &str) -> Reply<bool> {
            self.run(&self.memory.queues, |queues, monotonic| {
                let now = Now { monotonic, wall: self.runtime.wall_time() };
                Ok(queues.unschedule(self.caller.owner(owner), queue, key, now))
            })
        }

        fn take(&self, op: Take) -> Reply<Taken> {
            self.on_queue(&op.queue, |queue, now| queue.take(self.caller.owner(op.owner), &op, now))
        }

        fn renew(&self, op: Renew) -> Reply<bool> {
            let owner = self.caller.owner(op.lease.owner);
            self.on_queue(&op.lease.name, |queue, now| queue.renew(owner, op.ttl, now))
        }

        fn conclude(&self, op: Conclude) -> Reply<bool> {
            let owner = self.caller.owner(op.owner);
            self.on_queue(&op.queue, |queue, now| queue.conclude(owner, op.id, op.verdict, now))
        }

        fn edit(&self, queue: &str, id: u64, change: Change) -> Reply<bool> {
            self.on_queue(queue, |queue, now| queue.edit(id, change, now))
        }

        fn count(&self, queue: &str) -> Reply<QueueCounts> {
            self.on_queue(queue, |queue, now| queue.count(now))
        }

        fn names(&self) -> BoxFuture<'_, Result<Vec<String>>> {
            self.run(&self.memory.queues, |queues, _| Ok(queues.names()))
        }

        fn list_dead(&self, queue: &str, after: u64) -> Reply<Vec<Dead>> {
            self.on_queue(queue, |queue, _| queue.list_dead(after))
        }

        fn watch(&self, queue: &str) -> Subscription {
            self.memory.first_messages.subscribe(queue.to_owned())
        }
    }
}
