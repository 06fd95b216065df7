//! The recipes for work that no request waits for.

mod rate_limit {
    recipe!("A rate limit");

    async fn look_up(_address: String) -> Result<(), distlock::Error> {
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn lets_ten_calls_a_second_through() -> Result<(), distlock::Error> {
        let client = distlock::TestStore::new().client().await;
        let started = tokio::time::Instant::now();
        for _ in 0..31 {
            client.as_default(geocode("Oslo".into())).await?;
        }
        assert_eq!(started.elapsed().as_secs(), 3);
        Ok(())
    }
}

mod periodic_job {
    use std::sync::Mutex;

    recipe!("A job once a period");

    static TICKS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

    async fn report(tick: u64) -> Result<(), distlock::Error> {
        TICKS.lock().unwrap().push(tick);
        Ok(())
    }

    #[tokio::test]
    async fn runs_each_tick_once_between_two_copies() -> Result<(), distlock::Error> {
        let client = Client::connect("memory://").await?;
        let has_five = async || TICKS.lock().unwrap().len() >= 5;
        tokio::select! {
            _ = async { tokio::join!(report_every(&client, 20), report_every(&client, 20)) } => {}
            () = distlock_tests::eventually("five ticks have run", has_five) => {}
        }
        assert!(TICKS.lock().unwrap().windows(2).all(|pair| pair[1] == pair[0] + 1));
        Ok(())
    }
}

mod leader {
    use std::sync::atomic::{AtomicU32, Ordering};

    recipe!("A leader");

    static TERMS: AtomicU32 = AtomicU32::new(0);

    /// Its second term ends at once.
    async fn lead() {
        if TERMS.fetch_add(1, Ordering::SeqCst) == 0 {
            std::future::pending().await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn stands_again_after_an_outage() -> Result<(), Error> {
        let store = distlock::TestStore::new();
        let client = store.client().await;
        let outage = async {
            for is_available in [false, true] {
                tokio::time::sleep(Duration::from_secs(30)).await;
                store.set_available(is_available);
            }
        };
        tokio::join!(stand_for_leader(&client), outage).0?;
        assert_eq!(TERMS.load(Ordering::SeqCst), 2);
        Ok(())
    }
}

mod shutdown {
    use std::sync::LazyLock;

    recipe!("Graceful shutdown");

    static STOP: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

    async fn fulfil(_order: distlock::Received<u64>) -> anyhow::Result<()> {
        STOP.cancel();
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(())
    }

    #[tokio::test]
    async fn finishes_the_message_in_hand() -> anyhow::Result<()> {
        let store = distlock::TestStore::new();
        let orders = store.client().await.queue::<u64>("orders");
        orders.send(&7).await?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        serve(store.client().await, listener, Router::new(), STOP.clone()).await?;
        assert_eq!(orders.counts().await?, Default::default());
        Ok(())
    }
}

mod blocking {
    recipe!("Blocking work under a lock");

    #[tokio::test]
    async fn gives_its_threads_result() -> anyhow::Result<()> {
        let client = distlock::Client::connect("memory://").await?;
        assert_eq!(client.as_default(render(7)).await?, "report 7");
        Ok(())
    }
}
