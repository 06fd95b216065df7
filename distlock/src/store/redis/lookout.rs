//! Watches the primaries, so that a Redis which forgets gives no second holder (promise F3) and
//! writes wait for the replicas that are online (F2).
//!
//! The lookout has a [`Post`] at each primary, and looks there once a second. When a look fails, or
//! anything else casts doubt on who is behind the address, it connects anew. A server that it has not
//! met, in the place of one that it has, is an *heir*, and may lack locks that are still held. Then:
//!
//! 1. The roster drops the old server, so that a grant of its which is still on its way is refused.
//! 2. Every connection is replaced, and every holder checks its lease.
//! 3. No lock is taken at the heir for [`PAUSE`](super::post::PAUSE), by when other clients have done
//!    the same. A key tells clients that connect meanwhile.
//!
//! A server that is first met while it loads its data gets that pause too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::RedisResult;
use tokio::sync::mpsc;

use super::fault;
use super::info::Info;
use super::post::{Post, Sighting, Vacancy};
use super::route::Route;
use crate::error::Result;
use crate::store::lock::Notice;
use crate::telemetry;

const PERIOD: Duration = Duration::from_secs(1);
/// Between two rounds, however often there is doubt.
const MIN_REST: Duration = Duration::from_millis(50);
/// A try at connecting to a dead host must end well within the pause.
const CONNECT_LIMIT: Duration = Duration::from_secs(2);

/// Starts the lookout once it is known that INFO may be sent, which some proxies do not bear.
pub(super) struct Starter {
    notices: mpsc::UnboundedSender<Notice>,
    is_best_effort: bool,
    started: mpsc::UnboundedSender<Lookout>,
}

impl Starter {
    /// Also gives the task that runs the first lookout to start, for the client's own thread.
    pub(super) fn new(
        notices: mpsc::UnboundedSender<Notice>,
        is_best_effort: bool,
    ) -> (Self, impl Future<Output = ()>) {
        let (started, mut lookouts) = mpsc::unbounded_channel::<Lookout>();
        let task = async move {
            if let Some(lookout) = lookouts.recv().await {
                lookout.run().await;
            }
        };
        (Self { notices, is_best_effort, started }, task)
    }

    pub(super) async fn start(&self, route: &Arc<Route>) -> Result<()> {
        let first_round = Lookout::start(route.clone(), self.notices.clone(), self.is_best_effort);
        if let Some(lookout) = route.on_own_thread(first_round).await? {
            _ = self.started.send(lookout);
        }
        Ok(())
    }
}

struct Lookout {
    route: Arc<Route>,
    notices: mpsc::UnboundedSender<Notice>,
    posts: Vec<Post>,
    vacancies: Vec<Vacancy>,
    connect_limit: Duration,
}

impl Lookout {
    /// Makes the first round, and refuses a server that will not do. Gives `None` if there is nothing
    /// to watch.
    async fn start(
        route: Arc<Route>,
        notices: mpsc::UnboundedSender<Notice>,
        is_best_effort: bool,
    ) -> Result<Option<Self>> {
        let (posts, vacancies, connect_limit) = (Vec::new(), Vec::new(), route.timeout);
        let mut lookout = Self { route: route.clone(), notices, posts, vacancies, connect_limit };
        let began = route.endpoint.runtime.now();
        let sightings = lookout.look_first().await.map_err(fault::classify)?;
        let seen = || sightings.iter().flatten().filter_map(Sighting::introduction);
        seen().try_for_each(|info| info.check_topology(route.endpoint.is_cluster()))?;
        route.native_delete.learn(seen());
        if is_best_effort {
            return Ok(None);
        }
        if seen().next().is_none() {
            telemetry::info_is_hidden();
            return Ok(None);
        }
        seen().try_for_each(Info::check_eviction)?;
        // A distant server needs longer.
        lookout.connect_limit = CONNECT_LIMIT.max((route.endpoint.runtime.now() - began) * 2);
        lookout.take_in(sightings).await;
        Ok(Some(lookout))
    }

    /// A Cluster with a primary that is down still serves its other slots.
    async fn look_first(&mut self) -> RedisResult<Vec<RedisResult<Sighting>>> {
        let mut sightings = self.look(false).await;
        // A proxy may close the connection at INFO, but so does a server that is just stopping.
        if let [Ok(Sighting::Cut)] = sightings[..] {
            sightings = self.look(false).await;
        }
        match sightings.first() {
            Some(Err(error)) if sightings.iter().all(|it| it.is_err()) => Err(error.clone()),
            _ => Ok(sightings),
        }
    }

    async fn run(mut self) {
        let route = self.route.clone();
        let (endpoint, runtime) = (&route.endpoint, &route.endpoint.runtime);
        let (mut epoch, mut next_round) = (endpoint.epoch(), runtime.after(PERIOD));
        loop {
            runtime.sleep(MIN_REST).await;
            let is_doubted = tokio::select! {
                biased;
                () = route.roster.doubted() => true,
                () = endpoint.moved_since(epoch) => true,
                () = runtime.sleep(runtime.until(next_round)) => false,
            };
            let had_doubt = self.has_doubt();
            (epoch, next_round) = (endpoint.epoch(), runtime.after(PERIOD));
            if is_doubted || had_doubt {
                let open = self.posts.iter().filter_map(Post::working_connection).collect();
                _ = endpoint.within(self.connect_limit, endpoint.find_primaries(open)).await;
            }
            // In Cluster the slots move to another address, and elsewhere the address to another server.
            let sightings = self.look(is_doubted && !endpoint.is_cluster()).await;
            self.take_in(sightings).await;
            if self.has_doubt() && !had_doubt {
                next_round = runtime.now();
            }
        }
    }

    fn has_doubt(&self) -> bool {
        self.posts.iter().any(Post::has_doubt)
    }

    /// Gives a sighting for each post.
    async fn look(&mut self, is_doubted: bool) -> Vec<RedisResult<Sighting>> {
        self.follow_primaries();
        let (route, limit) = (&*self.route, self.connect_limit);
        join_all(self.posts.iter_mut().map(|post| post.look(route, is_doubted, limit))).await
    }

    fn follow_primaries(&mut self) {
        let mut earlier = std::mem::take(&mut self.posts);
        for primary in self.route.endpoint.known_primaries() {
            let kept = earlier.iter().position(|post| post.primary.is_at_address_of(&primary));
            self.posts.push(match kept {
                Some(index) => earlier.swap_remove(index).with_slots_of(primary),
                None => Post::new(primary),
            });
        }
        self.vacancies.extend(earlier.iter_mut().filter_map(Post::dismiss));
    }

    async fn take_in(&mut self, sightings: Vec<RedisResult<Sighting>>) {
        let (route, mut has_heir) = (self.route.clone(), false);
        let now = route.endpoint.runtime.now();
        for (post, sighting) in self.posts.iter_mut().zip(sightings) {
            let Ok(Sighting::Seen { info, is_introduction }) = sighting else { continue };
            let is_another = is_introduction && !post.knows(info.id());
            if is_another || info.is_replica() {
                self.vacancies.extend(post.dismiss());
            }
            if is_another && !info.is_replica() {
                let is_ours = |it: &&Vacancy| route.endpoint.shard_of(it.slot) == post.primary.slot;
                let vacancy = self.vacancies.iter().find(is_ours);
                has_heir |= vacancy.is_some();
                if let Err(error) = info.check_eviction() {
                    telemetry::server_evicts(&info.run_id().unwrap_or_default(), &error);
                }
                post.enlist(&info, vacancy, now);
            }
            if is_introduction {
                post.report_heir(&info, now);
            }
            post.note(&info, now);
        }
        // It has its heir, or its slots were moved to a primary that was there before.
        self.vacancies.retain(|vacancy| {
            let shard = route.endpoint.shard_of(vacancy.slot);
            !self.posts.iter().any(|post| post.primary.slot == shard && post.member().is_some())
        });
        if has_heir {
            self.publish();
            route.endpoint.reconnect_all();
            _ = self.notices.send(Notice::Gap);
        }
        let limit = self.connect_limit;
        join_all(self.posts.iter_mut().map(|post| post.settle(&route, limit))).await;
        self.publish();
    }

    fn publish(&self) {
        let listed = self.posts.iter().filter_map(|post| Some((post.primary.slot, post.member()?)));
        self.route.roster.replace(listed.collect::<BTreeMap<_, _>>());
    }
}
