//! Queues, their limits, their counts and their workers.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_postgres::types::Type;

use super::RawJson;
use crate::client::Client;
use crate::error::Result;
use crate::json;

/// A queue's jobs by state, and its settings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueRecord {
    pub queue: String,
    pub ready: u64,
    pub running: u64,
    pub scheduled: u64,
    pub retrying: u64,
    pub blocked: u64,
    pub dead: u64,
    pub oldest_ready_at: Option<Timestamp>,
    /// How many live workers serve it.
    pub workers: u64,
    pub paused_at: Option<Timestamp>,
    pub paused_by: Option<String>,
    pub pause_reason: Option<String>,
    pub key_limit: Option<u32>,
    pub max_running: Option<u32>,
    pub rate: Option<String>,
    pub burst: Option<u32>,
    pub rate_limits: Option<Vec<String>>,
    pub low_priority_share: Option<f64>,
    pub key_rate: Option<String>,
    pub key_burst: Option<u32>,
    /// `{kind, queue, options}` of the job that is enqueued for each death.
    pub on_dead: Option<Value>,
    pub step_attempts: Option<u32>,
    /// Until when the whole queue starts nothing.
    pub backed_off_until: Option<Timestamp>,
    /// Whether it is one of pgmq's queues, which need no worker. This is no column of the view.
    #[serde(default, skip_serializing)]
    pub read_by_clients: bool,
}

/// Changes to a queue's settings. What is not named stays as it is, and `None` resets a setting.
///
/// ```
/// let settings = pgrondo::admin::QueueSettings::new().rate("10/s").key_limit(2).max_running(None);
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
#[must_use]
pub struct QueueSettings(Map<String, Value>);

impl QueueSettings {
    /// No changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many jobs of a key may run at once, for jobs with no limit of their own.
    pub fn key_limit(self, limit: impl Into<Option<u32>>) -> Self {
        self.with("key_limit", limit.into())
    }

    /// How many of the queue's jobs may run at once, across all workers.
    pub fn max_running(self, limit: impl Into<Option<u32>>) -> Self {
        self.with("max_running", limit.into())
    }

    /// How fast jobs may start, such as `"10/s"`, `"600/m"` or `"5/10s"`.
    pub fn rate<'a>(self, rate: impl Into<Option<&'a str>>) -> Self {
        self.with("rate", rate.into())
    }

    /// How many jobs may start at once after a lull.
    pub fn burst(self, burst: impl Into<Option<u32>>) -> Self {
        self.with("burst", burst.into())
    }

    /// The [shared limits](Client::set_rate_limit) that the queue draws on, in place of those so far.
    pub fn rate_limits(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        self.with("rate_limits", names)
    }

    /// From 0 to 0.5: the share of starts kept for lower priorities while higher ones wait.
    pub fn low_priority_share(self, share: impl Into<Option<f64>>) -> Self {
        let value = match share.into() {
            // JSON has no NaN, and a null would reset the setting. As a text it is refused.
            Some(share) if !share.is_finite() => share.to_string().into(),
            share => Value::from(share),
        };
        self.with("low_priority_share", value)
    }

    /// How fast each key's jobs may start, for jobs with no rate of their own.
    pub fn key_rate<'a>(self, rate: impl Into<Option<&'a str>>) -> Self {
        self.with("key_rate", rate.into())
    }

    /// How many of a key's jobs may start at once after a lull.
    pub fn key_burst(self, burst: impl Into<Option<u32>>) -> Self {
        self.with("key_burst", burst.into())
    }

    /// The job to enqueue when one dies that has no `on_dead` of its own, as
    /// `{"kind", "queue", "options"}`. Only the kind is needed.
    pub fn on_dead(self, job: impl Into<Option<Value>>) -> Self {
        self.with("on_dead", job.into())
    }

    /// How often each step may fail, for jobs that set neither this nor `max_attempts`.
    pub fn step_attempts(self, attempts: impl Into<Option<u32>>) -> Self {
        self.with("step_attempts", attempts.into())
    }

    fn with(mut self, setting: &str, value: impl Into<Value>) -> Self {
        self.0.insert(setting.to_owned(), value.into());
        self
    }
}

/// A rate limit that queues can share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RateLimit {
    pub name: String,
    pub rate: String,
    pub burst: Option<u32>,
    /// The queues that draw on it.
    pub queues: Vec<String>,
}

/// A queue's permanent counts. `enqueued` is the sum of the next four.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    pub queue: String,
    pub enqueued: i64,
    pub completed: i64,
    pub cancelled: i64,
    pub dead: i64,
    pub live: i64,
    pub failures: i64,
    pub rescues: i64,
}

/// How much work a queue has for workers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Demand {
    pub queue: String,
    /// The jobs that could start now, if there were slots for them.
    pub startable: u64,
    pub running: u64,
}

/// What happened on a queue in one minute.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Minute {
    pub minute: Timestamp,
    pub queue: String,
    pub completed: i64,
    pub cancelled: i64,
    pub dead: i64,
    pub failures: i64,
    pub rescues: i64,
    /// The attempts that the two sums of seconds cover.
    pub runs: i64,
    pub wait_seconds: f64,
    pub run_seconds: f64,
    /// Jobs that had not ended, if upkeep looked during this minute. It does when the number changes.
    pub live: Option<i64>,
}

/// A worker, as of its latest heartbeat.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerRecord {
    pub id: String,
    pub alive: bool,
    pub started_at: Timestamp,
    pub beat_at: Timestamp,
    /// Its lease period, in seconds.
    pub lease: f64,
    pub queues: Vec<String>,
    /// `None` if it takes any kind.
    pub kinds: Option<Vec<String>>,
    /// How many jobs it holds.
    pub running: u64,
    /// Whether it holds the upkeep turn.
    pub upkeep: bool,
    /// What else it reports, such as `host`, `pid` and `pools`.
    pub info: RawJson,
    /// Whether it has missed a heartbeat.
    #[serde(default)]
    pub late: bool,
}

/// Queues, limits and workers.
impl Client {
    /// Every queue, by name. This counts every live job, so keep the answer for a while.
    pub async fn queues(&self) -> Result<Vec<QueueRecord>> {
        let sql = "SELECT *, queue IN (SELECT pgrondo._queues_read_by_clients()) AS read_by_clients \
                   FROM pgrondo.queues ORDER BY queue";
        self.records(sql, &[]).await
    }

    /// Changes a queue's settings. Running workers follow at once.
    pub async fn configure_queue(&self, queue: &str, settings: &QueueSettings) -> Result<()> {
        let sql = "SELECT pgrondo.configure_queue($1, $2::jsonb)";
        let settings = json::encode(settings, "the queue's settings")?;
        self.perform(sql, &[(&queue, Type::TEXT), (&settings, Type::TEXT)])
            .await
    }

    /// Stops a queue's jobs from starting. `paused_by` defaults to the database user. False if
    /// that changed nothing.
    pub async fn pause(
        &self,
        queue: &str,
        reason: Option<&str>,
        paused_by: Option<&str>,
    ) -> Result<bool> {
        let params = [
            (&queue as _, Type::TEXT),
            (&reason as _, Type::TEXT),
            (&paused_by as _, Type::TEXT),
        ];
        self.value("SELECT pgrondo.pause($1, $2, $3)", &params)
            .await
    }

    /// Ends a queue's pause, and its back-offs and those of its keys. False if it had none.
    pub async fn resume(&self, queue: &str) -> Result<bool> {
        self.value("SELECT pgrondo.resume($1)", &[(&queue, Type::TEXT)])
            .await
    }

    /// The shared rate limits, by name.
    pub async fn rate_limits(&self) -> Result<Vec<RateLimit>> {
        let sql = "SELECT * FROM pgrondo.rate_limits ORDER BY name";
        self.records(sql, &[]).await
    }

    /// Creates or changes a limit that queues can [share](QueueSettings::rate_limits).
    pub async fn set_rate_limit(&self, name: &str, rate: &str, burst: Option<u32>) -> Result<()> {
        let burst = burst.map(i64::from);
        let params = [
            (&name as _, Type::TEXT),
            (&rate as _, Type::TEXT),
            (&burst as _, Type::INT8),
        ];
        self.perform("SELECT pgrondo.set_rate_limit($1, $2, $3::int)", &params)
            .await
    }

    /// Removes a shared limit. One that a queue draws on is refused.
    pub async fn drop_rate_limit(&self, name: &str) -> Result<()> {
        let sql = "SELECT pgrondo.drop_rate_limit($1)";
        self.perform(sql, &[(&name, Type::TEXT)]).await
    }

    /// Each queue's permanent counts, by name.
    pub async fn tally(&self) -> Result<Vec<Tally>> {
        let sql = "SELECT * FROM pgrondo.tally ORDER BY queue";
        self.records(sql, &[]).await
    }

    /// What an autoscaler needs to know of these queues. It counts at most `up_to` startable jobs
    /// in each, from 1 to 100,000.
    pub async fn demand(&self, queues: &[String], up_to: u32) -> Result<Vec<Demand>> {
        let sql = "SELECT * FROM pgrondo.demand($1, $2::int)";
        let up_to = i64::from(up_to);
        self.records(sql, &[(&queues, Type::TEXT_ARRAY), (&up_to, Type::INT8)])
            .await
    }

    /// Counts by minute and queue, oldest first, over as much of the last day as is asked for.
    pub async fn history(&self, last: std::time::Duration) -> Result<Vec<Minute>> {
        let sql = "SELECT * FROM pgrondo.history \
                   WHERE minute >= date_trunc('minute', now() - least($1, 1e6) * interval '1s') \
                   ORDER BY minute, queue";
        self.records(sql, &[(&last.as_secs_f64(), Type::FLOAT8)])
            .await
    }

    /// The workers that are running or have lately lapsed, oldest first.
    pub async fn workers(&self) -> Result<Vec<WorkerRecord>> {
        let sql = "SELECT * FROM pgrondo.workers ORDER BY started_at, id";
        self.records(sql, &[]).await
    }
}
