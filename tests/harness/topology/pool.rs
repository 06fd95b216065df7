//! Deployments that are slow to start, and so serve one test after another.

use std::ops::Deref;
use std::sync::Mutex;

/// The deployments that no test is using. They are never dropped, so their servers must be
/// [tied to this process](crate::RedisServer::end_with_this_process).
pub(crate) struct Pool<T>(Mutex<Vec<T>>);

/// A deployment that goes back to its pool on drop.
pub(crate) struct Pooled<T: 'static> {
    deployment: Option<T>,
    pool: &'static Pool<T>,
}

impl<T> Pool<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub(crate) async fn take_or(&'static self, start: impl Future<Output = T>) -> Pooled<T> {
        let idle = self.0.lock().expect("the pool has not panicked").pop();
        let deployment = match idle {
            Some(deployment) => deployment,
            None => start.await,
        };
        Pooled { deployment: Some(deployment), pool: self }
    }
}

impl<T> Deref for Pooled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.deployment.as_ref().expect("it is there until the drop")
    }
}

impl<T> Drop for Pooled<T> {
    fn drop(&mut self) {
        // A test that failed may have left it in any state.
        if !std::thread::panicking() {
            self.pool.0.lock().expect("the pool has not panicked").extend(self.deployment.take());
        }
    }
}
