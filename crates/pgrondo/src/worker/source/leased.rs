//! What a handler does under its job's lease. Rust's handlers and the supervisor's children all
//! come through here.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::call::{JsonText, Tries, check_name, only};
use super::database::{Source, StepToSave, query_and_shrink};
use super::feed_buffer::Entry;
use super::run::{LARGE, Progress, Run, Steps, lock};
use crate::client::Client;
use crate::db::Params;
use crate::error::{Error, Result};
use crate::worker::core::{clean_json, clean_text};

const LONGEST_MESSAGE: usize = 1000;

/// A job that this one waited for.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Parent {
    /// Its id.
    pub id: i64,
    /// Its kind.
    pub kind: String,
    /// `completed`, unless the child runs whatever becomes of its parents.
    pub state: String,
    /// What its handler returned.
    pub result: Option<Box<RawValue>>,
    /// Its last error, if it did not complete.
    pub error: Option<String>,
}

impl Parent {
    /// Decodes its result, which is `null` if it has none.
    pub fn result<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        JsonText(self.result.as_deref().map_or("null", RawValue::get)).parse("a parent's result")
    }
}

/// The answer of `await_signal`.
#[derive(Debug)]
pub enum Signal {
    /// With its payload.
    Received(Box<RawValue>),
    /// The timeout passed first.
    TimedOut,
    /// End with the outcome `Waiting` and this delay.
    Waiting(Option<Duration>),
}

/// A slot that is taken by no job, until this is dropped.
pub struct HeldSlot(LeasedJob);

impl Drop for HeldSlot {
    fn drop(&mut self) {
        let job = &self.0;
        (job.source.shared).update(|core, now| core.free_slot(job.claim.queue_index, now));
    }
}

/// A run and the way to its database. Its calls are repeated through an outage, until the handler
/// is asked to stop. Clones are cheap.
#[derive(Clone)]
pub struct LeasedJob {
    pub(crate) source: Arc<Source>,
    pub(crate) run: Run,
}

impl Deref for LeasedJob {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl fmt::Debug for LeasedJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LeasedJob").field(&self.run_id()).finish()
    }
}

impl LeasedJob {
    /// The client of the job's database.
    pub fn client(&self) -> &Client {
        &self.source.client
    }

    /// Rescue counts a job's timeout from a lease period after its claim, so a job that has one
    /// must start by then, or be released.
    pub fn latest_start(&self) -> Option<Instant> {
        (self.timeout()).map(|_| self.claim.sent + self.source.lease_period())
    }

    /// Keeps a slot of the job's queue taken after the job, which must still be running, has ended.
    pub(crate) fn hold_slot(&self) -> HeldSlot {
        (self.source.shared.core()).take_slot(self.claim.queue_index, Instant::now());
        HeldSlot(self.clone())
    }

    /// Leaves progress for the next heartbeat.
    pub fn report_progress(&self, fraction: Option<f64>, message: Option<String>) {
        let fraction = fraction.filter(|fraction| !fraction.is_nan());
        let fraction = fraction.map(|fraction| fraction.clamp(0.0, 1.0));
        let message = message.map(|text| clean_text(&text, LONGEST_MESSAGE));
        let report = Progress {
            lease: self.lease(),
            id: self.id,
            fraction,
            message,
        };
        self.extras(|extras| extras.progress = Some(report.over(extras.progress.take())));
        self.source.beat_soon.notify_one();
    }

    /// Adds an entry to the job's feed. This never waits, so the caller bounds the memory that
    /// entries take, by holding off while [`Self::feed_is_full`].
    pub fn append_feed(&self, kind: &'static str, json: &str) {
        let (lease, id, json) = (self.lease(), self.id, clean_json(json).into());
        // Numbered and added under one lock, or two threads could add theirs out of order.
        self.extras(|extras| {
            extras.entries = extras.entries.saturating_add(1);
            let nth = extras.entries;
            self.source.feeds.add(Entry {
                lease,
                id,
                nth,
                kind,
                json,
            });
        });
    }

    /// Whether too many entries, of this job or of others, are waiting to be written.
    pub fn feed_is_full(&self) -> bool {
        self.source.feeds.is_full()
    }

    /// Waits until the feed is not full, or the worker has stopped.
    pub async fn feed_room(&self) {
        let source = &self.source;
        (source.ended)
            .run_until_cancelled(source.feeds.room())
            .await;
    }

    /// Waits until the job's entries are written, or the worker has stopped.
    pub async fn flush_feed(&self) {
        let source = &self.source;
        if self.has_fed() {
            (source.ended)
                .run_until_cancelled(source.feeds.flushed())
                .await;
        }
    }

    fn may_retry(&self, error: &Error) -> bool {
        error.is_transient() && self.stop_reason().is_none()
    }

    async fn query(&self, sql: &str, more: &Params<'_>) -> Result<Vec<Row>> {
        self.send(sql, more, 0).await
    }

    /// Runs a statement in which `$1` is the lease, `$2` the id, and the rest are `more`.
    async fn send(&self, sql: &str, more: &Params<'_>, bytes: usize) -> Result<Vec<Row>> {
        let first: &Params<'_> = &[(&self.claim.lease, Type::INT8), (&self.id, Type::INT8)];
        let params = [first, more].concat();
        let mut tries = Tries::default();
        loop {
            match self.source.send(sql, &params, bytes, tries).await {
                Err(error) if self.may_retry(&error) => tries.pause().await,
                answer => return answer,
            }
        }
    }

    /// Learns which steps earlier runs stored: from the claim if it can, or else by one call.
    async fn load_steps(&self) -> Result<()> {
        let stored: Steps = if let Some(json) = self.stored_steps() {
            let stored: HashMap<String, _> = JsonText(json).parse("the job's steps")?;
            (stored.into_iter().map(|(name, json)| (name, Some(json)))).collect()
        } else {
            self.expect_steps();
            let sql = "SELECT name, CASE WHEN octet_length(result::text) <= $3 THEN result END \
                       FROM pgrondo.steps($2)";
            let rows = self.query(sql, &[(&(LARGE as i32), Type::INT4)]).await?;
            let step = |row: &Row| Ok((row.try_get(0)?, json(row, 1)?));
            rows.iter().map(step).collect::<Result<_>>()?
        };
        self.extras(|extras| extras.steps.extend(stored));
        Ok(())
    }

    fn expect_steps(&self) {
        if self.stored_steps().is_none() {
            self.source.shared.core().expect_steps(&self.claim);
        }
    }

    /// One step's stored result.
    pub async fn step(&self, name: &str) -> Result<Option<Box<RawValue>>> {
        check_name(name, "a step's name")?;
        (self.steps_loaded().get_or_try_init(|| self.load_steps())).await?;
        match self.extras(|extras| extras.steps.get(name).cloned()) {
            Some(None) => {
                let sql = "SELECT result FROM pgrondo.steps($2) WHERE name = $3";
                let rows = self.query(sql, &[(&name, Type::TEXT)]).await?;
                rows.first().map(|row| json_or_null(row, 0)).transpose()
            }
            known => Ok(known.flatten()),
        }
    }

    /// Stores a step's result, unless it has one. Returns the stored one.
    pub async fn save_step(&self, name: &str, result: &str) -> Result<Box<RawValue>> {
        check_name(name, "a step's name")?;
        self.expect_steps();
        let (source, result) = (&self.source, Arc::from(clean_json(result)));
        let (mut tries, mut tries_while_locked) = (Tries::default(), Tries::default());
        let stored = loop {
            let (reply, answer) = oneshot::channel();
            lock(&source.steps).push(StepToSave {
                lease: self.lease(),
                id: self.id,
                name: name.to_owned(),
                result: Arc::clone(&result),
                tries,
                reply,
            });
            source.steps_wait.notify_one();
            let answer = source.ended.run_until_cancelled(answer).await;
            match answer.and_then(Result::ok) {
                Some(Ok(Some(stored))) => break stored,
                Some(Ok(None)) => tries_while_locked.pause_briefly().await,
                Some(Err(error)) if self.may_retry(&error) => tries.pause().await,
                Some(Err(error)) => return Err(error),
                None => return Err(Error::unavailable("the worker has stopped")),
            }
        };
        let small = (stored.get().len() <= LARGE).then(|| stored.clone());
        self.extras(|extras| extras.steps.insert(name.to_owned(), small));
        Ok(stored)
    }

    /// Enqueues a JSON array of jobs, and gives an array of `{id, duplicate}`. It is never
    /// repeated, since an answer may be lost after the commit.
    pub async fn enqueue(&self, jobs: &str) -> Result<String> {
        let sql = "SELECT coalesce(jsonb_agg(jsonb_build_object('id', id, 'duplicate', duplicate) \
                                             ORDER BY nth), '[]')::text \
                   FROM pgrondo.enqueue_jobs($1::jsonb) WITH ORDINALITY AS job (id, duplicate, nth)";
        let session = self.client().connection().await?;
        let rows = query_and_shrink(&session, sql, &[(&jobs, Type::TEXT)], jobs.len()).await?;
        Ok(only(&rows)?.try_get(0)?)
    }

    /// What is left of a durable sleep.
    pub async fn sleep_step(&self, name: &str, duration: Duration) -> Result<Duration> {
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
        &self,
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
        signal(only(&rows)?)
    }

    /// This run's `nth` wait, from 1, for the first of these signals. Also gives the name that came.
    pub async fn await_signals(
        &self,
        names: &[String],
        nth: i32,
        timeout: Option<Duration>,
    ) -> Result<(Signal, Option<String>)> {
        (names.iter()).try_for_each(|name| check_name(name, "a signal's name"))?;
        let sql = "SELECT status, payload, wait::float8, name \
                   FROM pgrondo.await_signals($1, $2, $3, $4, to_jsonb($5))";
        let timeout = timeout.map(|timeout| timeout.as_secs_f64());
        let more: &Params<'_> = &[
            (&names, Type::TEXT_ARRAY),
            (&nth, Type::INT4),
            (&timeout, Type::FLOAT8),
        ];
        let rows = self.query(sql, more).await?;
        let row = only(&rows)?;
        Ok((signal(row)?, row.try_get(3)?))
    }

    /// Starts a JSON array of jobs as children, unless an earlier call of this name did. Gives the
    /// answer of SQL's `call_jobs`.
    pub async fn call_jobs(&self, name: &str, jobs: &str, detach: bool) -> Result<Box<RawValue>> {
        check_name(name, "a call's name")?;
        let sql = "SELECT pgrondo.call_jobs($1, $2, $3, $4::jsonb, $5::jsonb)";
        let options = if detach { r#"{"detach":true}"# } else { "{}" };
        let more: &Params<'_> = &[
            (&name, Type::TEXT),
            (&jobs, Type::TEXT),
            (&options, Type::TEXT),
        ];
        json_or_null(only(&self.send(sql, more, jobs.len()).await?)?, 0)
    }

    /// Stores an object with any of `fraction`, `message` and `checkpoint`.
    pub async fn save_progress(&self, progress: &str) -> Result<()> {
        let sql = "SELECT FROM pgrondo.save_progress($1, $2, $3::jsonb)";
        let more: &Params<'_> = &[(&clean_json(progress), Type::TEXT)];
        self.send(sql, more, progress.len()).await.map(drop)
    }

    /// The stored checkpoint.
    pub async fn checkpoint(&self) -> Result<Option<Box<RawValue>>> {
        let rows = self
            .query("SELECT checkpoint FROM pgrondo.job($2)", &[])
            .await?;
        json(only(&rows)?, 0)
    }

    /// The jobs that this one waited for, by id.
    pub async fn parents(&self) -> Result<Vec<Parent>> {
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

    /// The job's result, if it has completed.
    pub(crate) async fn stored_result(&self) -> Result<Option<Box<RawValue>>> {
        let sql = "SELECT result FROM pgrondo.results(ARRAY[$2]) WHERE state = 'completed'";
        let rows = self.query(sql, &[]).await?;
        rows.first().map(|row| json_or_null(row, 0)).transpose()
    }

    /// Moves the job to a ticket of its own. False if the lease is stale.
    pub async fn isolate(&self) -> Result<bool> {
        // The handler may end the job next, and its feed then takes no more.
        self.flush_feed().await;
        let rows = self.query("SELECT pgrondo.isolate($1, $2)", &[]).await?;
        only(&rows)?.try_get(0).map_err(Error::from)
    }

    /// Fails while the transaction in which the handler has completed the job is open. That locks
    /// the job, so a handler that stored anything now would wait for itself, for ever.
    pub async fn check_not_completing(&self) -> Result<()> {
        const LOCK_NOT_AVAILABLE: &str = "55P03";
        if !self.completes_itself.load(SeqCst) {
            return Ok(());
        }
        // A transaction that was dropped is rolled back in the background, so it gets a moment.
        let sql = "SELECT pgrondo.isolate($1, $2) FROM set_config('lock_timeout', '1s', true)";
        let params: &Params<'_> = &[(&self.claim.lease, Type::INT8), (&self.id, Type::INT8)];
        match Box::pin(self.source.query(sql, params, Tries::default())).await {
            Err(error) if error.sqlstate() == Some(LOCK_NOT_AVAILABLE) => Err(Error::invalid(
                "the transaction that completes the job is still open: put steps, waits and \
                 checkpoints before `complete`, and commit right after it",
            )),
            // Any other trouble is for the call that follows to meet, and to outlast.
            _ => Ok(()),
        }
    }
}

fn signal(row: &Row) -> Result<Signal> {
    Ok(match row.try_get(0)? {
        "received" => Signal::Received(json_or_null(row, 1)?),
        "timed_out" => Signal::TimedOut,
        _ => Signal::Waiting(row.try_get::<_, Option<f64>>(2)?.map(time_left)),
    })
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
