//! The primaries as the lookout last saw them, for the calls that depend on that.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::RwLock;
use tokio::sync::Notify;

use super::info::ServerId;
use super::replicas::Replicas;
use crate::error::{Error, Result};

#[derive(Default)]
pub(super) struct Roster {
    /// By shard. `None` where nothing is watched: under `best_effort`, or if INFO is hidden.
    members: RwLock<Option<BTreeMap<u16, Member>>>,
    doubt: Notify,
}

#[derive(Clone, Copy)]
pub(super) struct Member {
    /// `None` if the server does not say.
    pub(super) id: Option<ServerId>,
    pub(super) pause: Pause,
    pub(super) replicas: Replicas,
}

/// How long a server gives this client no new lock.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pause {
    /// The server has replaced another. The time runs from when holders can renew there, which they
    /// cannot while it loads its data.
    ToBegin,
    /// This client knew no earlier server, but another client may have.
    ToLookUp,
    Until(Instant),
}

impl Roster {
    pub(super) fn replace(&self, members: BTreeMap<u16, Member>) {
        *self.members.write() = Some(members);
    }

    /// Has the lookout connect anew, to see who is behind the address.
    pub(super) fn doubt(&self) {
        self.doubt.notify_one();
    }

    pub(super) async fn doubted(&self) {
        self.doubt.notified().await;
    }

    pub(super) fn is_kept(&self) -> bool {
        self.members.read().is_some()
    }

    /// A shard that is not listed, as just after a resharding, is taken to be like the others. With none
    /// listed a failover is under way, and the next primary may have a replica.
    pub(super) fn replicas_of(&self, shard: u16) -> Replicas {
        let members = self.members.read();
        let Some(members) = &*members else { return Replicas::None };
        match members.get(&shard) {
            Some(member) => member.replicas,
            None => members.values().map(|it| it.replicas).max().unwrap_or(Replicas::Online(1)),
        }
    }

    /// Before a lock is asked for. It only saves a call: what counts is [`Self::check_grant`].
    pub(super) fn check_shard(&self, shard: u16, now: Instant) -> Result<()> {
        let members = self.members.read();
        let member = members.as_ref().and_then(|members| members.get(&shard));
        member.map_or(Ok(()), |member| member.pause.check(now))
    }

    /// Refuses the grant of a server that is paused, that has been replaced, or that the lookout
    /// has yet to meet. `grantor` is `None` if it does not say who it is.
    pub(super) fn check_grant(&self, grantor: Option<ServerId>, now: Instant) -> Result<()> {
        let members = self.members.read();
        let (Some(members), Some(_)) = (&*members, grantor) else { return Ok(()) };
        match members.values().find(|member| member.id == grantor) {
            Some(member) => member.pause.check(now),
            None => {
                self.doubt();
                Err(paused())
            }
        }
    }
}

impl Pause {
    fn check(self, now: Instant) -> Result<()> {
        match self {
            Self::Until(end) if end <= now => Ok(()),
            Self::Until(end) => Err(paused().retry_in(end - now)),
            Self::ToBegin | Self::ToLookUp => Err(paused()),
        }
    }
}

fn paused() -> Error {
    Error::unavailable(
        "Redis has restarted or failed over, and no lock is taken until earlier holders have \
         checked theirs",
    )
}
