//! Looking at a key's record, and at a request's key.

use axum::Extension;
use distlock::RecordState::{Crashed, Done, Running};
use distlock::{Error, ErrorKind};
use distlock_tests::{Fixture, assert_fails, contract, millis, secs};
use distlock_tower::{IdempotencyKey, IdempotencyLayer, Scope};

use crate::support::{Work, ask, global, keyed, lose_a_lock, memory, post, serve};

contract!(a_record_shows_its_state_attempts_and_time_left, a_layer_shows_one_callers_record);
contract!(redis: a_damaged_record_is_a_config_error);

async fn a_record_shows_its_state_attempts_and_time_left(store: &Fixture) {
    let client = store.client().await;
    let once = client.idempotent("charges", "key").payload(&7).ttl(secs(60)).retain(secs(3600));
    let observer = store.client().await.idempotent("charges", "key");
    let expect = async |state, attempts, limit| {
        let record = observer.inspect().await.unwrap().unwrap();
        assert_eq!((record.state, record.attempts), (state, attempts));
        assert!((limit / 2..=limit + millis(1)).contains(&record.time_left), "{record:?}");
        Ok::<_, Error>(0)
    };
    assert_eq!(observer.inspect().await.unwrap(), None);
    assert_fails(once.run(lose_a_lock(&client)).await, ErrorKind::Lost);
    expect(Crashed, 1, secs(3600)).await.unwrap();
    once.clone().repeatable().run(expect(Running, 2, secs(60))).await.unwrap();
    expect(Done, 2, secs(3600)).await.unwrap();
    assert!(once.forget().await.unwrap());
    assert_eq!(observer.inspect().await.unwrap(), None);
    assert_fails(client.idempotent("charges", "").inspect().await, ErrorKind::Invalid);
}

async fn a_layer_shows_one_callers_record(store: &Fixture) {
    let layer = IdempotencyLayer::new(store.client().await, Scope::header("x-account"));
    ask(&Work::instant().behind(layer.clone()), keyed("key").header("x-account", "7")).await;
    assert_eq!(layer.inspect("7", "key").await.unwrap().map(|record| record.state), Some(Done));
    assert_eq!(layer.inspect("8", "key").await.unwrap(), None);
}

async fn a_damaged_record_is_a_config_error(store: &Fixture) {
    let once = store.client().await.idempotent("charges", "key");
    once.run(async { Err::<(), _>(Error::from_kind(ErrorKind::Busy)) }).await.unwrap_err();
    let id = &once.inspect().await.unwrap().unwrap().id.to_string()[..64];
    let key = format!("{}:once:{id}", store.prefix());
    assert_eq!(store.server_of(&key).query::<u32>(&["HSET", &key, "v", "2"]).await, 0);
    assert_fails(once.inspect().await, ErrorKind::Config);
}

#[tokio::test]
async fn the_handler_finds_the_parsed_key() {
    let echo = async |key: Option<Extension<IdempotencyKey>>| {
        key.map_or("no key".to_owned(), |key| key.as_str().to_owned())
    };
    let app = serve(global(memory().await), echo);
    post(&app, "bare").await.assert_fresh("bare");
    post(&app, r#""a \"quoted\" key""#).await.assert_fresh(r#"a "quoted" key"#);
    ask(&app, axum::http::Request::post("/")).await.assert_fresh("no key");
}
