//! The schema: its migrations, the manual's list of it, and its sweep.

use distlock::Client;
use distlock_tests::{Postgres, millis, pass_through};
use futures_util::future::try_join_all;
use sqlx::Row;

use crate::support::{Outcome, Shop};

#[tokio::test]
async fn many_processes_can_start_at_once_whatever_the_default_isolation() -> Outcome {
    let server = Postgres::start_with(&["default_transaction_isolation=serializable"]).await;
    let connect = |_| Client::builder(server.url()).timeout(distlock_tests::PATIENCE).connect();
    let clients = try_join_all((0..12).map(connect)).await?;
    let take = async |client: &Client| client.lock("name").wait_forever().run(async {}).await;
    try_join_all(clients.iter().cycle().take(100).map(take)).await?;
    let conflicts = "select xact_rollback from pg_stat_database where datname = 'postgres'";
    assert_eq!(server.number(conflicts).await, 0);
    Ok(())
}

#[tokio::test]
async fn a_tool_of_ones_own_can_apply_the_files_which_make_the_manuals_tables() -> Outcome {
    let server = Postgres::start().await;
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../distlock/migrations");
    let mut files =
        std::fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect::<Outcome<Vec<_>>>()?;
    files.sort();
    for file in &files {
        server.execute(&std::fs::read_to_string(file)?).await;
    }
    pass_through(&Client::connect(server.url()).await?, "name").await;

    let describe = "
        select format('| `%s` | %s |', table_name, string_agg(column_name, ', ' order by ordinal_position))
        from information_schema.columns where table_schema = 'distlock' group by table_name";
    let tables = server.execute(describe).await;
    assert!(!tables.is_empty());
    for table in tables.iter().map(|row| row.get::<&str, _>(0)) {
        assert!(
            include_str!("../../../docs/formats.md").contains(table),
            "the manual lacks {table}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_sweep_is_bounded_spares_what_lives_and_lets_no_token_fall() -> Outcome {
    let shop = Shop::open().await?;
    let (client, server) = (&shop.client, &shop.server);
    let record = async |key: u32| {
        let once = client.idempotent("scope", key.to_string());
        let once = if key == 0 { once } else { once.retain(millis(1)) };
        once.run(async { Outcome::Ok(()) }).await
    };
    try_join_all((0..1500).map(record)).await?;
    client.queue("queue").send(&1).await?;
    pass_through(client, "name").await;
    let guard = client.lock("held").ttl(distlock_tests::secs(3600)).acquire().await?;
    // As if the clock had since been set back.
    server.execute("update distlock.holders set token = 4e15 where name = 'name'").await;

    let sweep = async |table: &str| {
        let reply = format!("distlock.sweep_table('{table}', distlock.clock() + 100000000)");
        server.number(&format!("select (state = 'more')::int::bigint from {reply}")).await
    };
    for (has_more, results) in [(1, 500), (0, 1)] {
        assert_eq!(sweep("results").await, has_more);
        assert_eq!(server.number("select count(*) from distlock.results").await, results);
    }
    assert_eq!([sweep("holders").await, sweep("receipts").await], [0, 0]);
    for (table, rows) in [("holders", 1), ("receipts", 0), ("messages", 1)] {
        assert_eq!(server.number(&format!("select count(*) from distlock.{table}")).await, rows);
    }
    assert!(client.lock("name").acquire().await?.token() > 4_000_000_000_000_000);
    Ok(guard.release().await?)
}
