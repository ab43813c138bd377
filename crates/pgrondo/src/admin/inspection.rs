//! Bounded looks at what surrounds a job, a worker or a key.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::{JobState, RawJson};
use crate::client::Client;
use crate::error::Result;
use crate::words::or_unknown;

/// What a job's own record does not say.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobDetails {
    /// Its state is `dead`, but it waits for no operator any more.
    pub discarded: bool,
    /// The names of the signals that it waits for now.
    pub signals: Vec<String>,
    /// The number of its feed's last entry.
    pub feed_length: i64,
    pub parents: Sample,
    pub children: Sample,
    /// The jobs that its handler has called.
    pub called: Sample,
}

/// Up to twelve of some jobs: the dead first, then the running, the other live ones and the rest.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    pub total: u64,
    pub jobs: Vec<SampledJob>,
}

/// One job of a [`Sample`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SampledJob {
    pub id: i64,
    /// `None` once its history is gone, as is `state`.
    pub kind: Option<String>,
    #[serde(default, deserialize_with = "or_unknown")]
    pub state: Option<JobState>,
    pub discarded: bool,
}

/// A job that a worker holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerJob {
    pub worker: String,
    pub id: i64,
    pub queue: String,
    pub kind: String,
    /// When it was claimed.
    pub started_at: Timestamp,
}

/// A worker that stopped reporting without signing off.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LostWorker {
    pub id: String,
    pub started_at: Timestamp,
    pub beat_at: Timestamp,
    /// When rescue gave up on it.
    pub lost_at: Timestamp,
    /// How many jobs it held then.
    pub rescued: u64,
    /// The first hundred of those.
    pub jobs: Vec<i64>,
    /// What it last reported, such as `host` and `pid`.
    pub info: RawJson,
}

/// A key that can start no job now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldKey {
    pub queue: String,
    pub key: String,
    /// `back_off`, `key_limit` or `key_rate`.
    pub reason: String,
    /// The jobs that wait for it, counted up to 1,000.
    pub waiting: u64,
    pub key_limit: Option<u32>,
    pub key_rate: Option<String>,
    /// When its back-off ends, or its tokens come.
    pub until: Option<Timestamp>,
}

/// With no minute, a queue's live jobs as upkeep last counted them; else a change since.
#[doc(hidden)]
#[derive(Debug, Clone, Deserialize)]
pub struct BacklogChange {
    pub minute: Option<Timestamp>,
    pub queue: String,
    pub jobs: i64,
}

/// Looking around.
impl Client {
    /// What a job waits for, and which jobs it is tied to. `None` if it is unknown.
    pub async fn job_details(&self, id: i64) -> Result<Option<JobDetails>> {
        let sql = "SELECT * FROM pgrondo.job_details($1)";
        self.record(sql, &[(&id, Type::INT8)]).await
    }

    /// The twenty jobs that each worker has held longest.
    pub async fn worker_jobs(&self) -> Result<Vec<WorkerJob>> {
        self.records("SELECT * FROM pgrondo.worker_jobs()", &[])
            .await
    }

    /// Up to 200 workers that were lost in the last day, newest first.
    pub async fn lost_workers(&self) -> Result<Vec<LostWorker>> {
        self.records("SELECT * FROM pgrondo.lost_workers()", &[])
            .await
    }

    /// The keys of one queue, or of all, that back off or are at their limit or rate: up to 200
    /// for each of these reasons.
    pub async fn held_keys(&self, queue: Option<&str>) -> Result<Vec<HeldKey>> {
        let sql = "SELECT * FROM pgrondo.held_keys($1)";
        self.records(sql, &[(&queue, Type::TEXT)]).await
    }

    #[doc(hidden)]
    pub async fn backlog_changes(&self) -> Result<Vec<BacklogChange>> {
        self.records("SELECT * FROM pgrondo._backlog_changes()", &[])
            .await
    }
}
