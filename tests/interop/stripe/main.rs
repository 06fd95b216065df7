//! Stripe's Python client against the layer. `tests/run --all` installs it and runs this.

#[path = "../../suites/idempotency/payment_server.rs"]
mod payment_server;

use distlock_tests::{PATIENCE, Proxy, RedisServer, Then, secs, within};
use tokio::process::Command;

#[tokio::test]
async fn the_client_retries_a_dropped_response_and_is_charged_once() {
    let python = std::env::var("DISTLOCK_TEST_PYTHON").expect("a Python that has `stripe`");
    let redis = RedisServer::start().await;
    let (_server, address) = payment_server::start(&redis.url(), &redis, PATIENCE).await;
    let proxy = Proxy::start(address);
    proxy.drop_reply_to("amount=100", Then::Cut);

    let mut client = Command::new(python);
    client.args(["interop/stripe/charge.py", &format!("http://{}", proxy.address())]);
    let exit = client.env("no_proxy", "*").kill_on_drop(true).output();
    let exit = within(secs(120), "the client ends", exit).await.expect("Python runs");

    assert!(exit.status.success(), "{}", String::from_utf8_lossy(&exit.stderr));
    assert_eq!(
        String::from_utf8_lossy(&exit.stdout),
        "ch_1 replayed=true\nanother amount: 422 mismatch\n"
    );
    assert_eq!(proxy.dropped_replies(), 1);
    assert_eq!(payment_server::charges(&redis).await.len(), 1);
}
