//! `distlock keys`.

use axum::BoxError;
use distlock::{Error, step};
use distlock_tests::{Fixture, Port, eventually};
use serde_json::json;

use crate::command::{Distlock, HOSTILE, Test};

crate::on_each_store!(a_key_is_shown_and_repaired_by_its_id, a_workflow_gets_one_more_attempt);

async fn charge_and_fail() -> Result<String, BoxError> {
    step(HOSTILE).run(async { Ok::<_, Error>("secret receipt".to_owned()) }).await?;
    Err("secret error".into())
}

async fn only_id(distlock: &Distlock) -> String {
    let listed = distlock.json(&["keys", "list"]).await;
    assert_eq!(listed.as_array().map(Vec::len), Some(1), "{listed}");
    listed[0]["id"].as_str().expect("an id").to_owned()
}

async fn a_key_is_shown_and_repaired_by_its_id(store: &Fixture) -> Test {
    let distlock = Distlock::of(store);
    let once = store.client().await.idempotent("charges", "7").label(HOSTILE);
    once.run(charge_and_fail()).await.unwrap_err();
    let stale = only_id(&distlock).await;
    assert_eq!(distlock.json(&["keys", "list", "--label", "titl"]).await, json!([]));
    let shown = distlock.json(&["keys", "show", &stale]).await;
    assert_eq!(shown["steps"], json!([{ "step": HOSTILE, "state": "done" }]));
    assert_eq!(distlock.json(&["keys", "find", "charges", "7"]).await["id"], shown["id"]);
    let text = distlock.text(&["keys", "show", &stale]).await;
    assert!(text.contains("the work returned an error") && !text.contains("secret"), "{text}");

    assert_eq!(distlock.answering("", &["keys", "allow-retry", &stale]).await.code, Some(4));
    distlock.text(&["keys", "allow-retry", &stale, "--yes"]).await;
    assert_eq!(once.run(charge_and_fail()).await.unwrap_err().to_string(), "secret error");
    for repair in [&["allow-retry"][..], &["forget"], &["resolve", "--value", "1"]] {
        let refusal = distlock.failure(4, &[&["keys"], repair, &[&stale, "--yes"]].concat()).await;
        assert!(refusal.contains("another attempt"), "{refusal}");
    }

    let id = only_id(&distlock).await;
    distlock.failure(2, &["keys", "resolve", &id, "--value", "paid", "--yes"]).await;
    distlock.failure(2, &["keys", "resolve", &id, "--status", "200", "--yes"]).await;
    distlock.text(&["keys", "resolve", &id, "--value", r#""paid""#, "--yes"]).await;
    assert_eq!(once.run(charge_and_fail()).await?, "paid");
    distlock.failure(4, &["keys", "allow-retry", &id, "--yes"]).await;

    let done = distlock.json(&["keys", "show", &id]).await;
    distlock.text(&["keys", "forget", done["id"].as_str().ok_or("no id")?, "--yes"]).await;
    distlock.failure(3, &["keys", "show", &id]).await;
    distlock.failure(2, &["keys", "show", HOSTILE]).await;
    Ok(())
}

async fn a_workflow_gets_one_more_attempt(store: &Fixture) -> Test {
    let (distlock, client) = (Distlock::of(store), store.client().await);
    client
        .workflow("checkout", |_: u8| charge_and_fail())
        .max_attempts(1)
        .run("7", &1)
        .await
        .unwrap_err();
    let id = only_id(&distlock).await;
    distlock.text(&["workflows", "allow-retry", &id, "--yes"]).await;

    let mended = client.workflow("checkout", async |_: u8| Ok::<_, Error>("shipped".to_owned()));
    let find = ["keys", "find", "--workflow", "checkout", "7"];
    let is_done = async || distlock.json(&find).await["state"] == "done";
    Ok(mended.recover(1, eventually("it is done", is_done)).await?)
}

#[tokio::test]
async fn a_wrong_url_gives_one_line_with_no_password() {
    let closed = Port::reserve();
    let address = closed.address();
    for (url, cause) in [
        (format!("redis://app:hunter2@{address}"), "refused"),
        (format!("postgres://app:hunter2@{address}/shop"), "refused"),
        (format!("mysql://app:hunter2@{address}"), "URL"),
        ("redis://app:hunter2@[".to_owned(), "URL"),
    ] {
        let distlock = Distlock::at(&url);
        let line = distlock.failure(1, &["keys", "list"]).await;
        assert!(line.contains(cause) && !line.contains("hunter2"), "{line}");
        assert!(!distlock.text(&["--help"]).await.contains("hunter2"));
        let misplaced = distlock.answering("", &["keys", "list", &url]).await;
        assert!(
            misplaced.code == Some(2) && !misplaced.errors.contains("hunter2"),
            "{misplaced:?}"
        );
    }
}
