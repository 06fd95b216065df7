//! What connecting says about a bad URL, bad credentials and a risky server.

use distlock::{Client, ErrorKind};
use distlock_tests::{
    Port, RedisServer, Rig, assert_fails, capture_logs, is_taken, millis, pass_through, soon,
};

#[tokio::test]
async fn a_malformed_url_is_a_config_error() {
    let nobody = Port::reserve();
    let address = nobody.address();
    let urls = [
        String::new(),
        "not a url".to_owned(),
        "redis://".to_owned(),
        "redis://127.0.0.1:port".to_owned(),
        address.to_string(),
        format!("http://{address}"),
        format!("redis://{address}/not-a-number"),
    ];
    for url in urls {
        let message = assert_fails(Client::connect(url.as_str()).await, ErrorKind::Config);
        assert!(message.contains("URL"), "{url:?}: {message}");
    }
}

#[tokio::test]
async fn a_wrong_or_missing_password_is_a_config_error() {
    let server = RedisServer::start_with(&["--requirepass", "right"]).await;
    for credentials in [":wrong@", "nobody:right@", ""] {
        let url = format!("redis://{credentials}{}", server.address());
        let outcome = soon("connecting fails", Client::connect(url.as_str())).await;
        let message = assert_fails(outcome, ErrorKind::Config).to_lowercase();
        assert!(message.contains("auth") || message.contains("password"), "{message}");
    }
}

#[tokio::test]
async fn a_password_shows_in_no_error_log_or_debug_output() {
    let server = RedisServer::start_with(&["--requirepass", "hunter2"]).await;
    let (address, nobody) = (server.address(), Port::reserve());
    let (shown, logs) = capture_logs(async {
        let builder = Client::builder(format!("redis://:hunter2@{address}").as_str());
        let mut shown = format!("{builder:?}");
        let client = builder.connect().await.unwrap();
        let lock = client.lock("name");
        shown += &format!("{client:?} {lock:?} {:?}", lock.acquire().await.unwrap());
        for url in [
            format!("redis://:hunter2-wrong@{address}"),
            format!("redis://:hunter2@{}", nobody.address()),
            format!("redis://:hunter2@{address}/not-a-number"),
            format!("ridis://:hunter2@{address}"),
        ] {
            let error = Client::connect(url.as_str()).await.unwrap_err();
            shown += &format!("{error} {error:?}");
        }
        shown
    })
    .await;
    assert!(!shown.contains("hunter2"), "{shown}");
    assert!(!logs.mention("hunter2"), "{logs:?}");
}

#[tokio::test]
async fn an_unreachable_server_is_unavailable() {
    let nobody = Port::reserve();
    let url = format!("redis://{}", nobody.address());
    let outcome = soon("connecting fails", Client::connect(url.as_str())).await;
    let message = assert_fails(outcome, ErrorKind::Unavailable);
    assert!(message.contains("refused"), "{message}");
}

#[tokio::test]
async fn a_server_that_accepts_and_never_answers_is_unavailable() {
    let rig = Rig::start().await;
    rig.proxy.silence();
    let connecting = Client::builder(rig.proxy.url()).timeout(millis(200)).connect();
    assert_fails(soon("connecting fails", connecting).await, ErrorKind::Unavailable);
}

#[tokio::test]
async fn the_builder_takes_the_users_own_redis_client() {
    let rig = Rig::start().await;
    let own = distlock::redis::Client::open(rig.server.url()).unwrap();
    let client = Client::builder(own).connect().await.unwrap();
    let _guard = client.lock("name").acquire().await.unwrap();
    assert!(is_taken(&rig.direct_client().await, "name").await);
}

#[tokio::test]
async fn the_label_shows_who_holds_a_lock() {
    let rig = Rig::start().await;
    let client = rig.proxied_client_with(|builder| builder.label("checkout-7")).await;
    let _guard = client.lock("name").acquire().await.unwrap();
    let lock = rig.direct_client().await.inspect("name").await.unwrap().unwrap();
    assert_eq!(lock.holders[0].label, "checkout-7");
}

/// Connects and takes a lock, and returns the warnings.
async fn warnings_from(url: &str) -> Vec<String> {
    let use_once = async { pass_through(&Client::connect(url).await.unwrap(), "name").await };
    capture_logs(use_once).await.1.warnings().into_iter().map(str::to_owned).collect()
}

#[tokio::test]
async fn a_server_that_hides_its_policy_works_without_a_warning() {
    let hidden = ["--rename-command", "CONFIG", "", "--rename-command", "INFO", ""];
    let server = RedisServer::start_with(&hidden).await;
    assert_eq!(warnings_from(&server.url()).await, [""; 0]);
}
