//! Watching batches.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use crate::client::Client;
use crate::error::Result;
use crate::words::{or_unknown, words};

words! {
    /// Where a batch is in its life.
    BatchState, "a batch's state" {
        /// It is not closed yet.
        Open = "open",
        /// It is closed, and some of its jobs are live.
        Running = "running",
        /// All its jobs completed.
        Completed = "completed",
        /// All its jobs ended, and some did not complete.
        Failed = "failed",
        /// It was cancelled.
        Cancelled = "cancelled",
    }
}

/// A [batch](crate::Batch) and its counts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BatchRecord {
    pub id: i64,
    pub name: Option<String>,
    #[serde(deserialize_with = "or_unknown")]
    pub state: BatchState,
    /// The sum of the next four.
    pub total: i64,
    pub pending: i64,
    pub completed: i64,
    pub cancelled: i64,
    pub dead: i64,
    pub created_at: Timestamp,
    pub closed_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The id of the job that runs once all have completed.
    pub on_success: Option<i64>,
    /// The id of the job that runs once all have ended.
    pub on_end: Option<i64>,
}

/// Watching batches.
impl Client {
    /// The batch, unless it is unknown or its history is gone.
    pub async fn batch(&self, id: i64) -> Result<Option<BatchRecord>> {
        let sql = "SELECT * FROM pgrondo.batches WHERE id = $1";
        self.record(sql, &[(&id, Type::INT8)]).await
    }

    /// Up to `limit` batches, newest first. For the following page, pass the last id as `before`.
    pub async fn batches(&self, before: Option<i64>, limit: u32) -> Result<Vec<BatchRecord>> {
        let sql = "SELECT * FROM pgrondo.batches WHERE id < $1 ORDER BY id DESC LIMIT $2";
        let (before, limit) = (before.unwrap_or(i64::MAX), i64::from(limit));
        self.records(sql, &[(&before, Type::INT8), (&limit, Type::INT8)])
            .await
    }
}
