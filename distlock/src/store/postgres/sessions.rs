//! A few open connections, which callers get in the order of their asking.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use sqlx::PgConnection;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};

use crate::error::{Error, Result};
use crate::runtime::Runtime;

/// How often a caller that waits for a connection looks whether it may open one.
const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// How long the open connections must do, once the server has refused one more.
const AFTER_REFUSAL: Duration = Duration::from_secs(1);

pub(super) struct Sessions {
    runtime: Runtime,
    limit: usize,
    room: Arc<Semaphore>,
    /// Used in turn, so that the sweeps keep each of them from looking idle.
    idle: Mutex<mpsc::UnboundedReceiver<Session>>,
    home: Arc<Home>,
}

struct Home {
    last_refusal: parking_lot::Mutex<Option<(Instant, Error)>>,
    idle: mpsc::UnboundedSender<Session>,
    is_closed: AtomicBool,
}

/// Dropping it closes its connection.
pub(super) struct Session {
    pub(super) connection: PgConnection,
    /// It has lain idle, so its failure says nothing about a new one.
    pub(super) is_reused: bool,
    home: Arc<Home>,
    _room: OwnedSemaphorePermit,
}

impl Session {
    pub(super) fn give_back(self) {
        let home = self.home.clone();
        if !home.is_closed.load(Ordering::SeqCst) {
            _ = home.idle.send(Self { is_reused: true, ..self });
        }
    }
}

impl Sessions {
    pub(super) fn new(runtime: Runtime, limit: usize) -> Self {
        let (sender, idle) = mpsc::unbounded_channel();
        Self {
            runtime,
            limit,
            room: Arc::new(Semaphore::new(limit)),
            idle: Mutex::new(idle),
            home: Arc::new(Home {
                idle: sender,
                is_closed: false.into(),
                last_refusal: None.into(),
            }),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.room.available_permits() == self.limit
    }

    /// Why no further connection could be opened just now.
    pub(super) fn refusal(&self) -> Option<Error> {
        let (at, error) = self.home.last_refusal.lock().clone()?;
        (self.runtime.now() < at + AFTER_REFUSAL).then_some(error)
    }

    /// Only the first connection is waited for. Another may be slow to open, or be refused, as on a full
    /// server or after a change of password, so the caller takes whichever is free first.
    pub(super) async fn take<F>(&self, connect: impl Fn() -> F) -> Result<Session>
    where
        F: Future<Output = Result<PgConnection>> + Send + 'static,
    {
        let mut idle = self.idle.lock().await;
        loop {
            if let Ok(session) = idle.try_recv() {
                return Ok(session);
            }
            let none_will_be_free = self.is_empty() || self.home.is_closed.load(Ordering::SeqCst);
            if (none_will_be_free || self.refusal().is_none())
                && let Ok(room) = self.room.clone().try_acquire_owned()
            {
                let opened = self.open(connect(), room);
                if none_will_be_free {
                    drop(idle);
                    return opened.await;
                }
                self.runtime.spawn_in_background(async {
                    if let Ok(session) = opened.await {
                        session.give_back();
                    }
                });
            }
            if let Some(Some(session)) = self.runtime.timeout(LOOK_AGAIN, idle.recv()).await {
                return Ok(session);
            }
        }
    }

    fn open<F: Future<Output = Result<PgConnection>>>(
        &self,
        connected: F,
        room: OwnedSemaphorePermit,
    ) -> impl Future<Output = Result<Session>> + use<F> {
        let (runtime, home) = (self.runtime.clone(), self.home.clone());
        async move {
            let connection = connected.await.inspect_err(|error| {
                *home.last_refusal.lock() = Some((runtime.now(), error.clone()));
            })?;
            Ok(Session { connection, is_reused: false, home, _room: room })
        }
    }

    /// From now on a connection lasts for one call.
    pub(super) async fn close(&self) {
        self.home.is_closed.store(true, Ordering::SeqCst);
        let mut idle = self.idle.lock().await;
        while idle.try_recv().is_ok() {}
    }
}
