//! Hears the server's notices, by LISTEN. Where they do not arrive, as behind a pooler, waiters poll.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::sync::{mpsc, oneshot};

use super::connections::Connections;
use super::fault;
use super::op::text;
use crate::error::{Error, Result};
use crate::runtime::backoff;
use crate::store::lease::Reply;
use crate::store::lock::Notice;
use crate::store::topics::Topics;

/// How often a quiet connection is tested, and one that never worked is tried again.
const HEARTBEAT: Duration = Duration::from_secs(20);

pub(super) struct Listener {
    connections: Arc<Connections>,
    notices: mpsc::UnboundedSender<Notice>,
    /// Each is a notice's kind, a space and its name.
    pub(super) topics: Arc<Topics>,
    is_listening: AtomicBool,
}

pub(super) async fn warn_if_deaf(tried: oneshot::Receiver<Error>) {
    if let Ok(error) = tried.await {
        tracing::warn!(
            %error,
            "PostgreSQL's notices do not arrive, perhaps because of a pooler; until they do, waiters \
             poll, which is slower"
        );
    }
}

impl Listener {
    pub(super) fn new(
        connections: Arc<Connections>,
        notices: mpsc::UnboundedSender<Notice>,
    ) -> Self {
        Self { connections, notices, topics: Arc::default(), is_listening: AtomicBool::new(false) }
    }

    pub(super) fn is_listening(&self) -> bool {
        self.is_listening.load(Ordering::SeqCst)
    }

    /// `greet` has the server send this client a notice. `tried` gets the first try's error, or is dropped.
    pub(super) async fn run(&self, greet: impl Fn() -> Reply<()>, tried: oneshot::Sender<Error>) {
        let runtime = &self.connections.runtime;
        let (mut tried, mut pauses) = (Some(tried), None);
        loop {
            let Err(error) = self.listen(&greet, &mut tried).await;
            if self.is_listening.swap(false, Ordering::SeqCst) {
                pauses = Some(backoff(runtime.random()));
                self.report_gap();
            }
            if let Some(tried) = tried.take() {
                _ = tried.send(error);
            }
            runtime.sleep(pauses.as_mut().and_then(Iterator::next).unwrap_or(HEARTBEAT)).await;
        }
    }

    async fn listen(
        &self,
        greet: &impl Fn() -> Reply<()>,
        tried: &mut Option<oneshot::Sender<Error>>,
    ) -> Result<std::convert::Infallible> {
        let Connections { runtime, timeout, source, client_id, .. } = &*self.connections;
        let options = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
        let (pool, own) =
            (options.connect_lazy_with(source.own_options()), format!("distlock_{client_id}"));
        let subscribed = runtime.timeout(source.connect_timeout, async {
            let mut listener = PgListener::connect_with(&pool).await?;
            listener.eager_reconnect(false);
            listener.listen_all(["distlock", &own]).await.map(|()| listener)
        });
        let mut listener =
            subscribed.await.ok_or_else(fault::timed_out)?.map_err(fault::classify)?;
        loop {
            greet().await?;
            let mut patience = *timeout;
            while let Some(heard) = runtime.timeout(patience, listener.try_recv()).await {
                let closed = || Error::unavailable("the connection for notices was closed");
                self.pass_on(heard.map_err(fault::classify)?.ok_or_else(closed)?.payload());
                if !self.is_listening.swap(true, Ordering::SeqCst) {
                    self.report_gap();
                }
                (patience, *tried) = (HEARTBEAT, None);
            }
            if patience != HEARTBEAT {
                return Err(Error::unavailable("a notice that was sent did not arrive"));
            }
        }
    }

    fn report_gap(&self) {
        _ = self.notices.send(Notice::Gap);
        for topic in self.topics.wanted() {
            self.topics.hint(&topic);
        }
    }

    /// As `distlock.tell` writes it.
    fn pass_on(&self, notice: &str) -> Option<()> {
        let mut words = notice.split(' ');
        let (kind, owner) = (words.next()?, words.next()?.parse().ok()?);
        let name = text(&hex::decode(words.next()?).ok()?);
        match kind {
            "turn" => self.notices.send(Notice::Turn { name: name.into() }).ok(),
            "revoked" => self.notices.send(Notice::Revoked { name: name.into(), owner }).ok(),
            _ => {
                self.topics.hint(&format!("{kind} {name}"));
                Some(())
            }
        }
    }
}
