//! The runbook of `docs/operations.md`, for a payment whose server was killed after the charge.

use std::net::SocketAddr;

use distlock_tests::{Port, RedisServer, eventually_within, secs};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::command::{Distlock, Test};
use crate::example::Example;

const MANUAL: &str = include_str!("../../../docs/operations.md");
const CHARGE: &str = "the card network makes charge";

async fn serve(redis: &RedisServer, port: &Port) -> Example {
    let arguments = ["--redis", &redis.url(), "--serve", &port.address().to_string()];
    let mut server = Example::start("payments", &arguments);
    server.line().await;
    server
}

async fn pay(server: SocketAddr, request_id: &str) -> std::io::Result<String> {
    let body = r#"{"amount":100,"currency":"EUR"}"#;
    let request = format!(
        "POST /payments HTTP/1.0\r\nx-account: 1\r\nidempotency-key: a\r\nx-request-id: {request_id}\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let (mut socket, mut response) = (TcpStream::connect(server).await?, String::new());
    socket.write_all(request.as_bytes()).await?;
    socket.read_to_string(&mut response).await.map(|_| response)
}

/// The arguments of the manual's command that starts so.
fn from_manual<'a>(start: &str, id: &'a str) -> Vec<&'a str> {
    let line =
        MANUAL.split(['\n', '`', '#']).find(|text| text.trim().starts_with(start)).expect(start);
    let words = |(index, part): (usize, &'a str)| match index % 2 {
        0 => part.split_whitespace().collect(),
        _ => vec![part],
    };
    let words = line.split('\'').enumerate().flat_map(words).skip(1);
    words.map(|word| if word == "ID" { id } else { word }).collect()
}

#[tokio::test]
async fn a_payment_whose_server_was_killed_is_found_and_repaired_with_one_charge() -> Test {
    let (redis, ports) = (RedisServer::start().await, [Port::reserve(), Port::reserve()]);
    let distlock = Distlock::at(&redis.url());
    let (mut doomed, mut other) = (serve(&redis, &ports[0]).await, serve(&redis, &ports[1]).await);
    let mut charges = BufReader::new(doomed.process.stderr.take().ok_or("no pipe")?).lines();
    let payment = tokio::spawn(pay(ports[0].address(), "req-4711"));
    assert!(charges.next_line().await?.is_some_and(|line| line.contains(CHARGE)));
    doomed.process.kill().await?;
    assert_eq!(payment.await?.unwrap_or_default(), "");

    let is_refused = async || pay(ports[1].address(), "req-4712").await.unwrap().contains(" 500 ");
    eventually_within(secs(60), "the claim has run out", is_refused).await;
    let listed = distlock.text(&from_manual("distlock keys list --label", "")).await;
    let id = listed.lines().nth(1).and_then(|row| row.split(' ').next()).ok_or("none is listed")?;
    let shown = distlock.text(&from_manual("distlock keys show", id)).await;
    assert!(shown.contains("POST /payments req-4711") && shown.contains("process died"), "{shown}");
    // With a header that was pasted from another response.
    let resolve = [from_manual("distlock keys resolve", id), vec!["--header", "content-length: 3"]];
    let resolved = distlock.answering("y\n", &resolve.concat()).await;
    assert_eq!(resolved.code, Some(0), "{resolved:#?}");

    let retry = pay(ports[1].address(), "req-4713").await?;
    assert!(retry.contains(" 201 ") && retry.contains("content-type: application/json"), "{retry}");
    assert!(retry.ends_with(r#"{"charge":1}"#), "{retry}");
    assert_eq!(distlock.text(&["keys", "list"]).await, "no key has failed\n");
    other.process.kill().await?;
    assert!(!other.end().await.errors.contains(CHARGE) && charges.next_line().await?.is_none());
    Ok(())
}
