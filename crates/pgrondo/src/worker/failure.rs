//! Every way for a handler to end but success.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use super::core::{Outcome, Scope, Stop};
use super::secrets::without_secrets;

type AnyError = Box<dyn Error + Send + Sync>;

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
pub struct Failure(Box<Parts>);

#[derive(Debug, Clone)]
struct Parts {
    kind: FailureKind,
    outcome: Outcome,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

// The error inside is only ever read.
impl UnwindSafe for Failure {}
impl RefUnwindSafe for Failure {}

/// What sort of ending a [`Failure`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// An error that spends the attempt.
    Error,
    /// By [`Failure::fatal`].
    Fatal,
    /// The handler panicked, which spends the attempt.
    Panic,
    /// The job's `timeout` passed, which spends the attempt.
    Timeout,
    /// By [`Failure::cancel`], or because someone cancelled the job.
    Cancel,
    /// By [`Failure::snooze`] or [`Failure::back_off`].
    Snooze,
    /// The job sleeps, or waits for a signal or for children.
    Suspension,
    /// The worker shut down or lost its lease, so the job runs again at no cost.
    Interrupted,
    /// The job is left for a worker that knows its kind or can decode its args.
    UnknownKind,
}

impl Failure {
    fn plain(kind: FailureKind, outcome: Outcome) -> Self {
        Self(Box::new(Parts {
            kind,
            outcome,
            source: None,
        }))
    }

    fn caused(kind: FailureKind, error: AnyError, outcome: impl FnOnce(String) -> Outcome) -> Self {
        Self(Box::new(Parts {
            kind,
            outcome: outcome(describe(&*error)),
            source: Some(error.into()),
        }))
    }

    /// Ends the job `dead` now, whatever attempts it has left.
    pub fn fatal(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::caused(FailureKind::Fatal, error.into(), |error| Outcome::Failed {
            error,
            delay: None,
            fatal: true,
        })
    }

    /// Spends the attempt, and retries after `delay` in place of the back-off.
    pub fn retry_in(delay: Duration, error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::caused(FailureKind::Error, error.into(), |error| Outcome::Failed {
            error,
            delay: Some(delay),
            fatal: false,
        })
    }

    /// Runs the job again after `delay`, and spends no attempt.
    pub fn snooze(delay: Duration) -> Self {
        Self::plain(FailureKind::Snooze, Outcome::Snoozed { delay, scope: None })
    }

    /// Like [`Self::snooze`], and no other job of its key or its queue starts meanwhile, on any
    /// worker. This is the answer to a 429.
    pub fn back_off(delay: Duration, scope: Scope) -> Self {
        Self::plain(
            FailureKind::Snooze,
            Outcome::Snoozed {
                delay,
                scope: Some(scope),
            },
        )
    }

    /// Ends the job `cancelled`.
    pub fn cancel(reason: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::caused(FailureKind::Cancel, reason.into(), |error| {
            Outcome::Cancelled { error }
        })
    }

    /// Leaves the job for a worker that knows its kind, and spends no attempt.
    pub fn unknown_kind() -> Self {
        Self::plain(
            FailureKind::UnknownKind,
            Outcome::UnknownKind { delay: None },
        )
    }

    pub(super) fn suspension(outcome: Outcome) -> Self {
        Self::plain(FailureKind::Suspension, outcome)
    }

    pub(super) fn interrupted() -> Self {
        Self::plain(FailureKind::Interrupted, Outcome::Released)
    }

    pub(super) fn panicked(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<&str>().copied();
        let text = text.or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        let text = without_secrets(text.unwrap_or("no message"));
        let error = format!("the handler panicked: {text}");
        Self::plain(FailureKind::Panic, Outcome::failed(error))
    }

    /// Puts an error down to another cause, and keeps its source.
    pub(super) fn recast(mut self, kind: FailureKind, error: String) -> Self {
        (self.0.kind, self.0.outcome) = (kind, Outcome::failed(error));
        self
    }

    pub(crate) fn outcome(&self) -> &Outcome {
        &self.0.outcome
    }

    pub(super) fn into_outcome(self) -> Outcome {
        self.0.outcome
    }

    /// What sort of ending this is.
    pub fn kind(&self) -> FailureKind {
        self.0.kind
    }

    /// The error's text, if this spends an attempt. A snooze, a sleep or a wait has none.
    pub fn error(&self) -> Option<&str> {
        match self.outcome() {
            Outcome::Failed { error, .. } if self.kind() != FailureKind::Cancel => Some(error),
            _ => None,
        }
    }

    /// When the job is to run again, if this says so.
    pub fn delay(&self) -> Option<Duration> {
        match *self.outcome() {
            Outcome::Snoozed { delay, .. } => Some(delay),
            Outcome::Failed { delay, .. } | Outcome::Waiting { delay, .. } => delay,
            _ => None,
        }
    }

    /// The error that this was made from.
    pub fn source(&self) -> Option<&(dyn Error + Send + Sync + 'static)> {
        self.0.source.as_deref()
    }

    /// That error, or the first of its causes, that is of this type.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        chain(self.source()?).find_map(|cause| cause.downcast_ref())
    }

    /// Makes this an [`Error`], so that it can travel inside an error type of yours.
    pub fn into_error(self) -> FailureError {
        FailureError(Carried(self))
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::of(error.into())
    }
}

impl Failure {
    fn of(error: AnyError) -> Self {
        let carried = chain(&*error).find_map(|cause| cause.downcast_ref::<Carried>());
        if let Some(Carried(carried)) = carried {
            // It stays what it was, and gains whatever context was added on its way.
            let mut failure = carried.clone();
            if let Outcome::Failed { error: text, .. } | Outcome::Cancelled { error: text } =
                &mut failure.0.outcome
            {
                *text = describe(&*error);
            }
            return failure;
        }
        let kind = match error.downcast_ref() {
            Some(Stop::Timeout) => FailureKind::Timeout,
            _ => FailureKind::Error,
        };
        Self::caused(kind, error, Outcome::failed)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.outcome() {
            Outcome::Failed { error, .. } | Outcome::Cancelled { error } => f.write_str(error),
            Outcome::Waiting { signals, calls, .. } => {
                let signals = signals.iter().map(|name| format!("the signal {name:?}"));
                let calls = calls.iter().map(|name| format!("the call {name:?}"));
                let all: Vec<_> = signals.chain(calls).collect();
                write!(f, "waiting for {}", all.join(" or "))
            }
            other => f.write_str(Outcome::NAMES[other.index()]),
        }
    }
}

/// A [`Failure`] as an [`Error`]. An error that has this among its sources converts back into that
/// failure, so a suspension or a fatal failure survives the trip.
#[derive(Debug, Clone)]
pub struct FailureError(Carried);

/// What is looked for among an error's sources. The [`FailureError`] itself would be missed, since
/// anyhow and `#[error(transparent)]` hide the type of their outermost error.
#[derive(Debug, Clone)]
struct Carried(Failure);

impl From<Failure> for FailureError {
    fn from(failure: Failure) -> Self {
        failure.into_error()
    }
}

impl fmt::Display for FailureError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

impl Error for FailureError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a job's failure of the kind {:?}", self.0.kind())
    }
}

impl Error for Carried {}

/// An error that a [handler](crate::Worker::try_handle) or a [step](crate::Context::try_step) may
/// return. With the cargo feature `anyhow`, `anyhow::Error` is one.
///
/// ```
/// use pgrondo::{Failure, FailureError, JobError};
///
/// #[derive(Debug, thiserror::Error)]
/// enum ShopError {
///     #[error("no such customer")]
///     NoCustomer,
///     #[error(transparent)]
///     Job(FailureError),
/// }
///
/// impl JobError for ShopError {
///     fn is_fatal(&self) -> bool {
///         matches!(self, Self::NoCustomer)
///     }
/// }
///
/// // For `?` after a step or a wait.
/// impl From<Failure> for ShopError {
///     fn from(failure: Failure) -> Self {
///         Self::Job(failure.into_error())
///     }
/// }
/// ```
pub trait JobError: Into<Failure> {
    /// Whether another attempt would be of no use.
    fn is_fatal(&self) -> bool {
        false
    }

    /// What becomes of the job. Replace this for other endings, such as a snooze.
    fn into_failure(self) -> Failure {
        let is_fatal = self.is_fatal();
        let mut failure = self.into();
        if let (true, Outcome::Failed { fatal, .. }) = (is_fatal, &mut failure.0.outcome) {
            (*fatal, failure.0.kind) = (true, FailureKind::Fatal);
        }
        failure
    }
}

impl JobError for Failure {}
impl JobError for FailureError {}
impl JobError for crate::Error {}
impl JobError for std::io::Error {}
impl JobError for AnyError {}

#[cfg(feature = "anyhow")]
impl JobError for anyhow::Error {
    fn into_failure(self) -> Failure {
        // Its usual box would hide the error's type from `downcast_ref`.
        self.reallocate_into_boxed_dyn_error_without_backtrace()
            .into()
    }
}

#[cfg(feature = "anyhow")]
impl From<Failure> for anyhow::Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.into_error())
    }
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&cause| cause.source()).take(33)
}

/// An error with its causes, of which some errors already quote the first.
fn describe(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in chain(error).skip(1).filter(|cause| !cause.is::<Carried>()) {
        let cause = cause.to_string();
        if !text.ends_with(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    without_secrets(&text).into_owned()
}
