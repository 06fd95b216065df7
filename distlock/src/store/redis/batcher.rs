//! Decides when operations go to one server, and which go together.
//!
//! One task takes the pending calls in order, forms a `group` of those that can share a script call, and
//! gives that to the `carrier`. It bounds what is in flight, so a backlog waits here, where an abandoned
//! call can still be dropped. The busier it is, the larger its groups become.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;

use super::carrier::Carrier;
use super::fault;
use super::group::{Bond, CallReply, Group, MAX_CALLS, Sender};
use super::inbox::{Arrival, Delivered, Inbox, Post, inbox};
use super::link::Link;
use super::route::Route;
use super::script::Call;
use super::survey::{Shape, Survey};
use crate::error::Result;
use crate::store::pace::Pace;

/// A call with no more bytes than this may skip the task.
const SMALL: usize = 4096;
/// One more group is sent while less than this is in flight.
const MAX_BYTES_IN_FLIGHT: usize = 256 * 1024;

/// A task that feeds a link, on the runtime that started it.
pub(super) struct Batcher {
    carrier: Arc<Carrier>,
    jobs: Post,
}

impl Batcher {
    pub(super) fn start(
        route: Arc<Route>,
        survey: Arc<Survey>,
        link: Arc<Link>,
        is_replicated: bool,
    ) -> Self {
        let (jobs, inbox) = inbox();
        let runtime = route.endpoint.runtime.clone();
        let pace = Pace::new(runtime.clone(), route.timeout);
        let carrier = Arc::new(Carrier { route, survey, link, is_replicated, pace });
        drop(runtime.spawn(carrier.clone().run(inbox)));
        Self { carrier, jobs }
    }

    pub(super) fn link(&self) -> &Arc<Link> {
        &self.carrier.link
    }

    /// Whether its runtime has stopped.
    pub(super) fn is_closed(&self) -> bool {
        self.jobs.is_closed()
    }

    pub(super) fn submit(&self, call: Call) -> impl Future<Output = Result<CallReply>> + use<> {
        let (submitted, (reply_to, reply)) =
            (self.carrier.route.endpoint.runtime.now(), oneshot::channel());
        self.jobs.send(
            (call, Sender { submitted, reply_to }),
            |(call, _)| self.carrier.can_go_alone(call),
            |job| {
                self.carrier.pace.note_progress();
                self.carrier.clone().deliver(Group::of(job)).boxed()
            },
        );
        let recall = self.jobs.recall();
        self.carrier.pace.clone().wait(reply, submitted).map(move |reply| {
            reply.unwrap_or_else(|| {
                recall();
                Err(fault::classify(fault::timed_out()).unanswered())
            })
        })
    }
}

impl Carrier {
    async fn run(self: Arc<Self>, mut inbox: Inbox) {
        let (mut pending, mut in_flight) = (VecDeque::new(), FuturesUnordered::new());
        let mut bytes_in_flight = 0;
        self.pace.note_progress();
        loop {
            if in_flight.is_empty() && pending.is_empty() && inbox.jobs.is_empty() {
                match inbox.idle().await {
                    Arrival::Job(job) => {
                        pending.push_back(job);
                        self.pace.note_progress();
                    }
                    Arrival::Begun(delivery) => in_flight.push(delivery),
                    Arrival::Closed => return,
                }
            }
            let (bond, max_groups) = self.limits();
            while in_flight.len() < max_groups && bytes_in_flight < MAX_BYTES_IN_FLIGHT {
                while pending.len() < MAX_CALLS
                    && let Ok(job) = inbox.jobs.try_recv()
                {
                    pending.push_back(job);
                }
                match pending.front() {
                    None => break,
                    // In an outage each group takes a timeout to fail, and callers give up faster.
                    Some((_, sender)) if sender.reply_to.is_closed() => _ = pending.pop_front(),
                    Some(_) => {
                        let group = Group::take(&mut pending, bond);
                        bytes_in_flight += group.bytes;
                        in_flight.push(self.clone().deliver(group).boxed());
                    }
                }
            }
            let has_room = in_flight.len() < max_groups && bytes_in_flight < MAX_BYTES_IN_FLIGHT;
            if in_flight.is_empty() {
                continue;
            }
            tokio::select! {
                biased;
                Some(Delivered { bytes, to_regroup }) = in_flight.next() => {
                    bytes_in_flight -= bytes;
                    if let Some(group) = to_regroup {
                        for job in group.into_jobs().rev() {
                            pending.push_front(job);
                        }
                    }
                }
                job = inbox.jobs.recv(), if has_room => {
                    let Some(job) = job else { return };
                    pending.push_back(job);
                    // Callers that one answer woke call again together. If the first went alone, it
                    // would use up a group's room for a round trip.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    /// Only a small call on an open connection. Renewals and replicated calls come in bursts, which
    /// should travel whole.
    fn can_go_alone(&self, call: &Call) -> bool {
        let is_plain = call.patience.is_none() && !self.is_replicated && call.bytes <= SMALL;
        is_plain && self.link.is_open() && self.survey.known().is_some()
    }

    /// How groups are formed, and how many may be in flight.
    fn limits(&self) -> (Bond, usize) {
        let bond = match self.survey.known() {
            _ if self.route.endpoint.is_cluster() => Bond::Slot,
            Some(Shape::Single { .. }) => Bond::Server,
            _ => Bond::FirstKey,
        };
        // Groups form only while calls have to wait for one another. And Redis serves a
        // connection's WAITs in turn, so a queue of them only delays.
        let groups = match (bond, self.is_replicated) {
            (Bond::Server, false) => 8,
            (Bond::Server, true) => 1,
            (_, false) => 64,
            (_, true) => 4,
        };
        (bond, groups)
    }
}
