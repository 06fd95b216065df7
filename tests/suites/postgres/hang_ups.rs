//! The last coupon's buyer goes away while its INSERT is on its way, and no option is set.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::routing::post;
use distlock::{Client, ErrorKind, distributed_lock};
use distlock_tests::{assert_fails, millis, secs, soon};
use sqlx::{PgPool, PgTransaction};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use crate::support::{Outcome, Shop};

/// There is one coupon, and a sale is a row in the ledger.
async fn sell(pool: &PgPool) -> Result<(), StatusCode> {
    let failed = |_| StatusCode::INTERNAL_SERVER_ERROR;
    let count = sqlx::query_scalar("select count(*) from ledger");
    let sold: i64 = count.fetch_one(pool).await.map_err(failed)?;
    if sold > 0 {
        return Err(StatusCode::GONE);
    }
    // In one message. A statement that is prepared first would be held back before it was sent.
    sqlx::raw_sql("insert into ledger default values").execute(pool).await.map_err(failed)?;
    Ok(())
}

#[distributed_lock(key = "coupon_<id>", ttl = "10s")]
async fn claim(Path(id): Path<u64>, State(pool): State<PgPool>) -> Result<String, StatusCode> {
    sell(&pool).await?;
    Ok(format!("coupon {id} is yours"))
}

/// Until this transaction ends, the ledger can be read, and an INSERT waits in the server.
async fn hold_back_inserts(pool: &PgPool) -> Outcome<PgTransaction<'static>> {
    let mut obstacle = pool.begin().await?;
    sqlx::raw_sql("lock table ledger in share mode").execute(&mut *obstacle).await?;
    Ok(obstacle)
}

/// Serves `claim`. The token is cancelled when the server has dropped a request, or answered one.
async fn serve(client: Client, pool: PgPool) -> Outcome<(SocketAddr, CancellationToken)> {
    let request_ended = CancellationToken::new();
    let token = request_ended.clone();
    let watch = middleware::from_fn(move |request: Request, next: Next| {
        let (client, guard) = (client.clone(), token.clone().drop_guard());
        async move {
            let _guard = guard;
            client.as_default(next.run(request)).await
        }
    });
    let routes = Router::new().route("/coupons/{id}", post(claim)).layer(watch).with_state(pool);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok((address, request_ended))
}

async fn call(server: SocketAddr) -> Outcome<TcpStream> {
    let mut socket = TcpStream::connect(server).await?;
    socket.write_all(b"POST /coupons/1 HTTP/1.0\r\n\r\n").await?;
    Ok(socket)
}

#[tokio::test]
async fn a_handler_whose_caller_hangs_up_keeps_its_lock_until_its_write_has_landed() -> Outcome {
    let shop = Shop::open().await?;
    let (pool, rival) = (shop.server.pool().await, Client::connect(shop.server.url()).await?);
    let (server, request_ended) = serve(shop.client.clone(), pool.clone()).await?;
    let obstacle = hold_back_inserts(&pool).await?;

    let first = call(server).await?;
    shop.until_backend("relation").await;
    drop(first);
    soon("the server drops the request", request_ended.cancelled()).await;

    // For longer than the second that the lock of dropped work would get.
    assert_fails(rival.lock("coupon_1").wait(secs(2)).acquire().await, ErrorKind::Busy);
    let mut second = call(server).await?;
    obstacle.rollback().await?;

    let mut answer = String::new();
    soon("the second caller is answered", second.read_to_string(&mut answer)).await?;
    assert!(answer.starts_with("HTTP/1.0 410 Gone"), "{answer}");
    assert_eq!(shop.rows().await, 1);
    Ok(())
}

#[tokio::test]
async fn work_that_a_select_drops_keeps_its_lock_while_its_write_lands() -> Outcome {
    let shop = Shop::open().await?;
    let (pool, rival) = (shop.server.pool().await, Client::connect(shop.server.url()).await?);
    let obstacle = hold_back_inserts(&pool).await?;

    let coupon = shop.client.lock("coupon_1");
    tokio::select! {
        sale = coupon.run(sell(&pool)) => panic!("the INSERT was not held back: {sale:?}"),
        () = shop.until_backend("relation") => {}
    }

    // Briefly, because the INSERT has to land within the second that the lock stays taken.
    assert_fails(rival.lock("coupon_1").wait(millis(200)).acquire().await, ErrorKind::Busy);
    obstacle.rollback().await?;

    assert_eq!(rival.lock("coupon_1").run(sell(&pool)).await?, Err(StatusCode::GONE));
    assert_eq!(shop.rows().await, 1);
    Ok(())
}
