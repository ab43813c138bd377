//! The worker as the supervisor uses it, with processes for handlers. This module is public for the
//! `pgrondo` binary only, and may change in any release.

use std::time::Duration;

use prometheus_client::registry::Registry;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::builder::Worker;
use super::call::{JsonText, Tries, only};
use super::context::Context;
use super::control::Control;
use super::metrics::Metrics;
pub use super::outcome::Outcome;
use super::outcome::{clean_json, clean_text};
use super::queue::{Queue, check_name};
use super::run::{Progress, Stop};
use super::workflow::Parent;
use crate::db::Params;
use crate::error::{Error, Result};

const LONGEST_MESSAGE: usize = 1000;

impl Worker {
    /// Takes every job, in the order of the claims. The worker only asks this handler to stop, and
    /// takes its outcome as it is. Timeouts and solo jobs are left to the handler. The call itself
    /// must not block.
    #[doc(hidden)]
    pub fn handle_raw<F>(mut self, handler: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.handlers.raw = Some(Box::new(move |context| Box::pin(handler(context))));
        self
    }
}

#[doc(hidden)]
impl Control {
    /// Creates or changes a group of queues that share `slots`.
    pub fn set_group(&self, name: &str, slots: usize, queues: &[Queue]) -> Result<()> {
        queues.iter().try_for_each(Queue::check)?;
        let changed = self.0.update(|desk, now| {
            let is_gone = |old: &str| queues.iter().all(|queue| queue.name != old);
            let mut changed = desk.drop_queues(Some(name), now, is_gone);
            desk.set_slots(Some(name), slots, now);
            for queue in queues {
                changed |= desk.add_queue(Some(name), queue, now);
            }
            changed
        });
        if changed {
            self.0.beat_soon.notify_one();
        }
        Ok(())
    }

    /// Changes only a group's slots.
    pub fn set_slots(&self, name: &str, slots: usize) {
        self.0
            .update(|desk, now| desk.set_slots(Some(name), slots, now));
    }

    /// Stops serving a group's queues. Its running jobs go on.
    pub fn drop_group(&self, name: &str) {
        self.0.update(|desk, now| {
            desk.drop_queues(Some(name), now, |_| true);
            desk.set_slots(Some(name), 0, now);
        });
        self.0.beat_soon.notify_one();
    }

    /// Adds a key to the `info` of later heartbeats, or overrides one.
    pub fn set_info(&self, key: &str, value: serde_json::Value) {
        // A NUL would have every heartbeat refused.
        let value = serde_json::from_str(&clean_json(&value.to_string())).unwrap_or_default();
        self.0.profile().info.insert(key.to_owned(), value);
    }

    /// Sets the kinds that the worker says it knows. `None` stands for any.
    pub fn set_kinds(&self, mut kinds: Option<Vec<String>>) {
        if let Some(kinds) = &mut kinds {
            kinds.retain(|kind| check_name(kind, "a kind").is_ok());
        }
        if std::mem::replace(&mut self.0.profile().kinds, kinds.clone()) != kinds {
            self.0.beat_soon.notify_one();
        }
    }

    /// Follows [`Status::ready`](super::Status::ready).
    pub fn watch_ready(&self) -> watch::Receiver<bool> {
        self.0.health.watch()
    }

    /// Adds the worker's metrics to a registry that has no prefix.
    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register_collector(Box::new(Metrics(std::sync::Arc::clone(&self.0))));
    }
}

/// The answer of `await_signal`.
#[derive(Debug)]
pub enum Signal {
    /// With its payload.
    Received(Box<RawValue>),
    /// The timeout passed first.
    TimedOut,
    /// End with [`Outcome::Waiting`] and this delay.
    Waiting(Option<Duration>),
}

/// The untyped side of a [`Context`]. Its calls are repeated through an outage, until the handler
/// is asked to stop.
#[derive(Debug, Clone, Copy)]
pub struct Raw<'a>(pub(super) &'a Context);

impl<'a> Raw<'a> {
    /// The lease that holds the job.
    pub fn lease(self) -> i64 {
        self.0.run.claim.lease
    }

    /// The group that claimed the job.
    pub fn group(self) -> Option<&'a str> {
        self.0.run.claim.group.as_deref()
    }

    /// The job's options as JSON text.
    pub fn options(self) -> Option<&'a str> {
        self.0.run.raw_options()
    }

    /// Whether the job must run alone in its process.
    pub fn is_solo(self) -> bool {
        self.0.run.is_solo()
    }

    /// How long ago the job was claimed. One with a timeout must start within a lease period.
    pub fn held_for(self) -> Duration {
        self.0.run.claim.sent.elapsed()
    }

    /// Waits until asking is over, and the job must be killed.
    pub async fn overdue(self) -> Stop {
        self.0.run.stopped(true).await
    }

    /// Notes that the handler completes the job in its own transaction, and so must not be stopped
    /// when its lease turns out empty.
    pub fn keep_running(self) {
        self.0.run.course().completes_itself = true;
    }

    /// Leaves progress for the next heartbeat.
    pub fn report_progress(self, fraction: Option<f64>, message: Option<String>) {
        let mut course = self.0.run.course();
        let (old_fraction, old_message) =
            (course.progress.take()).map_or((None, None), |old| (old.fraction, old.message));
        let fraction = fraction.filter(|fraction| !fraction.is_nan());
        course.progress = Some(Box::new(Progress {
            lease: self.lease(),
            id: self.0.id(),
            fraction: fraction
                .map(|fraction| fraction.clamp(0.0, 1.0))
                .or(old_fraction),
            message: message
                .map(|text| clean_text(&text, LONGEST_MESSAGE))
                .or(old_message),
        }));
        drop(course);
        self.0.engine.beat_soon.notify_one();
    }

    /// Runs a statement in which `$1` is the lease, `$2` the id, and the rest are `more`.
    async fn query(self, sql: &str, more: &Params<'_>) -> Result<Vec<Row>> {
        let (lease, id) = (self.lease(), self.0.id());
        let first: &Params<'_> = &[(&lease, Type::INT8), (&id, Type::INT8)];
        let params = [first, more].concat();
        let mut tries = Tries::default();
        loop {
            match self.0.engine.query(sql, &params, tries).await {
                Err(error) if error.is_transient() && self.0.stop_reason().is_none() => {
                    tries.pause().await;
                }
                answer => return answer,
            }
        }
    }

    /// The name and the result of each stored step.
    pub async fn steps(self) -> Result<Vec<(String, Box<RawValue>)>> {
        let rows = self
            .query("SELECT name, result FROM pgrondo.steps($2)", &[])
            .await?;
        let step = |row: &Row| Ok((row.try_get(0)?, json_or_null(row, 1)?));
        rows.iter().map(step).collect()
    }

    /// One step's stored result.
    pub async fn step(self, name: &str) -> Result<Option<Box<RawValue>>> {
        check_name(name, "a step's name")?;
        let sql = "SELECT result FROM pgrondo.steps($2) WHERE name = $3";
        let rows = self.query(sql, &[(&name, Type::TEXT)]).await?;
        rows.first().map(|row| json_or_null(row, 0)).transpose()
    }

    /// Stores a step's result, unless it has one. Returns the stored one.
    pub async fn save_step(self, name: &str, result: &str) -> Result<Box<RawValue>> {
        check_name(name, "a step's name")?;
        let sql = "SELECT pgrondo.save_step($1, $2, $3, $4::jsonb)";
        let result = clean_json(result);
        let rows = self
            .query(sql, &[(&name, Type::TEXT), (&result, Type::TEXT)])
            .await?;
        json_or_null(only(&rows)?, 0)
    }

    /// What is left of a durable sleep.
    pub async fn sleep_step(self, name: &str, duration: Duration) -> Result<Duration> {
        check_name(name, "a step's name")?;
        let sql = "SELECT pgrondo.sleep_step($1, $2, $3, to_jsonb($4))::float8";
        let seconds = duration.as_secs_f64();
        let rows = self
            .query(sql, &[(&name, Type::TEXT), (&seconds, Type::FLOAT8)])
            .await?;
        Ok(time_left(only(&rows)?.try_get(0)?))
    }

    /// This run's `nth` wait, from 1, for a signal of this name.
    pub async fn await_signal(
        self,
        name: &str,
        nth: i32,
        timeout: Option<Duration>,
    ) -> Result<Signal> {
        check_name(name, "a signal's name")?;
        let sql = "SELECT status, payload, wait::float8 \
                   FROM pgrondo.await_signal($1, $2, $3, $4, to_jsonb($5))";
        let timeout = timeout.map(|timeout| timeout.as_secs_f64());
        let more: &Params<'_> = &[
            (&name, Type::TEXT),
            (&nth, Type::INT4),
            (&timeout, Type::FLOAT8),
        ];
        let rows = self.query(sql, more).await?;
        let row = only(&rows)?;
        Ok(match row.try_get(0)? {
            "received" => Signal::Received(json_or_null(row, 1)?),
            "timed_out" => Signal::TimedOut,
            _ => Signal::Waiting(row.try_get::<_, Option<f64>>(2)?.map(time_left)),
        })
    }

    /// Stores an object with any of `fraction`, `message` and `checkpoint`.
    pub async fn save_progress(self, progress: &str) -> Result<()> {
        let sql = "SELECT FROM pgrondo.save_progress($1, $2, $3::jsonb)";
        self.query(sql, &[(&clean_json(progress), Type::TEXT)])
            .await
            .map(drop)
    }

    /// The stored checkpoint.
    pub async fn checkpoint(self) -> Result<Option<Box<RawValue>>> {
        let rows = self
            .query("SELECT checkpoint FROM pgrondo.job($2)", &[])
            .await?;
        json(only(&rows)?, 0)
    }

    /// The jobs that this one waited for, by id.
    pub async fn parents(self) -> Result<Vec<Parent>> {
        let sql = "SELECT id, kind, state, result, error FROM pgrondo.parents($2)";
        let parent = |row: &Row| {
            Ok(Parent {
                id: row.try_get(0)?,
                kind: row.try_get::<_, Option<_>>(1)?.unwrap_or_default(),
                state: row.try_get::<_, Option<_>>(2)?.unwrap_or_default(),
                result: json(row, 3)?,
                error: row.try_get(4)?,
            })
        };
        self.query(sql, &[]).await?.iter().map(parent).collect()
    }

    /// Moves the job to a ticket of its own. False if the lease is stale.
    pub async fn isolate(self) -> Result<bool> {
        let rows = self.query("SELECT pgrondo.isolate($1, $2)", &[]).await?;
        only(&rows)?.try_get(0).map_err(Error::from)
    }
}

fn time_left(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

fn json(row: &Row, column: usize) -> Result<Option<Box<RawValue>>> {
    let text: Option<JsonText<'_>> = row.try_get(column)?;
    text.map(|text| text.parse("the database's answer"))
        .transpose()
}

fn json_or_null(row: &Row, column: usize) -> Result<Box<RawValue>> {
    Ok(json(row, column)?.unwrap_or_default())
}
