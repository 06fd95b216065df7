//! Takes one group to the server, and hands each caller its answer.
//!
//! If the connection turns out to be cut, the group is sent once more on a new one. Every operation is safe
//! to run twice, and its caller is told that it may have.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::RedisResult;

use super::fault::{self, Meaning};
use super::group::{CallReply, Group, Sender};
use super::inbox::Delivered;
use super::link::Link;
use super::replicas::Wait;
use super::route::{Answers, Route};
use super::session::Eval;
use super::survey::{Shape, Survey};
use crate::error::Result;
use crate::store::pace::Pace;

pub(super) struct Carrier {
    pub(super) route: Arc<Route>,
    pub(super) survey: Arc<Survey>,
    pub(super) link: Arc<Link>,
    /// Whether each group is followed by a wait for the replicas.
    pub(super) is_replicated: bool,
    pub(super) pace: Arc<Pace>,
}

/// What is known of a group's tries.
#[derive(Default)]
struct Tries {
    first_sent: Option<Instant>,
    /// One was sent, and no answer came.
    is_unanswered: bool,
}

impl Carrier {
    pub(super) async fn deliver(self: Arc<Self>, mut group: Group) -> Delivered {
        let (bytes, mut tries) = (group.bytes, Tries::default());
        let answers = match self.prepare(&group).await {
            Ok(shape) => match self.send_twice_if_cut(&mut group, shape, &mut tries).await {
                Err(error)
                    if shape != Shape::Slotted
                        && !tries.is_unanswered
                        && fault::meaning(&error) == Meaning::CrossSlot =>
                {
                    self.survey.note_slots();
                    return Delivered { bytes, to_regroup: Some(group) };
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
        Delivered { bytes, to_regroup: None }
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
