//! Handlers that take many jobs at once.

use std::fmt;
use std::ops::Deref;

use serde::Serialize;

use super::context::Context;
use super::failure::{Failure, JobError};
use super::handler::Handled;
use super::output::Output;
use crate::Job;

/// One of the jobs that a [handler of chunks](crate::Worker::handle_chunks) is given. It derefs to
/// its args.
pub struct ChunkJob<J> {
    /// Its args.
    pub args: J,
    context: Context,
}

impl<J> ChunkJob<J> {
    /// Its id, attempt, feed and steps. It cannot sleep, wait for a signal or call other jobs.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Completes this job with a result once the handler has ended, in whatever way.
    pub fn complete<R: Serialize + 'static>(&self, result: &R) {
        self.context.notes().ending = Some(Output::new(result));
    }

    /// Fails this job alone, or snoozes or cancels it, once the handler has ended.
    pub fn fail(&self, failure: impl Into<Failure>) {
        self.context.notes().ending = Some(Err(failure.into()));
    }
}

impl<J> Deref for ChunkJob<J> {
    type Target = J;

    fn deref(&self) -> &J {
        &self.args
    }
}

impl<J> fmt::Debug for ChunkJob<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ChunkJob").field(&self.context).finish()
    }
}

/// Starts a handler with the jobs of a chunk, of which `first` knows the others.
pub(super) fn start<J: Job, E: JobError, F>(
    first: Context,
    handler: impl Fn(Vec<ChunkJob<J>>) -> F,
) -> Handled
where
    F: Future<Output = Result<(), E>> + Send + 'static,
{
    let companions = first.notes().companions.clone();
    let mut jobs = Vec::with_capacity(1 + companions.len());
    for context in [first].into_iter().chain(companions) {
        context.line().join_chunk();
        match context.decode() {
            Ok(args) => jobs.push(ChunkJob { args, context }),
            Err(failure) => context.notes().ending = Some(Err(failure)),
        }
    }
    let handled = (!jobs.is_empty()).then(|| handler(jobs));
    Box::pin(async move {
        if let Some(handled) = handled {
            handled.await.map_err(E::into_failure)?;
        }
        Ok(Output::default())
    })
}
