//! One attempt in this process, from the handler's start to the outcome that is reported.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use super::contain::{contain, overdue};
use super::context::Context;
use super::core::{Outcome, Stop};
use super::executor;
use super::failure::{Failure, FailureKind};
use super::handler::Handlers;
use super::output::Output;
use super::source::LeasedJob;
use crate::duration;

type Ending = Result<Output, Failure>;

impl executor::Handler for Arc<Handlers> {
    async fn attempt(&self, job: &LeasedJob, now: Instant) -> Outcome {
        let Some(context) = self.begin(job, now) else {
            return Outcome::Released;
        };
        let ending = self.run(&context).await;
        self.conclude(&context, ending).await
    }

    async fn attempt_chunk(&self, jobs: &[LeasedJob], now: Instant) -> Vec<Outcome> {
        let contexts: Vec<_> = jobs.iter().map(|job| self.begin(job, now)).collect();
        let mut begun = contexts.iter().flatten();
        let mut ending = Err(Failure::interrupted());
        if let Some(first) = begun.next() {
            first.notes().companions = begun.cloned().collect();
            ending = self.run(first).await;
        }
        let mut outcomes = Vec::with_capacity(jobs.len());
        for context in &contexts {
            outcomes.push(match context {
                Some(context) => self.conclude(context, ending.clone()).await,
                None => Outcome::Released,
            });
        }
        outcomes
    }
}

impl Handlers {
    /// `None` if busy threads have kept the job waiting too long since it got its slot.
    fn begin(&self, job: &LeasedJob, now: Instant) -> Option<Context> {
        if job.stop_reason().is_some() || job.latest_start().is_some_and(|latest| latest < now) {
            return None;
        }
        job.start(now);
        Some(Context::new(job, &self.state))
    }

    async fn run(self: &Arc<Self>, context: &Context) -> Ending {
        // Its timers are large, and would be copied for each job. Boxed, they cost nothing unless
        // the handler waits.
        let overdue = async { Box::pin(self.overdue(context)).await };
        contain(|| self.call(context.clone(), 0), overdue).await
    }

    async fn overdue(&self, context: &Context) -> Stop {
        let reason = overdue(context).await;
        // By now the handler itself has been dropped. Middleware gets the time to report that.
        if reason == Stop::Timeout && !self.middleware.is_empty() {
            tokio::time::sleep(context.leased().claim.stop_grace).await;
        }
        reason
    }

    async fn conclude(&self, context: &Context, ending: Ending) -> Outcome {
        let (own, completes, blocking) = {
            let mut notes = context.notes();
            (
                notes.ending.take(),
                notes.completes,
                notes.blocking.upgrade(),
            )
        };
        if let Some(blocking) = blocking {
            blocking.get_or_init(|| context.leased().hold_slot());
        }
        let mut ending = own.unwrap_or(ending);
        if completes {
            ending = Box::pin(as_stored(context.leased(), ending)).await;
        }
        let ending = ending.map_err(|failure| excuse(context.leased(), failure));
        match &ending {
            Err(failure) if failure.kind() == FailureKind::Panic => {
                log!(ERROR, job = context.id(), "{failure}")
            }
            Err(failure) if failure.error().is_some() => {
                log!(WARN, job = context.id(), "the job failed: {failure}")
            }
            Err(failure) if failure.kind() == FailureKind::UnknownKind => {
                self.report_unknown(context.kind())
            }
            _ => {}
        }
        for hook in &self.hooks {
            // The panic has been printed, and is no fault of the job's.
            let _ = catch_unwind(AssertUnwindSafe(|| hook(context, ending.as_ref())));
        }
        match ending {
            Ok(output) => Outcome::Completed { result: output.0 },
            Err(failure) => failure.into_outcome(),
        }
    }
}

/// How a job has ended whose handler completed it in a transaction, which may not have committed.
async fn as_stored(job: &LeasedJob, ending: Ending) -> Ending {
    match (job.stored_result().await, ending) {
        (Ok(Some(result)), ending) => {
            if let Some(error) = ending.as_ref().err().and_then(Failure::error) {
                log!(
                    INFO,
                    "the job was completed in its transaction before this: {error}"
                );
            }
            Ok(Output(Some(result)))
        }
        // To complete the job now would lose what the transaction did.
        (Ok(None), Ok(_)) => Err(
            "the handler completed the job in a transaction, and returned without committing it"
                .into(),
        ),
        (Err(error), Ok(_)) => Err(error
            .context("could not learn whether the handler's transaction committed")
            .into()),
        (_, Err(failure)) => Err(failure),
    }
}

/// An ordinary failure after a request to stop is put down to that request.
fn excuse(job: &LeasedJob, failure: Failure) -> Failure {
    if !matches!(failure.kind(), FailureKind::Error | FailureKind::Timeout) {
        return failure;
    }
    let error = failure.to_string();
    match (job.stop_reason(), job.timeout()) {
        (Some(reason), _) if reason.is_excused() => Failure::interrupted(),
        (Some(reason @ Stop::Timeout), Some(timeout)) => {
            let mut text = format!("{reason} after {}", duration::format(timeout));
            if error != reason.to_string() {
                text = format!("{text}: {error}");
            }
            failure.recast(FailureKind::Timeout, text)
        }
        // The database itself turns the failure into the job's end.
        (Some(Stop::Cancel), _) => failure.recast(FailureKind::Cancel, error),
        _ => failure,
    }
}
