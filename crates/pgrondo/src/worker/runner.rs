//! Runs handlers. A runner keeps its slot from job to job while jobs wait ahead, so that a fast
//! job costs neither a task nor a wake-up.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tracing::Instrument;

use super::context::Context;
use super::desk::{Done, Started};
use super::engine::Engine;
use super::handler::Next;
use super::outcome::Outcome;
use super::run::{Run, Stop};
use crate::{duration, trace};

/// How long a runner keeps its thread, when its handlers never wait for anything.
const TIME_SLICE: Duration = Duration::from_micros(500);

pub(super) fn spawn(engine: &Arc<Engine>, job: Started) {
    let engine = Arc::clone(engine);
    let Some(handler) = &engine.handlers.raw else {
        tokio::spawn(work(engine, job));
        return;
    };
    // Called here and not in the task, so that it sees jobs in the order of their claims.
    let span = span(&job.run);
    let call = || span.in_scope(|| handler(Context::new(&engine, &job.run)));
    let future = catch_unwind(AssertUnwindSafe(call));
    tokio::spawn(async move {
        let outcome = match future {
            Ok(future) => {
                AssertUnwindSafe(future.instrument(span))
                    .catch_unwind()
                    .await
            }
            Err(panic) => Err(panic),
        };
        let outcome = outcome.unwrap_or_else(|panic| panicked(&*panic));
        let done = Done::new(&job.run, &outcome);
        engine.update(|desk, now| desk.ended(&job, &outcome, done, now));
    });
}

async fn work(engine: Arc<Engine>, mut job: Started) {
    let mut yielded_at = job.at;
    loop {
        let outcome = attempt(&engine, &job.run).instrument(span(&job.run)).await;
        if let Some(observer) = &engine.handlers.observer {
            observer(&outcome);
        }
        let done = Done::new(&job.run, &outcome);
        let now = Instant::now();
        let (next, is_news) = {
            let mut desk = engine.desk();
            desk.ended(&job, &outcome, done, now);
            let group = desk.lanes[job.lane].group;
            let next = desk.start(group, now);
            let runs_low = next.as_ref().is_none_or(|next| {
                let lane = &desk.lanes[next.lane];
                lane.ahead.is_empty() || lane.ahead.len() == lane.low_water()
            });
            (next, runs_low || desk.done.len() == 1)
        };
        if is_news {
            engine.dispatch.notify_one();
        }
        let Some(next) = next else { return };
        job = next;
        // A task that we woke runs next on this thread, and the next handler may block it.
        if is_news || now >= yielded_at + TIME_SLICE {
            tokio::task::yield_now().await;
            yielded_at = Instant::now();
        }
    }
}

fn span(run: &Run) -> tracing::Span {
    let span = tracing::info_span!(
        parent: None,
        "job",
        id = run.id,
        kind = run.kind(),
        queue = &*run.claim.queue,
        attempt = run.attempt,
        traceparent = tracing::field::Empty,
    );
    if let Some(meta) = run
        .options
        .as_ref()
        .and_then(|options| options.meta.as_ref())
    {
        trace::resume(&span, meta.get());
    }
    span
}

async fn attempt(engine: &Arc<Engine>, run: &Arc<Run>) -> Outcome {
    // Busy threads may have kept the job waiting since it got its slot.
    let is_late = run.timeout().is_some() && run.claim.sent.elapsed() > engine.rules.lease;
    if is_late || run.stop_reason().is_some() {
        return Outcome::Released;
    }
    run.start_timeout();
    let handled = AssertUnwindSafe(async {
        tokio::select! {
            biased;
            result = Next::first(Context::new(engine, run)).run() => match result {
                Ok(output) => Outcome::Completed { result: output.0 },
                Err(failure) => failure.0,
            },
            reason = run.stopped(true) => Outcome::failed(reason.to_string()),
        }
    });
    let outcome = match handled.catch_unwind().await {
        Ok(outcome) => excuse(run, outcome),
        Err(panic) => panicked(&*panic),
    };
    match &outcome {
        Outcome::Failed { error, .. } => tracing::warn!("the job failed: {error}"),
        Outcome::UnknownKind { .. } => engine.handlers.report_unknown(run.kind()),
        _ => {}
    }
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
        (Some(Stop::Shutdown | Stop::LeaseLost), _) => Outcome::Released,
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
