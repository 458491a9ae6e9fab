//! Tracks and stops the computing that one statement, job or cluster task causes, on whichever threads it runs.
//!
//! Dropping a future stops only what yields. So long loops call [`checkpoint`], and `exec::checkpoints` puts one
//! between the steps of a plan. Both find their [`Work`] through the task, and tasks that DataFusion spawns inherit it.

mod cancellation;
mod growth;
mod spill_turn;

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use cubegate_protocol::{Error, ErrorKind, User};
use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use cancellation::Cancellation;
pub use growth::Growth;
pub use spill_turn::take_spill_turn;

use self::spill_turn::end_spill_turn;
use crate::error::{Result, wrap};

/// After this long, a task lets others have its thread.
const TIME_SLICE: Duration = Duration::from_millis(20);
/// If a task has not yielded after this long, the other tasks of its thread get a new thread.
const LONGEST_POLL: Duration = Duration::from_millis(200);

static ALL: Mutex<Vec<Weak<Work>>> = Mutex::new(Vec::new());
/// How many polls have begun, and how many have ended.
static POLLS: [AtomicUsize; 2] = [AtomicUsize::new(0), AtomicUsize::new(0)];

tokio::task_local! {
    static CURRENT: Arc<Work>;
}

thread_local! {
    static SLICE_START: Cell<Instant> = Cell::new(Instant::now());
}

#[derive(Debug)]
pub struct Work {
    is_stopped: AtomicBool,
    /// The deadline, with the timeout that it comes from. Checkpoints test it, since busy threads would miss a timer.
    deadline: Mutex<Option<(Instant, Duration)>>,
    tasks: TaskTracker,
    /// The user whose statement this is. Other work has no user.
    pub user: Option<User>,
    /// The bytes that the work has reserved from the memory pool.
    pub reserved: AtomicUsize,
    pub growth: Growth,
    /// The time since which the work has been waiting for its client to fetch, if it is waiting.
    pub parked: Mutex<Option<Instant>>,
    /// This token is canceled when the work must give its memory to others.
    pub evicted: CancellationToken,
}

/// Notes the end of a poll when it is dropped, since a poll may end in a panic.
struct PollEnd;

impl Drop for PollEnd {
    fn drop(&mut self) {
        end_spill_turn();
        POLLS[1].fetch_add(1, Ordering::Relaxed);
    }
}

pub struct StopOnDrop(Arc<Work>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Work {
    pub fn new(user: Option<User>) -> Arc<Self> {
        static INHERITANCE: Once = Once::new();
        INHERITANCE.call_once(|| set_join_set_tracer(&Inheritance).expect("there is no other tracer"));
        let (is_stopped, deadline, tasks, reserved, parked, evicted) = Default::default();
        let work = Arc::new(Self {
            is_stopped,
            deadline,
            tasks,
            user,
            reserved,
            growth: Growth::new(),
            parked,
            evicted,
        });
        let mut all = ALL.lock();
        if all.len() == all.capacity() {
            all.retain(|work| work.strong_count() > 0);
            let living = all.len();
            all.reserve(living);
        }
        all.push(Arc::downgrade(&work));
        work
    }

    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_get().ok()
    }

    /// Returns all work that is alive in this process.
    pub fn all() -> Vec<Arc<Self>> {
        ALL.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Whether any work is being polled, or has been since the last call.
    pub fn has_any_run() -> bool {
        static SEEN: AtomicUsize = AtomicUsize::new(0);
        let [begun, ended] = POLLS.each_ref().map(|count| count.load(Ordering::Relaxed));
        SEEN.swap(ended, Ordering::Relaxed) != begun
    }

    pub async fn run<T>(self: Arc<Self>, future: impl Future<Output = T>) -> T {
        let mut future = std::pin::pin!(future);
        std::future::poll_fn(|waker| self.enter(|| future.as_mut().poll(waker))).await
    }

    /// Makes this the current work for the length of one poll, or of one blocking call.
    pub fn enter<T>(self: &Arc<Self>, call: impl FnOnce() -> T) -> T {
        SLICE_START.set(Instant::now());
        POLLS[0].fetch_add(1, Ordering::Relaxed);
        let _ended = PollEnd;
        CURRENT.sync_scope(self.clone(), || self.growth.during(call))
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    pub fn stop_on_drop(self: &Arc<Self>) -> StopOnDrop {
        StopOnDrop(self.clone())
    }

    pub fn set_deadline(&self, deadline: Option<(Instant, Duration)>) {
        *self.deadline.lock() = deadline;
    }

    /// Stops the work, and waits until no thread computes for it.
    pub async fn end(&self) {
        self.stop();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn check(&self, now: Instant) -> Result<()> {
        match *self.deadline.lock() {
            _ if self.is_stopped.load(Ordering::Relaxed) => Err(wrap(canceled())),
            Some((deadline, timeout)) if now >= deadline => Err(wrap(timed_out(timeout))),
            _ => self.growth.check(),
        }
    }
}

/// Fails if the work has been stopped or has timed out. It takes about as long as reading the clock.
pub fn checkpoint() -> Result<()> {
    end_spill_turn();
    let now = Instant::now();
    let Ok(outcome) = CURRENT.try_with(|work| work.check(now)) else { return Ok(()) };
    if outcome.is_ok() && now - SLICE_START.get() > LONGEST_POLL {
        // Tokio moves this thread's queue to a new thread, which needs a moment to take it.
        tokio::task::block_in_place(|| std::thread::sleep(Duration::from_millis(1)));
        SLICE_START.set(Instant::now());
    }
    outcome
}

/// Returns true once for each time slice that the task has used up.
pub fn should_yield() -> bool {
    end_spill_turn();
    let now = Instant::now();
    let is_over = now - SLICE_START.get() > TIME_SLICE;
    if is_over {
        SLICE_START.set(now);
    }
    is_over
}

/// Is a [`checkpoint`] that also lets other tasks have the thread, for a loop that can await.
pub async fn pause() -> Result<()> {
    if should_yield() {
        tokio::task::yield_now().await;
    }
    checkpoint()
}

pub fn timed_out(timeout: Duration) -> Error {
    ErrorKind::TimedOut.error(format!("the statement timed out after {timeout:?}"))
}

pub fn canceled() -> Error {
    ErrorKind::Canceled.error("the statement was canceled")
}

struct Inheritance;

type Output = Box<dyn Any + Send>;

impl JoinSetTracer for Inheritance {
    fn trace_future(&self, future: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        match CURRENT.try_get() {
            Ok(work) => work.tasks.track_future(work.clone().run(future)).boxed(),
            Err(_) => future,
        }
    }

    fn trace_block(&self, call: Box<dyn FnOnce() -> Output + Send>) -> Box<dyn FnOnce() -> Output + Send> {
        let Ok(work) = CURRENT.try_get() else { return call };
        let counted = work.tasks.token();
        Box::new(move || {
            let _counted = counted;
            work.enter(call)
        })
    }
}
