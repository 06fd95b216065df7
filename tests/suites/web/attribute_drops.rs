//! When a function's parameters are dropped.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use distlock::{Error, ErrorKind, distributed_lock, idempotent};
use distlock_tests::{eventually, start};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::support::{Gate, memory};

type Done = Result<(), Error>;

/// The names of the guards that have been dropped, in order.
#[derive(Clone, Debug, Default)]
struct Drops(Arc<Mutex<String>>);

impl Drops {
    fn guard(&self, name: char) -> Guard {
        Guard { name, drops: self.clone() }
    }

    fn so_far(&self) -> String {
        self.0.lock().unwrap().clone()
    }
}

#[derive(Debug)]
struct Guard {
    name: char,
    drops: Drops,
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.drops.0.lock().unwrap().push(self.name);
    }
}

struct Job {
    id: u8,
    _guard: Guard,
}

/// Drops the caller in the middle of the body, and returns the order of the drops that follow.
async fn drops_after_leaving<F>(call: impl FnOnce(&Drops, Gate) -> F, count: usize) -> String
where
    F: Future<Output = Done> + Send + 'static,
{
    let (drops, gate) = (Drops::default(), Gate::default());
    let caller = start(memory().await.as_default(call(&drops, gate.clone())));
    gate.until_reached().await;
    caller.abort();
    assert!(caller.await.unwrap_err().is_cancelled());

    assert_eq!(drops.so_far(), "", "dropped under the body");
    gate.open();
    eventually("all are dropped", async || drops.so_far().len() == count).await;
    drops.so_far()
}

/// Each test compares functions that have these attributes with functions that have none.
macro_rules! compare {
    ($module:ident: $(#[$attribute:meta])+) => {
        mod $module {
            use super::*;

            compare!(@functions attributed $(#[$attribute])+);
            compare!(@functions ordinary);
            compare!(@tests parameters, method, boxed);
        }
    };
    (@tests $($call:ident),+) => {$(
        #[tokio::test]
        async fn $call() -> Done {
            let (drops, gate) = (Drops::default(), Gate::default());
            gate.open();
            ordinary::$call(&drops, gate).await?;
            let expected = drops.so_far();
            assert_eq!(drops_after_leaving(attributed::$call, expected.len()).await, expected);
            Ok(())
        }
    )+};
    (@functions $module:ident $(#[$attribute:meta])*) => {
        mod $module {
            use super::*;

            $(#[$attribute])*
            #[expect(clippy::too_many_arguments)]
            async fn of_every_form(
                used: Guard,
                _: Guard,
                _named: Guard,
                (_first, _second): (Guard, Guard),
                Job { mut id, _guard }: Job,
                key: u8,
                job: Job,
                #[allow(unused_variables)] marked: Guard,
                #[cfg(test)] _: Guard,
                #[cfg(not(test))] _absent: Guard,
                _: Box<dyn Send>,
                [_last_but_one, _last]: [Guard; 2],
                gate: Gate,
            ) -> Done {
                gate.pass().await;
                id += job.id;
                assert_eq!((used.name, id, key), ('a', 3, 1));
                Ok(())
            }

            pub fn parameters(drops: &Drops, gate: Gate) -> impl Future<Output = Done> + use<> {
                let [a, b, c, d, e, f, h, i, j, k, l, m] =
                    b"abcdefhijklm".map(|name| drops.guard(name.into()));
                let (f, h) = (Job { id: 1, _guard: f }, Job { id: 2, _guard: h });
                of_every_form(a, b, c, (d, e), f, 1, h, i, j, Box::new(k), [l, m], gate)
            }

            struct Worker(Guard);

            impl Worker {
                $(#[$attribute])*
                async fn method(self, _: Guard, _c: Guard, key: u8, gate: Gate) -> Done {
                    gate.pass().await;
                    self.check(key)
                }

                fn check(&self, key: u8) -> Done {
                    assert_eq!((self.0.name, key), ('a', 1));
                    Ok(())
                }
            }

            pub fn method(drops: &Drops, gate: Gate) -> impl Future<Output = Done> + use<> {
                Worker(drops.guard('a')).method(drops.guard('b'), drops.guard('c'), 1, gate)
            }

            #[async_trait]
            trait Work {
                async fn work(self, b: Guard, c: (Guard,), key: u8, gate: Gate) -> Done;
            }

            #[async_trait]
            impl Work for Worker {
                $(#[$attribute])*
                async fn work(self, _: Guard, (_c,): (Guard,), key: u8, gate: Gate) -> Done {
                    gate.pass().await;
                    self.check(key)
                }
            }

            pub fn boxed(drops: &Drops, gate: Gate) -> impl Future<Output = Done> + use<> {
                Worker(drops.guard('a')).work(drops.guard('b'), (drops.guard('c'),), 1, gate)
            }
        }
    };
}

compare!(locked: #[distributed_lock(key = "k")]);
compare!(detached: #[distributed_lock(key = "k", detach)]);
compare!(once: #[idempotent(key = "<key>", scope = "s")]);
compare!(stacked: #[idempotent(key = "<key>", scope = "s")] #[distributed_lock(key = "k")]);
compare!(two_locks: #[distributed_lock(key = "j")] #[idempotent(key = "<key>", scope = "s")] #[distributed_lock(key = "k")]);

#[tokio::test]
async fn instrument_still_sees_the_parameters_by_their_names() {
    #[tracing::instrument(skip(gate))]
    #[distributed_lock(key = "job_<id>")]
    async fn above(Job { id, _guard }: Job, gate: Gate) -> Done {
        gate.pass().await;
        Ok(())
    }

    #[distributed_lock(key = "job_<id>")]
    #[tracing::instrument(skip(gate), fields(job = id))]
    async fn below(_: Job, (id, gate): (u8, Gate)) -> Done {
        gate.pass().await;
        Ok(())
    }

    let job = |drops: &Drops| Job { id: 1, _guard: drops.guard('a') };
    drops_after_leaving(|drops, gate| above(job(drops), gate), 1).await;
    drops_after_leaving(|drops, gate| below(job(drops), (1, gate)), 1).await;
}

#[tokio::test]
async fn an_unnamed_permit_is_held_until_the_body_ends() {
    #[distributed_lock(key = "k")]
    async fn work(_: (OwnedSemaphorePermit, Arc<str>, Box<dyn Send>, Guard), gate: Gate) -> Done {
        gate.pass().await;
        Ok(())
    }

    let permit = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
    let call = |drops: &Drops, gate| work((permit, "".into(), Box::new(1), drops.guard('a')), gate);
    drops_after_leaving(call, 1).await;
}

#[tokio::test]
async fn a_reference_that_a_detached_body_does_not_use_stays_with_the_caller() -> Done {
    struct Till(u8);

    impl Till {
        #[distributed_lock(key = "<self.0>_<name>", detach)]
        async fn sell(&self, name: &str, _: &u8) -> Done {
            Ok(())
        }
    }

    memory().await.as_default(Till(1).sell(&String::from("tea"), &2)).await
}

#[tokio::test]
async fn on_error_keeps_what_it_uses() {
    struct Clerk(char);

    impl Clerk {
        #[distributed_lock(key = "k", on_error = |error| (self.0, Some(error.kind())))]
        async fn refused(self) -> (char, Option<ErrorKind>) {
            ('-', None)
        }
    }

    assert_eq!(Clerk('a').refused().await, ('a', Some(ErrorKind::Config)));
}
