//! P8: migrations that are repeated, restored from a dump, or ahead of this release.

use std::fs;

use distlock::{Client, ErrorKind};
use distlock_tests::{Postgres, assert_fails};
use sqlx::{AssertSqlSafe, Row, raw_sql};

use crate::support::{MANUAL, Outcome, Shop, book, manuals_grants, once, use_every_part};

/// The text of each file, in order.
fn files() -> Outcome<Vec<String>> {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../distlock/migrations"))?;
    let mut paths = folder.map(|file| Ok(file?.path())).collect::<Outcome<Vec<_>>>()?;
    paths.sort();
    paths.iter().map(|path| Ok(fs::read_to_string(path)?)).collect()
}

async fn seed_rows(server: &Postgres) -> Vec<String> {
    let seeds = "
        select 'floor ' || of from distlock.floors
        union all select 'migration ' || version from distlock.migrations order by 1";
    server.execute(seeds).await.iter().map(|row| row.get(0)).collect()
}

#[tokio::test]
async fn a_database_from_a_dump_of_the_schema_gets_its_seed_rows_back() -> Outcome {
    let (shop, copy) = (Shop::open().await?, Postgres::start().await);
    copy.execute(&shop.server.dump_schema()).await;
    assert!(seed_rows(&copy).await.is_empty());
    use_every_part(&Client::connect(copy.url()).await?, "name").await?;
    assert_eq!(seed_rows(&copy).await, seed_rows(&shop.server).await);
    Ok(())
}

#[tokio::test]
async fn the_files_can_be_applied_again_and_keep_the_data() -> Outcome {
    let shop = Shop::open().await?;
    let seeds = seed_rows(&shop.server).await;
    once(&shop.client, "key").run(book()).await?;
    shop.client.queue("kept").send(&1).await?;
    let pool = shop.server.pool().await;
    for file in files()? {
        raw_sql(AssertSqlSafe(file)).execute(&pool).await?;
    }
    assert_eq!(seed_rows(&shop.server).await, seeds);
    let restarted = Client::connect(shop.server.url()).await?;
    for (client, name) in [(&shop.client, "running"), (&restarted, "restarted")] {
        assert_eq!(once(client, "key").run(book()).await?, 1);
        assert_eq!(client.queue::<u8>("kept").counts().await?.ready, 1);
        use_every_part(client, name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_files_can_be_joined_into_a_migration_of_ones_own_as_the_manual_says() -> Outcome {
    let server = Postgres::start().await;
    let (pool, joined) = (server.pool().await, files()?.concat());
    // The second is the user's next migration, after an upgrade of distlock.
    for name in ["first", "second"] {
        let mut tx = pool.begin().await?;
        raw_sql(AssertSqlSafe(joined.as_str())).execute(&mut *tx).await?;
        tx.commit().await?;
        use_every_part(&Client::connect(server.url()).await?, name).await?;
    }
    assert!(MANUAL.contains("sqlx migrate"), "the manual gives no way beside `sqlx migrate`");
    Ok(())
}

#[tokio::test]
async fn a_schema_that_has_only_gained_things_is_accepted() -> Outcome {
    let shop = Shop::open().await?;
    let url = shop.add_app().await;
    let later_release = "
        create function distlock.version_99() returns void language sql as '';
        create table distlock.novelties (id bigint)";
    shop.server.execute(later_release).await;
    use_every_part(&Client::connect(&url).await?, "name").await?;

    shop.server.execute("insert into distlock.migrations values (6)").await;
    assert_fails(Client::connect(url).await, ErrorKind::Config);
    Ok(())
}

#[tokio::test]
async fn a_role_with_the_grants_of_schema_5_may_use_every_later_table() -> Outcome {
    let server = Postgres::start().await;
    server.execute(&files()?[..5].concat()).await;
    server.execute("create role \"the app\"").await;
    for grant in manuals_grants() {
        server.execute(&grant.replace(" app;", " \"the app\"")).await;
    }
    distlock::postgres::migrate(&server.pool().await).await?;
    let lacking = "
        select count(*) from pg_class, unnest(array['select', 'insert', 'update', 'delete']) as privilege
        where relnamespace = 'distlock'::regnamespace and relkind = 'r'
            and not has_table_privilege('the app', oid, privilege)";
    assert_eq!(server.number(lacking).await, 0);
    Ok(())
}
