//! Two copies of `harness/bin/failing_server.rs`, and their callers.

use std::net::SocketAddr;

use distlock_tests::{Fixture, RedisServer, Worker, eventually, millis, soon};
use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::sleep;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Its path is also its idempotency key.
#[derive(Debug)]
pub struct Payment(String);

impl Payment {
    /// The server lists the guards and the endings.
    pub fn new(guard: &str, ending: impl ToString) -> Self {
        Self(format!("/{guard}/{}", ending.to_string()))
    }
}

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub status: u16,
    pub has_retry_after: bool,
    pub body: String,
}

/// A payment's first call goes to the first server, and its retries go to both.
pub struct Service {
    first: Server,
    second: Server,
    cards: RedisServer,
}

impl Service {
    pub async fn start(store: &Fixture) -> Outcome<Self> {
        let cards = RedisServer::start().await;
        let (first, second) =
            tokio::try_join!(Server::start(store, &cards), Server::start(store, &cards))?;
        Ok(Self { first, second, cards })
    }

    pub async fn pay(&self, payment: &Payment) -> Outcome<Answer> {
        self.first.ask(payment).await
    }

    /// Gives the caller's connection, with no answer read.
    pub async fn call_until_charged(&self, payment: &Payment) -> Outcome<TcpStream> {
        let caller = self.first.send(payment).await?;
        eventually("the card is charged", async || self.charges(payment).await > 0).await;
        Ok(caller)
    }

    pub async fn hang_up_after_the_charge(&mut self, payment: &Payment) -> Outcome {
        drop(self.call_until_charged(payment).await?);
        assert_eq!(self.first.process.answer().await, "dropped");
        Ok(())
    }

    pub async fn let_slow_work_end(&self) {
        self.cards.query::<()>(&["SET", "go", ""]).await;
    }

    pub async fn kill_and_replace_the_first_server(&mut self, store: &Fixture) -> Outcome {
        let replacement = Server::start(store, &self.cards).await?;
        std::mem::replace(&mut self.first, replacement).process.kill().await;
        Ok(())
    }

    /// Retries on both servers at once, and checks that the card was charged exactly once. It does
    /// so twice, because a retry must not open the key for the next one.
    pub async fn retry(&self, payment: &Payment) -> Outcome<Vec<Answer>> {
        let mut answers = Vec::new();
        for _ in 0..2 {
            let retries = [&self.first, &self.second].map(|server| server.insist(payment));
            let retries = soon("the first attempt is over", try_join_all(retries)).await;
            assert_eq!(self.charges(payment).await, 1, "the charges of {payment:?}");
            answers.extend(retries?);
        }
        Ok(answers)
    }

    pub async fn assert_retries_get(&self, payment: &Payment, first: &Answer) -> Outcome {
        for retry in self.retry(payment).await? {
            assert_eq!(retry, *first, "{payment:?}");
        }
        Ok(())
    }

    pub async fn assert_retries_are_indeterminate(&self, payment: &Payment) -> Outcome {
        for retry in self.retry(payment).await? {
            assert_eq!((retry.status, retry.has_retry_after), (500, false), "{payment:?}");
            assert!(retry.body.contains("indeterminate"), "{payment:?} got {retry:?}");
        }
        Ok(())
    }

    async fn charges(&self, Payment(key): &Payment) -> usize {
        let charges: Vec<String> = self.cards.query(&["LRANGE", "charges", "0", "-1"]).await;
        charges.iter().filter(|charged| *charged == key).count()
    }
}

struct Server {
    process: Worker,
    address: SocketAddr,
}

impl Server {
    async fn start(store: &Fixture, cards: &RedisServer) -> Outcome<Self> {
        let mut command = Command::new(Worker::binary("failing_server"));
        let mut process =
            Worker::spawn(command.args([&store.url(), store.prefix(), &cards.url()])).await;
        let address = process.answer().await.parse()?;
        Ok(Self { process, address })
    }

    async fn send(&self, Payment(path): &Payment) -> Outcome<TcpStream> {
        let mut socket = TcpStream::connect(self.address).await?;
        let request = format!("POST {path} HTTP/1.0\r\nIdempotency-Key: {path}\r\n\r\n");
        socket.write_all(request.as_bytes()).await?;
        Ok(socket)
    }

    async fn ask(&self, payment: &Payment) -> Outcome<Answer> {
        let (mut socket, mut response) = (self.send(payment).await?, String::new());
        soon("the server answers", socket.read_to_string(&mut response)).await?;
        let (head, body) = response.split_once("\r\n\r\n").ok_or("no answer")?;
        let status = head.split(' ').nth(1).ok_or("no status")?.parse()?;
        Ok(Answer { status, has_retry_after: head.contains("retry-after:"), body: body.to_owned() })
    }

    /// Asks again for as long as an earlier call is in progress.
    async fn insist(&self, payment: &Payment) -> Outcome<Answer> {
        loop {
            match self.ask(payment).await? {
                Answer { status: 409, .. } => sleep(millis(50)).await,
                answer => return Ok(answer),
            }
        }
    }
}
