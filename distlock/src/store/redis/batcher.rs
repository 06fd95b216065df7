//! Carries operations to one server, those that are pending together in one script call. It bounds
//! what is in flight, so a backlog waits here, where an abandoned call can still be dropped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::RedisResult;
use tokio::sync::oneshot;

use super::fault::{self, Meaning};
use super::group::{Bond, CallReply, Group, MAX_CALLS, Sender};
use super::inbox::{Arrival, Delivered, Inbox, Post, inbox};
use super::link::Link;
use super::replicas::Wait;
use super::route::{Answers, Route};
use super::script::Call;
use super::session::Eval;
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

struct Carrier {
    route: Arc<Route>,
    survey: Arc<Survey>,
    link: Arc<Link>,
    /// Whether each group is followed by a wait for the replicas.
    is_replicated: bool,
    pace: Arc<Pace>,
}

/// What is known of a group's tries.
#[derive(Default)]
struct Tries {
    first_sent: Option<Instant>,
    /// One was sent, and no answer came.
    is_unanswered: bool,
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
                Some((bytes, to_regroup)) = in_flight.next() => {
                    bytes_in_flight -= bytes;
                    let jobs = Option::into_iter(to_regroup).flat_map(Group::into_jobs);
                    jobs.rev().for_each(|job| pending.push_front(job));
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

    async fn deliver(self: Arc<Self>, mut group: Group) -> Delivered {
        let (bytes, mut tries) = (group.bytes, Tries::default());
        let answers = match self.prepare(&group).await {
            Ok(shape) => match self.send_twice_if_cut(&mut group, shape, &mut tries).await {
                Err(error)
                    if shape != Shape::Slotted
                        && !tries.is_unanswered
                        && fault::meaning(&error) == Meaning::CrossSlot =>
                {
                    self.survey.note_slots();
                    return (bytes, Some(group));
                }
                answers => answers.map_err(fault::classify),
            },
            Err(error) => Err(error),
        };
        let (values, server) = match answers {
            Ok(Answers { values, server, .. }) => (values, server),
            Err(error) => (vec![Err(error); group.senders.len()], None),
        };
        let resent = tries.is_unanswered;
        for (value, Sender { submitted, reply_to }) in values.into_iter().zip(group.senders) {
            let queued = tries.first_sent.unwrap_or(submitted) - submitted;
            let value = value.map_err(|error| if resent { error.unanswered() } else { error });
            _ = reply_to.send(value.map(|value| CallReply { value, resent, queued, server }));
        }
        (bytes, None)
    }

    async fn prepare(&self, group: &Group) -> Result<Shape> {
        let (first, Route { endpoint, timeout, .. }) = (&group.calls[0], &*self.route);
        if first.patience.is_some() {
            self.link.prepare(*timeout).await;
        }
        let shape = match self.survey.known() {
            Some(shape) => shape,
            None => {
                let surveyed = endpoint.runtime.timeout(*timeout, self.survey.shape(&self.link));
                Box::pin(surveyed).await.unwrap_or(Err(fault::classify(fault::timed_out())))?
            }
        };
        if first.needs_hash_tags && shape == (Shape::Proxied { honours_tags: false }) {
            return Err(fault::tags_ignored("a queue"));
        }
        Ok(shape)
    }

    async fn send_twice_if_cut(
        &self,
        group: &mut Group,
        shape: Shape,
        tries: &mut Tries,
    ) -> RedisResult<Answers> {
        let patience = group.calls.iter().filter_map(|call| call.patience);
        let deadline =
            self.route.endpoint.runtime.after(patience.fold(self.route.timeout, Duration::min));
        let mut is_first = true;
        loop {
            match self.send(group, shape, tries, deadline).await {
                // Most often the server closed an idle connection, which says nothing about a new one.
                Err(error) if is_first && fault::is_cut(&error) => is_first = false,
                answers => return answers,
            }
        }
    }

    async fn send(
        &self,
        group: &mut Group,
        shape: Shape,
        tries: &mut Tries,
        deadline: Instant,
    ) -> RedisResult<Answers> {
        let Route { endpoint, layout, header, roster, timeout, .. } = &*self.route;
        let session = self.link.session(endpoint.runtime.until(deadline)).await?;
        if !session.is_identified()
            && roster.is_kept()
            && group.calls.iter().any(|call| call.may_take_lock)
        {
            self.link.identify(&session, endpoint.runtime.until(deadline)).await?;
        }
        group.drop_abandoned();
        let (Some(first), now) = (group.calls.first(), endpoint.runtime.now()) else {
            return Ok(Answers::default());
        };
        if now >= deadline {
            return Err(fault::timed_out());
        }
        let counter = (group.calls.iter().any(|call| call.needs_counter))
            .then(|| layout.token_counter(first.first_key(), shape == Shape::Slotted));
        let wait = self.is_replicated.then(|| self.route.wait_for(first.slot)).flatten();
        let waits = &wait.as_ref().map(|wait| wait.commands(*timeout)).unwrap_or_default();
        let eval = Eval { header, calls: &group.calls, counter: counter.as_deref(), waits };
        tries.first_sent.get_or_insert(now);
        let answered = self.route.send(&self.link, &session, deadline - now, &eval);
        let answers = tokio::select! {
            biased;
            // A holder has only seconds to ask the new server, and the old one may never answer.
            () = endpoint.moved_since(session.epoch), if first.patience.is_some() => Err(fault::cut()),
            answers = answered => answers,
        };
        match &answers {
            Err(error) if fault::is_unanswered(error) => tries.is_unanswered = true,
            _ => self.pace.note_progress(),
        }
        answers.map(|answers| unless_unconfirmed(answers, wait))
    }
}

/// An operation that has failed by itself keeps its own error.
fn unless_unconfirmed(mut answers: Answers, wait: Option<Wait>) -> Answers {
    if let Some(Err(error)) = wait.map(|wait| wait.check(answers.waited.take().unwrap_or_default()))
    {
        for value in answers.values.iter_mut().filter(|value| value.is_ok()) {
            *value = Err(error.clone());
        }
    }
    answers
}
