//! A connection that is made when needed and replaced when it fails. While no new one can be made,
//! as after a change of password, it borrows another of the client's.
//!
//! The `redis` crate's `ConnectionManager` would stay on a silent socket or a demoted primary.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use redis::RedisResult;
use redis::aio::ConnectionLike;

use super::endpoint::Endpoint;
use super::fault::{self, Meaning};
use super::session::{Health, Session};

/// How long a link uses another's session before it tries to connect again.
const LOAN: Duration = Duration::from_secs(5);
/// How long a Cluster connection may answer nothing before it is replaced. When the `redis` crate's
/// client loses every node at once, it can stay without any.
const MAX_MENDING: Duration = Duration::from_secs(5);
const QUICK_CONNECT: Duration = Duration::from_millis(100);

/// What a client's links have open, each with its [`Lending`].
#[derive(Default)]
pub(super) struct Sessions(Mutex<Vec<(Lending, Weak<Session>)>>);

/// How readily a link's session is lent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lending {
    First,
    /// It carries what others should not wait behind, or must itself wait behind nothing.
    Last,
}

pub(super) struct Link {
    endpoint: Arc<Endpoint>,
    sessions: Arc<Sessions>,
    lending: Lending,
    /// One that has fallen silent stays until it is replaced, as it may be all that is left.
    own: Mutex<Option<Arc<Session>>>,
    borrowed: Mutex<Option<(Weak<Session>, Instant)>>,
    connecting: tokio::sync::Mutex<()>,
}

impl Link {
    pub(super) fn new(endpoint: Arc<Endpoint>, sessions: Arc<Sessions>, lending: Lending) -> Self {
        Self {
            endpoint,
            sessions,
            lending,
            own: Mutex::new(None),
            borrowed: Mutex::new(None),
            connecting: tokio::sync::Mutex::new(()),
        }
    }

    fn existing(&self) -> Option<Arc<Session>> {
        let works = |session: &Arc<Session>| {
            *session.health.lock() == Health::Answering && session.epoch == self.endpoint.epoch()
        };
        self.own.lock().clone().filter(works).or_else(|| {
            let (session, until) = self.borrowed.lock().clone()?;
            session
                .upgrade()
                .filter(|session| self.endpoint.runtime.now() < until && works(session))
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.existing().is_some()
    }

    /// A new connection belongs to the caller's runtime.
    pub(super) async fn session(&self, patience: Duration) -> RedisResult<Arc<Session>> {
        if let Some(session) = self.existing() {
            return Ok(session);
        }
        // Erased, or the nesting of this future's type exceeds the compiler's limit in callers.
        self.endpoint.within(patience, self.connect().boxed()).await.or_else(|error| {
            // If the server is out of reach, a silent socket is no better than a new one.
            let is_out_of_reach = error.is_timeout() || error.is_connection_refusal();
            self.borrow(if is_out_of_reach { Health::Answering } else { Health::Silent })
                .ok_or(error)
        })
    }

    /// For a call that cannot wait long. Connecting past a silent node or sentinel takes a while, and
    /// starting again is no quicker, so that goes on in a task while another's session serves.
    pub(super) async fn prepare(self: &Arc<Self>, timeout: Duration) {
        if self.existing().is_some()
            || self.endpoint.is_standalone() && self.best_to_borrow(Health::Answering).is_none()
        {
            return;
        }
        let (link, runtime) = (self.clone(), &self.endpoint.runtime);
        let mut connected = pin!(runtime.spawn(async move { _ = link.session(timeout).await }));
        let is_slow = runtime.timeout(QUICK_CONNECT, &mut connected).await.is_none();
        if is_slow && self.borrow(Health::Answering).is_none() && !self.endpoint.is_standalone() {
            _ = connected.await;
        }
    }

    async fn connect(&self) -> RedisResult<Arc<Session>> {
        let _turn = self.connecting.lock().await;
        if let Some(session) = self.existing() {
            return Ok(session);
        }
        // A caller that begins its own delivery holds locks, and a user's credentials provider may block.
        tokio::task::yield_now().await;
        let session = loop {
            let epoch = self.endpoint.epoch();
            tokio::select! {
                biased;
                // The address that it was trying may be a dead host's.
                () = self.endpoint.moved_since(epoch) => {}
                connection = self.endpoint.connect() => break Arc::new(Session::new(connection?, epoch)),
            }
        };
        *self.own.lock() = Some(session.clone());
        let mut sessions = self.sessions.0.lock();
        sessions.retain(|(_, session)| session.strong_count() > 0);
        sessions.push((self.lending, Arc::downgrade(&session)));
        Ok(session)
    }

    fn best_to_borrow(&self, worst: Health) -> Option<Arc<Session>> {
        let (epoch, sessions) = (self.endpoint.epoch(), self.sessions.0.lock().clone());
        let rank = |(lending, session): (Lending, Weak<Session>)| {
            let session = session.upgrade().filter(|session| session.epoch == epoch)?;
            let health = *session.health.lock();
            (health <= worst).then_some(((health, lending), session))
        };
        let (_, session) = sessions.into_iter().filter_map(rank).min_by_key(|(rank, _)| *rank)?;
        Some(session)
    }

    fn borrow(&self, worst: Health) -> Option<Arc<Session>> {
        let session = self.best_to_borrow(worst)?;
        *self.borrowed.lock() = Some((Arc::downgrade(&session), self.endpoint.runtime.after(LOAN)));
        Some(session)
    }

    /// A session for a command that cannot be sent twice, and so must not be spent on finding out
    /// that the server closed an idle connection.
    pub(super) async fn open_session(&self, patience: Duration) -> RedisResult<Arc<Session>> {
        if let Some(session) = self.existing().filter(|session| !session.connection.mends_itself())
        {
            // A closed connection refuses at once. An open one skips a command that nobody awaits.
            let ping = redis::cmd("PING");
            if let Some(Err(_)) = session.connection().req_packed_command(&ping).now_or_never() {
                self.discard(&session);
            }
        }
        self.session(patience).await
    }

    pub(super) async fn identify(
        &self,
        session: &Arc<Session>,
        patience: Duration,
    ) -> RedisResult<()> {
        if session.is_identified() {
            return Ok(());
        }
        self.watch(session, patience, session.identify().boxed()).await
    }

    pub(super) fn discard(&self, session: &Arc<Session>) {
        *session.health.lock() = Health::Broken;
        self.own.lock().take_if(|own| Arc::ptr_eq(own, session));
    }

    fn note_mending(&self, session: &Session, has_failed: bool) {
        let (now, mut since) = (self.endpoint.runtime.now(), session.failing_since.lock());
        *since = has_failed.then(|| since.unwrap_or(now));
        let is_stuck = since.is_some_and(|since| now >= since + MAX_MENDING);
        session.note(if is_stuck { Health::Silent } else { Health::Answering });
    }

    /// Awaits a request on `session`, and notes what its outcome says of the connection.
    pub(super) async fn watch<T>(
        &self,
        session: &Arc<Session>,
        patience: Duration,
        request: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        let result = self.endpoint.within(patience, request).await;
        let found = match &result {
            _ if session.connection.mends_itself() => {
                self.note_mending(session, result.as_ref().is_err_and(fault::is_unanswered));
                // It logs in anew by itself, so a request can meet a refused login.
                return result.map_err(|error| self.endpoint.excuse_rotation(error));
            }
            Err(error) if error.is_timeout() => Health::Silent,
            Err(error) if error.code().is_none() || fault::meaning(error) == Meaning::Demoted => {
                self.discard(session);
                return result;
            }
            _ => Health::Answering,
        };
        session.note(found);
        result
    }
}
