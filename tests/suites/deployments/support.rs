//! Steps that the tests of several topologies share.

use distlock::{Client, ClientBuilder, Error, ErrorKind};
use distlock_tests::{
    Cluster, Node, PATIENCE, Setup, admitted, assert_fails, eventually, is_taken, line_up, secs,
    soon,
};

/// For tests in which no node dies, so that a busy machine cannot pass for a dead node.
pub fn steady() -> Setup {
    Setup { detection: secs(600), ..Setup::default() }
}

/// Like [`steady`], with no replicas.
pub fn bare() -> Setup {
    Setup { replicas: 0, ..steady() }
}

pub async fn connect(url: &str) -> Client {
    Client::connect(url).await.unwrap()
}

pub fn with_login(url: &str, login: &str) -> String {
    url.replacen("://", &format!("://{login}@"), 1)
}

/// A name that the given primary of a new cluster serves.
pub fn name_on(node: usize) -> String {
    let mut names = (0..).map(|number| format!("name_{number}"));
    names.find(|name| Cluster::first_primary_of(name) == node).unwrap()
}

pub async fn run_on_each(nodes: &[Node], command: &[&str]) {
    for node in nodes {
        node.server.query::<()>(command).await;
    }
}

pub async fn until_waiting(observer: &Client, name: &str) {
    eventually(
        "the waiter has its place in Redis",
        async || matches!(observer.inspect(name).await, Ok(Some(lock)) if lock.waiting == 1),
    )
    .await;
}

/// Connects, and returns the text of the `Config` error that this must give.
pub async fn refusal(builder: ClientBuilder) -> String {
    assert_fails(builder.timeout(PATIENCE).connect().await, ErrorKind::Config)
}

/// Uses every kind of connection and of script, through two clients. It writes the key `stock`.
pub async fn use_everything(builder: ClientBuilder) {
    let builder = builder.timeout(PATIENCE);
    let (first, second) = tokio::try_join!(builder.clone().connect(), builder.connect()).unwrap();
    first.ping().await.unwrap();

    let guard = first.lock("stock").ttl(secs(3)).acquire().await.unwrap();
    assert!(is_taken(&second, "stock").await);
    let set = guard.if_held::<(u64,)>(redis::pipe().set("stock", 7).ignore().get("stock")).await;
    assert_eq!(set.unwrap(), (7,));
    assert_eq!(second.held().await.unwrap()[0].name, "stock");
    let mut least = secs(3);
    eventually("the lease is renewed", async || {
        let left = second.inspect("stock").await.unwrap().unwrap().holders[0].time_left;
        left > std::mem::replace(&mut least, left)
    })
    .await;

    let waiter = line_up(second.lock("stock"));
    until_waiting(&first, "stock").await;
    guard.release().await.unwrap();
    let guard = admitted(waiter).await;
    // Its next renewal is twenty minutes away, so only a notice can tell the holder.
    let lasting = second.lock("lasting").ttl(secs(3600)).acquire().await.unwrap();
    assert!(first.force_release("lasting").await.unwrap());
    soon("the notice arrives", lasting.lost()).await;
    guard.release().await.unwrap();

    assert_eq!(charge(&first, "key", 1).await.unwrap(), 1);
    assert_eq!(charge(&second, "key", 2).await.unwrap(), 1);
    assert!(second.idempotent("charges", "key").forget().await.unwrap());

    let queue = first.queue::<u32>("orders").max_attempts(1);
    let cancelled = queue.send_after(&0, secs(3600)).await.unwrap();
    assert!(queue.cancel(&cancelled).await.unwrap());
    let id = queue.send(&1).await.unwrap();
    soon("it is delivered", queue.recv()).await.unwrap().fail("declined").await.unwrap();
    assert_eq!(queue.dead_letters(None).await.unwrap().len(), 1);
    queue.counts().await.unwrap();
    assert!(queue.resend_dead_letter(&id).await.unwrap());
    soon("it is delivered again", queue.recv()).await.unwrap().ack().await.unwrap();
}

/// An idempotent call whose work gives `receipt`.
pub async fn charge(client: &Client, key: &str, receipt: u32) -> Result<u32, Error> {
    client.idempotent("charges", key).run(async { Ok(receipt) }).await
}

/// Waits until `holder` hears at once that `other` has freed its lock, which shows that its
/// notifications work.
pub async fn until_notified(holder: &Client, other: &Client, name: &str) {
    eventually("a notice arrives", async || {
        let Ok(guard) = holder.lock(name).ttl(secs(3600)).acquire().await else { return false };
        other.force_release(name).await.is_ok()
            && tokio::time::timeout(secs(1), guard.lost()).await.is_ok()
    })
    .await;
}

/// Calls again while the store is `Unavailable`, as a caller would during a failover. A prompt retry can
/// get `InProgress` first, since an unconfirmed claim is given back after its call has returned.
pub async fn once_available<T>(
    mut call: impl AsyncFnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    let mut outcome = None;
    eventually("the store is available", async || {
        let will_pass =
            |error: &Error| matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::InProgress);
        !outcome.insert(call().await).as_ref().is_err_and(will_pass)
    })
    .await;
    outcome.expect("it was called")
}
