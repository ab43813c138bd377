//! Runs handlers as tasks. A task keeps its slot from job to job while jobs wait ahead, so that a
//! fast job costs neither a task nor a wake-up.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tracing::Instrument;

use super::slot::{Executor, Slot};
use crate::worker::core::{Outcome, RunId, Stop};
use crate::worker::source::{LeasedJob, Run};
use crate::{duration, trace};

/// How long a task keeps its thread, when its handlers never wait for anything.
const TIME_SLICE: Duration = Duration::from_micros(500);

/// The user's code.
pub trait Handler: Send + Sync + 'static {
    fn handle(&self, job: &LeasedJob) -> impl Future<Output = Outcome> + Send;

    /// Sees how each attempt ended.
    fn ended(&self, job: &LeasedJob, outcome: &Outcome);
}

pub struct Tasks<H>(pub H);

impl<H: Handler> Executor for Tasks<H> {
    fn start(self: Arc<Self>, slot: Slot) {
        tokio::spawn(async move { work(&self.0, slot).await });
    }

    /// Each task watches its own run, which knows already.
    fn stop(&self, _: RunId, _: Stop, _: Option<Instant>) {}
}

async fn work(handler: &impl Handler, mut slot: Slot) {
    let mut now = Instant::now();
    let mut yielded_at = now;
    loop {
        let outcome = attempt(handler, &slot, now).instrument(span(&slot)).await;
        now = Instant::now();
        let Some((next, woke_dispatcher)) = slot.pass_on(outcome, now) else {
            return;
        };
        slot = next;
        // A task that we woke runs next on this thread, and the next handler may block it.
        if woke_dispatcher || now >= yielded_at + TIME_SLICE {
            tokio::task::yield_now().await;
            now = Instant::now();
            yielded_at = now;
        }
    }
}

/// The span that the job's attempt runs in.
fn span(job: &Run) -> tracing::Span {
    let span = tracing::info_span!(
        parent: None,
        "job",
        id = job.id,
        kind = job.kind(),
        queue = &*job.claim.queue,
        attempt = job.attempt,
        traceparent = tracing::field::Empty,
    );
    if let Some(meta) = job.meta() {
        trace::resume(&span, meta);
    }
    span
}

async fn attempt(handler: &impl Handler, job: &LeasedJob, now: Instant) -> Outcome {
    // Busy threads may have kept the job waiting since it got its slot.
    if job.stop_reason().is_some() || job.latest_start().is_some_and(|latest| latest < now) {
        return Outcome::Released;
    }
    job.start(now);
    let handled = AssertUnwindSafe(async {
        tokio::select! {
            biased;
            outcome = handler.handle(job) => outcome,
            reason = job.overdue() => Outcome::failed(reason.to_string()),
        }
    });
    let outcome = match handled.catch_unwind().await {
        Ok(outcome) => excuse(job, outcome),
        Err(panic) => panicked(&*panic),
    };
    if let Outcome::Failed { error, .. } = &outcome {
        tracing::warn!("the job failed: {error}");
    }
    handler.ended(job, &outcome);
    outcome
}

/// An ordinary failure after a request to stop is put down to that request.
fn excuse(run: &Run, outcome: Outcome) -> Outcome {
    let Outcome::Failed {
        error,
        fatal: false,
        ..
    } = &outcome
    else {
        return outcome;
    };
    match (run.stop_reason(), run.timeout()) {
        (Some(reason), _) if reason.is_excused() => Outcome::Released,
        (Some(reason @ Stop::Timeout), Some(timeout)) => {
            let mut text = format!("{reason} after {}", duration::format(timeout));
            if *error != reason.to_string() {
                text = format!("{text}: {error}");
            }
            Outcome::failed(text)
        }
        // After a cancel, the database itself turns the failure into the job's end.
        _ => outcome,
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Outcome {
    let text = panic.downcast_ref::<&str>().copied();
    let text = text.or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    let error = format!("the handler panicked: {}", text.unwrap_or("no message"));
    tracing::error!("{error}");
    Outcome::failed(error)
}
