//! Sets up a worker, and runs it.

use std::any::TypeId;
use std::fmt;
use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use super::context::Context;
use super::control::Control;
use super::core::{Outcome, Rules};
use super::executor::{Executor, Tasks};
use super::failure::Failure;
use super::handler::{Handler, Handlers, Next, Output, erase};
use super::lifecycle::{self, Ending, Plan};
use super::queue::Queue;
use super::source::{Source, Sources, check_name};
use crate::db::{Config, Connector};
use crate::error::{Error, Result};
use crate::{Client, Job, Schedule};

/// No setting is longer, so each can be added to the present.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);
const SHORTEST_LEASE: Duration = Duration::from_millis(100);

/// Claims jobs and runs their handlers.
///
/// ```no_run
/// use pgrondo::{Client, Job, Worker};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Greet { name: String }
/// impl Job for Greet { const KIND: &str = "greet"; }
///
/// # async fn example() -> pgrondo::Result<()> {
/// Worker::new(Client::from_env().await?)
///     .handle(|job: Greet, _ctx| async move { println!("Hello, {}!", job.name); Ok(()) })
///     .run()
///     .await
/// # }
/// ```
///
/// It outlasts any outage of the database, and fails only on a mistake in its own settings. With no
/// handler, it does upkeep alone.
#[must_use]
pub struct Worker {
    sources: Arc<Sources>,
    handlers: Handlers,
    /// Runs the jobs in place of the handlers.
    pub(super) executor: Option<Arc<dyn Executor>>,
    pub(super) rules: Rules,
    /// The queues of the handlers' jobs.
    home_queues: Vec<&'static str>,
    schedules: Vec<Schedule>,
    listen_url: Option<String>,
    poll: Option<Duration>,
    shutdown_grace: Duration,
    upkeep: bool,
    until_empty: bool,
    mistake: Option<Error>,
}

impl Worker {
    /// A worker that shares the client's pool, and opens two connections more.
    pub fn new(client: Client) -> Self {
        Self {
            sources: Arc::new(Sources::new(vec![client])),
            handlers: Handlers::default(),
            executor: None,
            rules: Rules::default(),
            home_queues: Vec::new(),
            schedules: Vec::new(),
            listen_url: None,
            poll: Some(Duration::from_secs(5)),
            shutdown_grace: Duration::from_secs(20),
            upkeep: true,
            until_empty: false,
            mistake: None,
        }
    }

    /// A worker has one so far.
    fn source(&self) -> &Arc<Source> {
        &self.sources.all[0]
    }

    fn check(mut self, checked: Result<()>) -> Self {
        self.mistake = self.mistake.or(checked.err());
        self
    }

    fn add_handler(mut self, kind: &str, queue: &'static str, handler: Handler) -> Self {
        self.home_queues.push(queue);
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
        let decode = move |context: Context| match context.args() {
            Ok(job) => erase(handler(job, context)),
            Err(error) => Box::pin(ready(Err(error.into()))),
        };
        self.add_handler(J::KIND, J::QUEUE, Box::new(decode))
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
            "default",
            Box::new(move |context| erase(handler(context))),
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
        self.home_queues.push("default");
        self.handlers.any = Some(Box::new(move |context| erase(handler(context))));
        self
    }

    /// Adds middleware around every handler. The first one added is the outermost.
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
        state.insert(TypeId::of::<T>(), Box::new(value));
        self
    }

    /// Serves a queue. A worker that is given none serves the [queues](Job::QUEUE) of its
    /// handlers' jobs.
    pub fn queue(self, queue: impl Into<Queue>) -> Self {
        let added = self.control().add_queue(queue);
        self.check(added)
    }

    /// Gives the queues this many slots to share, by their [weights](Queue::weight). Without it,
    /// each has only [its own limit](Queue::concurrency), 16 by default.
    pub fn concurrency(self, jobs: usize) -> Self {
        self.control().set_concurrency(jobs);
        self
    }

    /// Saves a schedule when the worker starts, in place of any of that name.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.schedules.push(schedule);
        self
    }

    /// How long after its last heartbeat a worker counts as dead, and its jobs are rescued. The
    /// default is 30 s.
    pub fn lease(mut self, period: Duration) -> Self {
        self.rules.lease = period.min(LONGEST);
        let is_short = period < SHORTEST_LEASE;
        let checked = is_short.then(|| Error::invalid("the lease must be at least 100ms"));
        self.check(checked.map_or(Ok(()), Err))
    }

    /// How often to look for jobs that nobody rang for. The default is 5 s, and `None` turns it
    /// off. Where `LISTEN` does not work, the worker polls at least once a second regardless.
    pub fn poll(mut self, interval: impl Into<Option<Duration>>) -> Self {
        let clamp = |interval: Duration| interval.clamp(Duration::from_millis(1), LONGEST);
        self.poll = interval.into().map(clamp);
        self
    }

    /// A direct connection for `LISTEN`, when the client goes through a transaction pooler.
    pub fn listen_url(mut self, url: impl Into<String>) -> Self {
        self.listen_url = Some(url.into());
        self
    }

    /// How much work to claim ahead of the free slots, by the measured run time of a queue's jobs.
    /// The default is 8 ms, and zero turns it off. With a distant database it is at least one and a
    /// half round trips. An urgent job may wait about this long.
    pub fn claim_ahead(mut self, work: Duration) -> Self {
        self.rules.horizon = work.min(LONGEST);
        self
    }

    /// How long a shutdown waits for running jobs before it asks them to stop. The default is 20 s.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace.min(LONGEST);
        self
    }

    /// How long a handler may go on once it is [asked to stop](Context::cancelled), before it is
    /// aborted. The default is 5 s.
    pub fn stop_grace(mut self, grace: Duration) -> Self {
        self.rules.stop_grace = grace.min(LONGEST);
        self
    }

    /// Whether to take turns at upkeep and to fire schedules, as every worker does by default.
    /// Some worker must, or else `CALL pgrondo.maintain()`.
    pub fn upkeep(mut self, offer: bool) -> Self {
        self.upkeep = offer;
        self
    }

    /// Stops by itself once its queues have no job that runs, here or elsewhere, or is ready.
    pub fn until_empty(mut self) -> Self {
        self.until_empty = true;
        self
    }

    /// A handle with which to watch, change and stop the worker.
    pub fn control(&self) -> Control {
        Control(Arc::clone(self.source()))
    }

    pub(crate) fn client(&self) -> &Client {
        &self.source().client
    }

    pub(crate) fn observe(mut self, observer: impl Fn(&Outcome) + Send + Sync + 'static) -> Self {
        self.handlers.observer = Some(Box::new(observer));
        self
    }

    /// Runs until SIGINT or SIGTERM, then drains. A second signal stops it at once.
    pub async fn run(self) -> Result<()> {
        let catch = |kind| {
            signal(kind)
                .map_err(|cause| Error::unavailable(format!("could not catch signals: {cause}")))
        };
        let (mut interrupt, mut terminate) = (
            catch(SignalKind::interrupt())?,
            catch(SignalKind::terminate())?,
        );
        let control = self.control();
        self.run_until(async move {
            for stop in [Control::shutdown, Control::stop_now] {
                tokio::select! {
                    _ = interrupt.recv() => stop(&control),
                    _ = terminate.recv() => stop(&control),
                }
            }
        })
        .await
    }

    /// Runs until `shutdown` is ready, then drains. It catches no signals.
    ///
    /// Dropping this future aborts the handlers, and leaves their jobs to be rescued.
    pub async fn run_until(self, shutdown: impl Future) -> Result<()> {
        let control = self.control();
        let _ending = Ending(Arc::clone(self.source()));
        let mut running = pin!(lifecycle::run(Arc::clone(&control.0), self.assemble()?));
        tokio::select! {
            outcome = &mut running => return outcome,
            _ = shutdown => control.shutdown(),
        }
        running.await
    }

    fn assemble(mut self) -> Result<Plan> {
        if let Some(mistake) = self.mistake {
            return Err(mistake);
        }
        let (control, source) = (self.control(), Arc::clone(self.source()));
        let has_queues = source.shared.core().queues().next().is_some();
        if self.executor.is_none() && self.handlers.any.is_none() {
            if self.handlers.by_kind.is_empty() && (has_queues || !self.upkeep) {
                return Err(Error::invalid("the worker has no handler")
                    .with_hint("add one with Worker::handle; to do upkeep alone, name no queue"));
            }
            source.shared.profile().kinds = Some(self.handlers.by_kind.keys().cloned().collect());
        }
        if !has_queues {
            (self.home_queues.iter()).try_for_each(|queue| control.add_queue(queue))?;
        }
        let pool = source.client.pool();
        let listener = match &self.listen_url {
            Some(url) => {
                let config = Config::parse(url).map_err(|error| error.context("listen_url"))?;
                Arc::new(Connector::new(config, source.client.schema().clone()))
            }
            None => Arc::clone(pool.connector()),
        };
        // One connection is left for the finishes.
        self.rules.most_claims = (pool.max_size() - 1).clamp(1, 8);
        self.rules.in_process = self.executor.is_none();
        self.rules.until_empty = self.until_empty;
        source.shared.set_rules(self.rules);
        source.shared.profile().offers_upkeep = self.upkeep;
        let tasks = || Arc::new(Tasks(Arc::new(self.handlers))) as Arc<dyn Executor>;
        Ok(Plan {
            sources: self.sources,
            executor: self.executor.unwrap_or_else(tasks),
            listener,
            schedules: self.schedules,
            poll: self.poll,
            shutdown_grace: self.shutdown_grace,
            until_empty: self.until_empty,
        })
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("id", &self.sources.shared.id)
            .field("kinds", &self.handlers.by_kind.keys())
            .finish_non_exhaustive()
    }
}
