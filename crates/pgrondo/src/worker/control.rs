//! The handle on a worker.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::registry::Registry;
use serde::Serialize;

use super::engine::Shared;
use super::health::Part;
use super::queue::Queue;
use crate::error::Result;

/// Watches and changes a worker, before and while it runs. Clones are cheap.
#[derive(Clone)]
pub struct Control(pub(super) Arc<Shared>);

/// A worker at one moment.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether it can take jobs. This is the answer for a readiness probe.
    pub ready: bool,
    /// What is wrong, as a sentence. A worker whose listener is down is still ready.
    pub waiting_for: Option<String>,
    /// Whether it polls because `LISTEN` does not work, as behind a transaction pooler.
    pub polling: bool,
    /// Whether it is the one worker that does upkeep now.
    pub upkeep: bool,
    /// How many handlers are running.
    pub running: usize,
    /// The queues that it serves.
    pub queues: Vec<QueueStatus>,
}

/// One queue in a [`Status`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct QueueStatus {
    /// The queue's name.
    pub name: String,
    /// How many of its jobs may run at once here.
    pub concurrency: usize,
    /// How many do.
    pub running: usize,
    /// How many are claimed and wait for a slot.
    pub ahead: usize,
    /// Whether the worker found it empty, and waits for the doorbell.
    pub asleep: bool,
    /// Whether the worker found it paused.
    pub paused: bool,
}

impl Control {
    /// The worker's id in the view `workers`. Each worker has a new one.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Serves one more queue, or changes the concurrency and weight of one that it serves.
    pub fn add_queue(&self, queue: impl Into<Queue>) -> Result<()> {
        let queue = queue.into();
        queue.check()?;
        if self.0.update(|desk, now| desk.add_queue(None, &queue, now)) {
            self.0.beat_soon.notify_one();
        }
        Ok(())
    }

    /// Stops serving a queue, and lets its running jobs end. False if it was not served.
    pub fn drop_queue(&self, name: &str) -> bool {
        let dropped = self
            .0
            .update(|desk, now| desk.drop_queues(None, now, |queue| queue == name));
        if dropped {
            // If the trouble was another queue's, its next claim will say so.
            self.0.health.set(Part::Claim, None);
            self.0.beat_soon.notify_one();
        }
        dropped
    }

    /// Changes the number of [shared slots](crate::Worker::concurrency). Running jobs go on.
    pub fn set_concurrency(&self, jobs: usize) {
        self.0.update(|desk, now| desk.set_slots(None, jobs, now));
    }

    /// Has the worker take no more jobs, and stop once the running ones have ended or its
    /// [grace](crate::Worker::shutdown_grace) is over.
    pub fn shutdown(&self) {
        self.0.update(|desk, now| desk.drain(now));
        self.0.shutdown.cancel();
    }

    /// Like [`Self::shutdown`], but aborts the handlers at once. Their jobs are released.
    pub fn stop_now(&self) {
        self.shutdown();
        self.0.stop_now.cancel();
    }

    /// Waits until the worker is ready. False if it stopped first.
    pub async fn ready(&self) -> bool {
        let mut ready = self.0.health.watch();
        let ready = ready.wait_for(|ready| *ready);
        self.0.ended.run_until_cancelled(ready).await.is_some()
    }

    /// What the worker is doing, or waiting for. This makes no call to the database.
    pub fn status(&self) -> Status {
        let desk = self.0.desk();
        let queues = desk
            .lanes
            .iter()
            .filter(|lane| lane.served)
            .map(|lane| QueueStatus {
                name: lane.name.to_string(),
                concurrency: lane.limit,
                running: lane.running,
                ahead: lane.ahead.len(),
                asleep: lane.sleeper.is_asleep(),
                paused: lane.sleeper.is_paused(),
            });
        Status {
            ready: self.0.health.is_ready(),
            waiting_for: self.0.health.waiting_for(),
            polling: self.0.polling.load(Relaxed),
            upkeep: *self.0.holds_turn.borrow(),
            running: desk.running_count(),
            queues: queues.collect(),
        }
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

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Control").field(&self.id()).finish()
    }
}
