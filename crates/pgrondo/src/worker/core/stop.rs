//! When a run is asked to stop, when it is forced to, and what then becomes of its job.

use std::fmt;
use std::time::{Duration, Instant};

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

/// The requests to stop one run.
#[derive(Debug, Default, Clone, Copy)]
pub struct StopState {
    /// The first reason, and the earliest time at which any reason is to be enforced.
    pub asked: Option<(Stop, Instant)>,
    /// When the run times out, and the grace that it then has.
    timeout: Option<(Instant, Duration)>,
}

impl StopState {
    pub fn start_timeout(&mut self, timeout: Duration, grace: Duration, now: Instant) {
        self.timeout = now.checked_add(timeout).map(|at| (at, grace));
    }

    /// Takes note of a timeout that has passed.
    pub fn advance(&mut self, now: Instant) {
        if let Some((at, grace)) = self.timeout.take_if(|(at, _)| *at <= now) {
            self.ask(Stop::Timeout, at + grace);
        }
    }

    pub fn ask(&mut self, reason: Stop, force_at: Instant) {
        let (_, at) = self.asked.get_or_insert((reason, force_at));
        *at = force_at.min(*at);
    }

    pub fn timeout_at(&self) -> Option<Instant> {
        self.timeout.map(|(at, _)| at)
    }
}
