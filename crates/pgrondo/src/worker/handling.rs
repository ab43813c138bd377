//! Gives a worker its handlers, and what goes around them.

use std::any::TypeId;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::builder::Worker;
use super::chunk::{self, ChunkJob};
use super::context::Context;
use super::core::Chunking;
use super::failure::{Failure, JobError};
use super::handler::{Handler, Next, erase};
use super::output::Output;
use super::source::check_name;
use crate::error::Error;
use crate::{Job, Returns};

impl Worker {
    fn add_handler(mut self, kind: &str, queue: Option<&'static str>, handler: Handler) -> Self {
        self.home_queues
            .extend(queue.map(|queue| (queue, kind.to_owned())));
        self.default_queues.push(queue.unwrap_or("default"));
        let checked = match self.handlers.by_kind.insert(kind.to_owned(), handler) {
            Some(_) => Err(Error::invalid(format!(
                "the kind {kind:?} has two handlers"
            ))),
            None => check_name(kind, "a kind"),
        };
        self.check(checked)
    }

    /// Runs the jobs of one type. What the handler returns is stored as the job's result.
    pub fn handle<J, R, F>(self, handler: impl Fn(J, Context) -> F + Send + Sync + 'static) -> Self
    where
        J: Job,
        R: Serialize + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        self.try_handle(handler)
    }

    /// Like [`Self::handle`], for a handler with an [error type](JobError) of its own, or anyhow's.
    pub fn try_handle<J, R, E, F>(
        self,
        handler: impl Fn(J, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        J: Job,
        R: Serialize + 'static,
        E: JobError,
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        let decode = move |context: Context| match context.decode() {
            Ok(job) => erase(context.clone(), handler(job, context)),
            Err(failure) => Box::pin(ready(Err(failure))),
        };
        self.add_handler(J::KIND, Some(J::QUEUE), Box::new(decode))
    }

    /// Like [`Self::try_handle`], and compiles only if the handler returns what its job
    /// [`Returns`].
    pub fn handle_typed<J, E, F>(
        self,
        handler: impl Fn(J, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        J: Returns,
        E: JobError,
        F: Future<Output = Result<J::Output, E>> + Send + 'static,
    {
        self.try_handle(handler)
    }

    /// Runs the jobs of one type in chunks of up to `size`, each of one queue and key, and each in
    /// one slot. A chunk that is not full starts `wait` after its first job was claimed.
    ///
    /// A job that the handler neither [completes](ChunkJob::complete) nor [fails](ChunkJob::fail)
    /// ends as the handler does.
    ///
    /// ```no_run
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Index { text: String }
    /// # impl pgrondo::Job for Index { const KIND: &str = "index"; }
    /// # async fn store(_: &[&str]) -> std::io::Result<()> { Ok(()) }
    /// use pgrondo::{ChunkJob, Failure};
    ///
    /// async fn index(jobs: Vec<ChunkJob<Index>>) -> Result<(), Failure> {
    ///     let (empty, good): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.text.is_empty());
    ///     empty.iter().for_each(|job| job.fail(Failure::fatal("there is no text")));
    ///     Ok(store(&good.iter().map(|job| &*job.text).collect::<Vec<_>>()).await?)
    /// }
    /// # fn example(worker: pgrondo::Worker) -> pgrondo::Worker {
    /// worker.handle_chunks(100, std::time::Duration::from_secs(1), index)
    /// # }
    /// ```
    pub fn handle_chunks<J, E, F>(
        mut self,
        size: usize,
        wait: Duration,
        handler: impl Fn(Vec<ChunkJob<J>>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        J: Job,
        E: JobError,
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        if !(1..=Chunking::LARGEST).contains(&size) || wait > Chunking::LONGEST_WAIT {
            let kind = J::KIND;
            let message = format!(
                "the chunks of {kind:?} must have a size of 1 to 10,000, and a wait of at most an hour"
            );
            return self.check(Err(Error::invalid(message)));
        }
        self.chunked_kinds
            .insert(J::KIND.to_owned(), Chunking { size, wait });
        let start = move |first| chunk::start(first, &handler);
        self.add_handler(J::KIND, Some(J::QUEUE), Box::new(start))
    }

    /// Runs the jobs of a kind that has no type. Read their args from the [`Context`].
    pub fn handle_kind<R, F>(
        self,
        kind: &str,
        handler: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        R: Serialize + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        self.add_handler(
            kind,
            None,
            Box::new(move |context| erase(context.clone(), handler(context))),
        )
    }

    /// Runs the jobs that no other handler takes. Without this, they wait for another worker.
    pub fn handle_any<R, F>(
        mut self,
        handler: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        R: Serialize + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        self.default_queues.push("default");
        self.handlers.any = Some(Box::new(move |context| {
            erase(context.clone(), handler(context))
        }));
        self
    }

    /// Adds middleware around every handler. The first one added is the outermost. A handler's
    /// panic or timeout reaches it as a [`Failure`]. Around a chunk it runs once, for the first job.
    ///
    /// ```no_run
    /// # fn example(worker: pgrondo::Worker) -> pgrondo::Worker {
    /// worker.wrap(|ctx, next| async move {
    ///     let outcome = next.run().await;
    ///     if let Some(error) = outcome.as_ref().err().and_then(|failure| failure.error()) {
    ///         eprintln!("job {} failed: {error}", ctx.id());
    ///     }
    ///     outcome
    /// })
    /// # }
    /// ```
    pub fn wrap<F>(
        mut self,
        middleware: impl Fn(Context, Next) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Output, Failure>> + Send + 'static,
    {
        (self.handlers.middleware).push(Box::new(move |context, next| {
            Box::pin(middleware(context, next))
        }));
        self
    }

    /// Shares a value with all handlers, which get it by its type from [`Context::state`].
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        let state = Arc::get_mut(&mut self.handlers.state).expect("no job has started");
        state.values.insert(TypeId::of::<T>(), Box::new(value));
        self
    }

    /// Calls `hook` at the end of every attempt, with the ending that the job is given. It runs in
    /// the job's span and holds its slot, so it must not block.
    ///
    /// ```no_run
    /// # fn example(worker: pgrondo::Worker) -> pgrondo::Worker {
    /// worker.on_attempt_end(|ctx, ending| {
    ///     if let Err(failure) = ending && failure.error().is_some() {
    ///         eprintln!("job {}: {:?}: {failure}", ctx.id(), failure.kind());
    ///     }
    /// })
    /// # }
    /// ```
    pub fn on_attempt_end(
        mut self,
        hook: impl Fn(&Context, Result<&Output, &Failure>) + Send + Sync + 'static,
    ) -> Self {
        self.handlers.hooks.push(Box::new(hook));
        self
    }

    /// Leaves a job whose args do not decode for a newer worker, with no attempt spent, as one of
    /// an unknown kind is. Args that no worker can decode are then put back for ever.
    pub fn put_back_bad_args(mut self) -> Self {
        let state = Arc::get_mut(&mut self.handlers.state).expect("no job has started");
        state.puts_back_bad_args = true;
        self
    }
}
