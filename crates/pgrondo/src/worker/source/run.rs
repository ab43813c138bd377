//! A claimed job, with all that changes while it runs.

use std::collections::HashMap;
use std::ops::Deref;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::{Notify, OnceCell};

use crate::worker::core::{Due, Job, Stop, StopState};

/// Args and results of steps are large above this size, and are then not kept for a whole run.
pub const LARGE: usize = 64 << 10;

#[derive(Debug, Clone, Serialize)]
pub struct Progress {
    pub lease: i64,
    pub id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fraction: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Progress {
    /// What this report leaves out stays as an older one had it.
    pub fn over(mut self, older: Option<Self>) -> Self {
        if let Some(older) = older {
            self.fraction = self.fraction.or(older.fraction);
            self.message = self.message.or(older.message);
        }
        self
    }
}

/// A job's args as JSON text. They count against the worker's byte budget until this is dropped.
#[derive(Debug)]
pub struct LargeArgs {
    json: Box<str>,
    total: Arc<AtomicUsize>,
    freed: Arc<Notify>,
}

impl LargeArgs {
    pub(super) fn new(json: &str, total: &Arc<AtomicUsize>, freed: &Arc<Notify>) -> Self {
        total.fetch_add(json.len(), SeqCst);
        Self {
            json: json.into(),
            total: Arc::clone(total),
            freed: Arc::clone(freed),
        }
    }
}

impl Deref for LargeArgs {
    type Target = str;

    fn deref(&self) -> &str {
        &self.json
    }
}

impl AsRef<[u8]> for LargeArgs {
    fn as_ref(&self) -> &[u8] {
        self.json.as_bytes()
    }
}

impl Drop for LargeArgs {
    fn drop(&mut self) {
        self.total.fetch_sub(self.json.len(), SeqCst);
        self.freed.notify_one();
    }
}

/// The stored steps by name. `None` stands for a large result, which is read when it is needed.
pub type Steps = HashMap<String, Option<Box<RawValue>>>;

/// What few jobs need.
#[derive(Debug, Default)]
pub struct Extras {
    /// Waits for the next heartbeat.
    pub progress: Option<Progress>,
    pub large_args: Option<LargeArgs>,
    pub steps: Steps,
    /// How many entries this run has added to the feed.
    pub entries: i32,
}

#[derive(Debug)]
struct Parts {
    job: Job,
    /// The requests to stop, and when the handler started.
    stop: Mutex<(StopState<Instant>, Option<Instant>)>,
    stop_changed: Notify,
    extras: Mutex<Option<Box<Extras>>>,
    steps_loaded: OnceCell<()>,
}

/// Clones are cheap.
#[derive(Debug, Clone)]
pub struct Run(Arc<Parts>);

impl Deref for Run {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.0.job
    }
}

impl Run {
    pub(super) fn new(job: Job) -> Self {
        Self(Arc::new(Parts {
            job,
            stop: Mutex::new((StopState::NOT_ASKED, None)),
            stop_changed: Notify::new(),
            extras: Mutex::default(),
            steps_loaded: OnceCell::new(),
        }))
    }

    pub(super) fn extras<T>(&self, use_them: impl FnOnce(&mut Extras) -> T) -> T {
        use_them(lock(&self.0.extras).get_or_insert_default())
    }

    pub(super) fn steps_loaded(&self) -> &OnceCell<()> {
        &self.0.steps_loaded
    }

    pub(super) fn take_progress(&self) -> Option<Progress> {
        lock(&self.0.extras).as_mut()?.progress.take()
    }

    pub(super) fn has_fed(&self) -> bool {
        lock(&self.0.extras)
            .as_ref()
            .is_some_and(|extras| extras.entries > 0)
    }

    /// Hands over args that count against the byte budget. Others are in [`Job::args`].
    pub fn take_args(&self) -> Option<LargeArgs> {
        lock(&self.0.extras).as_mut()?.large_args.take()
    }

    /// Notes that the handler completes the job in its own transaction, and so must not be stopped
    /// when its lease turns out empty.
    pub fn keep_running(&self) {
        self.completes_itself.store(true, SeqCst);
    }

    /// Counts the job's timeout from now, for an executor that has no clock of its own.
    pub(crate) fn start(&self, now: Instant) {
        lock(&self.0.stop).1 = Some(now);
    }

    /// A timeout takes effect when someone looks, so a handler that blocks its thread sees it too.
    fn stop_state(&self) -> (Option<Stop>, Option<(Due, Instant)>) {
        let (stop, started) = &mut *lock(&self.0.stop);
        let next = |stop: &StopState<_>| stop.next(*started, self.timeout(), self.claim.stop_grace);
        if let Some((Due::Timeout, at)) = next(stop)
            && at <= Instant::now()
        {
            stop.ask(Stop::Timeout, at, None);
        }
        (stop.reason(), next(stop))
    }

    pub(super) fn ask_to_stop(&self, reason: Stop, now: Instant, deadline: Option<Instant>) {
        // A timeout that has passed unseen came first.
        self.stop_state();
        lock(&self.0.stop).0.ask(reason, now, deadline);
        self.0.stop_changed.notify_waiters();
    }

    pub fn stop_reason(&self) -> Option<Stop> {
        self.stop_state().0
    }

    /// Waits until the handler is asked to stop.
    pub(crate) async fn asked_to_stop(&self) -> Stop {
        self.stopped(false).await
    }

    /// Waits until asking is over, and the handler must be forced to stop.
    pub(crate) async fn overdue(&self) -> Stop {
        self.stopped(true).await
    }

    async fn stopped(&self, overdue: bool) -> Stop {
        loop {
            let changed = pin!(self.0.stop_changed.notified());
            match self.stop_state() {
                (Some(reason), _) if !overdue => return reason,
                (Some(reason), Some((_, at))) if at <= Instant::now() => return reason,
                (_, Some((_, at))) => drop(tokio::time::timeout_at(at.into(), changed).await),
                (_, None) => changed.await,
            }
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
