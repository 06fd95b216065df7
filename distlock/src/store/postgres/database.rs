//! One client's way to its PostgreSQL.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::batcher::Batcher;
use super::connections::Connections;
use super::listener::Listener;
use super::op::{Answer, Lane, Op, Subject, text, unreadable};
use super::source::{Address, Settings, Source};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{Background, Latch, backoff};
use crate::store::lease::{LeaseId, Reply};
use crate::store::lock::Notice;
use crate::store::reads::SharedReads;

const SWEEP_EVERY: Duration = Duration::from_secs(10);
const SWEPT_TABLES: [(Subject, &str); 8] = [
    (Subject::Lock, "holders"),
    (Subject::Lock, "waiters"),
    (Subject::Lock, "fences"),
    (Subject::Record, "claims"),
    (Subject::Record, "results"),
    (Subject::Record, "steps"),
    (Subject::Queue, "receipts"),
    (Subject::Queue, "watchers"),
];

/// A clone is the same way.
#[derive(Clone)]
pub(crate) struct Database(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) connections: Arc<Connections>,
    pub(super) listener: Listener,
    /// Whether the pool's transactions are above READ COMMITTED, once one has been asked.
    pub(crate) fixes_snapshots: OnceLock<bool>,
    /// What `distlock.place` has answered last.
    place: AtomicI64,
    pub(super) large_reads: Arc<SharedReads>,
    /// The claims that `committed.rs` has gathered.
    pub(super) committed: Mutex<Vec<LeaseId>>,
    /// Held while it deletes some.
    pub(super) dropping: tokio::sync::Mutex<()>,
    /// By subject and lane. No two of them share a transaction or a backlog.
    batchers: [[Batcher; 3]; 3],
    closed: Latch,
}

impl std::ops::Deref for Database {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Database {
    /// Opens no connection.
    pub(super) fn start(
        address: Address,
        settings: Settings,
        notices: mpsc::UnboundedSender<Notice>,
        background: &Background,
    ) -> Result<Self> {
        let (source, runtime) = (Source::new(address, &settings)?, background.runtime());
        let Settings { prefix, label, timeout, may_migrate, .. } = settings;
        let connections = Arc::new(Connections::new(
            source,
            runtime.clone(),
            timeout,
            prefix,
            label,
            may_migrate,
        ));
        let lanes = |_| Lane::ALL.map(|lane| Batcher::start(connections.clone(), lane, background));
        Ok(Self(Arc::new(Shared {
            batchers: Subject::ALL.map(lanes),
            listener: Listener::new(connections.clone(), notices),
            connections,
            fixes_snapshots: OnceLock::new(),
            place: AtomicI64::new(0),
            large_reads: Arc::default(),
            committed: Mutex::default(),
            dropping: tokio::sync::Mutex::default(),
            closed: Latch::default(),
        })))
    }

    pub(super) async fn open(&self) -> Result<()> {
        let (connections, (sender, outcome)) = (self.connections.clone(), oneshot::channel());
        let open = async move { _ = sender.send(connections.open(ErrorKind::Config).await) };
        self.connections.runtime.spawn_in_background(open);
        outcome.await.unwrap_or_else(|_| Err(Error::shut_down()))
    }

    pub(super) async fn close(&self) {
        self.closed.raise();
        self.connections.close().await;
    }

    /// Runs on the client's own thread.
    pub(super) async fn run_chores(self, listened: oneshot::Sender<Error>) {
        let chores = async {
            self.until_open().await;
            let sweeps = futures_util::future::join_all(SWEPT_TABLES.map(|it| self.sweep(it)));
            tokio::join!(biased; self.listener.run(|| self.check(true), listened), sweeps, self.keep_alive());
        };
        tokio::select! {
            biased;
            () = self.closed.raised() => {}
            () = chores => {}
        }
    }

    async fn until_open(&self) {
        let runtime = &self.connections.runtime;
        for (tries, pause) in backoff(runtime.random()).enumerate() {
            let Err(error) = self.connections.open(ErrorKind::Unavailable).await else { break };
            if tries == 0 {
                tracing::warn!(%error, "cannot use PostgreSQL yet; calls fail until that changes");
            }
            runtime.sleep(pause).await;
        }
    }

    /// The connection for renewals must be there when it is needed.
    async fn keep_alive(&self) {
        loop {
            self.connections.runtime.sleep(SWEEP_EVERY).await;
            _ = self.check(false).await;
        }
    }

    /// Each table has its own loop, so that one which cannot be swept holds up no other.
    async fn sweep(&self, (subject, table): (Subject, &'static str)) {
        loop {
            self.connections.runtime.sleep(SWEEP_EVERY).await;
            let sweep = || Op::unlocked("sweep_table", subject, "").word(table).alone();
            while let Ok(true) = self.run(sweep(), |answer| Ok(answer.state == "more")).await {}
        }
    }

    /// Goes the way of a renewal.
    pub(crate) fn check(&self, wants_notice: bool) -> Reply<()> {
        let ping = Op::unlocked("ping", Subject::Lock, "").number(wants_notice);
        let database = self.clone();
        self.run(Op { lane: Lane::Renewal, ..ping }, move |answer| {
            let [place] = answer.numbers[..] else { return Err(unreadable()) };
            database.place.store(place, Ordering::Relaxed);
            Ok(())
        })
    }

    /// Tells this database from every other. After a restart it is out of date until the next `check`.
    pub(crate) fn place(&self) -> i64 {
        self.place.load(Ordering::Relaxed)
    }

    /// Joins the pages of an operation that lists the names above its word.
    pub(super) async fn list_names<N>(&self, kind: &'static str, subject: Subject) -> Result<Vec<N>>
    where
        N: From<String>,
    {
        let (mut names, mut after) = (Vec::new(), String::new());
        loop {
            let list = Op::unlocked(kind, subject, "").word(after).alone();
            let page = self.run(list, |it| Ok(it.data)).await?;
            let Some(last) = page.last() else { return Ok(names) };
            after = text(last);
            names.extend(page.iter().map(|name| text(name).into()));
        }
    }

    pub(super) fn run<T>(
        &self,
        op: Op,
        read: impl FnOnce(Answer) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        let batcher = &self.batchers[op.subject as usize][op.lane as usize];
        Box::pin(batcher.submit(op).map(|answer| read(answer?)))
    }
}
