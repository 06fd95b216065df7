//! Steps that many lock tests share.

use distlock::{Client, Error, Guard, Lock};
use tokio::task::JoinHandle;

use crate::{PATIENCE, Worker, soon, start};

/// Puts a waiter in the lock's line before it returns, and lets it wait in a task.
pub fn line_up(lock: Lock) -> JoinHandle<Result<Guard, Error>> {
    start(async move { lock.acquire().await })
}

/// Waits until a waiter from [`line_up`] holds the lock.
pub async fn admitted(waiter: JoinHandle<Result<Guard, Error>>) -> Guard {
    soon("the waiter is let in", waiter).await.expect("the task ends").expect("the lock is granted")
}

/// Takes and releases a lock with the default options, and returns its token. It fails unless
/// the lock comes free well within the default TTL.
pub async fn pass_through(client: &Client, name: &str) -> u64 {
    let guard = client.lock(name).wait(PATIENCE).acquire().await.expect("the lock comes free");
    let token = guard.token();
    guard.release().await.expect("the lock is released");
    token
}

/// Whether somebody holds the lock now.
pub async fn is_taken(client: &Client, name: &str) -> bool {
    let guard = client.lock(name).try_acquire().await.expect("the store answers");
    let Some(guard) = guard else { return true };
    guard.release().await.expect("the lock is released");
    false
}

/// The Redis key of a lock whose name has no braces.
pub fn lock_key(prefix: &str, name: &str) -> String {
    format!("{prefix}:lock:{{{name}}}")
}

/// Gives one order to two lock workers at once, and adds up their answers.
pub async fn sum_over_two_workers(url: &str, order: &str) -> u64 {
    let (mut first, mut second) = tokio::join!(Worker::for_locks(url), Worker::for_locks(url));
    let answers: [String; 2] = tokio::join!(first.ask(order), second.ask(order)).into();
    answers.iter().map(|answer| answer.parse::<u64>().expect(answer)).sum()
}
