//! Functions that compile with the release, and have a parameter that a body cannot take along.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use distlock::{Client, Error, distributed_lock, idempotent};

type Done = Result<(), Error>;

async fn run(calls: impl Future<Output = Done>) -> Done {
    Client::connect("memory://").await?.as_default(calls).await
}

#[tokio::test]
async fn a_receiver_may_borrow_through_its_impl() -> Done {
    struct View<'a>(u8, #[expect(dead_code)] &'a str);

    impl View<'_> {
        #[distributed_lock(key = "<self.0>", detach)]
        async fn unused(self) -> Done {
            Ok(())
        }

        #[idempotent(key = "k", detach)]
        async fn shared(self: Arc<Self>) -> Done {
            Ok(())
        }

        #[distributed_lock(key = "k", detach)]
        async fn partly_used(self) -> Done {
            assert_eq!(self.0, 1);
            Ok(())
        }
    }

    let text = String::from("text");
    run(View(1, &text).unused()).await?;
    run(Arc::new(View(1, &text)).shared()).await?;
    run(View(1, &text).partly_used()).await
}

#[tokio::test]
async fn an_unused_parameter_may_borrow_through_its_impl() -> Done {
    struct Service<T, Request>(T, Request);

    impl<T: Send + Sync, Request: Send + Sync> Service<T, Request> {
        #[distributed_lock(key = "k", detach)]
        async fn method(&self, _: T, _: Arc<Request>, #[allow(unused)] marked: Request) -> Done {
            Ok(())
        }

        #[idempotent(key = "k")]
        #[distributed_lock(key = "k", detach)]
        async fn associated(_: Arc<T>, _: Request, (_id, _): (u8, Arc<Request>)) -> Done {
            Ok(())
        }

        #[distributed_lock(key = "k", detach)]
        async fn of_self(_: Arc<Self>) -> Done {
            Ok(())
        }
    }

    #[async_trait]
    trait Handle<Request> {
        async fn handle(&self, request: Request, pair: (Request, u8)) -> Done;
    }

    #[async_trait]
    impl<T: Sync, Request: Send + Sync> Handle<Request> for Service<T, Request> {
        #[distributed_lock(key = "k", detach)]
        async fn handle(&self, _: Request, (_request, _): (Request, u8)) -> Done {
            Ok(())
        }
    }

    let text = &String::from("text");
    let service = Service(text, text);
    run(service.method(text, Arc::new(text), text)).await?;
    run(service.handle(text, (text, 1))).await?;
    run(Service::associated(Arc::new(text), text, (1, Arc::new(text)))).await?;
    run(Service::of_self(Arc::new(service))).await
}

#[tokio::test]
async fn the_unused_part_of_a_parameter_need_not_be_send() -> Done {
    struct Local(u8, #[expect(dead_code)] Rc<u8>);

    impl Local {
        #[idempotent(key = "k")]
        #[distributed_lock(key = "k", detach)]
        async fn partly_used(self, #[cfg(test)] other: Local) -> Done {
            assert_eq!(self.0 + other.0, 3);
            Ok(())
        }
    }

    #[distributed_lock(key = "k", detach)]
    async fn marked(#[cfg(test)] local: Local) -> Done {
        assert_eq!(local.0, 1);
        Ok(())
    }

    run(Local(1, Rc::new(0)).partly_used(Local(2, Rc::new(0)))).await?;
    run(marked(Local(1, Rc::new(0)))).await
}

#[tokio::test]
async fn an_option_may_consume_a_parameter() -> Done {
    struct Patience(Duration);

    impl Patience {
        fn into_wait(self) -> Duration {
            self.0
        }

        #[distributed_lock(key = "k", detach, wait = self.into_wait())]
        async fn receiver(self) -> Done {
            Ok(())
        }
    }

    #[distributed_lock(key = "k", detach, wait = patience.into_wait())]
    async fn marked(#[cfg(test)] patience: Patience) -> Done {
        Ok(())
    }

    #[distributed_lock(key = "k", wait = patience.into_wait())]
    async fn shadowed(patience: Patience) -> Done {
        let patience = 1;
        assert_eq!(patience, 1);
        Ok(())
    }

    run(Patience(Duration::ZERO).receiver()).await?;
    run(marked(Patience(Duration::ZERO))).await?;
    run(shadowed(Patience(Duration::ZERO))).await
}
