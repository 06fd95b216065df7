//! URLs as providers and other drivers write them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use distlock::{Client, ClientBuilder, ErrorKind};
use distlock_tests::{
    PgBouncer, Port, Postgres, Proxy, assert_fails, capture_logs, is_taken, pass_through, secs,
};
use sqlx::{PgPool, Row};

use crate::support::{Outcome, Shop, book, once};

/// The URL itself, and the same as the `direct_url` beside a plain one.
fn both_ways(plain: &str, url: &str) -> [ClientBuilder; 2] {
    println!("{url}");
    [Client::builder(url), Client::builder(plain).direct_url(url)]
}

/// Checks that it is refused with `advice`, and that no secret is shown.
async fn assert_refused(builder: ClientBuilder, advice: &str) {
    let (outcome, logs) = capture_logs(builder.connect()).await;
    let shown = format!("{outcome:?} {logs:?}");
    assert!(!shown.contains("secret"), "{shown}");
    let message = assert_fails(outcome, ErrorKind::Config);
    assert!(message.contains(advice), "{message}");
}

/// It has a self-signed certificate, and turns away whoever comes without TLS.
async fn server_with_tls() -> Outcome<Postgres> {
    let mut server = Postgres::start().await;
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let directory: String = server.execute("show data_directory").await[0].get(0);
    let owner = fs::metadata(&directory)?.uid();
    for (name, text) in [
        ("server.crt", made.cert.pem()),
        ("server.key", made.signing_key.serialize_pem()),
        ("postgresql.auto.conf", "ssl = on".into()),
        ("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust".into()),
    ] {
        let path = format!("{directory}/{name}");
        fs::write(&path, text)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        chown(&path, Some(owner), None)?;
    }
    server.restart().await;
    Ok(server)
}

#[tokio::test]
async fn providers_urls_connect_in_silence() -> Outcome {
    let server = server_with_tls().await?;
    for query in [
        // Heroku
        "",
        "sslmode=require",
        // Neon
        "sslmode=require&channel_binding=require",
        // Supabase
        "sslmode=require&supa=base-pooler.x",
        "pgbouncer=true&connection_limit=1&workaround=supabase-pooler.vercel",
        // Prisma
        "schema=public&sslaccept=accept_invalid_certs&statement_cache_size=0",
        "connect_timeout=0&max_idle_connection_lifetime=0&pool_timeout=0&socket_timeout=0",
        "single_use_connections=true",
        // JDBC and libpq
        "ssl=true&ApplicationName=secret&prepareThreshold=0&currentSchema=public",
        "keepalives=1&target_session_attrs=read-write&gssencmode=disable&password=secret",
        "options=-c%20search_path%3D%22$user%22,public%20-c%20geqo%3Doff",
    ] {
        for builder in both_ways(&server.url(), &format!("{}?{query}", server.url())) {
            let (client, logs) = capture_logs(builder.connect()).await;
            assert!(logs.warnings().is_empty() && !logs.mention("secret"), "{logs:?}");
            pass_through(&client?, "name").await;
        }
    }
    // A wish for TLS does not weaken a mode that checks the certificate.
    for query in ["sslmode=verify-full&ssl=true", "sslrootcert=system"] {
        assert_refused(Client::builder(format!("{}?{query}", server.url())), "certificate").await;
    }
    Ok(())
}

#[tokio::test]
async fn a_wish_for_tls_never_gives_plain_text() {
    let server = Postgres::start().await;
    for query in [
        "ssl=true",
        "ssl",
        "sslMode=require",
        "sslMode=verify-full",
        "channel_binding=require",
        "ssl=true&sslmode=disable",
        "sslaccept=strict",
        "gssencmode=require",
    ] {
        for builder in both_ways(&server.url(), &format!("{}?{query}", server.url())) {
            assert_refused(builder, "TLS").await;
        }
    }
}

#[tokio::test]
async fn a_url_that_would_not_be_honoured_names_the_cause() {
    let port = Port::reserve();
    let (host, plain) = (port.address(), Postgres::url_at(port.address()));
    let rest = format!("app:secret@{host}/shop");
    for (url, cause) in [
        (format!("{plain}?sslpassword=secret"), "parameter 1"),
        (format!("{plain}?Password=secret"), "before the host"),
        (format!("{plain}?password=my&secret=1"), "parameter 2"),
        (format!("{plain}?password=my#secret"), "percent-encode"),
        (format!("{plain}?database=secret"), "path"),
        (format!("{plain}?service=secret"), "parameter 1"),
        (format!("{plain}?sslmode=secret"), "`sslmode`"),
        (format!("{plain}?connect_timeout=secret"), "seconds"),
        (format!("\"postgres://{rest}\""), "quotes"),
        (format!("psql 'postgres://{rest}'"), "quotes"),
        (format!("jdbc:postgresql://{host}/shop?password=secret"), "jdbc:"),
        (format!("postgresql+asyncpg://{rest}"), "driver"),
        (format!("host=127.0.0.1 port={} password=secret", host.port()), "name=value"),
        (format!("postgres://app:secret@{host},{host}/shop"), "several hosts"),
        (format!("{plain}?host=127.0.0.1,127.0.0.1"), "several hosts"),
        (format!("{plain}?host=127.0.0.1&host=127.0.0.1"), "several hosts"),
        (format!("postgress://{rest}"), "postgres://"),
    ] {
        for builder in both_ways(&plain, &url) {
            assert_refused(builder, cause).await;
        }
    }
}

#[tokio::test]
async fn another_schema_needs_a_prefix() -> Outcome {
    let shop = Shop::open().await?;
    let plain = shop.server.url();
    let _guard = shop.client.lock("name").acquire().await?;
    for query in [
        "schema=secret",
        "currentSchema=secret,public",
        "search_path=secret",
        "options=-c%20search_path%3Dsecret",
        "options=-cSEARCH_PATH=public,%5C%20secret",
        "options=--search-path=secret",
        "options[search_path]=secret",
    ] {
        let url = format!("{plain}?{query}");
        let mut builders = Vec::from(both_ways(&plain, &url));
        if query.starts_with("options") {
            builders.push(Client::builder(PgPool::connect_lazy(&url)?));
        }
        for builder in builders {
            assert_refused(builder.clone(), "\"distlock\" keeps").await;
            assert!(is_taken(&builder.clone().prefix("distlock").connect().await?, "name").await);
            assert!(!is_taken(&builder.prefix("staging").connect().await?, "name").await);
        }
    }
    Ok(())
}

#[tokio::test]
async fn transactions_use_the_urls_schema() -> Outcome {
    let shop = Shop::open().await?;
    let tables = r#"create schema "Test"; create table "Test".ledger (id bigserial, key text)"#;
    shop.server.execute(tables).await;
    for query in ["schema=Test", "currentSchema=%22Test%22,public"] {
        let builder = Client::builder(format!("{}?{query}", shop.server.url()));
        once(&builder.prefix("test").connect().await?, query).run(book()).await?;
    }
    assert_eq!(shop.server.number(r#"select count(*) from "Test".ledger"#).await, 2);
    assert_eq!(shop.rows().await, 0);
    Ok(())
}

#[tokio::test]
async fn a_schema_does_not_keep_locks_from_passing_a_pooler() -> Outcome {
    let server = Postgres::start().await;
    let pooler = PgBouncer::start(&server, 4).await;
    let url = format!("{}?pgbouncer=true&schema=staging", pooler.url());
    pass_through(&Client::builder(url).prefix("staging").connect().await?, "name").await;
    Ok(())
}

#[tokio::test]
async fn connect_timeout_waits_for_a_database_that_wakes() -> Outcome {
    let server = Postgres::start().await;
    let proxy = Proxy::start(server.address());
    let url = Postgres::url_at(proxy.address());
    proxy.silence();
    assert_fails(Client::connect(&url).await, ErrorKind::Unavailable);
    for builder in both_ways(&url, &format!("{url}?connect_timeout=15")) {
        proxy.silence();
        let wake = async {
            tokio::time::sleep(secs(3)).await;
            proxy.heal();
        };
        pass_through(&tokio::join!(builder.connect(), wake).0?, "name").await;
    }
    Ok(())
}
