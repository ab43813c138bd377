//! One claimed job, and the requests to stop it.

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::Notify;

use super::workflow::Replay;

/// Why a handler is asked to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The job's `timeout` has passed.
    Timeout,
    /// Someone cancelled the job.
    Cancel,
    /// The worker is shutting down, and its grace period is over.
    Shutdown,
    /// The job is no longer this worker's, or soon will not be, as the database is out of reach.
    LeaseLost,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Timeout => "the job timed out",
            Self::Cancel => "the job was cancelled",
            Self::Shutdown => "the worker is shutting down",
            Self::LeaseLost => "the worker lost its lease",
        })
    }
}

impl std::error::Error for Stop {}

/// What the jobs of one claim have in common.
#[derive(Debug)]
pub(super) struct Claim {
    pub(super) lease: i64,
    pub(super) queue: Arc<str>,
    pub(super) group: Option<Arc<str>>,
    pub(super) sent: Instant,
    pub(super) stop_grace: Duration,
}

#[derive(Debug, Default, Deserialize)]
pub(super) struct Options {
    pub(super) timeout: Option<f64>,
    pub(super) meta: Option<Box<RawValue>>,
    pub(super) key: Option<String>,
    pub(super) batch: Option<i64>,
    pub(super) max_attempts: Option<u32>,
    pub(super) solo: Option<bool>,
}

/// A row of a claim's answer.
#[derive(Debug, Default)]
pub(super) struct Row<'a> {
    pub(super) id: i64,
    pub(super) kind: &'a str,
    pub(super) args: &'a str,
    pub(super) options: &'a str,
    pub(super) attempt: u32,
    pub(super) priority: u8,
    pub(super) enqueued_at: jiff::Timestamp,
    /// How long it had been due when it was claimed, by the database's clock.
    pub(super) waited: Duration,
}

#[derive(Debug, Clone, Serialize)]
pub(super) struct Progress {
    pub(super) lease: i64,
    pub(super) id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fraction: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) message: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Course {
    /// The first reason to stop, and the earliest time at which any reason is to be enforced.
    stop: Option<(Stop, Instant)>,
    timeout_at: Option<Instant>,
    /// Waits for the next heartbeat.
    pub(super) progress: Option<Box<Progress>>,
    /// The handler completes the job by itself, so its lease may be empty while it still runs.
    pub(super) completes_itself: bool,
}

#[derive(Debug)]
pub(super) struct Run {
    pub(super) id: i64,
    pub(super) attempt: u32,
    pub(super) priority: u8,
    pub(super) enqueued_at: jiff::Timestamp,
    pub(super) waited: Duration,
    pub(super) claim: Arc<Claim>,
    pub(super) options: Option<Box<Options>>,
    pub(super) replay: OnceLock<Box<Replay>>,
    /// The kind, the args and the options, in one allocation.
    text: String,
    kind_end: usize,
    args_end: usize,
    course: Mutex<Course>,
    changed: Notify,
}

impl Run {
    pub(super) fn new(claim: Arc<Claim>, row: &Row<'_>) -> Self {
        let options = (!row.options.is_empty()).then(|| {
            serde_json::from_str(row.options).unwrap_or_else(|error| {
                tracing::warn!(job = row.id, "the job's options are ignored: {error}");
                Box::default()
            })
        });
        Self {
            id: row.id,
            attempt: row.attempt,
            priority: row.priority,
            enqueued_at: row.enqueued_at,
            waited: row.waited,
            claim,
            options,
            replay: OnceLock::new(),
            text: [row.kind, row.args, row.options].concat(),
            kind_end: row.kind.len(),
            args_end: row.kind.len() + row.args.len(),
            course: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub(super) fn kind(&self) -> &str {
        &self.text[..self.kind_end]
    }

    pub(super) fn args(&self) -> &str {
        &self.text[self.kind_end..self.args_end]
    }

    pub(super) fn raw_options(&self) -> Option<&str> {
        Some(&self.text[self.args_end..]).filter(|options| !options.is_empty())
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len()
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.options.as_ref()?.timeout?).ok()
    }

    pub(super) fn is_solo(&self) -> bool {
        self.options
            .as_ref()
            .is_some_and(|options| options.solo == Some(true))
    }

    pub(super) fn course(&self) -> MutexGuard<'_, Course> {
        self.course.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts the job's timeout from now.
    pub(super) fn start_timeout(&self) {
        if let Some(timeout) = self.timeout() {
            self.course().timeout_at = Instant::now().checked_add(timeout);
        }
    }

    /// A timeout takes effect when someone looks, so a handler that blocks its thread sees it too.
    fn current_course(&self) -> MutexGuard<'_, Course> {
        let mut course = self.course();
        if let Some(at) = course.timeout_at.take_if(|at| *at <= Instant::now()) {
            course.add_stop(Stop::Timeout, at + self.claim.stop_grace);
        }
        course
    }

    /// Asks the handler to stop, and has it forced to at `deadline`.
    pub(super) fn stop(&self, reason: Stop, deadline: Instant) {
        self.current_course().add_stop(reason, deadline);
        self.changed.notify_waiters();
    }

    pub(super) fn stop_reason(&self) -> Option<Stop> {
        self.current_course().stop.map(|(reason, _)| reason)
    }

    /// Waits until the handler is asked to stop or, with `overdue`, until it must be forced to.
    pub(super) async fn stopped(&self, overdue: bool) -> Stop {
        loop {
            let changed = pin!(self.changed.notified());
            let look_at = {
                let course = self.current_course();
                match course.stop {
                    Some((reason, at)) if !overdue || at <= Instant::now() => return reason,
                    Some((_, at)) => Some(at),
                    None => course.timeout_at,
                }
            };
            match look_at {
                Some(at) => drop(tokio::time::timeout_at(at.into(), changed).await),
                None => changed.await,
            }
        }
    }
}

impl Course {
    fn add_stop(&mut self, reason: Stop, deadline: Instant) {
        let (_, at) = self.stop.get_or_insert((reason, deadline));
        *at = deadline.min(*at);
    }
}
