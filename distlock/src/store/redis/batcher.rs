//! Decides when operations go to one server, and which go together.
//!
//! One task takes the pending calls in order, forms a `group` of those that can share a script call, and
//! gives that to the `carrier`. It bounds what is in flight, so a backlog waits here, where an abandoned
//! call can still be dropped. The busier it is, the larger its groups become.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;

use super::carrier::Carrier;
use super::fault;
use super::group::{Bond, CallReply, Group, Job, MAX_CALLS, Sender};
use super::inbox::{Arrival, Delivered, Inbox, Outbox, inbox};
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
    jobs: Outbox,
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
        drop(runtime.spawn(Backlog::new(carrier.clone(), inbox).run()));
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
            |(call, _)| self.carrier.caller_may_send(call),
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

/// The batcher's task.
struct Backlog {
    carrier: Arc<Carrier>,
    inbox: Inbox,
    pending: VecDeque<Job>,
    in_flight: FuturesUnordered<BoxFuture<'static, Delivered>>,
    bytes_in_flight: usize,
}

impl Backlog {
    fn new(carrier: Arc<Carrier>, inbox: Inbox) -> Self {
        let (pending, in_flight) = (VecDeque::new(), FuturesUnordered::new());
        Self { carrier, inbox, pending, in_flight, bytes_in_flight: 0 }
    }

    async fn run(mut self) {
        self.carrier.pace.note_progress();
        loop {
            if self.in_flight.is_empty() && self.pending.is_empty() && self.inbox.jobs.is_empty() {
                match self.inbox.idle().await {
                    Arrival::Job(job) => {
                        self.pending.push_back(job);
                        self.carrier.pace.note_progress();
                    }
                    Arrival::Begun(delivery) => self.in_flight.push(delivery),
                    Arrival::Closed => return,
                }
            }
            let has_room = self.send_groups();
            if self.in_flight.is_empty() {
                continue;
            }
            tokio::select! {
                biased;
                Some(delivered) = self.in_flight.next() => self.note_delivery(delivered),
                job = self.inbox.jobs.recv(), if has_room => {
                    let Some(job) = job else { return };
                    self.pending.push_back(job);
                    // Callers that one answer woke call again together. If the first went alone, it
                    // would use up a group's room for a round trip.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    /// Sends as many as may be in flight. Answers whether there is room for another.
    fn send_groups(&mut self) -> bool {
        let (bond, max_groups) = self.carrier.limits();
        while self.in_flight.len() < max_groups && self.bytes_in_flight < MAX_BYTES_IN_FLIGHT {
            let Some(group) = self.next_group(bond) else { return true };
            self.bytes_in_flight += group.bytes;
            self.in_flight.push(self.carrier.clone().deliver(group).boxed());
        }
        false
    }

    fn next_group(&mut self, bond: Bond) -> Option<Group> {
        loop {
            while self.pending.len() < MAX_CALLS
                && let Ok(job) = self.inbox.jobs.try_recv()
            {
                self.pending.push_back(job);
            }
            let (_, sender) = self.pending.front()?;
            if !sender.reply_to.is_closed() {
                return Some(Group::take(&mut self.pending, bond));
            }
            // In an outage each group takes a timeout to fail, and callers give up faster.
            self.pending.pop_front();
        }
    }

    fn note_delivery(&mut self, Delivered { bytes, to_regroup }: Delivered) {
        self.bytes_in_flight -= bytes;
        if let Some(group) = to_regroup {
            for job in group.into_jobs().rev() {
                self.pending.push_front(job);
            }
        }
    }
}

impl Carrier {
    /// Whether the caller may start the send, with no wake-up of the batcher's task: only for a small call
    /// on an open connection. Renewals and replicated calls come in bursts, which should travel whole.
    fn caller_may_send(&self, call: &Call) -> bool {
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
