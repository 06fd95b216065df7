//! The recipes for work that must happen once.

mod checkout {
    recipe!("A checkout");

    static POSTED: std::sync::Mutex<Vec<&str>> = std::sync::Mutex::new(Vec::new());

    async fn post(path: &'static str, _key: String, _cents: u64) -> Outcome {
        POSTED.lock().unwrap().push(path);
        if path == "parcels" { Err("no route".into()) } else { Ok(()) }
    }

    #[tokio::test]
    async fn refunds_what_cannot_be_shipped_in_its_last_attempt() -> Outcome {
        let client = distlock::Client::connect("memory://").await?;
        let checkouts = client.workflow("checkout", checkout).max_attempts(1);
        assert_eq!(checkouts.run("order-7", &4200).await?, "refunded");
        assert_eq!(*POSTED.lock().unwrap(), ["cards/charge", "parcels", "cards/refund"]);
        Ok(())
    }
}

mod webhook {
    recipe!("A webhook");

    static DONE: std::sync::Mutex<Vec<&str>> = std::sync::Mutex::new(Vec::new());

    /// Fails the first time.
    async fn ship(_order: u64, _key: String) -> Result<(), Error> {
        let mut done = DONE.lock().unwrap();
        done.push("ship");
        if done.len() == 1 { Err(Error::from_kind(distlock::ErrorKind::Busy)) } else { Ok(()) }
    }

    async fn send_receipt(_order: u64) -> Result<(), Error> {
        DONE.lock().unwrap().push("mail");
        Ok(())
    }

    #[tokio::test]
    async fn is_resumed_by_a_repeat_and_then_replayed() -> Result<(), Error> {
        let client = distlock::Client::connect("memory://").await?;
        let deliver = || client.as_default(on_payment("evt_1".into(), 7));
        deliver().await.unwrap_err();
        deliver().await?;
        deliver().await?;
        assert_eq!(*DONE.lock().unwrap(), ["ship", "ship", "mail"]);
        Ok(())
    }
}

mod repository {
    recipe!("A repository layer");

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn postgres() -> Outcome {
        let server = distlock_tests::Postgres::start().await;
        server.execute("create table orders (id bigserial, cents bigint)").await;
        test_place_order(distlock::Client::connect(server.url()).await?).await?;
        assert_eq!(server.number("select count(*) from orders").await, 0);
        Ok(())
    }
}

mod cache {
    use std::sync::atomic::{AtomicU32, Ordering};

    recipe!("A cache that is rebuilt once");

    static REBUILDS: AtomicU32 = AtomicU32::new(0);

    async fn rebuild() -> Result<Vec<u32>, Error> {
        REBUILDS.fetch_add(1, Ordering::SeqCst);
        tokio::time::sleep(Duration::from_secs(3)).await;
        Ok(vec![42])
    }

    #[tokio::test(start_paused = true)]
    async fn is_rebuilt_once_and_outlasts_the_store() -> Result<(), Error> {
        let store = distlock::TestStore::new();
        let client = store.client().await;
        futures_util::future::try_join_all((0..20).map(|_| prices(&client))).await?;
        assert_eq!(REBUILDS.load(Ordering::SeqCst), 1);
        store.set_available(false);
        assert_eq!(prices(&client).await?, [42]);
        Ok(())
    }
}
