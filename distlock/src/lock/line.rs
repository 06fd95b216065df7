//! One name in this process: who holds it, who waits, and what happens next.
//!
//! Nothing here blocks or awaits. [`Lines`](super::Lines) calls it under a mutex.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::seat::Seat;
use super::ticket::{Progress, REFRESH, Ticket};
use super::waiters::{Terms, Waiter, Waiters};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Leases, Tenure};
use crate::store::ops::{Grant, Mode};

/// How long one grant is handed on within the process while other processes may be waiting.
const BATCH_TIME: Duration = Duration::from_millis(25);
/// How long the store may take over a call before the line stops counting on it.
const SLOW: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Line {
    batches: Vec<Batch>,
    queue: Option<Box<Queue>>,
    /// How many of this process's own releases are on their way.
    releasing: u32,
}

/// A grant from the store, and the waiters that it serves.
struct Batch {
    tenure: Arc<Tenure>,
    terms: Terms,
    unused_tokens: Range<u64>,
    open_seats: u32,
    ends: Instant,
}

struct Queue {
    waiters: Waiters,
    ticket: Option<Ticket>,
    /// Why the store last turned the ticket away. A waiter whose time is up stays until there is
    /// such a reason, so even a wait of zero gets an answer.
    refusal: Option<Error>,
    /// A new ticket waits for the releases that were on their way before it, so that the process
    /// does not stand in its own way. This is how many are left, and when it stops waiting.
    gate: Option<(u32, Instant)>,
    driver: Driver,
}

/// Who calls [`Line::advance`]. A lone waiter does so itself, which saves a change of threads.
/// Several share a background task, so that none depends on another being polled.
struct Driver {
    id: u64,
    is_task: bool,
    waker: Option<Waker>,
    /// `None` before its first poll, and while a reply from the store is sure to wake it.
    alarm: Option<Instant>,
}

/// What must be started once the mutex is free.
#[derive(Default)]
pub(super) struct Chores {
    pub(super) withdraw: Vec<Ticket>,
    /// The id of a driver task to spawn.
    pub(super) drive: Option<u64>,
}

/// What became of a grant when one of its seats was left.
pub(super) enum Departure {
    /// It lives on for others. Holds whether the lease was still held.
    Shared(bool),
    /// It must be released, and the line told by [`Line::released`].
    Last,
}

pub(super) fn busy() -> Error {
    Error::new(ErrorKind::Busy, "the lock is held by another")
}

impl Queue {
    fn wake(&mut self) {
        self.driver.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl Batch {
    /// Seats the first waiter if it may share this grant.
    fn seat_next(&mut self, waiters: &mut Waiters) -> bool {
        let fits = waiters.front().is_some_and(|terms| self.terms.shares_with(terms));
        fits && self.seat_front(waiters)
    }

    fn seat_front(&mut self, waiters: &mut Waiters) -> bool {
        let Some(token) = self.unused_tokens.next() else { return false };
        self.open_seats += 1;
        waiters.answer_front(Ok(Seat::new(self.tenure.clone(), token)));
        true
    }
}

impl Line {
    pub(super) fn is_idle(&self) -> bool {
        self.batches.is_empty() && self.queue.is_none() && self.releasing == 0
    }

    /// When the lease of this process's own exclusive holder ends, if there is one.
    fn writer_deadline(&self) -> Option<Instant> {
        let batch = self.batches.last().filter(|batch| batch.terms.mode == Mode::Exclusive)?;
        batch.tenure.deadline()
    }

    /// `id` and `id + 1` must be unused.
    pub(super) fn join(&mut self, id: u64, waiter: Waiter, chores: &mut Chores) -> Result<()> {
        let front = self.queue.as_ref().and_then(|queue| queue.waiters.front());
        if let Some(present) = front.or(self.batches.last().map(|batch| batch.terms)) {
            waiter.terms.mode.agree_with(present.mode)?;
        }
        if self.writer_deadline().is_some() && waiter.deadline <= Instant::now() {
            return Err(busy());
        }
        let queue = self.queue.get_or_insert_with(|| {
            let driver = Driver { id, is_task: false, waker: None, alarm: None };
            Box::new(Queue {
                waiters: Waiters::default(),
                ticket: None,
                refusal: None,
                gate: None,
                driver,
            })
        });
        if queue.driver.id != id && !queue.driver.is_task {
            queue.driver = Driver { id: id + 1, is_task: true, waker: None, alarm: None };
            chores.drive = Some(id + 1);
        } else if queue.driver.alarm.is_some_and(|alarm| waiter.deadline < alarm) {
            queue.wake();
        }
        queue.waiters.push(id, waiter);
        Ok(())
    }

    pub(super) fn cancel(&mut self, id: u64, chores: &mut Chores) {
        if let Some(queue) = &mut self.queue {
            let front = queue.waiters.front();
            queue.waiters.remove(id);
            if queue.waiters.front() != front {
                queue.wake();
            }
        }
        self.tidy(chores);
    }

    pub(super) fn shut_down(&mut self, error: &Error, chores: &mut Chores) {
        if let Some(queue) = &mut self.queue {
            queue.waiters.refuse_for_shutdown(error);
            queue.wake();
        }
        self.tidy(chores);
    }

    /// Drops the queue when its last waiter has gone, which also ends its driver.
    fn tidy(&mut self, chores: &mut Chores) {
        if let Some(mut queue) = self.queue.take_if(|queue| queue.waiters.front().is_none()) {
            if queue.driver.is_task {
                queue.wake();
            }
            self.withdraw(queue.ticket, chores);
        }
    }

    fn withdraw(&mut self, ticket: Option<Ticket>, chores: &mut Chores) {
        if let Some(ticket) = ticket.filter(Ticket::needs_withdrawing) {
            self.releasing += 1;
            chores.withdraw.push(ticket);
        }
    }

    pub(super) fn released(&mut self) {
        self.releasing -= 1;
        if let Some(queue) = &mut self.queue {
            match &mut queue.gate {
                Some((left @ 2.., _)) => *left -= 1,
                Some((left, _)) => {
                    *left = 0;
                    queue.wake();
                }
                // The driver still believes that the holder has the lock.
                None if queue.ticket.is_none() => queue.wake(),
                None => {}
            }
        }
    }

    /// With `hand_on`, an exclusive grant may pass to the next waiter without the store.
    pub(super) fn leave(&mut self, seat: &Seat, hand_on: bool, chores: &mut Chores) -> Departure {
        let mut batches = self.batches.iter();
        let index = batches.position(|batch| Arc::ptr_eq(&batch.tenure, &seat.tenure));
        if let Some(index) = index {
            let batch = &mut self.batches[index];
            batch.open_seats -= 1;
            let is_held = batch.tenure.is_held();
            if batch.terms.mode == Mode::Exclusive
                && (hand_on && is_held && Instant::now() < batch.ends)
                && let Some(queue) = &mut self.queue
            {
                batch.seat_next(&mut queue.waiters);
            }
            if batch.open_seats > 0 {
                self.tidy(chores);
                return Departure::Shared(is_held);
            }
            self.batches.remove(index);
        }
        self.releasing += 1;
        Departure::Last
    }

    pub(super) fn offer(&mut self, owner: u64, round: u64, grant: Grant) {
        if let Some(queue) = &mut self.queue
            && let Some(ticket) = queue.ticket.as_mut().filter(|ticket| ticket.owner == owner)
        {
            ticket.offer(round, grant);
            queue.wake();
        }
    }

    /// Gives the lease that the store has ended by force, if its grant has arrived.
    pub(super) fn revoke(&mut self, owner: u64, chores: &mut Chores) -> Option<Arc<Tenure>> {
        let queue = self.queue.as_mut();
        let ticket = queue.and_then(|queue| queue.ticket.take_if(|ticket| ticket.owner == owner));
        self.withdraw(ticket, chores);
        let batch = self.batches.iter().find(|batch| batch.tenure.claim.owner == owner)?;
        Some(batch.tenure.clone())
    }

    pub(super) fn tenures(&self) -> Vec<Arc<Tenure>> {
        self.batches.iter().map(|batch| batch.tenure.clone()).collect()
    }

    /// Makes the line look at its holders and ask the store again now.
    pub(super) fn hurry(&mut self) {
        if let Some(queue) = &mut self.queue {
            queue.ticket.iter_mut().for_each(Ticket::hurry);
            queue.wake();
        }
    }

    /// Does all that can be done now. Gives the time of the next call, if it cannot wait until `cx`
    /// is woken; or `None` if `driver` has nothing more to drive.
    pub(super) fn advance(
        &mut self,
        driver: u64,
        cx: &mut Context<'_>,
        (name, leases): (&Arc<str>, &Leases),
        chores: &mut Chores,
    ) -> Option<Option<Instant>> {
        let mut queue = self.queue.take_if(|queue| queue.driver.id == driver)?;
        let next_step = loop {
            let (next_step, refusal) = self.serve(&mut queue, cx, (name, leases), chores);
            let Some(refusal) = refusal else { break next_step };
            let front = queue.waiters.front();
            queue.waiters.refuse_overdue(Instant::now(), &refusal);
            if queue.waiters.front() == front {
                break queue.waiters.first_deadline().into_iter().chain(next_step).min();
            }
        };
        (queue.driver.waker, queue.driver.alarm) = (Some(cx.waker().clone()), next_step);
        self.queue = Some(queue);
        self.tidy(chores);
        self.queue.as_ref().map(|_| next_step)
    }

    /// Seats waiters while the store grants. Gives the time of the next step, and the error for
    /// waiters whose time is up, if it is known why they cannot have the lock.
    fn serve(
        &mut self,
        queue: &mut Queue,
        cx: &mut Context<'_>,
        (name, leases): (&Arc<str>, &Leases),
        chores: &mut Chores,
    ) -> (Option<Instant>, Option<Error>) {
        loop {
            let now = Instant::now();
            let Some(terms) = queue.waiters.front() else { return (None, None) };
            if let Some(deadline) = self.writer_deadline() {
                return (Some(deadline.min(now + REFRESH)), Some(busy()));
            }
            if let Some(stale) = queue.ticket.take_if(|ticket| ticket.terms != terms) {
                self.withdraw(Some(stale), chores);
            }
            if queue.ticket.is_none() {
                queue.refusal = None;
                match *queue.gate.get_or_insert((self.releasing, now + SLOW)) {
                    (1.., opens) if now < opens => return (Some(opens), None),
                    _ => queue.gate = None,
                }
            }
            let ticket =
                queue.ticket.get_or_insert_with(|| Ticket::new(leases, name.clone(), terms, now));
            match ticket.poll(cx, &leases.store, &queue.waiters) {
                Poll::Pending => return outlook(ticket, queue.refusal.as_ref(), now),
                Poll::Ready(Progress::Busy) => {
                    // Refused before the ticket is polled again, which may send a new request.
                    queue.waiters.refuse_overdue(now, queue.refusal.insert(busy()));
                }
                Poll::Ready(Progress::Failed(error)) if error.kind() == ErrorKind::Unavailable => {
                    queue.waiters.refuse_overdue(now, queue.refusal.insert(error));
                }
                Poll::Ready(Progress::Failed(error)) => {
                    queue.waiters.answer_front(Err(error));
                    self.withdraw(queue.ticket.take(), chores);
                }
                Poll::Ready(Progress::Won { claim, span, tokens }) => {
                    let tenure = leases.begin(claim, span, terms.ttl, terms.renew_for);
                    queue.ticket = None;
                    let ends = now + BATCH_TIME;
                    let mut batch =
                        Batch { tenure, terms, unused_tokens: tokens, open_seats: 0, ends };
                    batch.seat_front(&mut queue.waiters);
                    while terms.mode == Mode::Read && batch.seat_next(&mut queue.waiters) {}
                    self.batches.reserve_exact(usize::from(self.batches.is_empty()));
                    self.batches.push(batch);
                    // Permits come one a round trip, so a long line may never be told "busy".
                    if let Some(long_ago) = now.checked_sub(leases.store.timeout()) {
                        queue.waiters.refuse_overdue(long_ago, &busy());
                    }
                }
            }
        }
    }
}

/// The next step and the refusal of a ticket that is waiting. A store that has fallen silent since
/// it last said "busy" counts as unavailable.
fn outlook(
    ticket: &Ticket,
    refusal: Option<&Error>,
    now: Instant,
) -> (Option<Instant>, Option<Error>) {
    let is_silent = ticket.asking_since().is_some_and(|sent| now >= sent + SLOW);
    let refusal = match refusal {
        Some(error) if is_silent && error.kind() == ErrorKind::Busy => {
            Some(Error::unavailable("Redis has stopped answering"))
        }
        refusal => refusal.cloned(),
    };
    (ticket.due(), refusal)
}
