//! Each operation is safe to run twice, and late.

use std::sync::Arc;
use std::time::Duration;

use crate::store::queue::{Conclude, Due, Enqueue, Take, Taken, Verdict};
use crate::store::record::{Begin, Ending, Finish, Found};
use crate::store::{Acquire, Acquired, LeaseId, Mode, Release, Released, Renew, Store, Subject};
use crate::{Client, Error};

const TTL: Duration = Duration::from_secs(3600);

async fn store() -> Result<Store, Error> {
    Ok(Client::connect("memory://").await?.core().store.clone())
}

#[tokio::test]
async fn a_lock_is_granted_once_and_a_late_grant_is_not_the_old_one() -> Result<(), Error> {
    let (locks, name, owner) = (store().await?.locks, Arc::<str>::from("name"), 1);
    let (mode, place) = (Mode::Exclusive, Duration::ZERO);
    let acquire =
        Acquire { name: name.clone(), owner, mode, ttls: [TTL].into(), tokens: 1, round: 1, place };
    let token = async || match locks.acquire(acquire.clone()).await {
        Ok(Acquired::Granted(grant)) => grant.tokens.start,
        other => panic!("{other:?}"),
    };
    let first = token().await;
    assert_eq!(token().await, first);
    let release = Release {
        uncontended_ttl: None,
        name: name.clone(),
        owner,
        what: Released::Lease { token: first, linger: Duration::ZERO },
    };
    assert!(locks.release(release.clone()).await? && !locks.release(release).await?);
    assert!(token().await > first);
    let lease = LeaseId { subject: Subject::Lock, name, owner, token: first };
    assert!(!locks.renew(Renew { lease, ttl: TTL, patience: TTL }).await?);
    Ok(())
}

#[tokio::test]
async fn an_attempt_begins_once_and_ends_once() -> Result<(), Error> {
    let (records, id) = (store().await?.records, Arc::<str>::from("id"));
    let begin = |owner| {
        let (id, fingerprint) = (id.clone(), String::new());
        let (creates, at_most_once, waits) = (true, false, false);
        records.begin(Begin {
            id,
            owner,
            fingerprint,
            ttl: TTL,
            retain: TTL,
            creates,
            at_most_once,
            waits,
            about: Arc::default(),
        })
    };
    let finish = |owner, ending| {
        records.finish(Finish { id: id.clone(), owner, ending, cause: "".into(), retain: TTL })
    };
    for (owner, attempt, ending) in
        [(1, 1, Ending::Crashed), (2, 2, Ending::Unstarted), (3, 2, Ending::Freed)]
    {
        for _ in 0..2 {
            let claimed = Found::Claimed { attempt, queued: Duration::ZERO, steps: Vec::new() };
            assert_eq!(begin(owner).await?, claimed);
        }
        assert!(finish(owner, ending.clone()).await? && finish(owner, ending).await?);
        assert_eq!(begin(owner).await?, Found::Running(Duration::ZERO));
    }
    Ok(())
}

#[tokio::test]
async fn a_message_is_added_taken_and_concluded_once() -> Result<(), Error> {
    let (queues, queue) = (store().await?.queues, Arc::<str>::from("queue"));
    let (payload, due) = (Arc::<[u8]>::from([]), Due::After(Duration::ZERO));
    let send = |owner| {
        queues.enqueue(Enqueue {
            queue: queue.clone(),
            owner,
            payload: payload.clone(),
            due,
            key: None,
        })
    };
    let (first, second) = (send(1).await?, send(2).await?);
    assert_eq!(send(1).await?, first);

    let take = || {
        queues.take(Take {
            queue: queue.clone(),
            owner: 3,
            ttl: TTL,
            max_attempts: 9,
            has_company: false,
            watcher: None,
        })
    };
    let taken = |id| Taken::Message { id, attempt: 1, payload: Vec::new(), queued: Duration::ZERO };
    assert_eq!((take().await?, take().await?), (taken(first), taken(first)));
    let done = Conclude { queue: queue.clone(), owner: 3, id: first, verdict: Verdict::Done };
    assert!(queues.conclude(done.clone()).await?);
    assert_eq!(take().await?, taken(second));
    assert!(!queues.conclude(done).await?);
    Ok(())
}
