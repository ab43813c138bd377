//! The handle on a worker.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::registry::Registry;
use serde::Serialize;

use super::lifecycle;
use super::metrics::Metrics;
use super::queue::Queue;
use super::source::{Part, Roll, Source, Sources};
use crate::databases::Database;
use crate::error::Result;

/// Watches and changes a worker, before and while it runs. Clones are cheap.
#[derive(Clone)]
pub struct Control(pub(super) Arc<Sources>);

/// A worker at one moment.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether it can take jobs, from any of its databases. This is the answer for a readiness probe.
    pub ready: bool,
    /// What is wrong, as a sentence. A worker whose listener is down is still ready.
    pub waiting_for: Option<String>,
    /// Whether it polls because `LISTEN` does not work, as behind a transaction pooler.
    pub polling: bool,
    /// Whether it is the one worker that does upkeep now.
    pub upkeep: bool,
    /// How many handlers are running.
    pub running: usize,
    /// The queues that it serves, once for each database.
    pub queues: Vec<QueueStatus>,
    /// Its databases, if they have names. One that was removed is listed until it has drained.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub databases: Vec<DatabaseStatus>,
}

/// One named database in a [`Status`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DatabaseStatus {
    /// The database's name.
    pub name: String,
    /// The worker's id in that database's view `workers`.
    pub worker: String,
    /// Whether the worker can take its jobs.
    pub ready: bool,
    /// What is wrong, as a sentence.
    pub waiting_for: Option<String>,
    /// How many of its jobs are running.
    pub running: usize,
}

/// One queue in a [`Status`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct QueueStatus {
    /// The queue's name.
    pub name: String,
    /// The name of its database, if that has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    /// How many of its jobs may run at once here.
    pub concurrency: usize,
    /// How many do. A chunk counts as one.
    pub running: usize,
    /// How many are claimed and wait for a slot, or for their chunk to fill.
    pub ahead: usize,
    /// Whether the worker found it empty, and waits for the doorbell.
    pub asleep: bool,
    /// Whether the worker found it paused.
    pub paused: bool,
}

impl Control {
    /// The worker's id in the view `workers`. Each worker has a new one. In a named database it has
    /// [another](DatabaseStatus::worker).
    pub fn id(&self) -> &str {
        &self.0.shared.id
    }

    /// Serves one more queue, or changes the concurrency and weight of one that it serves.
    pub fn add_queue(&self, queue: impl Into<Queue>) -> Result<()> {
        let queue = queue.into();
        queue.check()?;
        if self
            .0
            .shared
            .update(|core, now| core.serve(None, &queue.name, queue.share, now))
        {
            self.0.beat_soon();
        }
        Ok(())
    }

    /// Stops serving a queue, and lets its running jobs end. False if it was not served.
    pub fn drop_queue(&self, name: &str) -> bool {
        let dropped = self
            .0
            .shared
            .update(|core, now| core.drop_queues(None, now, |queue| queue == name));
        if dropped {
            // If the trouble was another queue's, its next claim will say so.
            for source in self.0.roll().values() {
                source.health.set(Part::Claim, None);
            }
            self.0.beat_soon();
        }
        dropped
    }

    /// Makes these the worker's databases. One whose name, URL and other settings are as before
    /// goes on undisturbed. One that is left out drains as in a [shutdown](Self::shutdown), and
    /// the rest are added. This does not wait for either.
    ///
    /// It fails, and changes nothing, if a name or a URL stands twice.
    pub fn set_databases(&self, databases: impl IntoIterator<Item = Database>) -> Result<()> {
        self.0.set(databases.into_iter().collect())
    }

    /// Changes the number of [shared slots](crate::Worker::concurrency). Running jobs go on.
    pub fn set_concurrency(&self, jobs: usize) {
        self.0
            .shared
            .update(|core, now| core.set_slots(None, jobs, now));
    }

    /// Has the worker take no more jobs, and stop once the running ones have ended or its
    /// [grace](crate::Worker::shutdown_grace) is over.
    pub fn shutdown(&self) {
        self.0.shared.update(|core, now| core.drain(now));
        self.0.shared.shutdown.cancel();
    }

    /// Like [`Self::shutdown`], but aborts the handlers at once. Their jobs are released.
    pub fn stop_now(&self) {
        self.shutdown();
        self.0.shared.stop_now.cancel();
    }

    /// Waits until the worker is ready. False if it stopped first.
    pub async fn ready(&self) -> bool {
        let mut ready = self.0.shared.ready.subscribe();
        let ready = ready.wait_for(|databases| *databases > 0);
        self.0
            .shared
            .ended
            .run_until_cancelled(ready)
            .await
            .is_some()
    }

    /// Awaits a future, unless the worker stops first.
    pub(crate) async fn until_stopped<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.0.shared.ended.run_until_cancelled(future).await
    }

    /// Waits until no job of the worker's queues runs anywhere or could start.
    pub(crate) async fn emptied(&self) {
        lifecycle::until_empty(&self.0).await;
    }

    /// What the worker is doing, or waiting for. This makes no call to the database.
    pub fn status(&self) -> Status {
        let mut core = self.0.shared.core();
        let roll = self.0.roll();
        let database = |source: &Arc<Source>| {
            Some(DatabaseStatus {
                name: source.name()?.to_owned(),
                worker: source.worker.clone(),
                ready: source.health.is_ready(),
                waiting_for: source.health.waiting_for(),
                running: core.source(source.id).running,
            })
        };
        let databases = roll.values().filter_map(database).collect();
        let queues = core
            .queues()
            .filter(|(queue, _)| queue.served)
            .map(|(queue, concurrency)| QueueStatus {
                name: queue.name.to_string(),
                database: (roll.get(&queue.source))
                    .and_then(|it| it.name())
                    .map(str::to_owned),
                concurrency,
                running: queue.running,
                ahead: queue.ahead.len() + queue.chunks.job_count(),
                asleep: queue.sleeper.is_asleep(),
                paused: queue.sleeper.is_paused(),
            });
        Status {
            ready: roll.values().any(|source| source.health.is_ready()),
            waiting_for: waiting_for(&roll),
            polling: roll.values().any(|source| source.polling.load(Relaxed)),
            upkeep: roll.values().any(|source| *source.leads_upkeep.borrow()),
            databases,
            running: core.running_count(),
            queues: queues.collect(),
        }
    }

    /// Adds the worker's metrics to a registry that has no prefix.
    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register_collector(Box::new(Metrics(Arc::clone(&self.0))));
    }

    /// The worker's metrics, in the OpenMetrics text that Prometheus reads.
    pub fn metrics(&self) -> String {
        let mut registry = Registry::default();
        self.register_metrics(&mut registry);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("a String takes any text");
        text
    }
}

/// The troubles of the first few databases that have any.
fn waiting_for(roll: &Roll) -> Option<String> {
    const MOST_TOLD: usize = 3;
    if roll.is_empty() {
        return Some("the worker has no database".to_owned());
    }
    let trouble = |source: &Arc<Source>| {
        let trouble = source.health.waiting_for()?;
        Some(match source.name() {
            Some(name) => format!("{name}: {trouble}"),
            None => trouble,
        })
    };
    let mut troubles: Vec<_> = roll.values().filter_map(trouble).collect();
    if let more @ 1.. = troubles.len().saturating_sub(MOST_TOLD) {
        troubles.truncate(MOST_TOLD);
        troubles.push(format!("and {more} more"));
    }
    (!troubles.is_empty()).then(|| troubles.join("; "))
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Control").field(&self.id()).finish()
    }
}
