//! One job, and what is kept about it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::RawJson;
use crate::client::Client;
use crate::error::Result;
use crate::words::{or_unknown, words};

words! {
    /// Where a job is in its life.
    JobState, "a job's state" {
        /// It waits for its time.
        Scheduled = "scheduled",
        /// It waits for its key, its parents, its batch or a signal.
        Blocked = "blocked",
        /// It waits for a worker.
        Ready = "ready",
        /// A worker holds it.
        Running = "running",
        /// It failed, and waits for its next attempt.
        Retrying = "retrying",
        /// It succeeded.
        Completed = "completed",
        /// It was cancelled, or it expired.
        Cancelled = "cancelled",
        /// It failed for good, unless it is replayed.
        Dead = "dead",
    }
}

impl JobState {
    /// Whether the job has yet to end.
    pub fn is_live(self) -> bool {
        !matches!(self, Self::Completed | Self::Cancelled | Self::Dead)
    }
}

/// A job as it is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobRecord {
    pub id: i64,
    pub queue: String,
    pub kind: String,
    /// `None` for JSON's null, and when erased or abridged.
    pub args: Option<RawJson>,
    #[serde(deserialize_with = "or_unknown")]
    pub state: JobState,
    /// Attempts used so far, a running one included.
    pub attempt: u32,
    pub max_attempts: u32,
    pub priority: u8,
    pub key: Option<String>,
    pub batch: Option<i64>,
    pub meta: Option<RawJson>,
    /// The options that it was enqueued with.
    pub options: Option<RawJson>,
    pub enqueued_at: Timestamp,
    /// When it was or will be due.
    pub run_at: Option<Timestamp>,
    /// The start of the latest attempt.
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// The latest error. A completed job has none.
    pub error: Option<String>,
    pub result: Option<RawJson>,
    pub progress: Option<Progress>,
    /// What the handler saved for its next attempt.
    pub checkpoint: Option<RawJson>,
    /// Whether a page left out args, a result or a checkpoint of over 64 KiB.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub abridged: bool,
    /// Whether a dead job has been discarded. Only a page says so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub discarded: bool,
}

/// How far a handler says that it has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// From 0 to 1.
    pub fraction: Option<f64>,
    pub message: Option<String>,
}

/// Why a job is not running, or that it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Explanation {
    /// A word for programs, such as `paused` or `key_limit`.
    pub reason: String,
    /// A sentence with the ids, names and times.
    pub detail: String,
}

/// An attempt that has ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    pub attempt: u32,
    /// `completed`, `failed`, `crashed`, `snoozed`, `dead` or `cancelled`.
    pub outcome: String,
    pub started_at: Option<Timestamp>,
    pub ended_at: Timestamp,
    pub retry_at: Option<Timestamp>,
    /// The id of the worker that ran it.
    pub worker: Option<String>,
    pub error: Option<String>,
    pub result: Option<RawJson>,
}

/// A job's parent or child.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Relative {
    pub id: i64,
    /// `None` once its history is gone, as is `state`.
    pub kind: Option<String>,
    #[serde(default, deserialize_with = "or_unknown")]
    pub state: Option<JobState>,
    pub result: Option<RawJson>,
    pub error: Option<String>,
}

/// A job that another job's handler started in order to wait for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CalledJob {
    /// The name of the call.
    pub name: String,
    pub id: i64,
    /// `None` once its history is gone, as is `state`.
    pub kind: Option<String>,
    #[serde(default, deserialize_with = "or_unknown")]
    pub state: Option<JobState>,
    pub result: Option<RawJson>,
    pub error: Option<String>,
}

/// The stored result of a durable step.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    pub name: String,
    pub result: Option<RawJson>,
    pub saved_at: Timestamp,
}

/// Reading and changing one job. See [`Target`](crate::Target) for `cancel` and `signal`.
impl Client {
    /// The job, unless it is unknown or its history is gone.
    pub async fn job(&self, id: i64) -> Result<Option<JobRecord>> {
        let sql = "SELECT * FROM pgrondo.job($1)";
        self.record(sql, &[(&id, Type::INT8)]).await
    }

    /// The job's state, without reading its args. `None` if it is unknown.
    pub async fn state(&self, id: i64) -> Result<Option<JobState>> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(deserialize_with = "or_unknown")]
            state: JobState,
        }
        let sql = "SELECT state FROM pgrondo.job($1)";
        let row: Option<Row> = self.record(sql, &[(&id, Type::INT8)]).await?;
        Ok(row.map(|row| row.state))
    }

    /// Why the job is not running. `None` if it is unknown.
    pub async fn explain(&self, id: i64) -> Result<Option<Explanation>> {
        let sql = "SELECT * FROM pgrondo.explain($1)";
        self.record(sql, &[(&id, Type::INT8)]).await
    }

    /// The job's ended attempts, oldest first.
    pub async fn attempts(&self, id: i64) -> Result<Vec<Attempt>> {
        let sql = "SELECT * FROM pgrondo.attempts($1)";
        self.records(sql, &[(&id, Type::INT8)]).await
    }

    /// The first `limit` of the jobs that this one comes after, by id.
    pub async fn parents(&self, id: i64, limit: u32) -> Result<Vec<Relative>> {
        let sql = "SELECT * FROM pgrondo.parents($1) LIMIT $2";
        self.relatives(sql, id, limit.into()).await
    }

    /// The first `limit` of the jobs that come after this one, by id.
    pub async fn children(&self, id: i64, limit: u32) -> Result<Vec<Relative>> {
        let sql = "SELECT * FROM pgrondo.children($1) LIMIT $2";
        self.relatives(sql, id, limit.into()).await
    }

    async fn relatives(&self, sql: &str, id: i64, limit: i64) -> Result<Vec<Relative>> {
        self.records(sql, &[(&id, Type::INT8), (&limit, Type::INT8)])
            .await
    }

    /// The first `limit` of the jobs that this one's handler has called, in the order of its calls.
    pub async fn called_jobs(&self, id: i64, limit: u32) -> Result<Vec<CalledJob>> {
        let sql = "SELECT * FROM pgrondo.called_jobs($1) LIMIT $2";
        let limit = i64::from(limit);
        self.records(sql, &[(&id, Type::INT8), (&limit, Type::INT8)])
            .await
    }

    /// The job's durable steps, oldest first.
    pub async fn steps(&self, id: i64) -> Result<Vec<Step>> {
        let sql = "SELECT * FROM pgrondo.steps($1)";
        self.records(sql, &[(&id, Type::INT8)]).await
    }

    /// Runs a scheduled or retrying job now, or gives an ended one a fresh set of attempts. False
    /// if there is nothing to do.
    pub async fn retry(&self, id: i64) -> Result<bool> {
        let sql = "SELECT pgrondo.retry($1)";
        self.value(sql, &[(&id, Type::INT8)]).await
    }

    /// Wipes the args, meta, errors, result, steps, signals, progress and feed of an ended job.
    /// False if there is nothing to do, and an error if the job is live.
    pub async fn erase(&self, id: i64) -> Result<bool> {
        let sql = "SELECT pgrondo.erase($1)";
        self.value(sql, &[(&id, Type::INT8)]).await
    }
}
