//! Every way for a handler to end but success.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use super::core::Outcome;

/// Why a handler did not complete its job.
///
/// Any error or text converts into one, so `?` spends the attempt and retries after the job's
/// back-off. The constructors give the other endings.
///
/// ```
/// use pgrondo::Failure;
/// use std::time::Duration;
///
/// fn judge(status: u16) -> Result<(), Failure> {
///     match status {
///         200 => Ok(()),
///         404 => Err(Failure::fatal("no such customer")),
///         429 => Err(Failure::snooze(Duration::from_secs(30))),
///         _ => Err(format!("the API answered {status}").into()),
///     }
/// }
/// ```
#[derive(Debug, Clone)]
pub struct Failure(pub(super) Outcome);

impl Failure {
    /// Ends the job `dead` now, whatever attempts it has left.
    pub fn fatal(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(Outcome::Failed {
            error: describe(&*error.into()),
            delay: None,
            fatal: true,
        })
    }

    /// Spends the attempt, and retries after `delay` in place of the back-off.
    pub fn retry_in(delay: Duration, error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(Outcome::Failed {
            error: describe(&*error.into()),
            delay: Some(delay),
            fatal: false,
        })
    }

    /// Runs the job again after `delay`, and spends no attempt.
    pub fn snooze(delay: Duration) -> Self {
        Self(Outcome::Snoozed { delay, scope: None })
    }

    /// Ends the job `cancelled`.
    pub fn cancel(reason: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(Outcome::Cancelled {
            error: describe(&*reason.into()),
        })
    }

    /// Leaves the job for a worker that knows its kind, and spends no attempt.
    pub fn unknown_kind() -> Self {
        Self(Outcome::UnknownKind { delay: None })
    }

    /// The error's text, if this spends an attempt. A snooze, a sleep or a wait has none.
    pub fn error(&self) -> Option<&str> {
        match &self.0 {
            Outcome::Failed { error, .. } => Some(error),
            _ => None,
        }
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(Outcome::failed(describe(&*error.into())))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Outcome::Failed { error, .. } | Outcome::Cancelled { error } => f.write_str(error),
            Outcome::Waiting { signals, .. } => {
                write!(f, "waiting for the signal {:?}", signals[0])
            }
            other => f.write_str(Outcome::NAMES[other.index()]),
        }
    }
}

/// An error with its causes, of which some errors already quote the first.
fn describe(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).take(32) {
        let cause = cause.to_string();
        if !text.ends_with(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
