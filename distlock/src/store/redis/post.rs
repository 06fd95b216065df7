//! The lookout's own connection to one primary, and what it remembers of that server.

use std::time::{Duration, Instant};

use redis::{ErrorKind as RedisKind, RedisResult, ServerErrorKind as Code, Value};

use super::endpoint::{Connection, Primary};
use super::fault::{self, Meaning};
use super::info::{Info, ServerId};
use super::replicas::Replicas;
use super::roster::{Member, Pause};
use super::route::Route;
use super::script::{Call, Script, script};
use super::session::{Eval, Session};
use crate::telemetry;

static PAUSE_KEY: Script = script!("pause", "dispatch");

/// How long an heir gives no lock. A client whose connections have gone silent needs a period and
/// [`PATIENCE`] to find that out, and the rest to connect and to renew.
pub(super) const PAUSE: Duration = Duration::from_secs(4);
/// For a look on an open connection. Too little only costs a new connection.
const PATIENCE: Duration = Duration::from_millis(500);
/// How long writes still wait after the last replica has gone. It may have been promoted, and
/// whatever the old primary takes until its clients hear of that is lost.
const REPLICA_GRACE: Duration = Duration::from_secs(3);
/// For how long after that the address may yet move, while the old primary goes on answering.
const MOVE_WINDOW: Duration = Duration::from_secs(60);

pub(super) struct Post {
    pub(super) primary: Primary,
    connection: Option<Connection>,
    has_failed: bool,
    /// `None` until a primary has answered here.
    server: Option<Server>,
}

struct Server {
    id: Option<ServerId>,
    pause: Pause,
    seen: Instant,
    replicas: u32,
    /// When a replica was last online.
    replicas_seen: Option<Instant>,
    /// Why the server last refused WAIT.
    wait_refusal: Option<Meaning>,
    /// When the server that it has replaced was last seen. `None` once that is in the log.
    predecessor_seen: Option<Instant>,
}

pub(super) enum Sighting {
    /// An introduction is the first look on a connection, and has all of INFO.
    Seen {
        info: Info,
        is_introduction: bool,
    },
    Hidden,
    /// The server answered PING, and closed the connection at INFO.
    Cut,
}

/// A primary that has gone, and has no heir yet.
pub(super) struct Vacancy {
    pub(super) slot: u16,
    pub(super) last_seen: Instant,
}

impl Sighting {
    pub(super) fn introduction(&self) -> Option<&Info> {
        match self {
            Self::Seen { info, is_introduction: true } => Some(info),
            _ => None,
        }
    }
}

impl Post {
    pub(super) fn new(primary: Primary) -> Self {
        Self { primary, connection: None, has_failed: false, server: None }
    }

    pub(super) fn with_slots_of(self, primary: Primary) -> Self {
        Self { primary, ..self }
    }

    /// Whether another server may have taken this one's place, or an heir has more to tell.
    pub(super) fn has_doubt(&self) -> bool {
        let Some(Server { seen, replicas_seen, predecessor_seen, .. }) = self.server else {
            return true;
        };
        let has_lost_replicas =
            replicas_seen.is_some_and(|last| last < seen && seen < last + MOVE_WINDOW);
        self.has_failed || has_lost_replicas || predecessor_seen.is_some()
    }

    pub(super) fn working_connection(&self) -> Option<Connection> {
        self.connection.clone().filter(|_| !self.has_failed)
    }

    pub(super) fn knows(&self, id: Option<ServerId>) -> bool {
        self.server.as_ref().is_some_and(|server| server.id == id)
    }

    pub(super) fn member(&self) -> Option<Member> {
        let Server { id, pause, replicas, wait_refusal, .. } = *self.server.as_ref()?;
        let replicas = match (replicas, wait_refusal) {
            (1.., None) => Replicas::Online(replicas),
            (1.., Some(Meaning::Forbidden)) => Replicas::Forbidden,
            _ => Replicas::None,
        };
        Some(Member { id, pause, replicas })
    }

    pub(super) fn enlist(&mut self, info: &Info, vacancy: Option<&Vacancy>, now: Instant) {
        // One that is loading has restarted, even if this client never knew it before.
        let may_lack_locks = vacancy.is_some() || info.is_loading();
        self.server = Some(Server {
            id: info.id(),
            pause: if may_lack_locks { Pause::ToBegin } else { Pause::ToLookUp },
            seen: now,
            replicas: 0,
            replicas_seen: None,
            wait_refusal: None,
            predecessor_seen: vacancy.map(|vacancy| vacancy.last_seen),
        });
    }

    /// Logs an heir, once it has loaded its data. Until then it says that it has no append-only
    /// file, even as it replays one.
    pub(super) fn report_heir(&mut self, introduction: &Info, now: Instant) {
        let Some(server) = &mut self.server else { return };
        if introduction.is_loading() {
            return;
        }
        let Some(predecessor_seen) = server.predecessor_seen.take() else { return };
        let run_id = introduction.run_id().unwrap_or_default();
        match introduction.has_started_without_log(now - predecessor_seen) {
            true => telemetry::restarted_without_log(&run_id),
            false => telemetry::server_replaced(&run_id),
        }
    }

    /// Forgets the server, if there was one.
    pub(super) fn dismiss(&mut self) -> Option<Vacancy> {
        let last_seen = self.server.take()?.seen;
        Some(Vacancy { slot: self.primary.slot, last_seen })
    }

    pub(super) fn note(&mut self, info: &Info, now: Instant) {
        let Some(server) = &mut self.server else { return };
        let online = info.replicas_online();
        if online > 0 {
            (server.replicas, server.replicas_seen) = (online, Some(now));
        } else if server.replicas_seen.is_some_and(|last| now >= last + REPLICA_GRACE) {
            server.replicas = 0;
        }
        server.seen = now;
    }

    pub(super) async fn look(
        &mut self,
        route: &Route,
        is_doubted: bool,
        connect_limit: Duration,
    ) -> RedisResult<Sighting> {
        let endpoint = &route.endpoint;
        let sighting = if is_doubted || self.has_doubt() {
            match endpoint.within(connect_limit, self.look_anew(route)).await {
                // As after a change of password, or at `maxclients`.
                Err(error) if !error.is_timeout() => self.look_again(route).await.or(Err(error)),
                sighting => sighting,
            }
        } else {
            self.look_again(route).await
        };
        self.has_failed = matches!(sighting, Err(_) | Ok(Sighting::Cut));
        sighting
    }

    async fn look_anew(&mut self, route: &Route) -> RedisResult<Sighting> {
        let mut connection = route.endpoint.connect_to(&self.primary).await?;
        let info = match Info::ask(&mut connection, None).await {
            Err(error) if fault::is_cut(&error) => return Ok(Sighting::Cut),
            info => info?,
        };
        self.connection = Some(connection);
        Ok(info.map_or(Sighting::Hidden, |info| Sighting::Seen { info, is_introduction: true }))
    }

    async fn look_again(&mut self, route: &Route) -> RedisResult<Sighting> {
        let connection = self.connection.as_mut().ok_or_else(fault::cut)?;
        let asked = Info::ask(connection, Some("replication"));
        let info = route.endpoint.within(PATIENCE, asked).await?;
        Ok(info.map_or(Sighting::Hidden, |info| Sighting::Seen { info, is_introduction: false }))
    }

    /// Finds out what INFO does not say. What fails here is tried again in the next round.
    pub(super) async fn settle(&mut self, route: &Route, limit: Duration) {
        let (Some(server), Some(connection), false) =
            (&mut self.server, &mut self.connection, self.has_failed)
        else {
            return;
        };
        let endpoint = &route.endpoint;
        if !matches!(server.pause, Pause::Until(_)) {
            let new = if server.pause == Pause::ToBegin { PAUSE } else { Duration::ZERO };
            let shared = share_pause(route, connection.clone(), self.primary.slot, new);
            match endpoint.within(limit, shared).await {
                Ok(left) => server.pause = Pause::Until(endpoint.runtime.after(left)),
                Err(_) => self.has_failed = true,
            }
        }
        // An ACL can be mended, but a server does not gain a command.
        if server.replicas > 0 && server.wait_refusal != Some(Meaning::Unsupported) {
            let wait = redis::cmd("WAIT").arg(0).arg(1).take();
            match endpoint.within(limit / 4, wait.exec_async(connection)).await {
                Ok(()) => server.wait_refusal = None,
                Err(error) if fault::meaning(&error).is_final() => {
                    server.wait_refusal = Some(fault::meaning(&error));
                }
                Err(_) => self.has_failed = true,
            }
        }
    }
}

/// Begins a pause of that length, unless it is zero. Gives what is left of the server's pause.
async fn share_pause(
    route: &Route,
    connection: Connection,
    slot: u16,
    length: Duration,
) -> RedisResult<Duration> {
    let key = route.layout.pause(route.endpoint.is_cluster().then_some(slot));
    let calls = &[Call::new(&PAUSE_KEY, "pause", [key]).millis(length)];
    let eval = Eval { header: &route.header, calls, counter: None, waits: &[] };
    let answered = Session::new(connection, 0).eval(&eval).await;
    let error = match answered.map(|it| it.reply.into_sequence().unwrap_or_default().pop()) {
        Ok(Some(Value::Int(left))) => return Ok(Duration::from_millis(left.max(0) as u64)),
        Ok(message) => {
            fault::from_text(&redis::from_redis_value::<String>(message.unwrap_or_default())?)
        }
        Err(error) => error,
    };
    // The server is serving, though this client cannot use the key: it pauses by itself.
    let is_moving = matches!(error.kind(), RedisKind::Server(Code::Ask | Code::Moved));
    if is_moving || fault::meaning(&error).is_final() { Ok(length) } else { Err(error) }
}
