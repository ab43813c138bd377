//! A claimed job, with all that changes while it runs.

use std::collections::HashMap;
use std::ops::Deref;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::{Notify, OnceCell};

use crate::worker::core::{Job, Stop, StopState};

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
    /// How often this run has waited for each signal.
    pub waits: HashMap<String, i32>,
}

#[derive(Debug)]
struct Parts {
    job: Job,
    stop: Mutex<StopState>,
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
            stop: Mutex::default(),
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

    /// Hands over args that count against the byte budget. Others are in [`Job::args`].
    pub fn take_args(&self) -> Option<LargeArgs> {
        lock(&self.0.extras).as_mut()?.large_args.take()
    }

    /// Notes that the handler completes the job in its own transaction, and so must not be stopped
    /// when its lease turns out empty.
    pub fn keep_running(&self) {
        self.completes_itself.store(true, SeqCst);
    }

    pub(crate) fn start_timeout(&self, timeout: Duration, grace: Duration, now: Instant) {
        lock(&self.0.stop).start_timeout(timeout, grace, now);
    }

    /// A timeout takes effect when someone looks, so a handler that blocks its thread sees it too.
    fn stop_state(&self) -> MutexGuard<'_, StopState> {
        let mut state = lock(&self.0.stop);
        if state.timeout_at().is_some() {
            state.advance(Instant::now());
        }
        state
    }

    /// Asks the handler to stop, and has it forced to at `force_at`.
    pub(super) fn stop(&self, reason: Stop, force_at: Instant) {
        self.stop_state().ask(reason, force_at);
        self.0.stop_changed.notify_waiters();
    }

    pub fn stop_reason(&self) -> Option<Stop> {
        self.stop_state().asked.map(|(reason, _)| reason)
    }

    /// Waits until the handler is asked to stop.
    pub async fn asked_to_stop(&self) -> Stop {
        self.stopped(false).await
    }

    /// Waits until asking is over, and the handler must be forced to stop.
    pub async fn overdue(&self) -> Stop {
        self.stopped(true).await
    }

    async fn stopped(&self, overdue: bool) -> Stop {
        loop {
            let changed = pin!(self.0.stop_changed.notified());
            let state = *self.stop_state();
            let look_at = match state.asked {
                Some((reason, at)) if !overdue || at <= Instant::now() => return reason,
                Some((_, at)) => Some(at),
                None => state.timeout_at(),
            };
            match look_at {
                Some(at) => drop(tokio::time::timeout_at(at.into(), changed).await),
                None => changed.await,
            }
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
