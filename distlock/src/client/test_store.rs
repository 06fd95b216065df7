//! A store for users' tests.

use std::fmt;
use std::sync::Arc;

use super::handle::Client;
use super::target::{Place, Target};
use crate::runtime::TestClock;
use crate::store::memory::Memory;

/// A store in memory for tests, with as many clients as the test has processes. Clones are the
/// same store.
///
/// Its clients start no thread. They run on the test's own runtime and follow
/// `tokio::time::pause`: waits, leases, delays and retention all pass on that clock. They have no
/// `if_held`.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> Result<(), distlock::Error> {
/// let store = distlock::TestStore::new();
/// let (one, other) = (store.client().await, store.client().await);
///
/// let guard = one.lock("coupon").acquire().await?;
/// assert!(other.lock("coupon").try_acquire().await?.is_none());
///
/// store.set_available(false);
/// guard.lost().await; // After 30 s, which on a paused clock take no time.
/// # Ok(()) }
/// ```
///
/// For a client with other settings, give the store to [`Client::builder`].
#[derive(Clone, Default)]
pub struct TestStore {
    memory: Arc<Memory>,
    clock: Arc<TestClock>,
}

impl TestStore {
    /// An empty store that is available.
    pub fn new() -> Self {
        Self::default()
    }

    /// A new client, which stands for one process. It lasts as long as the calling runtime.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, nothing is left behind.
    pub async fn client(&self) -> Client {
        Client::connect(self).await.expect("the default settings suit a test store")
    }

    /// With `false`, every call to the store fails at once and changes nothing, as in an outage.
    /// Its contents stay, and its leases go on running out.
    pub fn set_available(&self, is_available: bool) {
        self.memory.set_available(is_available);
    }

    /// Ends one of this store's clients as a crash would. Nothing more that it does reaches the store,
    /// where its leases run out as usual. Work under them is dropped at its next wait, its `consume` and
    /// `recover` return, and new calls are `Unavailable`.
    ///
    /// Call it from inside a mock, to crash at that very point.
    ///
    /// ```
    /// use std::time::Duration;
    /// use distlock::{Error, ErrorKind, TestStore, attempt, step};
    ///
    /// #[tokio::main(flavor = "current_thread", start_paused = true)] // or #[tokio::test(start_paused = true)]
    /// async fn main() -> Result<(), Error> {
    ///     let store = TestStore::new();
    ///     let (doomed, survivor) = (store.client().await, store.client().await);
    ///     let victim = doomed.clone();
    ///     let checkout = move |_order: u64| {
    ///         let (store, victim) = (store.clone(), victim.clone());
    ///         step("charge").repeatable().run(async move {
    ///             store.kill(&victim); // the card is charged, and the process dies
    ///             Ok::<_, Error>(attempt().map(|attempt| attempt.number()))
    ///         })
    ///     };
    ///     let crashed = doomed.workflow("checkout", checkout.clone()).run("order-7", &7).await;
    ///     assert_eq!(crashed.unwrap_err().kind(), ErrorKind::Lost);
    ///
    ///     let checkouts = survivor.workflow("checkout", checkout);
    ///     checkouts.recover(1, tokio::time::sleep(Duration::from_secs(60))).await?; // which takes no time
    ///     assert_eq!(checkouts.run("order-7", &7).await?, Some(2));
    ///     Ok(())
    /// }
    /// ```
    pub fn kill(&self, client: &Client) {
        let core = client.core();
        core.store.locks.cut_off();
        client.refuse_new_calls();
        core.lose_every_lease();
    }
}

impl From<&TestStore> for Target {
    fn from(store: &TestStore) -> Self {
        Self(Place::Test(store.memory.clone(), store.clock.clone()))
    }
}

impl fmt::Debug for TestStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestStore").finish_non_exhaustive()
    }
}
