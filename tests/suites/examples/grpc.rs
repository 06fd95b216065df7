//! `cargo run --example grpc`.

use crate::example::Example;

#[tokio::test]
async fn makes_each_withdrawal_once() {
    let ending = Example::start("grpc", &[]).end().await;
    assert_eq!(ending.code, Some(0), "{ending:#?}");
    assert_eq!(ending.output.matches("replayed").count(), 10, "{ending:#?}");
    assert!(ending.output.contains("from 1000 to 900."), "{ending:#?}");
}
