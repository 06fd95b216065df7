//! P8: the rights that an administrator really gives, and work that changes its role.

use distlock::{Client, ErrorKind};
use distlock_tests::{Postgres, Proxy, assert_fails, soon};
use sqlx::postgres::PgPoolOptions;

use crate::support::{
    Outcome, Shop, assert_refused, book, execute, leave_overdue, manuals_grants, once, url_of,
    use_every_part,
};

/// A client that may become `tenant`, who has no rights on the schema distlock. A commit that adds to
/// the ledger fails under any other role.
async fn client_with_tenant(shop: &Shop) -> Outcome<Client> {
    let url = shop.add_app().await;
    let tenant = "
        create role tenant;
        grant tenant to app;
        grant all on ledger, ledger_id_seq to tenant;
        create function check_role() returns trigger language plpgsql as $$ begin
            assert current_user = 'tenant', 'a deferred trigger ran as ' || current_user;
            return null;
        end $$;
        create constraint trigger check_role after insert on ledger initially deferred
            for each row execute function check_role()";
    shop.server.execute(tenant).await;
    Ok(Client::connect(url).await?)
}

async fn current_role() -> Outcome<String> {
    let mut tx = distlock::transaction().await?;
    Ok(sqlx::query_scalar("select current_user::text").fetch_one(&mut *tx).await?)
}

#[tokio::test]
async fn work_that_sets_its_role_commits_as_that_role() -> Outcome {
    let shop = Shop::open().await?;
    let client = client_with_tenant(&shop).await?;
    let work = async || {
        execute("set local role tenant").await?;
        book().await
    };
    for _ in 0..2 {
        assert_eq!(once(&client, "key").run(work()).await?, 1);
    }
    assert_eq!(shop.rows().await, 1);
    assert_eq!(once(&client, "next").run(current_role()).await?, "app");
    Ok(())
}

#[tokio::test]
async fn work_keeps_the_role_that_it_set_through_a_lock_and_a_send() -> Outcome {
    let shop = Shop::open().await?;
    let client = client_with_tenant(&shop).await?;
    let queue = client.queue::<u8>("receipts");
    let work = async {
        execute("set local role tenant").await?;
        assert_eq!(client.lock("name").run(current_role()).await??, "tenant");
        queue.within(&mut *distlock::transaction().await?).send(&1).await?;
        assert_eq!(current_role().await?, "tenant");
        book().await
    };
    once(&client, "key").run(work).await?;
    assert_eq!((shop.rows().await, queue.counts().await?.ready), (1, 1));
    Ok(())
}

#[tokio::test]
async fn work_that_makes_its_transaction_read_only_is_told_so() -> Outcome {
    let shop = Shop::open().await?;
    let outcome = once(&shop.client, "key").run(execute("set transaction read only")).await;
    let message = assert_refused(outcome, ErrorKind::Config);
    assert!(message.contains("read only"), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_role_that_owns_only_the_schema_migrates_it() -> Outcome {
    let server = Postgres::start().await;
    let schema = "create role app login password 'right'; create schema distlock authorization app";
    server.execute(schema).await;
    use_every_part(&Client::connect(url_of(&server, "app")).await?, "name").await
}

#[tokio::test]
async fn a_lack_of_execute_is_named_at_connect_and_the_manuals_grants_mend_it() -> Outcome {
    let shop = Shop::open().await?;
    let url = shop.add_app().await;
    shop.server.execute("revoke execute on all routines in schema distlock from public, app").await;
    let message = assert_fails(Client::connect(&url).await, ErrorKind::Config);
    assert!(message.contains("grant execute on all routines in schema distlock"), "{message}");
    for grant in manuals_grants() {
        shop.server.execute(grant).await;
    }
    use_every_part(&Client::connect(url).await?, "name").await
}

#[tokio::test]
async fn row_level_security_on_a_table_of_distlock_is_refused_at_connect() -> Outcome {
    let shop = Shop::open().await?;
    let url = shop.add_app().await;
    for table in ["results", "messages", "migrations"] {
        let alter = |verb| format!("alter table distlock.{table} {verb} row level security");
        shop.server.execute(&alter("enable")).await;
        assert_fails(Client::connect(&url).await, ErrorKind::Config);
        shop.server.execute(&alter("disable")).await;
    }
    use_every_part(&Client::connect(url).await?, "name").await
}

/// `login` has no rights until it becomes `owner`.
const LOGIN_AND_OWNER: &str = "
    create role owner;
    create role login login noinherit password 'right' in role owner;
    grant create on database postgres to owner;
    create table ledger (id bigserial, key text);
    alter table ledger owner to owner";

#[tokio::test]
async fn a_pool_that_sets_its_role_can_migrate_and_connect() -> Outcome {
    let server = Postgres::start().await;
    server.execute(LOGIN_AND_OWNER).await;
    let options = PgPoolOptions::new().after_connect(|connection, _| {
        Box::pin(async { sqlx::raw_sql("set role owner").execute(connection).await.map(drop) })
    });
    let pool = options.connect(&url_of(&server, "login")).await?;
    distlock::postgres::migrate(&pool).await?;
    use_every_part(&Client::connect(pool).await?, "name").await
}

#[tokio::test]
async fn a_login_that_becomes_another_role_ends_its_own_overdue_transaction() -> Outcome {
    let server = Postgres::start().await;
    server.execute(LOGIN_AND_OWNER).await;
    server.execute("alter role login set role = owner").await;
    let (client, proxy) =
        (Client::connect(url_of(&server, "login")).await?, Proxy::start(server.address()));
    let url = format!("postgres://login:right@{}/postgres", proxy.address());
    let cut_off = Client::connect(url).await?;
    leave_overdue(&cut_off, &proxy, "key").await;

    soon("the retry runs", once(&client, "key").wait_forever().run(book())).await?;
    assert_eq!(server.number("select count(*) from ledger").await, 1);
    Ok(())
}
