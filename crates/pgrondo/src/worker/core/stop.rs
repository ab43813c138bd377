//! When a run is asked to stop, when it is forced to, and what then becomes of its job.

use std::fmt;
use std::ops::Add;
use std::time::Duration;

/// Why a handler is asked to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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

impl Stop {
    /// Whether the worker, and not the job, is the cause. A job that fails after such a request is
    /// released, with no attempt spent.
    #[doc(hidden)]
    pub fn is_excused(self) -> bool {
        matches!(self, Self::Shutdown | Self::LeaseLost)
    }
}

/// What is to happen to a run when its time has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Due {
    /// Ask it to stop, for [`Stop::Timeout`].
    Timeout,
    /// Abort its task, or kill its process.
    Force,
}

/// The requests to stop one run, on any monotonic clock `T`. Every executor keeps to this: the
/// first reason stands, and the run is forced to stop after its grace, or at the worker's deadline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct StopState<T> {
    asked: Option<(Stop, T)>,
    deadline: Option<T>,
}

impl<T: Copy + Ord + Add<Duration, Output = T>> StopState<T> {
    pub const NOT_ASKED: Self = Self {
        asked: None,
        deadline: None,
    };

    /// Returns whether this is the first request.
    pub fn ask(&mut self, reason: Stop, now: T, deadline: Option<T>) -> bool {
        let is_first = self.asked.is_none();
        self.asked.get_or_insert((reason, now));
        self.deadline = self.deadline.into_iter().chain(deadline).min();
        is_first
    }

    pub fn reason(&self) -> Option<Stop> {
        self.asked.map(|(reason, _)| reason)
    }

    /// What is due next, and when. The timeout and the grace count only once the run has started.
    pub fn next(
        &self,
        started: Option<T>,
        timeout: Option<Duration>,
        grace: Duration,
    ) -> Option<(Due, T)> {
        let Some((_, asked_at)) = self.asked else {
            return Some((Due::Timeout, started? + timeout?));
        };
        let grace_ends = started.map(|started| started.max(asked_at) + grace);
        let force_at = grace_ends.into_iter().chain(self.deadline).min()?;
        Some((Due::Force, force_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_reason_stands_and_the_earliest_deadline_wins() {
        let at = Duration::from_secs;
        let (timeout, grace) = (Some(at(30)), at(5));
        let mut stop = StopState::NOT_ASKED;
        assert_eq!(stop.next(None, timeout, grace), None);
        assert_eq!(
            stop.next(Some(at(10)), timeout, grace),
            Some((Due::Timeout, at(40)))
        );

        assert!(stop.ask(Stop::Cancel, at(8), None));
        assert_eq!(stop.next(None, timeout, grace), None);
        assert_eq!(
            stop.next(Some(at(10)), timeout, grace),
            Some((Due::Force, at(15)))
        );

        assert!(!stop.ask(Stop::LeaseLost, at(11), Some(at(12))));
        assert!(!stop.ask(Stop::Shutdown, at(11), Some(at(16))));
        assert_eq!(stop.reason(), Some(Stop::Cancel));
        for started in [None, Some(at(10))] {
            assert_eq!(
                stop.next(started, timeout, grace),
                Some((Due::Force, at(12)))
            );
        }
    }
}
