//! The settings that only the supervisor has. They may change in any release.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::builder::Worker;
use super::control::Control;
use super::core::{Chunking, SourceId, clean_json};
use super::executor::Executor;
use super::queue::Queue;
use super::source::{Source, check_name};
use crate::client::Client;
use crate::error::{Error, Result};

impl Worker {
    /// Has every job run by an executor that has processes of its own. It keeps solo jobs apart,
    /// and a shutdown waits until it has ended each job.
    #[doc(hidden)]
    pub fn executor(mut self, executor: impl Executor) -> Self {
        self.executor = Some(Arc::new(executor));
        self
    }

    /// Stops claims while large args in hand and unsent outcomes come to this many bytes. Each
    /// claim under way may go over by one job. Args of over 64 KiB are large, and must then be
    /// fetched with `take_args`.
    #[doc(hidden)]
    pub fn byte_budget(mut self, bytes: usize) -> Self {
        self.rules.byte_budget = Some(bytes);
        self
    }
}

#[doc(hidden)]
impl Control {
    /// Creates or changes a group of queues that share `slots`.
    pub fn set_group(&self, name: &str, slots: usize, queues: &[Queue]) -> Result<()> {
        queues.iter().try_for_each(Queue::check)?;
        let kept: HashSet<_> = queues.iter().map(|queue| queue.name.as_str()).collect();
        let changed = self.0.shared.update(|core, now| {
            let mut changed = core.drop_queues(Some(name), now, |old| !kept.contains(old));
            core.set_slots(Some(name), slots, now);
            for queue in queues {
                changed |= core.serve(Some(name), &queue.name, queue.share, now);
            }
            changed
        });
        if changed {
            self.0.beat_soon();
        }
        Ok(())
    }

    /// Changes only a group's slots.
    pub fn set_slots(&self, name: &str, slots: usize) {
        self.0
            .shared
            .update(|core, now| core.set_slots(Some(name), slots, now));
    }

    /// Stops serving a group's queues. Its running jobs go on.
    pub fn drop_group(&self, name: &str) {
        self.0.shared.update(|core, now| {
            core.drop_queues(Some(name), now, |_| true);
            core.set_slots(Some(name), 0, now);
        });
        self.0.beat_soon();
    }

    /// Sets the kinds whose jobs a group's queues gather into chunks.
    pub fn set_chunks(&self, group: Option<&str>, kinds: HashMap<String, Chunking>) {
        self.0.shared.core().set_chunks(group, kinds);
    }

    /// The databases that it serves and that are not draining.
    pub fn served(&self) -> Vec<Served> {
        let roll = self.0.roll();
        let staying = roll.values().filter(|it| !it.leaving.is_cancelled());
        staying.cloned().map(Served).collect()
    }

    /// Warns of a schedule for a database that the worker lacks. Another worker may serve that.
    pub fn warn_if_nowhere(&self, schedule: &str, database: Option<&str>) {
        if let Some(name) = database
            && !(self.served().iter()).any(|served| served.takes_schedule_for(database))
        {
            log!(
                WARN,
                "the schedule {schedule:?} is for the database {name:?}, which this worker does not serve"
            );
        }
    }

    /// Adds a key to the `info` of later heartbeats, or overrides one.
    pub fn set_info(&self, key: &str, value: serde_json::Value) {
        // A NUL would have every heartbeat refused.
        let value = serde_json::from_str(&clean_json(&value.to_string())).unwrap_or_default();
        self.0.shared.profile().info.insert(key.to_owned(), value);
    }

    /// Sets the kinds that the worker says it knows. `None` stands for any.
    pub fn set_kinds(&self, mut kinds: Option<Vec<String>>) {
        if let Some(kinds) = &mut kinds {
            kinds.retain(|kind| check_name(kind, "a kind").is_ok());
        }
        if std::mem::replace(&mut self.0.shared.profile().kinds, kinds.clone()) != kinds {
            self.0.beat_soon();
        }
    }

    /// Lets the worker beat until then, and no longer unless this is called again.
    pub fn beat_until(&self, until: Instant) {
        self.0.shared.profile().beats_until = Some(until);
    }

    /// When running jobs must be dead unless another beat gets through, since the lease lapses soon
    /// after. `None` while the worker has no lease.
    pub fn jobs_must_end_by(&self) -> Option<Instant> {
        // Jobs are asked to stop at three quarters of the lease, and forced to at nine tenths.
        let core = self.0.shared.core();
        Some(core.all_may_work_until()? + core.rules.lease / 5)
    }

    /// Follows the number of databases whose jobs the worker can take.
    pub fn watch_ready(&self) -> watch::Receiver<usize> {
        self.0.shared.ready.subscribe()
    }

    /// Whether the worker found a queue paused in every database that it can reach.
    pub fn is_paused(&self, queue: &str) -> bool {
        self.0
            .shared
            .core()
            .is_paused_everywhere(queue, Instant::now())
    }

    /// The size of the outcomes that have not reached a database in which the worker has a lease.
    pub fn unsent_bytes(&self) -> usize {
        self.0.shared.core().unsent_bytes().sum()
    }
}

/// One of a worker's databases.
#[derive(Clone)]
pub struct Served(Arc<Source>);

impl Served {
    pub fn id(&self) -> SourceId {
        self.0.id
    }

    pub fn name(&self) -> Option<&str> {
        self.0.name()
    }

    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// Whether a schedule for this database, or for each, belongs here.
    pub fn takes_schedule_for(&self, database: Option<&str>) -> bool {
        self.0.takes_schedule_for(database)
    }

    /// Calls SQL's `declare` once the database is ready, through any outage, and returns its answer.
    pub async fn declare(
        &self,
        app: Option<&str>,
        source: &str,
        declaration: &str,
    ) -> Result<serde_json::Value> {
        let declared = self.0.declare(app, source, declaration);
        let declared = self.0.ended.run_until_cancelled(declared).await;
        declared.unwrap_or_else(|| Err(Error::unavailable("the worker has stopped")))
    }
}
