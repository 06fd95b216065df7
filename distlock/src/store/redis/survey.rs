//! Finds out by experiment what is behind the address, since a proxy can pass for one server.

use std::sync::Arc;

use parking_lot::RwLock;
use redis::RedisResult;

use super::fault::{self, Meaning, parse};
use super::link::Link;
use super::lookout::Starter;
use super::route::Route;
use super::script::{Call, Script, script};
use crate::error::{Error, ErrorKind, Result};

pub(super) static PROBE: Script = script!("probe", "dispatch");

/// Two servers hold this many keys on the same one by chance once in two billion times.
const PROBED_TAGS: usize = 32;

/// Numbers with nothing in common. twemproxy's default hash keeps similar texts on one server.
pub(super) fn scattered() -> impl Iterator<Item = u64> {
    let mut numbers = fastrand::Rng::with_seed(0);
    std::iter::repeat_with(move || numbers.u64(..)).take(PROBED_TAGS)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    /// Proved to be one server. Only here do calls for different names share a script call.
    Single { needs_declared_keys: bool },
    /// A Cluster, or a server that refuses a script with keys in several slots.
    Slotted,
    /// Several servers, behind a proxy that sends a script to that of its first key.
    Proxied { honours_tags: bool },
    /// The ACL forbids the experiment.
    Hidden,
    /// The experiment failed for a reason that may pass.
    Unproven,
}

pub(super) struct Survey {
    route: Arc<Route>,
    lookout: Starter,
    /// The user says that there are, or will be, several servers.
    is_sharded: bool,
    shape: RwLock<Option<Shape>>,
    under_way: tokio::sync::Mutex<()>,
}

/// Why an experiment has no outcome.
enum Failure {
    Unreached(redis::RedisError),
    /// The server has answered, but not as the experiment needs.
    Refused(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Survey {
    pub(super) fn new(route: Arc<Route>, lookout: Starter, is_sharded: bool) -> Self {
        Self { route, lookout, is_sharded, shape: RwLock::default(), under_way: Default::default() }
    }

    /// `None` until the server was first reached.
    pub(super) fn known(&self) -> Option<Shape> {
        *self.shape.read()
    }

    pub(super) async fn shape(&self, link: &Link) -> Result<Shape> {
        self.find_unless(link, |_| true).await
    }

    /// Also repeats an experiment that had no outcome.
    pub(super) async fn settled_shape(&self, link: &Link) -> Result<Shape> {
        self.find_unless(link, |shape| shape != Shape::Unproven).await
    }

    /// For a server that has refused a script for its slots, as after a resharding.
    pub(super) fn note_slots(&self) {
        *self.shape.write() = Some(Shape::Slotted);
    }

    async fn find_unless(&self, link: &Link, will_do: fn(Shape) -> bool) -> Result<Shape> {
        let known = || self.known().filter(|&shape| will_do(shape));
        if let Some(shape) = known() {
            return Ok(shape);
        }
        let _turn = self.under_way.lock().await;
        match known() {
            Some(shape) => Ok(shape),
            None => Box::pin(self.find(link)).await,
        }
    }

    async fn find(&self, link: &Link) -> Result<Shape> {
        let found = if self.route.endpoint.is_cluster() {
            // Connecting finds the primaries, which the lookout needs.
            link.session(self.route.timeout).await.map_err(fault::classify)?;
            Ok(Shape::Slotted)
        } else {
            match self.experiment(link).await {
                Ok(shape) => Ok(shape),
                Err(Failure::Refused(error)) => Err(error),
                Err(Failure::Unreached(error)) => return Err(fault::classify(error)),
            }
        };
        let is_first = self.known().is_none();
        // Behind a proxy with several servers, INFO says nothing of the others, if it is answered.
        if is_first && !matches!(found, Ok(Shape::Proxied { .. })) {
            self.lookout.start(&self.route).await?;
        }
        // Second, since a sentinel has no scripts either, and the lookout says that it is one.
        if is_first {
            self.check_clock(link).await?;
        }
        let shape = match found {
            Err(error) if fault::meaning_of(&error) == Some(Meaning::CrossSlot) => Shape::Slotted,
            Ok(Shape::Single { .. }) | Err(_) if self.is_sharded => {
                Shape::Proxied { honours_tags: true }
            }
            Ok(shape) => shape,
            Err(error) => {
                if is_first {
                    tracing::warn!(
                        %error,
                        "cannot prove that Redis is one server, so each call will have one name"
                    );
                }
                if error.kind() == ErrorKind::Config { Shape::Hidden } else { Shape::Unproven }
            }
        };
        // A refusal that came meanwhile counts for more.
        let mut known = self.shape.write();
        known.take_if(|known| *known == Shape::Unproven);
        Ok(*known.get_or_insert(shape))
    }

    /// One script writes keys of many tags and more of one tag, and each is looked for by a call of
    /// its own.
    async fn experiment(&self, link: &Link) -> Result<Shape, Failure> {
        let Route { layout, timeout, .. } = &*self.route;
        let of_many_tags = scattered().map(|tag| layout.probe(tag, 0));
        // The first key's, since the script runs on its server.
        let first_tag = scattered().next().unwrap_or_default();
        let of_one_tag = scattered().map(|suffix| layout.probe(first_tag, suffix));
        let keys: Vec<_> = of_many_tags.chain(of_one_tag).collect();
        let mark = Call::new(&PROBE, "mark", &keys).millis(*timeout * 4);
        let takes_undeclared = self.count(link, mark).await?;
        let mut looks = redis::pipe();
        for key in &keys {
            // A script, because a proxy may send plain reads to a replica.
            looks.cmd("EVAL").arg("return redis.call('EXISTS', KEYS[1])").arg(1).arg(key);
        }
        let session = link.session(*timeout).await.map_err(Failure::Unreached)?;
        let mut connection = session.connection();
        let looked = looks.ignore_errors().query_async::<Vec<RedisResult<bool>>>(&mut connection);
        let seen = link.watch(&session, *timeout, looked).await.map_err(Failure::Unreached)?;
        let still_there = self.count(link, Call::new(&PROBE, "unmark", &keys)).await?;

        let seen = seen.into_iter().collect::<RedisResult<Vec<_>>>().map_err(fault::classify)?;
        if still_there != keys.len() {
            return Err(Error::unavailable("Redis lost keys that were just written").into());
        }
        Ok(match seen.iter().rposition(|is_seen| !is_seen) {
            None => Shape::Single { needs_declared_keys: takes_undeclared == 0 },
            Some(last) => Shape::Proxied { honours_tags: last < PROBED_TAGS },
        })
    }

    async fn count(&self, link: &Link, call: Call) -> Result<usize, Failure> {
        match self.route.call(link, &[call]).await {
            Ok(mut answers) => Ok(parse(answers.pop().unwrap_or(Ok(redis::Value::Nil))?)?),
            Err(error) if error.code().is_some() => Err(fault::classify(error).into()),
            Err(error) => Err(Failure::Unreached(error)),
        }
    }

    /// Refuses a server that takes no script, or will not tell one the time, as every script asks.
    async fn check_clock(&self, link: &Link) -> Result<()> {
        let read_clock = Call::new(&PROBE, "clock", [self.route.layout.probe(0, 0)]);
        match self.route.call_one(link, read_clock).await {
            Err(error) if fault::meaning_of(&error) == Some(Meaning::Unsupported) => {
                let needs =
                    "distlock needs Lua scripts that may call TIME, and this server has none";
                Err(Error::config(needs).caused_by(error))
            }
            _ => Ok(()),
        }
    }
}
