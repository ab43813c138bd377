//! What a handler knows of its job.

use std::any::{Any, TypeId, type_name};
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::core::Stop;
use super::failure::Failure;
use super::flow::{Line, Turn};
use super::output::Output;
use super::source::{HeldSlot, JsonText, LeasedJob, lock};
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};

/// What all of a worker's contexts share.
#[derive(Default)]
pub(super) struct State {
    /// Those given to [`Worker::state`](crate::Worker::state), by their types.
    pub(super) values: HashMap<TypeId, Box<dyn Any + Send + Sync>>,
    pub(super) puts_back_bad_args: bool,
    put_back: Mutex<HashSet<String>>,
}

impl State {
    /// Whether to log that a job of this kind is put back. The log names at most 100 kinds.
    pub(super) fn is_first_put_back(&self, kind: &str) -> bool {
        let mut kinds = lock(&self.put_back);
        kinds.len() < 100 && kinds.insert(kind.to_owned())
    }
}

/// What the end of an attempt must know besides what its handler returned.
#[derive(Default)]
pub(super) struct Notes {
    /// For the first job of a chunk, the others.
    pub(super) companions: Vec<Context>,
    /// What a chunk's handler said of this job.
    pub(super) ending: Option<Result<Output, Failure>>,
    /// The job was completed in a transaction, which may or may not commit.
    pub(super) completes: bool,
    /// Alive while a blocking task is. It takes the slot over if the attempt ends first.
    pub(super) blocking: Weak<OnceLock<HeldSlot>>,
}

struct Attempt {
    job: LeasedJob,
    state: Arc<State>,
    line: Line,
    notes: Mutex<Notes>,
}

/// A handler's view of its job and its worker. Clones are cheap, and may go to other tasks and
/// threads.
#[derive(Clone)]
pub struct Context(Arc<Attempt>);

impl Context {
    pub(super) fn new(job: &LeasedJob, state: &Arc<State>) -> Self {
        Self(Arc::new(Attempt {
            job: job.clone(),
            state: Arc::clone(state),
            line: Line::default(),
            notes: Mutex::default(),
        }))
    }

    pub(super) fn notes(&self) -> MutexGuard<'_, Notes> {
        lock(&self.0.notes)
    }

    pub(super) fn line(&self) -> &Line {
        &self.0.line
    }

    pub(super) fn turn(&self) -> Turn<'_> {
        self.0.line.turn(&self.0.job)
    }

    /// The args for a typed handler, or what becomes of a job that has others.
    pub(super) fn decode<J: DeserializeOwned>(&self) -> Result<J, Failure> {
        self.args().map_err(|error| {
            if !self.0.state.puts_back_bad_args {
                return error.into();
            }
            if self.0.state.is_first_put_back(self.kind()) {
                log!(WARN, "such jobs wait for another worker: {error}");
            }
            Failure::unknown_kind()
        })
    }

    /// The job's id.
    pub fn id(&self) -> i64 {
        self.0.job.id
    }

    /// The job's kind.
    pub fn kind(&self) -> &str {
        self.0.job.kind()
    }

    /// The queue that it came from.
    pub fn queue(&self) -> &str {
        &self.0.job.claim.queue
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.job.attempt
    }

    /// After this attempt, a failure ends the job `dead`.
    pub fn max_attempts(&self) -> u32 {
        self.0.job.max_attempts()
    }

    /// From 1 (first) to 5.
    pub fn priority(&self) -> u8 {
        self.0.job.priority
    }

    /// The tenant or entity that it was enqueued for.
    pub fn key(&self) -> Option<&str> {
        self.0.job.key()
    }

    /// The id of its batch, to which it may add more jobs.
    pub fn batch(&self) -> Option<i64> {
        self.0.job.batch()
    }

    /// How long one attempt may run.
    pub fn timeout(&self) -> Option<Duration> {
        self.0.job.timeout()
    }

    /// When it was enqueued, by the database's clock.
    pub fn enqueued_at(&self) -> Timestamp {
        self.0.job.enqueued_at
    }

    /// Decodes its args.
    pub fn args<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        JsonText(self.raw_args()).parse("the job's args")
    }

    /// Its args as JSON text, in which numbers have every digit.
    pub fn raw_args(&self) -> &str {
        self.0.job.args()
    }

    /// Decodes its `meta`, which is an empty object if it has none.
    pub fn meta<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        JsonText(self.raw_meta().unwrap_or("{}")).parse("the job's meta")
    }

    /// Its `meta` as JSON text.
    pub fn raw_meta(&self) -> Option<&str> {
        self.0.job.meta()
    }

    /// The name of the job's database, if the worker [has several](crate::Worker::over).
    pub fn database(&self) -> Option<&str> {
        self.0.job.database()
    }

    /// The client of the job's database, for enqueueing more jobs.
    pub fn client(&self) -> &Client {
        self.0.job.client()
    }

    /// The value of this type that was given to [`Worker::state`](crate::Worker::state).
    ///
    /// # Panics
    ///
    /// If there is none, which fails the attempt.
    pub fn state<T: Send + Sync + 'static>(&self) -> &T {
        let state = self.0.state.values.get(&TypeId::of::<T>());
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
        self.0.job.asked_to_stop().await
    }

    /// Why the handler is asked to stop, if it is. Code that blocks its thread should check this
    /// now and then, since nothing can abort it.
    pub fn stop_reason(&self) -> Option<Stop> {
        self.0.job.stop_reason()
    }

    /// Reports how far the job is, from 0 to 1. This costs no call: the latest report goes out
    /// with the next heartbeat. The message is cut at 1,000 characters.
    pub fn progress(&self, fraction: f64, message: impl Into<String>) {
        self.0
            .job
            .report_progress(Some(fraction), Some(message.into()));
    }

    /// Adds a value to the job's feed, which others can [follow](Client::follow). It returns before
    /// that is stored, and waits only while the worker has 4 MiB of entries to write.
    pub async fn emit(&self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        let json = serde_json::to_string(value).map_err(|cause| {
            Error::new(
                ErrorKind::Conversion,
                format!("could not encode what the job emits: {cause}"),
            )
        })?;
        self.feed("emit", &json).await;
        Ok(())
    }

    /// Adds a line to the job's feed, and to the worker's own log.
    pub async fn log(&self, level: tracing::Level, message: impl fmt::Display) {
        use tracing::Level;
        let message = message.to_string();
        let name = match level {
            Level::ERROR => {
                log!(ERROR, "{message}");
                "error"
            }
            Level::WARN => {
                log!(WARN, "{message}");
                "warn"
            }
            Level::INFO => {
                log!(INFO, "{message}");
                "info"
            }
            _ => {
                log!(DEBUG, "{message}");
                "debug"
            }
        };
        let entry = serde_json::json!({"level": name, "message": message});
        self.feed("log", &entry.to_string()).await;
    }

    async fn feed(&self, kind: &'static str, json: &str) {
        if self.0.job.feed_is_full() {
            self.0.job.feed_room().await;
        }
        self.0.job.append_feed(kind, json);
    }

    /// Like tokio's `spawn_blocking`, and the job's slot stays taken until `work` has returned,
    /// even if the attempt times out first. Nothing can abort it, so have it check
    /// [`Self::stop_reason`]. A panic in it goes on in the handler.
    pub async fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let slot = {
            let mut notes = self.notes();
            let slot = notes.blocking.upgrade().unwrap_or_default();
            notes.blocking = Arc::downgrade(&slot);
            slot
        };
        let span = tracing::Span::current();
        let task = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            span.in_scope(work)
        });
        match task.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(value) => value,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and drops this task next.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    /// The untyped side of this context. It may change in any release.
    #[doc(hidden)]
    pub fn leased(&self) -> &LeasedJob {
        &self.0.job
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
