//! What an operator asks of a client.

use futures_util::future::try_join_all;

use super::handle::Client;
use crate::error::{Error, Result};
use crate::limits::check_name;
use crate::runtime::Standing;
use crate::store::{LockInfo, LockStore};

impl Client {
    fn locks(&self) -> &dyn LockStore {
        &*self.core().store.locks
    }

    /// Checks that a lease could be renewed now, on every primary: for a health check.
    ///
    /// It passes on a Redis that is out of memory, which may refuse new locks but still renews and
    /// releases.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the store does not answer or takes no writes, as a replica does not, or if
    /// the client is shut down. `Config` if it refuses the credentials or the commands.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn ping(&self) -> Result<()> {
        let _running = self.core().background.admit(Standing::Ordinary)?;
        self.locks().ping().await
    }

    /// Who holds a lock and how many clients wait for it, or `None` if it is free.
    ///
    /// A process can win a lock once for several of its tasks, and the token and age are then the first
    /// task's. A client whose own task holds the lock exclusively does not count as waiting.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the store gives no answer, `Invalid` for a bad name, and `Config` for a
    /// foreign value at the lock's key.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn inspect(&self, name: impl AsRef<str>) -> Result<Option<LockInfo>> {
        check_name("lock name", name.as_ref())?;
        self.locks().inspect(name.as_ref()).await
    }

    /// Every held lock under this client's prefix, by name. It scans the whole database in small
    /// steps, so it is no snapshot, and not for a hot path.
    ///
    /// # Errors
    ///
    /// As for [`inspect`](Self::inspect), and `Config` in Redisson mode or behind a proxy with
    /// several servers.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn held(&self) -> Result<Vec<LockInfo>> {
        let mut names = self.locks().names().await?;
        names.sort_unstable();
        names.dedup();
        let mut held = Vec::new();
        for names in names.chunks(256) {
            let asked = names.iter().map(|name| self.locks().inspect(name));
            held.extend(try_join_all(asked).await?.into_iter().flatten());
        }
        Ok(held)
    }

    /// Frees a lock whoever holds it, tells its holders at once and lets the next waiter in.
    /// Answers whether it was held.
    ///
    /// The next holder can start before the old one has heard. Only `if_held` and fencing tokens
    /// keep their writes apart.
    ///
    /// Without pub/sub, the holder learns of it at its next renewal.
    ///
    /// # Errors
    ///
    /// As for [`inspect`](Self::inspect). `Indeterminate` if the answer was lost.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the lock may still be freed, but never from a later holder.
    pub async fn force_release(&self, name: impl AsRef<str>) -> Result<bool> {
        // Naming the holders first keeps a late or repeated request from evicting their successor.
        let holders = self.inspect(name.as_ref()).await?.into_iter().flat_map(|lock| lock.holders);
        let Some(newest) = holders.max_by_key(|holder| holder.token) else { return Ok(false) };
        self.locks()
            .force_release(name.as_ref(), &newest)
            .await
            .map_err(Error::in_doubt_if_unanswered)
    }

    /// The names of the queues that have a message, in order. On Redis it scans the whole database, as
    /// [`held`](Self::held) does.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the store gives no answer. `Config` behind a proxy with several servers.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    #[cfg(feature = "queue")]
    pub async fn queue_names(&self) -> Result<Vec<String>> {
        let mut names = self.core().store.queues.names().await?;
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }
}
