//! The faults, and the order in which they strike.

use distlock_history::{Fault, Loss};
use distlock_tests::{Then, eventually, millis};
use fastrand::Rng;
use tokio::time::sleep;

use crate::busy::TABLES;
use crate::crew::{Crew, WORKERS};
use crate::deployment::{Deployment, Topology};
use crate::recorder::{Recorder, now};
use crate::workload::{QUEUE, TTL, VARIED_LOCKS, lock_name};

/// Faults that lose data are in one deck of this many, so that most of a run has no excuse.
const LOSSY_EVERY: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    KillWorker,
    ShutDownWorker,
    PauseWorker,
    Cut,
    Delay,
    Silence,
    DropReplies,
    FlushScripts,
    Restart,
    RestartEmpty,
    FailOver,
    KillDrainedPrimary,
    KillPrimaryWithLag,
    MoveSlot,
    LoseUnconfirmedCommits,
    LockTable(&'static str),
    LimitConnections,
    LongTransaction,
    LargeResults,
}

/// Each fault that suits `topology` once, shuffled. Deck number zero has them all.
pub fn deck(topology: Topology, number: usize, rng: &mut Rng) -> Vec<Kind> {
    use Kind::*;
    let (harmless, lossy): (&[Kind], &[Kind]) = match topology {
        Topology::Standalone => (&[Restart], &[RestartEmpty]),
        Topology::Sentinel => (&[KillDrainedPrimary], &[FailOver, KillPrimaryWithLag]),
        Topology::Cluster => (&[KillDrainedPrimary, FailOver, MoveSlot], &[KillPrimaryWithLag]),
        Topology::Postgres => (&[Restart, LoseUnconfirmedCommits], &[]),
        Topology::BusyPostgres => return busy_deck(rng),
    };
    let mut deck = vec![KillWorker, ShutDownWorker, PauseWorker, Cut, Delay, Silence, DropReplies];
    deck.extend((topology != Topology::Postgres).then_some(FlushScripts));
    deck.extend(harmless);
    if number.is_multiple_of(LOSSY_EVERY) {
        deck.extend(lossy);
    }
    rng.shuffle(&mut deck);
    deck
}

/// The long transaction comes first, because it stays open under the rest.
fn busy_deck(rng: &mut Rng) -> Vec<Kind> {
    let mut deck = vec![Kind::LongTransaction, Kind::LimitConnections, Kind::LargeResults];
    deck.extend(TABLES.map(Kind::LockTable));
    rng.shuffle(&mut deck[1..]);
    deck
}

/// Injects one fault, and returns when it has healed.
pub async fn inject(
    kind: Kind,
    deployment: &mut Deployment,
    crew: &mut Crew,
    recorder: &Recorder,
    rng: &mut Rng,
) -> Fault {
    let began = now();
    let loss = strike(kind, deployment, crew, recorder, rng).await;
    deployment.settle().await;
    Fault { kind: format!("{kind:?}"), began, healed: now(), loss }
}

async fn strike(
    kind: Kind,
    deployment: &mut Deployment,
    crew: &mut Crew,
    recorder: &Recorder,
    rng: &mut Rng,
) -> Option<Loss> {
    let key = &if rng.u8(..4) == 0 { QUEUE.to_owned() } else { lock_name(rng.u8(..VARIED_LOCKS)) };
    // From a hiccup to more than two leases, and more than a call's timeout.
    let (worker, lasting) = (rng.usize(..WORKERS), millis(rng.u64(100..1400)));
    match kind {
        Kind::KillWorker => crew.replace(worker).await,
        Kind::ShutDownWorker => crew.redeploy(worker).await,
        Kind::PauseWorker => crew.pause(worker, TTL + millis(rng.u64(100..700))).await,
        Kind::Cut => {
            let proxy = deployment.proxy(key).await;
            match rng.u8(..3) {
                0 => proxy.cut_all(),
                1 => proxy.refuse_pubsub(),
                _ => proxy.refuse(),
            }
            sleep(lasting).await;
            proxy.heal();
        }
        Kind::Delay => {
            let proxy = deployment.proxy(key).await;
            // Healed while bytes are on their way, so that later ones on other connections
            // overtake them: a write can then arrive after its lock has passed on.
            if rng.bool() {
                proxy.delay_requests(lasting);
            } else {
                proxy.delay_replies(lasting);
            }
            sleep(millis(rng.u64(5..100))).await;
            proxy.heal();
            sleep(lasting).await;
        }
        Kind::Silence => {
            let proxy = deployment.proxy(key).await;
            proxy.silence();
            sleep(lasting).await;
            proxy.heal();
        }
        Kind::DropReplies => {
            let proxy = deployment.proxy(key).await;
            for then in [Then::Cut, Then::Cut, Then::StaySilent, Then::Cut] {
                let before = proxy.dropped_replies();
                proxy.drop_reply_to(deployment.common_request(), then);
                eventually("a reply is dropped", async || proxy.dropped_replies() > before).await;
            }
        }
        Kind::FlushScripts => deployment.primary(key).await.0.query(&["SCRIPT", "FLUSH"]).await,
        Kind::Restart => deployment.restart(lasting).await,
        Kind::RestartEmpty => return Some(deployment.restart_empty().await),
        Kind::FailOver => return deployment.fail_over(key).await,
        Kind::KillDrainedPrimary => deployment.kill_drained_primary(key).await,
        Kind::KillPrimaryWithLag => return Some(deployment.kill_primary_with_lag(key).await),
        Kind::LoseUnconfirmedCommits => deployment.lose_unconfirmed_commits(lasting).await,
        Kind::MoveSlot => deployment.move_slot(key).await,
        Kind::LockTable(table) => deployment.busy().lock_table(table, recorder).await,
        Kind::LimitConnections => deployment.busy().limit_connections().await,
        Kind::LongTransaction => deployment.busy().begin_long_transaction().await,
        Kind::LargeResults => _ = crew.order("flood").await.expect("large results are replayed"),
    }
    None
}
