//! When a function's parameters are dropped.

use std::fmt::Debug;
use std::rc::Rc;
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
            async fn of_every_form<T: Send + 'static>(
                used: Guard,
                _: Guard,
                _named: Guard,
                (_first, _): (Guard, Guard),
                Job { mut id, .. }: Job,
                Guard { name, .. }: Guard,
                job: Job,
                #[allow(unused_variables)] marked: Guard,
                #[cfg(test)] _: Guard,
                #[cfg(not(test))] (_absent, _): (Guard, Guard),
                _: T,
                [_, _last]: [Guard; 2],
                gate: Gate,
            ) -> Done {
                gate.pass().await;
                id += job.id;
                assert_eq!((used.name, id, name), ('a', 3, 'g'));
                Ok(())
            }

            pub fn parameters(drops: &Drops, gate: Gate) -> impl Future<Output = Done> + use<> {
                let [a, b, c, d, e, f, g, h, i, j, k, l, m] =
                    b"abcdefghijklm".map(|name| drops.guard(name.into()));
                let (f, h) = (Job { id: 1, _guard: f }, Job { id: 2, _guard: h });
                of_every_form(a, b, c, (d, e), f, g, h, i, j, k, [l, m], gate)
            }

            struct Worker(Guard);

            impl Worker {
                $(#[$attribute])*
                async fn method(self, _b: Guard, _c: Guard, gate: Gate) -> Done {
                    gate.pass().await;
                    self.check()
                }

                fn check(&self) -> Done {
                    assert_eq!(self.0.name, 'a');
                    Ok(())
                }
            }

            pub fn method(drops: &Drops, gate: Gate) -> impl Future<Output = Done> + use<> {
                Worker(drops.guard('a')).method(drops.guard('b'), drops.guard('c'), gate)
            }

            #[async_trait]
            trait Work {
                async fn work(self, b: Guard, c: Guard, gate: Gate) -> Done;
            }

            #[async_trait]
            impl Work for Worker {
                $(#[$attribute])*
                async fn work(self, _b: Guard, _c: Guard, gate: Gate) -> Done {
                    gate.pass().await;
                    self.check()
                }
            }

            pub fn boxed(drops: &Drops, gate: Gate) -> impl Future<Output = Done> + use<> {
                Worker(drops.guard('a')).work(drops.guard('b'), drops.guard('c'), gate)
            }
        }
    };
}

compare!(locked: #[distributed_lock(key = "k", detach)]);
compare!(once: #[idempotent(key = "k", detach)]);
compare!(stacked: #[idempotent(key = "k")] #[distributed_lock(key = "k", detach)]);
compare!(once_outside: #[distributed_lock(key = "k")] #[idempotent(key = "k", detach)]);

#[tokio::test]
async fn instrument_still_sees_the_parameters_by_their_names() {
    #[tracing::instrument(skip(gate))]
    #[distributed_lock(key = "job_<id>", detach)]
    async fn above(Job { id, .. }: Job, gate: Gate) -> Done {
        gate.pass().await;
        Ok(())
    }

    #[distributed_lock(key = "job_<id>", detach)]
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
    #[distributed_lock(key = "k", detach)]
    async fn work(_: (OwnedSemaphorePermit, Arc<str>, Box<dyn Send>, Guard), gate: Gate) -> Done {
        gate.pass().await;
        Ok(())
    }

    let permit = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
    let call = |drops: &Drops, gate| work((permit, "".into(), Box::new(1), drops.guard('a')), gate);
    drops_after_leaving(call, 1).await;
}

#[tokio::test]
async fn an_unused_parameter_that_cannot_follow_the_body_stays_with_the_caller() -> Done {
    #[idempotent(key = "<name>_<id>")]
    #[distributed_lock(key = "<name>_<id>", detach)]
    async fn stacked(name: u8, (id, _): (u8, Rc<u8>), _: &str, _: Option<&str>) -> Done {
        Ok(())
    }

    #[distributed_lock(key = "<name>", detach)]
    async fn generic<T: Send>(name: &str, _: T, _: impl Debug + Send, _: Vec<T>) -> Done {
        Ok(())
    }

    struct Local(u8);

    impl Local {
        #[distributed_lock(key = "<self.0>_<name>", detach)]
        async fn shared(self: Rc<Self>, #[cfg(test)] name: Rc<str>) -> Done {
            Ok(())
        }
    }

    #[async_trait]
    trait Provided: Send + Sync {
        #[distributed_lock(key = "k", detach)]
        async fn provided(self: Arc<Self>, _: Option<&str>, (_a, _): (&str, u8)) -> Done {
            Ok(())
        }
    }
    impl Provided for Local {}

    let (client, text) = (memory().await, String::from("text"));
    let calls = async {
        stacked(1, (2, Rc::new(3)), &text, Some(&text)).await?;
        generic(&text, &text, &text, Vec::new()).await?;
        Rc::new(Local(1)).shared("name".into()).await?;
        Arc::new(Local(1)).provided(Some(&text), (&text, 1)).await
    };
    client.as_default(calls).await
}

#[tokio::test]
async fn on_error_keeps_what_it_uses() {
    struct Clerk(char);

    impl Clerk {
        #[distributed_lock(key = "k", detach, on_error = |error| (self.0, Some(error.kind())))]
        async fn refused(self) -> (char, Option<ErrorKind>) {
            ('-', None)
        }
    }

    assert_eq!(Clerk('a').refused().await, ('a', Some(ErrorKind::Config)));
}

#[tokio::test]
async fn without_detach_the_used_go_last_to_first_and_the_unused_outlive_the_lock() -> Done {
    #[idempotent(key = "k")]
    #[distributed_lock(key = "k")]
    async fn work(_: Guard, _b: Guard, c: Guard, d: Guard) -> Done {
        assert_ne!(format!("{c:?}"), format!("{d:?}"));
        assert_eq!(c.drops.so_far(), "");
        Ok(())
    }

    let drops = Drops::default();
    let [a, b, c, d] = ['a', 'b', 'c', 'd'].map(|name| drops.guard(name));
    memory().await.as_default(work(a, b, c, d)).await?;
    assert_eq!(drops.so_far(), "dcba");
    Ok(())
}
