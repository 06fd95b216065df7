//! Tasks and timers on virtual time. Of the tasks that are ready, the seed picks which runs next.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use distlock_history::{Time, nanos};
use fastrand::Rng;
use futures_util::future::{BoxFuture, LocalBoxFuture};
use tokio::sync::oneshot;

/// What one poll costs, so that no two things happen at once.
const POLL_TAKES: Time = 1_000;

thread_local! {
    static EXECUTOR: RefCell<Executor> = RefCell::default();
    /// Apart from the rest, because a waker may be called from anywhere.
    static WOKEN: RefCell<Vec<usize>> = RefCell::default();
}

#[derive(Default)]
struct Executor {
    now: Time,
    rng: Rng,
    slots: Vec<Slot>,
    free_slots: Vec<usize>,
    ready: Vec<usize>,
    timers: BTreeMap<(Time, u64), Timer>,
    timers_set: u64,
    processes: Vec<ProcessState>,
    current: Thread,
}

struct Slot {
    task: Option<LocalBoxFuture<'static, ()>>,
    thread: Thread,
    waker: Waker,
    is_ready: bool,
}

enum Timer {
    Wake(Waker),
    Run(Box<dyn FnOnce()>),
}

/// The default is the simulator's own, which no fault strikes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process(pub usize);

#[derive(Clone, Copy, Default)]
struct Thread {
    process: Process,
    is_background: bool,
}

struct ProcessState {
    origin: Instant,
    /// How many nanoseconds its clock counts in a millisecond.
    rate: u64,
    /// For its own thread, and for the client's.
    halted_until: [Time; 2],
    is_dead: bool,
}

struct SlotWaker(usize);

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        WOKEN.with_borrow_mut(|woken| woken.push(self.0));
    }
}

pub fn now() -> Time {
    EXECUTOR.with_borrow(|executor| executor.now)
}

/// Draws from the run's seed.
pub fn random<T>(draw: impl FnOnce(&mut Rng) -> T) -> T {
    EXECUTOR.with_borrow_mut(|executor| draw(&mut executor.rng))
}

pub fn one_in(chances: u32) -> bool {
    random(|rng| rng.u32(..chances) == 0)
}

pub fn up_to(limit: Duration) -> Duration {
    Duration::from_nanos(random(|rng| rng.u64(..=nanos(limit))))
}

/// Actions for the same time run in the order of these calls.
pub fn at(time: Time, action: impl FnOnce() + 'static) {
    set_timer(time, Timer::Run(Box::new(action)));
}

fn set_timer(time: Time, timer: Timer) -> (Time, u64) {
    EXECUTOR.with_borrow_mut(|executor| {
        executor.timers_set += 1;
        executor.timers.insert((time, executor.timers_set), timer);
        (time, executor.timers_set)
    })
}

pub struct Sleep {
    until: Time,
    timer: Option<((Time, u64), Waker)>,
}

pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(now() + nanos(duration))
}

pub fn sleep_until(until: Time) -> Sleep {
    Sleep { until, timer: None }
}

impl Sleep {
    fn unset(&mut self) {
        if let Some((key, _)) = self.timer.take() {
            drop(EXECUTOR.with_borrow_mut(|executor| executor.timers.remove(&key)));
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if now() >= self.until {
            return Poll::Ready(());
        }
        if !self.timer.as_ref().is_some_and(|(_, waker)| waker.will_wake(cx.waker())) {
            self.unset();
            let key = set_timer(self.until, Timer::Wake(cx.waker().clone()));
            self.timer = Some((key, cx.waker().clone()));
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.unset();
    }
}

pub async fn timeout<F: Future>(limit: Duration, work: F) -> Option<F::Output> {
    tokio::select! {
        biased;
        output = work => Some(output),
        () = sleep(limit) => None,
    }
}

/// Starts a task in the caller's process. There is no output if that dies.
pub fn spawn<T: 'static>(task: impl Future<Output = T> + 'static) -> oneshot::Receiver<T> {
    Process::current().spawn(task)
}

fn add_task(thread: Thread, task: LocalBoxFuture<'static, ()>) {
    // It is dropped outside the borrow, since that may spawn another.
    let _stillborn = EXECUTOR.with_borrow_mut(|executor| {
        if executor.processes[thread.process.0].is_dead {
            return Some(task);
        }
        let index = executor.free_slots.pop().unwrap_or(executor.slots.len());
        if index == executor.slots.len() {
            let waker = Arc::new(SlotWaker(index)).into();
            executor.slots.push(Slot { task: None, thread, waker, is_ready: false });
        }
        let slot = &mut executor.slots[index];
        (slot.task, slot.thread) = (Some(task), thread);
        slot.waker.wake_by_ref();
        None
    });
}

impl Process {
    /// Its clock gains `drift` parts in a million.
    pub fn start(drift: i64) -> Self {
        let rate = 1_000_000_u64.saturating_add_signed(drift);
        let state =
            ProcessState { origin: Instant::now(), rate, halted_until: [0; 2], is_dead: false };
        EXECUTOR.with_borrow_mut(|executor| {
            executor.processes.push(state);
            Self(executor.processes.len() - 1)
        })
    }

    pub fn current() -> Self {
        EXECUTOR.with_borrow(|executor| executor.current.process)
    }

    fn state<T>(self, use_state: impl FnOnce(&mut ProcessState) -> T) -> T {
        EXECUTOR.with_borrow_mut(|executor| use_state(&mut executor.processes[self.0]))
    }

    pub fn spawn<T: 'static>(
        self,
        task: impl Future<Output = T> + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, output) = oneshot::channel();
        let thread = Thread { process: self, is_background: false };
        add_task(thread, Box::pin(async move { _ = sender.send(task.await) }));
        output
    }

    /// Stops its own thread, and with `wholly` the client's too.
    pub fn halt(self, until: Time, wholly: bool) {
        self.state(|state| {
            let halted = &mut state.halted_until[..=usize::from(wholly)];
            halted.iter_mut().for_each(|time| *time = until.max(*time));
        });
    }

    pub fn is_dead(self) -> bool {
        self.state(|state| state.is_dead)
    }

    /// Drops its tasks, after which nothing of it runs. Answers how many there were.
    pub fn kill(self) -> usize {
        self.state(|state| state.is_dead = true);
        let tasks: Vec<_> = EXECUTOR.with_borrow_mut(|Executor { slots, free_slots, .. }| {
            let own = slots.iter_mut().enumerate().filter(|(_, slot)| slot.thread.process == self);
            own.filter_map(|(index, slot)| slot.task.take().inspect(|_| free_slots.push(index)))
                .collect()
        });
        tasks.len()
    }
}

impl distlock::__private::Simulation for Process {
    fn now(&self) -> Instant {
        let now = now();
        self.state(|state| state.origin + Duration::from_nanos(now * state.rate / 1_000_000))
    }

    fn sleep_until(&self, at: Instant) -> BoxFuture<'static, ()> {
        let (origin, rate) = self.state(|state| (state.origin, state.rate));
        let until =
            (at.saturating_duration_since(origin).as_nanos() * 1_000_000).div_ceil(rate.into());
        Box::pin(sleep_until(until as Time))
    }

    fn spawn(&self, is_background: bool, task: BoxFuture<'static, ()>) {
        let is_background = is_background || self.is_in_background();
        add_task(Thread { process: *self, is_background }, task);
    }

    fn is_in_background(&self) -> bool {
        EXECUTOR.with_borrow(|executor| executor.current.is_background)
    }

    fn random(&self) -> u64 {
        random(|rng| rng.u64(..))
    }
}

enum Next {
    Fire(Timer),
    Poll(usize, LocalBoxFuture<'static, ()>, Waker),
}

impl Executor {
    fn next(&mut self) -> Next {
        loop {
            if let Some(first) = self.timers.first_entry().filter(|first| first.key().0 <= self.now)
            {
                return Next::Fire(first.remove());
            }
            WOKEN.with_borrow_mut(|woken| {
                // Some of Tokio's channels wake their waiters in an order that no seed decides.
                woken.sort_unstable();
                let is_new =
                    |&index: &usize| !std::mem::replace(&mut self.slots[index].is_ready, true);
                self.ready.extend(woken.drain(..).filter(is_new));
            });
            if self.ready.is_empty() {
                self.now = self.timers.first_key_value().expect("something to wait for").0.0;
                continue;
            }
            let index = self.ready.swap_remove(self.rng.usize(..self.ready.len()));
            let slot = &mut self.slots[index];
            slot.is_ready = false;
            let Thread { process, is_background } = slot.thread;
            let resumes = self.processes[process.0].halted_until[usize::from(is_background)];
            if resumes > self.now {
                self.timers_set += 1;
                self.timers.insert((resumes, self.timers_set), Timer::Wake(slot.waker.clone()));
            } else if let Some(task) = slot.task.take() {
                self.current = slot.thread;
                return Next::Poll(index, task, slot.waker.clone());
            }
        }
    }
}

/// Runs everything until `main` has ended.
pub fn run<T: 'static>(seed: u64, main: impl Future<Output = T> + 'static) -> T {
    EXECUTOR.set(Executor { rng: Rng::with_seed(seed), ..Executor::default() });
    let mut output = Process::start(0).spawn(main);
    while output.is_empty() {
        match EXECUTOR.with_borrow_mut(Executor::next) {
            Next::Fire(Timer::Wake(waker)) => waker.wake(),
            Next::Fire(Timer::Run(action)) => action(),
            Next::Poll(index, mut task, waker) => {
                let is_pending = task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending();
                let task = is_pending.then_some(task);
                EXECUTOR.with_borrow_mut(|executor| {
                    executor.now += POLL_TAKES;
                    executor.free_slots.extend(task.is_none().then_some(index));
                    executor.slots[index].task = task;
                });
            }
        }
    }
    output.try_recv().expect("it has ended")
}

/// Drops every task while the thread's other state is still there.
pub fn clear() {
    let processes = EXECUTOR.with_borrow(|executor| executor.processes.len());
    (0..processes).for_each(|index| _ = Process(index).kill());
    drop(EXECUTOR.with_borrow_mut(|executor| std::mem::take(&mut executor.timers)));
}
