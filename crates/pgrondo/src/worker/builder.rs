//! Sets up a worker, and runs it.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::control::Control;
use super::core::{Chunking, Rules};
use super::declaration::Declaration;
use super::executor::{Executor, Tasks};
use super::handler::Handlers;
use super::lifecycle::{self, Ending, Plan};
use super::queue::Queue;
use super::source::{Sources, check_name};
use crate::db::{Config, Connector};
use crate::error::{Error, Result};
use crate::{Client, Database, Schedule, Subscription};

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
    pub(super) handlers: Handlers,
    pub(super) chunked_kinds: HashMap<String, Chunking>,
    /// Runs the jobs in place of the handlers.
    pub(super) executor: Option<Arc<dyn Executor>>,
    pub(super) rules: Rules,
    /// What it serves if it is given no queue.
    pub(super) default_queues: Vec<&'static str>,
    /// The queues of the typed handlers' jobs, each with one of its kinds.
    pub(super) home_queues: BTreeMap<&'static str, String>,
    declaration: Declaration,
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
        Self::with(Sources::new(Some(client)))
    }

    /// A worker over several databases, which share its slots. It serves the same queues in each,
    /// and one that is away holds up no other. [`Control::set_databases`] changes the set, which
    /// may be empty at first.
    pub fn over(databases: impl IntoIterator<Item = Database>) -> Self {
        let worker = Self::with(Sources::new(None));
        let checked = worker.control().set_databases(databases);
        worker.check(checked)
    }

    fn with(sources: Sources) -> Self {
        Self {
            sources: Arc::new(sources),
            handlers: Handlers::default(),
            executor: None,
            rules: Rules::default(),
            chunked_kinds: HashMap::new(),
            default_queues: Vec::new(),
            home_queues: BTreeMap::new(),
            declaration: Declaration::default(),
            listen_url: None,
            poll: Some(Duration::from_secs(5)),
            shutdown_grace: Duration::from_secs(20),
            upkeep: true,
            until_empty: false,
            mistake: None,
        }
    }

    pub(super) fn check(mut self, checked: Result<()>) -> Self {
        self.mistake = self.mistake.or(checked.err());
        self
    }

    /// Serves a queue. A worker that is given none serves the [queues](crate::Job::QUEUE) of
    /// its handlers' jobs, and one that is given any serves only those.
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
        self.declaration.schedules.push(schedule);
        self
    }

    /// Saves a subscription when the worker starts, in place of any of that name.
    pub fn subscribe(mut self, subscription: Subscription) -> Self {
        self.declaration.subscriptions.push(subscription);
        self
    }

    /// Names the application, which then owns the worker's schedules and subscriptions. One that a
    /// newer version lacks is removed once no live worker declares it.
    pub fn app(mut self, name: impl Into<String>) -> Self {
        let checked = check_name(self.declaration.app.insert(name.into()), "an app's name");
        self.check(checked)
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

    /// A direct connection for `LISTEN`, when the client goes through a transaction pooler. Each
    /// of several databases has [its own](Database::listen_url).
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
        self.hurry_chunks()
    }

    /// Has no chunk wait for jobs that are yet to be enqueued.
    pub(crate) fn hurry_chunks(mut self) -> Self {
        self.rules.until_empty = true;
        self
    }

    /// A handle with which to watch, change and stop the worker.
    pub fn control(&self) -> Control {
        Control(Arc::clone(&self.sources))
    }

    /// Serves this queue in place of all others.
    pub(crate) fn only_queue(mut self, queue: &str) -> Self {
        let control = self.control();
        for served in control.status().queues {
            control.drop_queue(&served.name);
        }
        self.home_queues.clear();
        self.queue(queue)
    }

    pub(crate) fn clients(&self) -> Vec<Client> {
        self.sources
            .roll()
            .values()
            .map(|source| source.client.clone())
            .collect()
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
        let _ending = Ending(Arc::clone(&self.sources));
        // Boxed, as it is large, and would swell every future that awaits this.
        let mut running = Box::pin(async {
            let ended = async { lifecycle::run(self.assemble()?).await };
            // Nobody may be looking at what a spawned worker returns.
            ended
                .await
                .inspect_err(|mistake| lifecycle::gave_up(&control.0, mistake))
        });
        tokio::select! {
            biased;
            outcome = &mut running => return outcome,
            _ = shutdown => control.shutdown(),
        }
        running.await
    }

    fn assemble(mut self) -> Result<Plan> {
        if let Some(mistake) = self.mistake {
            return Err(mistake);
        }
        if time_is_paused() {
            return Err(
                Error::invalid("a worker cannot run while tokio's time is paused")
                    .with_hint("use pgrondo::testing, which runs it in real time"),
            );
        }
        let (control, shared) = (self.control(), Arc::clone(&self.sources.shared));
        let has_queues = shared.core().has_had_queues();
        if self.executor.is_none() && self.handlers.any.is_none() {
            if self.handlers.by_kind.is_empty() && (has_queues || !self.upkeep) {
                return Err(Error::invalid("the worker has no handler")
                    .with_hint("add one with Worker::handle; to do upkeep alone, name no queue"));
            }
            shared.profile().kinds = Some(self.handlers.by_kind.keys().cloned().collect());
        }
        if !has_queues {
            (self.default_queues.iter()).try_for_each(|queue| control.add_queue(queue))?;
        }

        for (queue, kind) in &self.home_queues {
            if !shared.core().wanted_queues().any(|name| name == *queue) {
                log!(
                    WARN,
                    "the worker handles {kind:?} but does not serve its queue {queue:?}: once \
                     Worker::queue names one queue, it must name them all"
                );
            }
        }
        control.set_chunks(None, self.chunked_kinds);
        let roll = self.sources.roll();
        let unnamed = roll.values().find(|source| source.database.is_none());
        let listener = match (&self.listen_url, unnamed) {
            (Some(url), Some(source)) => {
                let config = Config::parse(url).map_err(|error| error.context("listen_url"))?;
                Some(Arc::new(Connector::new(
                    config,
                    source.client.schema().clone(),
                )))
            }
            (Some(_), None) => {
                return Err(
                    Error::invalid("one listen_url cannot serve several databases")
                        .with_hint("give each database its own"),
                );
            }
            (None, _) => None,
        };
        for schedule in &self.declaration.schedules {
            control.warn_if_nowhere(schedule.name(), schedule.database.as_deref());
        }
        self.rules.in_process = self.executor.is_none();
        shared.set_rules(self.rules);
        shared.profile().offers_upkeep = self.upkeep;
        let tasks = || Arc::new(Tasks(Arc::new(self.handlers))) as Arc<dyn Executor>;
        Ok(Plan {
            sources: self.sources,
            executor: self.executor.unwrap_or_else(tasks),
            listener,
            declaration: self.declaration,
            poll: self.poll,
            shutdown_grace: self.shutdown_grace,
            until_empty: self.until_empty,
        })
    }
}

/// Such a clock jumps ahead whenever all tasks wait, so every call to the database would time out.
pub(crate) fn time_is_paused() -> bool {
    let (before, real) = (tokio::time::Instant::now(), std::time::Instant::now());
    while real.elapsed().is_zero() {}
    tokio::time::Instant::now() == before
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("id", &self.sources.shared.id)
            .field("kinds", &self.handlers.by_kind.keys())
            .finish_non_exhaustive()
    }
}
