//! What a handler knows of its job.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::core::Stop;
use super::source::{JsonText, LeasedJob};
use crate::client::Client;
use crate::error::Result;

/// The values given to [`Worker::state`](crate::Worker::state), by their types.
pub(super) type State = HashMap<TypeId, Box<dyn Any + Send + Sync>>;

/// A handler's view of its job and its worker. Clones are cheap, and may go to other tasks and
/// threads.
#[derive(Clone)]
pub struct Context {
    pub(super) job: LeasedJob,
    pub(super) state: Arc<State>,
}

impl Context {
    /// The job's id.
    pub fn id(&self) -> i64 {
        self.job.id
    }

    /// The job's kind.
    pub fn kind(&self) -> &str {
        self.job.kind()
    }

    /// The queue that it came from.
    pub fn queue(&self) -> &str {
        &self.job.claim.queue
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.job.attempt
    }

    /// After this attempt, a failure ends the job `dead`.
    pub fn max_attempts(&self) -> u32 {
        self.job.max_attempts()
    }

    /// From 1 (first) to 5.
    pub fn priority(&self) -> u8 {
        self.job.priority
    }

    /// The tenant or entity that it was enqueued for.
    pub fn key(&self) -> Option<&str> {
        self.job.key()
    }

    /// The id of its batch, to which it may add more jobs.
    pub fn batch(&self) -> Option<i64> {
        self.job.batch()
    }

    /// How long one attempt may run.
    pub fn timeout(&self) -> Option<Duration> {
        self.job.timeout()
    }

    /// When it was enqueued, by the database's clock.
    pub fn enqueued_at(&self) -> Timestamp {
        self.job.enqueued_at
    }

    /// Decodes its args.
    pub fn args<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        JsonText(self.raw_args()).parse("the job's args")
    }

    /// Its args as JSON text, in which numbers have every digit.
    pub fn raw_args(&self) -> &str {
        self.job.args()
    }

    /// Decodes its `meta`, which is an empty object if it has none.
    pub fn meta<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        JsonText(self.raw_meta().unwrap_or("{}")).parse("the job's meta")
    }

    /// Its `meta` as JSON text.
    pub fn raw_meta(&self) -> Option<&str> {
        self.job.meta()
    }

    /// The worker's client, for enqueueing more jobs.
    pub fn client(&self) -> &Client {
        self.job.client()
    }

    /// The value of this type that was given to [`Worker::state`](crate::Worker::state).
    ///
    /// # Panics
    ///
    /// If there is none, which fails the attempt.
    pub fn state<T: Send + Sync + 'static>(&self) -> &T {
        let state = self.state.get(&TypeId::of::<T>());
        state
            .and_then(|state| state.downcast_ref())
            .unwrap_or_else(|| panic!("no {} was given to Worker::state", type_name::<T>()))
    }

    /// Waits until the handler is asked to stop. It should then return an error: `Ok` still
    /// completes the job. After the [grace](crate::Worker::stop_grace), its future is dropped.
    ///
    /// ```no_run
    /// # async fn render() {}
    /// # async fn handler(ctx: pgrondo::Context) -> Result<(), pgrondo::Failure> {
    /// tokio::select! {
    ///     () = render() => Ok(()),
    ///     reason = ctx.cancelled() => Err(reason.into()),
    /// }
    /// # }
    /// ```
    pub async fn cancelled(&self) -> Stop {
        self.job.asked_to_stop().await
    }

    /// Why the handler is asked to stop, if it is. Code that blocks its thread should check this
    /// now and then, since nothing can abort it.
    pub fn stop_reason(&self) -> Option<Stop> {
        self.job.stop_reason()
    }

    /// Reports how far the job is, from 0 to 1. This costs no call: the latest report goes out
    /// with the next heartbeat. The message is cut at 1,000 characters.
    pub fn progress(&self, fraction: f64, message: impl Into<String>) {
        self.job
            .report_progress(Some(fraction), Some(message.into()));
    }

    /// The untyped side of this context. It may change in any release.
    #[doc(hidden)]
    pub fn leased(&self) -> &LeasedJob {
        &self.job
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("id", &self.id())
            .field("kind", &self.kind())
            .field("queue", &self.queue())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}
