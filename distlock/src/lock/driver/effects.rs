//! Carries out what a line has decided.

use std::sync::Arc;
use std::time::Duration;

use super::{Driver, Granted, RequestIo, State, Task};
use crate::lock::hold::Hold;
use crate::lock::line::{Effect, Event};
use crate::lock::request::Ask;
use crate::store::{Acquire, LeaseId, Release, Released, Subject};

impl Driver {
    pub(super) fn carry_out(self: &Arc<Self>, state: &mut State, effect: Effect<Task>) {
        let (core, name) = (&self.core, &self.name);
        match effect {
            Effect::Ask(Ask { mode, ttls, tokens, round, place }) => {
                let request = state.request.get_or_insert_with(|| {
                    Box::new(RequestIo {
                        owner: core.new_owner(),
                        ttl: Duration::ZERO,
                        reply: None,
                        releases: None,
                        _blocker: core.background.block_shutdown(),
                    })
                });
                request.ttl = ttls.iter().copied().fold(request.ttl, Duration::max);
                let (name, owner) = (name.clone(), request.owner);
                let acquire = Acquire { name, owner, mode, ttls, tokens, round, place };
                request.reply = Some(core.store.locks.acquire(acquire));
            }
            Effect::Watch => {
                if let Some(request) = state.request.as_mut().filter(|it| it.releases.is_none()) {
                    request.releases = core.store.locks.watch(name).map(Box::new);
                }
            }
            Effect::Withdraw(traces) => {
                let Some(request) = state.request.take() else { return };
                core.runtime.spawn_in_background(self.clone().withdraw(*request, traces));
            }
            Effect::EndRequest => state.request = None,
            Effect::GiveBack(token) => {
                let Some(request) = &state.request else { return };
                let what = Released::Lease { token, linger: Duration::ZERO };
                let release = Release::new(name.clone(), request.owner, what);
                let (driver, release) = (self.clone(), self.release(release, request.ttl, 1));
                drop(core.background.must_finish(async move {
                    _ = release.await;
                    driver.send(Event::Released);
                }));
            }
            Effect::Keep { batch, terms, token, validity, contention } => {
                let Some(request) = &state.request else { return };
                let id = LeaseId {
                    subject: Subject::Lock,
                    name: name.clone(),
                    owner: request.owner,
                    token,
                };
                let lease = core.keep(id, validity, terms.renew_for);
                state.leases.push(Granted { batch, lease, contention });
            }
            Effect::Admit { task, batch, token } => {
                let Some(lease) = state.lease(batch) else { return };
                _ = task.send(Ok(Hold::new(lease.clone(), batch, token)));
            }
            Effect::Refuse { task, error } => _ = task.send(Err(error)),
            // `Driver::step` keeps these two, and returns them to its caller.
            Effect::EndSliceAt(..) | Effect::Release(_) => {}
        }
    }
}
