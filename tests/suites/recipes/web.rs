//! The recipes for handlers and their servers.

mod test_server {
    use tower::ServiceExt;

    recipe!("A test server with its own client");

    #[distlock::distributed_lock(key = "name")]
    async fn handler() -> Result<(), distlock::Error> {
        Ok(())
    }

    #[tokio::test]
    async fn gives_the_client_to_a_spawned_request() -> anyhow::Result<()> {
        let client = distlock::TestStore::new().client().await;
        let routes = with_client(Router::new().fallback(handler), client);
        let request = Request::new(axum::body::Body::empty());
        assert_eq!(tokio::spawn(routes.oneshot(request)).await??.status(), 200);
        Ok(())
    }
}

mod validation {
    use distlock_tower::{IdempotencyLayer, Scope};
    use tower::ServiceExt;

    recipe!("Correcting a request that failed validation");

    #[tokio::test]
    async fn takes_the_corrected_request_under_the_same_key() -> anyhow::Result<()> {
        let client = distlock::Client::connect("memory://").await?;
        let once = IdempotencyLayer::new(client, Scope::global());
        let routes = axum::Router::new().fallback(pay).layer(once);
        for (body, status) in [("0", 400), ("5", 201)] {
            let request = axum::http::Request::post("/")
                .header("idempotency-key", "a")
                .header("content-type", "application/json")
                .body(body.to_owned())?;
            assert_eq!(routes.clone().oneshot(request).await?.status(), status);
        }
        Ok(())
    }
}

mod error_json {
    recipe!("Your own error JSON");

    #[test]
    fn has_the_status_and_the_delay() {
        let response = render(&distlock::Error::from_kind(distlock::ErrorKind::Busy));
        assert_eq!(response.status(), 429);
        assert_eq!(response.headers()["retry-after"], "1");
    }
}

mod other_framework {
    use poem::{Endpoint, Request, Route};

    recipe!("A handler in poem or actix-web");

    #[tokio::test]
    async fn refuses_a_busy_lock_with_its_status() -> Result<(), distlock::Error> {
        let client = distlock::Client::connect("memory://").await?;
        let routes = Route::new().at("/:id", claim);
        let request = || Request::builder().uri_str("/7").finish();
        let status = async || client.as_default(routes.get_response(request())).await.status();
        assert_eq!(status().await, 200);
        let _held = client.lock("coupon_7").acquire().await?;
        assert_eq!(status().await, 429);
        Ok(())
    }
}
