//! What the worker gives an executor, and what it expects back.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use crate::worker::core::{Done, Outcome, RunId, SourceId, Started, Stop};
use crate::worker::source::{LeasedJob, Roll, Run, Sources};

/// Runs the jobs that the core starts.
pub trait Executor: Send + Sync + 'static {
    /// Takes a job. They come in the order of their claims. This must not block.
    fn start(self: Arc<Self>, slot: Slot);

    /// Takes jobs of one queue, kind and key, which share one slot until the last has ended. A job
    /// that must run alone comes by [`Self::start`], whatever its kind. This must not block.
    fn start_chunk(self: Arc<Self>, slots: Vec<Slot>) {
        for slot in slots {
            Arc::clone(&self).start(slot);
        }
    }

    /// Releases the jobs of a queue, or of one of its keys, that it has taken and not yet begun.
    fn back_off(&self, _source: SourceId, _queue: &str, _key: Option<&str>) {}

    /// Has a job asked to stop, and forced to as its [`StopState`](super::StopState) says. The job
    /// may have ended meanwhile. This must not block.
    fn stop(&self, run: RunId, reason: Stop, deadline: Option<Instant>);
}

/// A job that holds one of the worker's slots. Dropping this releases the job.
pub struct Slot {
    sources: Arc<Sources>,
    job: LeasedJob,
    started: Option<Started<Run>>,
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Slot").field(&self.run_id()).finish()
    }
}

impl Deref for Slot {
    type Target = LeasedJob;

    fn deref(&self) -> &LeasedJob {
        &self.job
    }
}

impl Slot {
    pub(crate) fn new(sources: &Arc<Sources>, roll: &Roll, started: Started<Run>) -> Self {
        Self {
            sources: Arc::clone(sources),
            job: LeasedJob {
                source: Arc::clone(&roll[&started.job.claim.source]),
                run: started.job.clone(),
            },
            started: Some(started),
        }
    }

    /// Frees the slot, and has the job finished.
    pub fn end(mut self, outcome: Outcome) {
        self.end_once(outcome);
    }

    fn end_once(&mut self, outcome: Outcome) {
        if let Some(started) = self.started.take() {
            let done = Done::new(&started.job, outcome);
            (self.sources.shared).update(|core, now| core.ended(&started, done, now));
        }
    }

    /// Like [`Self::end`], but keeps the slot for a job that waits ahead, if there is one. Also
    /// says whether it woke the dispatcher.
    pub(super) fn pass_on(mut self, outcome: Outcome, now: Instant) -> Option<(Self, bool)> {
        let started = self.started.take()?;
        let (shared, done) = (&self.sources.shared, Done::new(&started.job, outcome));
        let (next, needs_pass) = {
            let mut core = shared.core();
            core.ended(&started, done, now);
            let (next, needs_pass) = core.start_after(&started.job, now);
            let source = next.as_ref().map(|next| next.job.claim.source);
            if let Some(other) = source.filter(|source| *source != self.job.source.id) {
                self.job.source = Arc::clone(&self.sources.roll()[&other]);
            }
            (next, needs_pass)
        };
        if needs_pass {
            shared.dispatch.notify_one();
        }
        self.job.run = self.started.insert(next?).job.clone();
        Some((self, needs_pass))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.end_once(Outcome::Released);
    }
}
