//! Whose keys these are.

use std::fmt;
use std::sync::Arc;

use http::header::AsHeaderName;
use http::request::Parts;

type Identify = dyn Fn(&Parts) -> Option<Vec<u8>> + Send + Sync;

/// Keeps one caller's idempotency keys from another's, so that nobody is sent a stranger's response.
///
/// Use what stays the same for a caller, such as an account's id. A token will not do: a retry with
/// a refreshed one would be in another scope, and run again. A request that has a key and no scope,
/// or an empty one, is refused with a 400.
#[derive(Clone)]
pub struct Scope(Option<Arc<Identify>>);

impl Scope {
    /// The scope that `identify` gives, such as the user id that your authentication layer put in
    /// the request's extensions.
    pub fn from_fn<S: AsRef<[u8]>>(
        identify: impl Fn(&Parts) -> Option<S> + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Arc::new(move |parts| identify(parts).map(|scope| scope.as_ref().to_vec()))))
    }

    /// The value of a header, which a gateway that you trust must set: whoever can send a value can
    /// read that scope's responses. A request with the header twice has no scope.
    pub fn header(name: impl AsHeaderName + Clone + Send + Sync + 'static) -> Self {
        Self::from_fn(move |parts| {
            let mut values = parts.headers.get_all(name.clone()).into_iter();
            values.next().filter(|_| values.next().is_none()).cloned()
        })
    }

    /// One scope for all callers. Use it only where they may all see each other's responses.
    pub fn global() -> Self {
        Self(None)
    }

    /// The global scope is the empty one, which no caller can have.
    pub(super) fn of(&self, parts: &Parts) -> Option<Vec<u8>> {
        match &self.0 {
            Some(identify) => identify(parts).filter(|scope| !scope.is_empty()),
            None => Some(Vec::new()),
        }
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
