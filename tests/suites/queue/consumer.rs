//! The consumer loop.

use std::future::{pending, ready};
use std::sync::Arc;
use std::time::Instant;

use distlock::{Error, Queue, Received};
use distlock_tests::{Fixture, contract, millis, secs, soon};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::support::{NAME, counts, jobs, until_counts};

contract!(
    an_error_backs_off_and_ends_as_a_dead_letter,
    a_panic_is_a_failure_and_the_loop_goes_on,
    a_stop_lets_the_running_handlers_finish_and_takes_no_more,
    a_dropped_loop_lets_the_running_handlers_finish,
    a_shutdown_ends_the_loop_after_its_handlers,
);

async fn an_error_backs_off_and_ends_as_a_dead_letter(store: &Fixture) {
    let queue = jobs(store).await.max_attempts(4).backoff(millis(50), secs(3600));
    let id = queue.send(&7).await.unwrap();
    let (record, mut attempts) = mpsc::unbounded_channel();
    let fail = move |job: Received<u64>| {
        record.send(Instant::now()).unwrap();
        ready(Err(format!("failure {}", job.attempt())))
    };
    queue.consume(2, until_counts(&queue, [0, 0, 0, 1]), fail).await.unwrap();

    let times: Vec<_> = std::iter::from_fn(|| attempts.try_recv().ok()).collect();
    assert_eq!(times.len(), 4);
    for (pair, pause) in times.windows(2).zip([50, 100, 200]) {
        assert!(pair[1] - pair[0] >= millis(pause), "{times:?}");
    }
    let [letter] = &queue.dead_letters(None).await.unwrap()[..] else { panic!("not one letter") };
    assert_eq!((letter.id, letter.attempts, &*letter.error), (id, 4, "failure 4"));
}

async fn a_panic_is_a_failure_and_the_loop_goes_on(store: &Fixture) {
    // Only the cap keeps this backoff short enough for the test.
    let queue = jobs(store).await.max_attempts(2).backoff(secs(3600), millis(10));
    for number in 0..3 {
        queue.send(&number).await.unwrap();
    }
    let handler = |job: Received<u64>| {
        assert!(*job.message() != 0, "before the future");
        async move {
            assert!(*job.message() != 1, "in attempt {}", job.attempt());
            Ok::<_, Error>(())
        }
    };
    queue.consume(1, until_counts(&queue, [0, 0, 0, 2]), handler).await.unwrap();
    let letters = queue.dead_letters(None).await.unwrap();
    assert_eq!(letters[0].error, "the handler panicked: before the future");
    assert_eq!(letters[1].error, "the handler panicked: in attempt 2");
}

/// A loop with three of its five messages in handlers, which wait for the gate.
struct Busy {
    gate: Arc<Semaphore>,
    stop: CancellationToken,
    consumer: JoinHandle<Result<(), Error>>,
}

impl Busy {
    async fn start(queue: Queue<u64>) -> Self {
        for number in 0..5 {
            queue.send(&number).await.unwrap();
        }
        let (gate, stop) = (Arc::new(Semaphore::new(0)), CancellationToken::new());
        let (entered, mut entries) = mpsc::unbounded_channel();
        let (shared_gate, stopped) = (gate.clone(), stop.clone().cancelled_owned());
        let handler = move |_| {
            entered.send(()).unwrap();
            let gate = shared_gate.clone();
            async move { gate.acquire().await.map(drop) }
        };
        let consumer = tokio::spawn(async move { queue.consume(3, stopped, handler).await });
        for _ in 0..3 {
            soon("a handler starts", entries.recv()).await;
        }
        Self { gate, stop, consumer }
    }

    async fn finish(self, queue: &Queue<u64>) {
        // Time for the loop to do what it must not: end, or take a fourth message.
        tokio::time::sleep(millis(200)).await;
        assert_eq!(counts(queue).await, [2, 0, 3, 0]);
        assert!(!self.consumer.is_finished());
        self.gate.add_permits(1);
        soon("the loop ends", self.consumer).await.unwrap().unwrap();
        assert_eq!(counts(queue).await, [2, 0, 0, 0]);
    }
}

async fn a_stop_lets_the_running_handlers_finish_and_takes_no_more(store: &Fixture) {
    let queue = jobs(store).await;
    let busy = Busy::start(queue.clone()).await;
    busy.stop.cancel();
    busy.finish(&queue).await;
}

async fn a_dropped_loop_lets_the_running_handlers_finish(store: &Fixture) {
    let queue = jobs(store).await;
    let busy = Busy::start(queue.clone()).await;
    busy.consumer.abort();
    assert!(busy.consumer.await.unwrap_err().is_cancelled());
    busy.gate.add_permits(1);
    until_counts(&queue, [2, 0, 0, 0]).await;
}

async fn a_shutdown_ends_the_loop_after_its_handlers(store: &Fixture) {
    let client = store.client().await;
    let queue = client.queue(NAME);
    let busy = Busy::start(queue.clone()).await;
    soon("both end", async { tokio::join!(client.shutdown(), busy.finish(&queue)) }).await;
    let unused = |_| ready(Err("a client that is shut down takes nothing"));
    soon("a new loop ends", queue.consume(1, pending::<()>(), unused)).await.unwrap();
}
