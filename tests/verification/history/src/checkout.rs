//! The work of several steps that the simulator and the chaos run both take through their faults.

use std::time::Duration;

use distlock::{Client, Error, ErrorKind, Step, Workflow, step};
use futures_util::future::join;

use crate::events::{Event, Incident, Part, StepResult, StepRun, Time};

/// What the work needs of the run that it is in.
pub trait World: Clone + Send + Sync + 'static {
    fn now(&self) -> Time;
    fn record(&self, event: Event);
    fn one_in(&self, chances: u32) -> bool;
    /// For as long as a provider takes to answer.
    fn pause(&self) -> impl Future<Output = ()> + Send;
}

#[derive(Debug)]
pub enum Failure {
    Provider,
    Distlock(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Distlock(error)
    }
}

pub struct Checkouts<W> {
    world: W,
    client: Client,
    ttl: Duration,
    pub workflow: Workflow<u64, Time, Failure>,
}

pub const WORKFLOW: &str = "checkout";

impl<W: World> Checkouts<W> {
    pub fn new(world: W, client: &Client, ttl: Duration) -> Self {
        let of_workflow = world.clone();
        let work = move |key| check_out(of_workflow.clone(), key, true);
        let workflow = client.workflow(WORKFLOW, work).ttl(ttl);
        let workflow = workflow.backoff(Duration::from_millis(50), Duration::from_millis(200));
        Self { world, client: client.clone(), ttl, workflow }
    }

    /// Runs `key` as a workflow, or else as a repeatable call. Answers whether it has a result.
    pub async fn run(&self, key: u64, as_workflow: bool) -> Result<bool, Error> {
        let result = if as_workflow {
            self.workflow.run(key.to_string(), &key).await
        } else {
            let once = self.client.idempotent("checkouts", key.to_string());
            once.repeatable().ttl(self.ttl).run(check_out(self.world.clone(), key, false)).await
        };
        match result {
            Ok(_) => Ok(true),
            Err(Failure::Provider) => Ok(false),
            Err(Failure::Distlock(error)) => Err(error),
        }
    }
}

async fn check_out<W: World>(world: W, key: u64, is_workflow: bool) -> Result<Time, Failure> {
    let attempt = distlock::attempt().expect("this runs in an attempt").number();
    if is_workflow {
        world.record(Event::WorkflowBegan(key, world.now()));
    }
    let checkout = Checkout { world: &world, key, attempt };
    let (reserved, charged) = join(
        checkout.perform(Part::Reserve, step("reserve")),
        checkout.perform(Part::Charge, step("charge").repeatable()),
    )
    .await;
    unless_barred(reserved)?;
    let receipt = charged?;
    unless_barred(checkout.perform(Part::Mail, step("mail")).await)?;
    world.record(Event::CheckedOut(key));
    if attempt > 1 {
        world.record(Event::Noted(Incident::Resumed));
    }
    Ok(receipt)
}

/// A plain step that may have taken effect is never tried again, so the work goes on without it.
fn unless_barred(result: Result<Time, Failure>) -> Result<(), Failure> {
    match result {
        Err(Failure::Distlock(error)) if error.kind() == ErrorKind::Indeterminate => Ok(()),
        result => result.map(drop),
    }
}

struct Checkout<'a, W> {
    world: &'a W,
    key: u64,
    attempt: u32,
}

impl<W: World> Checkout<'_, W> {
    /// A step's result is the time of its effect, which tells its runs apart.
    async fn perform(&self, part: Part, step: Step) -> Result<Time, Failure> {
        let Self { world, key, attempt } = *self;
        let (asked, providers_key) = (world.now(), step.key());
        let effect = async {
            if world.one_in(8) {
                distlock::nothing_done();
                return Err(Failure::Provider);
            }
            let at = world.now();
            world.record(Event::StepRan(StepRun { key, part, attempt, providers_key, asked, at }));
            world.pause().await;
            if world.one_in(6) { Err(Failure::Provider) } else { Ok(at) }
        };
        let result = step.run(effect).await?;
        world.record(Event::StepGave(StepResult { key, part, attempt, result, at: world.now() }));
        Ok(result)
    }
}
