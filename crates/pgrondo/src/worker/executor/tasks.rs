//! Runs handlers as tasks. A task keeps its slot from job to job while jobs wait ahead, so that a
//! fast job costs neither a task nor a wake-up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Instrument;

use super::slot::{Executor, Slot};
use crate::trace;
use crate::worker::core::{Outcome, RunId, Stop};
use crate::worker::source::{LeasedJob, Run};

/// How long a task keeps its thread, when its handlers never wait for anything.
const TIME_SLICE: Duration = Duration::from_micros(500);

/// The user's code.
pub trait Handler: Send + Sync + 'static {
    fn attempt(&self, job: &LeasedJob, now: Instant) -> impl Future<Output = Outcome> + Send;

    /// Gives an outcome for each job.
    fn attempt_chunk(
        &self,
        jobs: &[LeasedJob],
        now: Instant,
    ) -> impl Future<Output = Vec<Outcome>> + Send;
}

pub struct Tasks<H>(pub H);

impl<H: Handler> Executor for Tasks<H> {
    fn start(self: Arc<Self>, slot: Slot) {
        tokio::spawn(async move { work(&self.0, slot).await });
    }

    fn start_chunk(self: Arc<Self>, slots: Vec<Slot>) {
        tokio::spawn(async move {
            let jobs: Vec<_> = slots.iter().map(|slot| LeasedJob::clone(slot)).collect();
            let attempt = self.0.attempt_chunk(&jobs, Instant::now());
            let outcomes = attempt.instrument(span(&jobs[0])).await;
            for (slot, outcome) in slots.into_iter().zip(outcomes) {
                slot.end(outcome);
            }
        });
    }

    /// Each task watches its own run, which knows already.
    fn stop(&self, _: RunId, _: Stop, _: Option<Instant>) {}
}

async fn work(handler: &impl Handler, mut slot: Slot) {
    let mut now = Instant::now();
    let mut yielded_at = now;
    loop {
        let outcome = handler.attempt(&slot, now).instrument(span(&slot)).await;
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
        database = job.database(),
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
