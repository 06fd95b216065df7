//! `distlock migrate`.

mod postgres {
    use distlock_tests::Postgres;

    use crate::command::Distlock;

    #[tokio::test]
    #[ignore = "it needs PostgreSQL"]
    async fn only_migrate_changes_the_schema() {
        let server = Postgres::start().await;
        let distlock = Distlock::at(&server.url());
        let sql = distlock.text(&["migrate", "--print"]).await;
        for command in ["locks", "keys", "queues"] {
            assert!(distlock.failure(1, &[command, "list"]).await.contains("distlock migrate"));
        }
        distlock.failure(1, &["doctor"]).await;
        assert_eq!(
            server.number("select count(*) from pg_namespace where nspname = 'distlock'").await,
            0
        );

        for _ in 0..2 {
            distlock.text(&["migrate"]).await;
        }
        assert_eq!(distlock.text(&["keys", "list"]).await, "no key has failed\n");
        server.execute("drop schema distlock cascade").await;
        server.execute(&sql).await;
        distlock.text(&["doctor"]).await;
    }
}
